"""Ways to look at a function: its graph, its stages and its profile."""
