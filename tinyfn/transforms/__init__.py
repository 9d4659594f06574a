"""Transforms of functions. Users reach them through `tinyfn`."""
