"""Runs the GPU backends with no GPU, beneath their unchanged host code. `run` is the way in."""
