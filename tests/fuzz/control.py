"""Control flow in two spellings, so that one program can run through tinyfn's loops and as plain Python."""

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax


class Staged:
    """Each construct is a node of the graph."""

    cond, while_loop = staticmethod(lax.cond), staticmethod(lax.while_loop)
    jit, checkpoint, vmap = staticmethod(fn.jit), staticmethod(fn.checkpoint), staticmethod(fn.vmap)

    @staticmethod
    def scan(step, state, rows):
        return lax.scan(lambda state, row: (step(state, row), None), state, rows)[0]

    @staticmethod
    def repeat(count, step, state):
        """`count` is traced, so this is a while loop."""
        return lax.fori_loop(0, count, lambda i, state: step(state, i), state)


class Plain:
    """Python's own loops and branches, on eager operations."""

    jit = checkpoint = staticmethod(lambda function: function)

    @staticmethod
    def cond(flag, if_true, if_false, *operands):
        return (if_true if flag else if_false)(*operands)

    @staticmethod
    def while_loop(test, step, state):
        while test(state):
            state = step(state)
        return state

    @staticmethod
    def scan(step, state, rows):
        for row in rows:
            state = step(state, row)
        return state

    @staticmethod
    def repeat(count, step, state):
        return Plain.scan(step, state, fnp.arange(int(count)))

    @staticmethod
    def vmap(function, in_axes=0):
        def mapped(*args):
            axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
            count = len(args[axes.index(0)])
            members = [[x if axis is None else x[k] for x, axis in zip(args, axes)] for k in range(count)]
            return fn.tree.map(lambda *xs: fnp.stack(xs), *(function(*each) for each in members))

        return mapped
