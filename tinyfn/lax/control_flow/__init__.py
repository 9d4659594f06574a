"""Loops and branches that are traced once, however long they run."""

from tinyfn.lax.control_flow.associative import associative_scan
from tinyfn.lax.control_flow.branches import cond, switch
from tinyfn.lax.control_flow.loops import fori_loop, map, scan, while_loop

__all__ = ["associative_scan", "cond", "fori_loop", "map", "scan", "switch", "while_loop"]
