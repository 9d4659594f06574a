"""Every operation on tensors, and the groups of them that passes treat alike.

Each op's comment names its sources in order, says what it computes, and gives its argument, whose type is in
`ir/args.py`. `ir/eval` implements them with NumPy, and is the reference wherever a comment leaves a doubt. It lacks
only EXTERNAL, COLLECTIVE, SHARD, SIZE and SIZED, which are removed before a body runs, and PRODUCT, which only
lowering makes.
"""

from __future__ import annotations

import itertools

_NUMBERS = itertools.count(1)


class Opcode(int):
    """An enumeration, in which each annotated name of a subclass becomes a member. No two members are equal.

    Passes compare ops many times for each node, and in Python 3.11 reading a member of an `enum.Enum` takes five
    times as long as reading a plain attribute.
    """

    name: str

    def __init_subclass__(cls) -> None:
        for name in cls.__annotations__:
            member = cls(next(_NUMBERS))
            member.name = name
            setattr(cls, name, member)

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__

    def __reduce__(self) -> tuple[object, ...]:
        return getattr, (type(self), self.name)


class Op(Opcode):
    # Leaves, which have no sources.
    PARAM: Op  # A numbered argument of the enclosing body. In a kernel, a buffer. (Param)
    CONST: Op  # One value, repeated over a shape. (Const)
    IOTA: Op  # The vector 0, 1, 2, ... (Its length)
    SIZE: Op  # A dynamic size as a number, repeated over a shape. (Const, whose value is a Dim)
    EXTERNAL: Op  # A value from outside the body, which becomes a PARAM before lowering. (External)

    # Elementwise functions of one source, x.
    NEG: Op  # -x
    ABS: Op  # |x|, which is real if x is complex.
    NOT: Op  # Every bit of x, flipped.
    FLOOR: Op  # The greatest whole number that is at most x.
    CEIL: Op  # The least whole number that is at least x.
    ROUND: Op  # The nearest whole number. A tie goes to the even one.
    SQRT: Op  # The square root.
    RSQRT: Op  # 1 / sqrt(x)
    EXP: Op  # e ** x
    EXPM1: Op  # exp(x) - 1, accurate near 0.
    LOG: Op  # The natural logarithm.
    LOG1P: Op  # log(1 + x), accurate near 0.
    SIN: Op  # The sine of x radians,
    COS: Op  # its cosine,
    TAN: Op  # and its tangent.
    TANH: Op  # The hyperbolic tangent.
    LOGISTIC: Op  # 1 / (1 + exp(-x))
    POPCOUNT: Op  # How many bits of x are set.
    CLZ: Op  # How many zero bits come before the highest set one.
    CAST: Op  # x in the node's dtype. Float to integer truncates and saturates, and NaN becomes 0.
    BITCAST: Op  # The bits of x, read as the node's dtype, which has the same size.
    REAL: Op  # The real part of a complex x,
    IMAG: Op  # and its imaginary part.
    STOP_GRADIENT: Op  # x, with a derivative of zero.

    # Elementwise functions of two sources, x and y, which have one shape and one dtype.
    ADD: Op  # x + y. (None, or `sums.ANY_ORDER` if the compiler may reorder the sum)
    SUB: Op  # x - y
    MUL: Op  # x * y. (None, or `sums.FUSED` if it may become part of an FMA)
    DIV: Op  # x / y. For integers it rounds toward zero, and x / 0 has every bit set.
    REM: Op  # The remainder of x / y, with the sign of x. For integers, x % 0 is x.
    POW: Op  # x ** y, for floats and complex numbers.
    ATAN2: Op  # The angle whose tangent is x / y, in the quadrant that their signs give.
    MAX: Op  # The larger, or NaN if either is NaN.
    MIN: Op  # The smaller, or NaN if either is NaN.
    AND: Op  # x & y
    OR: Op  # x | y
    XOR: Op  # x ^ y
    SHL: Op  # x << y. y counts as unsigned, and from the width on, every bit is shifted out.
    SHR: Op  # x >> y, likewise. It copies the sign bit if the dtype is signed.
    LT: Op  # x < y, as a boolean.
    LE: Op  # x <= y
    EQ: Op  # x == y
    NE: Op  # x != y
    COMPLEX: Op  # x + iy
    THREEFRY: Op  # Threefry-2x32 of the uint64 key x and counter y. The high half is the first word.

    # Elementwise functions of three sources.
    WHERE: Op  # condition, x, y: x where the condition is true, and y elsewhere.
    FMA: Op  # x, y, z: x * y + z, rounded once where the hardware can. The evaluator rounds twice.

    # Views of one source, x. Each element of the result is an element of x, so nothing need be copied.
    RESHAPE: Op  # The elements of x in row-major order, in another shape. (That shape)
    PERMUTE: Op  # x transposed. (For each axis of the result, the axis of x that it is)
    EXPAND: Op  # x, broadcast along new axes. (Expand)
    SHRINK: Op  # A strided slice of x. (A Slice for each axis)
    FLIP: Op  # x, reversed along some axes. (Those axes)
    WINDOW: Op  # The sliding windows along one axis of x. (Window)

    # Other ways to move elements.
    PAD: Op  # x, scalar: x with the scalar around and between its elements. (A Padding for each axis)
    CONCAT: Op  # *parts: the parts, joined along an axis. (That axis)
    GATHER: Op  # x, *starts: the blocks of x that begin at the starts. (Gather)
    SCATTER: Op  # x, blocks, *starts: x with the blocks written or combined at the starts. (Scatter)

    # Operations that combine elements.
    REDUCE: Op  # x: its sum, maximum and so on over some axes, which the result lacks. (Reduce)
    CUMULATE: Op  # x: its running sum, maximum and so on along an axis. (Cumulate)
    CONTRACT: Op  # x, y: their einsum. (Contract)
    PRODUCT: Op  # x, y: a CONTRACT as loops with strides into two dense arrays. (Product, GridProduct or StreamedSum)
    SORT: Op  # x: x, which holds integers, in rising order along an axis. (That axis)
    LEAST: Op  # x: its smallest elements along an axis, rising. They are unsigned, and all differ. (Least)
    FFT: Op  # x: its discrete Fourier transform along an axis, or the inverse of that. (Fourier)

    # x, *others: a sum, a gather or another exchange of x between the members of a named MAP, such as the devices
    # of a mesh. If one of the others differs between those members, the result is just x. (Collective)
    COLLECTIVE: Op
    SHARD: Op  # x: the same value, split over a mesh's devices in a given way. (Shard)

    # Nodes that apply bodies to their sources. See `ir/nested.py` for their arguments.
    FUNCTION: Op  # Applies its body once.
    MAP: Op  # Applies its body to each row of some sources, in any order.
    SCAN: Op  # Applies its body to each row in turn, with values carried from step to step.
    WHILE: Op  # Applies its body for as long as the first carried value is true.
    COND: Op  # Applies the one of its bodies that its first source numbers.
    SIZED: Op  # Applies its body once. Its first sources are the values of dynamic sizes that the body uses.

    # *operands: calls code outside the graph, which is Python, LAPACK or an exchange between devices.
    # (Callback, Routine or Exchange)
    CALL: Op
    GET: Op  # node: one result of a CALL, or of a node that applies bodies. (The result's number)
    TUPLE: Op  # *values: what a rewrite puts in such a node's place. Each GET of it becomes a value.
    BARRIER: Op  # x, *others: x, which may not be read until the others have been computed.


