"""The operations that exist only inside kernels. A kernel also uses the elementwise ops, PARAM and CONST, on scalars.

Each op's comment names its sources in order, says what it does, and gives its argument. See `args.py` for those.
"""

from __future__ import annotations

from tinyfn.ir.ops import Opcode


class KernelOp(Opcode):
    # Indices, which have known bounds and never wrap.
    RANGE: KernelOp  # The counter of a loop. (Range)
    AFFINE: KernelOp  # *indices: their weighted sum, plus a constant. (The weights, and the constant)
    FLOORDIV: KernelOp  # index, never negative: its quotient by a positive constant. (That constant)
    MOD: KernelOp  # index, never negative: its remainder by a positive constant. (That constant)
    CLAMP: KernelOp  # integer: the nearest index from 0 to below an extent. (That extent)
    BOUNDED: KernelOp  # index: itself, where a mask keeps it from 0 to below an extent. (That extent)

    # Values.
    SCRATCH: KernelOp  # A buffer that only this kernel sees. (Scratch)
    LOAD: KernelOp  # buffer, offset, [mask]: that element. Where the mask is false, any value instead.
    ACCUMULATOR: KernelOp  # A reduction's total so far. (Accumulator)
    ACROSS: KernelOp  # accumulator: its total after its loops, combined across its vector lanes.

    # Statements.
    KERNEL: KernelOp  # *statements: the root of a kernel.
    # TUPLE of ranges, count, *statements: runs the statements at the first `count` points of the ranges, which are
    # in row-major order. On a GPU the count is a constant. (Looping)
    LOOP: KernelOp
    # buffer, offset, value, [mask]: writes the value, unless the mask is false. Neighbouring STOREs all compute their
    # sources before the first one writes. (None, or the op that combines the old element with the value)
    STORE: KernelOp
    DEFINE: KernelOp  # accumulator: starts it at its combiner's identity. (Its number of lanes)
    ACCUMULATE: KernelOp  # accumulator, value: combines the value into it, by an FMA if that is a FUSED MUL.

    # For CPUs. Each of `out`, `in`, `lhs` and `rhs` is two sources: a buffer and an offset.
    NEST: KernelOp  # *statements: runs them. No load among them may be hoisted above it.
    # out, lhs, rhs, first, rows, depth, adds: out = lhs @ rhs, or += if `adds` is true. `first` is the first row's
    # place in its run, if rows come in runs. A product of pairs adds its flag.
    TILE: KernelOp  # (Tile)
    STAGE: KernelOp  # out, in: copies a square of elements, transposed. (Stage)
    PREFETCH: KernelOp  # in: starts to bring that place into the cache. It may be outside its buffer.

    # For GPUs, with the same pairs of sources. `lane` is the thread's number in its warp.
    LET: KernelOp  # range, index, *statements: runs them with range = index, if that is below its extent.
    IF: KernelOp  # condition, *statements: runs them if the condition is true.
    SYNC: KernelOp  # Waits until every thread of the group is here.
    MOVE: KernelOp  # out, in: copies adjacent, aligned elements, up to 16 bytes at a time. (How many)
    ATOMIC: KernelOp  # As a STORE that combines, while other threads update the same element.
    SHUFFLE: KernelOp  # value: its 32 bits in another thread of the warp. (The XOR of their lanes)
    COPY: KernelOp  # As a MOVE from global to shared memory, but it runs in the background. (How many)
    COPIED: KernelOp  # Waits for this thread's copies.
    FRAGMENTS: KernelOp  # Blocks of a matrix, in the registers of a warp. DEFINE clears sums. (Fragments)
    FETCH: KernelOp  # fragments, which, in, lane: reads a block. (The strides of its lines and of its depth)
    MULTIPLY: KernelOp  # sums, which, left, which, right, which: adds the product of two blocks to a third.
    UNLOAD: KernelOp  # sums, which, out, lane: writes a block to memory.
