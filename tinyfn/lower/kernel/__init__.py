"""Turns one fused group of operations into loops of loads, arithmetic and stores."""
