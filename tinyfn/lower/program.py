"""What lowering hands to a backend: kernels, and the steps that launch them on buffers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tinyfn.ir.args import Callback, Exchange, Routine, Type
from tinyfn.ir.body import Body
from tinyfn.ir.dtypes import DType
from tinyfn.ir.origins import Origin
from tinyfn.ir.uop import UOp
from tinyfn.lower.target import Target

SMALL_BYTES = 256  # Inside a loop, a buffer this small belongs in registers.


@dataclass(eq=False)
class Kernel:
    body: Body  # What it computes.
    buffers: Sequence[UOp]  # PARAMs: the inputs, then the outputs.
    root: UOp  # Its loops, as a KERNEL node.
    parts: int  # Into how many shares the threads divide it. On a GPU, how many groups of threads run it.
    largest: int  # The size of its largest tensor, which bounds every index.
    in_place: Sequence[tuple[int, int]]  # An input and an output that may be one buffer.
    updated: int | None  # For a scatter: the input that it updates. Its output must start as a copy of that.


Kernels = dict[tuple[Body, Target], Kernel]  # By what each computes, and the machine as it sees it.


@dataclass(eq=False)
class Buffer:
    """Memory for one value at a time. It is its own, unless the buffer is an alias."""

    dtype: DType
    size: int
    within: Buffer | None = None  # For an alias: the buffer that has the memory.
    row_of: Loop | None = None  # If set, the alias is just the row that this loop has come to.

    @staticmethod
    def like(x: UOp | Buffer) -> Buffer:
        return Buffer(x.dtype, x.size)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def root(self) -> Buffer:
        """The buffer that owns the memory."""
        return self.within.root if self.within else self

    def fits(self, x: UOp | Buffer) -> bool:
        return self.dtype is x.dtype and self.size == x.size


@dataclass(eq=False)
class Launch:
    kernel: Kernel
    buffers: Sequence[Buffer]
    origins: Sequence[Origin] = ()  # The user's lines, if the program was compiled with them.


@dataclass(eq=False)
class Copy:
    destination: Buffer
    source: Buffer


@dataclass(eq=False)
class HostCall:
    """What a CALL becomes. A FUNCTION becomes a `Call`."""

    host: Callback | Routine | Exchange
    operands: Sequence[Type]
    # Its operands, then its results. On a CPU a routine's workspace follows, and its first result is filled in already.
    buffers: Sequence[Buffer]
    origins: Sequence[Origin] = ()


@dataclass(eq=False)
class Branch:
    index: Buffer  # Holds the number of the branch to run.
    branches: Sequence[Sequence[Step]]
    outputs: Sequence[Buffer]  # Every branch writes these.


@dataclass(eq=False)
class Loop:
    length: int = 0
    reverse: bool = False
    condition: Buffer | None = None  # With one, it runs while this is true, whatever its length.
    threads: int = 1  # Above 1, its steps are independent, and each runs on one thread,
    by_groups: bool = False  # or with this, on one group of a GPU's threads, which takes its kernels in turn.
    steps: list[Step] = field(default_factory=list)
    # Double buffering: after each step, every key takes over the memory of its value, in place of a copy.
    handed_over: dict[Buffer, Buffer] = field(default_factory=dict)
    # Runs once at the end, while the memory is still handed over. It copies out the carries.
    after: list[Step] = field(default_factory=list)
    origins: Sequence[Origin] = ()  # The loop's own line, if it has one.


@dataclass(eq=False)
class SideBySide:
    """Lists of small kernels that write nothing that another touches. Each runs on one of a CPU's threads."""

    shares: Sequence[Sequence[Launch]]


@dataclass(eq=False)
class Procedure:
    """Steps that are planned and rendered once, and run by several calls. Its temporaries lie in a frame of its own."""

    buffers: Sequence[Buffer]  # Its arguments, then its results. Only a result is written.
    steps: Sequence[Step]


@dataclass(eq=False)
class Call:
    procedure: Procedure
    buffers: Sequence[Buffer]  # One for each of the procedure's.
    origins: Sequence[Origin] = ()


Step = Launch | Copy | HostCall | Branch | Loop | SideBySide | Call


def step_lists(step: Step) -> Sequence[Sequence[Step]]:
    """The sides of a branch, the body of a loop, or the threads' shares. Any other step has none."""
    if isinstance(step, SideBySide):
        return step.shares
    if isinstance(step, Branch):
        return step.branches
    return [step.steps] if isinstance(step, Loop) else []


def all_steps(steps: Sequence[Step]) -> list[Step]:
    """`steps`, and those at any depth inside them. A procedure's come once, however often it is called."""
    found, called = list(steps), set()
    for step in found:
        found += [x for inner in step_lists(step) for x in inner]
        if isinstance(step, Loop):
            found += step.after
        elif isinstance(step, Call) and step.procedure not in called:
            called.add(step.procedure)
            found += step.procedure.steps
    return found


@dataclass(eq=False)
class Program:
    external: Sequence[Buffer]  # The arguments, then the results that are not donated ones.
    steps: Sequence[Step]
    timed: bool = False  # It reports the time of each step to the profiler.