COMPARISONS = frozenset({Op.LT, Op.LE, Op.EQ, Op.NE})
COMBINERS = frozenset({Op.ADD, Op.MUL, Op.MAX, Op.MIN, Op.AND, Op.OR, Op.XOR})  # What a REDUCE can apply.
TRANSCENDENTAL = frozenset(
    {Op.EXP, Op.EXPM1, Op.LOG, Op.LOG1P, Op.SIN, Op.COS, Op.TAN, Op.TANH, Op.LOGISTIC, Op.POW, Op.ATAN2}
)
# The elementwise ops that are defined only on floats and complex numbers, and only on integers and booleans.
INEXACT_ONLY = TRANSCENDENTAL | {Op.SQRT, Op.RSQRT, Op.FLOOR, Op.CEIL, Op.ROUND, Op.FMA}
EXACT_ONLY = frozenset({Op.NOT, Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR, Op.POPCOUNT, Op.CLZ, Op.THREEFRY})
# Apart from comparisons, the elementwise ops whose result may have another dtype than their operands.
CONVERSIONS = frozenset({Op.CAST, Op.BITCAST, Op.REAL, Op.IMAG, Op.COMPLEX, Op.ABS})
ELEMENTWISE = frozenset({Op.NEG, Op.SUB, Op.DIV, Op.REM, Op.WHERE, Op.STOP_GRADIENT}).union(
    COMPARISONS, COMBINERS, INEXACT_ONLY, EXACT_ONLY, CONVERSIONS
)
VIEWS = frozenset({Op.RESHAPE, Op.PERMUTE, Op.EXPAND, Op.SHRINK, Op.FLIP, Op.WINDOW})
LOOPS = frozenset({Op.MAP, Op.SCAN, Op.WHILE})
NESTED = LOOPS | {Op.FUNCTION, Op.COND, Op.SIZED}
