"""Elementary, complex and narrow-float functions, written as graphs of simpler ops."""
