"""Graph rewrites for machines with many scalar threads."""
