"""The formulas and argument checks that `nn`, `random` and `scipy` share. Not public."""
