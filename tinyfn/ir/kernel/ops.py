"""The operations that exist only inside kernels. A kernel also uses the elementwise ops, PARAM and CONST, on scalars.

Each op's comment names its sources in order, says what it does, and gives its argument. See `args.py` for those.
"""

from __future__ import annotations

from tinyfn.ir.ops import Opcode


class KernelOp(Opcode):
    # Indices, which have known bounds and never wrap.
    RANGE: KernelOp  # The counter of a loop. (Range)
    AFFINE: KernelOp  # *indices: their weighted sum, plus a constant. (The weights, and the constant)
    FLOORDIV: KernelOp  # index: its quotient by a positive constant. (That constant)
    MOD: KernelOp  # index: its remainder by a positive constant. (That constant)
    CLAMP: KernelOp  # integer: the nearest index from 0 to below an extent. (That extent)
    BOUNDED: KernelOp  # index: itself, where a mask makes sure it is below an extent. (That extent)

    # Values.
    SCRATCH: KernelOp  # A buffer that only this kernel sees. (Scratch)
    LOAD: KernelOp  # buffer, offset, [mask]: that element. A false mask reads no memory there.
    ACCUMULATOR: KernelOp  # A reduction's total so far. (Accumulator)
    ACROSS: KernelOp  # accumulator: its total after its loops, combined across its vector lanes.

    # Statements.
    KERNEL: KernelOp  # *statements: the root of a kernel.
    NEST: KernelOp  # *statements: runs them. No load among them may be hoisted above it.
    LOOP: KernelOp  # TUPLE of ranges, count, *statements: runs them at that many points. (Looping)
    STORE: KernelOp  # buffer, offset, value, [mask]: writes the value. (None, or an op to combine by)
    DEFINE: KernelOp  # accumulator: starts it at its combiner's identity. (Its number of lanes)
    ACCUMULATE: KernelOp  # accumulator, value: combines the value into it.

    # For CPUs. Each pointer is two sources: a buffer and an offset.
    TILE: KernelOp  # out, lhs, rhs, rows, depth, adds: a block of a matrix product. (Tile)
    STAGE: KernelOp  # out, in: copies a square, transposed. (Stage)

    # For GPUs, likewise.
    LET: KernelOp  # range, index, *statements: if the index is in the range, runs them with it.
    IF: KernelOp  # condition, *statements: runs them if the condition is true.
    SYNC: KernelOp  # Waits until every thread of the group is here.
    MOVE: KernelOp  # out, in: copies aligned elements with one instruction. (How many)
    ATOMIC: KernelOp  # As a STORE that combines, while other threads update the same element.
    SHUFFLE: KernelOp  # value: its value in another thread. (The bits in which their numbers differ)
    FRAGMENTS: KernelOp  # Blocks of sums in the matrix unit's registers, starting at 0. (How many)
    MULTIPLY: KernelOp  # fragments, which, lhs, rhs, lane: adds a product to a block. (Multiply)
    UNLOAD: KernelOp  # fragments, which, out, lane: writes a block to memory.
