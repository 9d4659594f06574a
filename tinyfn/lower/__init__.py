"""Lowering: from a body of tensor operations to a program of kernels. Every backend shares it."""
