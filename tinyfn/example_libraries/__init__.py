"""Small libraries for optimisation and neural networks, with the interfaces of `jax.example_libraries`."""
