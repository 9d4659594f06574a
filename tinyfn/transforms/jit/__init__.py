"""`jit`: its cache of traces, its fast path, and ahead-of-time compilation."""
