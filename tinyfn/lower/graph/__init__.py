"""The passes from tensor graph to tensor graph, which leave only the ops that kernels implement."""
