"""Every operation of the IR, and the groups that passes treat alike."""

from enum import IntEnum, auto


class Op(IntEnum):
    # Leaves.
    PARAM = auto()  # A numbered argument of the enclosing body; in a kernel, a buffer.
    CONST = auto()  # One value, repeated over a shape.
    IOTA = auto()  # 0, 1, 2, ...
    EXTERNAL = auto()  # A value that a custom rule closed over. It is bound before anything runs.

    # Elementwise. Operands have equal shapes.
    NEG = auto()
    ABS = auto()
    NOT = auto()
    FLOOR = auto()
    CEIL = auto()
    ROUND = auto()  # Ties go to even.
    SQRT = auto()
    RSQRT = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    TANH = auto()
    LOGISTIC = auto()
    POPCOUNT = auto()
    CLZ = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()  # Integers round toward zero, and x / 0 has every bit set.
    REM = auto()  # Has the dividend's sign. For integers, x % 0 is x.
    POW = auto()
    ATAN2 = auto()
    MAX = auto()  # NaN wins.
    MIN = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()  # The count is unsigned; from the width on, everything is shifted out.
    SHR = auto()  # Arithmetic for signed types, logical for unsigned ones.
    LT = auto()
    LE = auto()
    EQ = auto()
    NE = auto()
    WHERE = auto()
    FMA = auto()  # a * b + c, rounded once where the hardware can.
    CAST = auto()  # Float to integer truncates and saturates, and NaN becomes 0.
    BITCAST = auto()
    REAL = auto()
    IMAG = auto()
    COMPLEX = auto()
    THREEFRY = auto()  # Threefry-2x32 of a uint64 key and counter; the first word is the high half.
    STOP_GRADIENT = auto()

    # Movement.
    RESHAPE = auto()
    PERMUTE = auto()
    EXPAND = auto()
    SHRINK = auto()
    FLIP = auto()
    WINDOW = auto()
    PAD = auto()
    CONCAT = auto()

    # Operations across elements.
    REDUCE = auto()
    CUMULATE = auto()
    CONTRACT = auto()
    PRODUCT = auto()  # A CONTRACT as lowering leaves it: over strided views of two stored operands.
    GATHER = auto()
    SCATTER = auto()
    SORT = auto()  # Integers, ascending. Other orders are keys that the library packs.

    # Operations across the members of a named MAP, and across devices.
    COLLECTIVE = auto()  # It does nothing if any source after the first varies over its axis.
    SHARD = auto()  # Its operand, laid out over a mesh in the given way.

    # Nodes with several results, which GET picks from.
    FUNCTION = auto()
    MAP = auto()
    SCAN = auto()
    WHILE = auto()
    COND = auto()
    CALL = auto()
    TUPLE = auto()
    GET = auto()
    BARRIER = auto()  # Its first operand, but not before the others exist.

    # Inside kernels: expressions.
    RANGE = auto()
    AFFINE = auto()  # A weighted sum of index values, plus a constant.
    FLOORDIV = auto()  # An index over a positive constant.
    MOD = auto()
    CLAMP = auto()  # Data used as an index, kept within bounds.
    BOUNDED = auto()  # An index that is within bounds wherever its mask is true.
    SCRATCH = auto()  # A buffer that only this kernel sees.
    LOAD = auto()  # A buffer, an offset, and perhaps a mask.
    ACCUMULATOR = auto()
    ACROSS = auto()  # An accumulator's total, once its loops have ended.
    SHUFFLE = auto()  # The value in the thread whose number differs from this one's in the given bits.
    FRAGMENTS = auto()  # So many blocks of sums, in the matrix unit's own form. They start at zero.

    # Inside kernels: statements.
    KERNEL = auto()
    NEST = auto()  # Statements whose loads may not move above it.
    LOOP = auto()  # A TUPLE of ranges, how many of their points to visit, and statements.
    STORE = auto()  # A buffer, an offset, a value, and perhaps a mask. With a combiner, it updates.
    DEFINE = auto()  # Starts an accumulator at its combiner's identity, in so many lanes.
    ACCUMULATE = auto()
    TILE = auto()  # Multiplies some rows by a strip of columns, in register tiles.
    STAGE = auto()  # A transposing copy of a block.
    LET = auto()  # A range, its value, and statements that run if the value is below the range's extent.
    IF = auto()
    SYNC = auto()  # No thread of a group goes on until all are here.
    MOVE = auto()  # So many aligned elements: a buffer and an offset to write, and to read.
    ATOMIC = auto()  # A STORE with a combiner, while other threads update the same element.
    MULTIPLY = auto()  # One instruction of the matrix unit.
    UNLOAD = auto()  # FRAGMENTS, which one, a buffer and an offset to write it to, and the lane.

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


def _span(first: Op, last: Op) -> frozenset[Op]:
    return frozenset(op for op in Op if first <= op <= last)


ELEMENTWISE = _span(Op.NEG, Op.STOP_GRADIENT)
COMPARISONS = _span(Op.LT, Op.NE)
TRANSCENDENTAL = _span(Op.EXP, Op.LOGISTIC) | {Op.POW, Op.ATAN2}
VIEWS = _span(Op.RESHAPE, Op.WINDOW)  # Each element is one of the operand's.
NESTED = _span(Op.FUNCTION, Op.COND)  # These hold bodies.
TENSOR_OPS = _span(Op.PARAM, Op.BARRIER)
COMBINERS = frozenset({Op.ADD, Op.MUL, Op.MAX, Op.MIN, Op.AND, Op.OR, Op.XOR})
