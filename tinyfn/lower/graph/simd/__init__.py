"""Graph rewrites for machines with a few threads and vector registers."""
