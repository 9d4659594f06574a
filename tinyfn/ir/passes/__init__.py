"""Rewrites and analyses of tensor graphs that both the transforms and lowering use."""
