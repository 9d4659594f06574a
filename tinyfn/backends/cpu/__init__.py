"""The CPU backend: LLVM IR, compiled by llvmlite. A whole program is one native call."""
