"""Orders the kernels, and gives every stored value its place in memory."""
