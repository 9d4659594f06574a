"""Traces, which record operations as nodes, and the replay of nodes onto arrays.

An operation belongs to the deepest of the traces that its operands come from and the innermost
staging trace. Staging traces (jit, loop bodies, branches) take every operation, so nothing escapes
its guard. The others (grad, vmap) take only what depends on their arguments.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tinyfn.core import call_sites
from tinyfn.core.array import Array, Aval, Literal
from tinyfn.core.compile import driver
from tinyfn.core.devices.storage import Storage
from tinyfn.core.errors import ConcretizationTypeError, UnexpectedTracerError
from tinyfn.ir import dtypes, origins
from tinyfn.ir.args import Const
from tinyfn.ir.assigning import Assigned, Assigning
from tinyfn.ir.body import Body, param
from tinyfn.ir.collectives import axes_of
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.nested import results_of
from tinyfn.ir.ops import Op
from tinyfn.ir.origins import Origins
from tinyfn.ir.passes.binding import sizes_of, with_sizes_bound
from tinyfn.ir.passes.externals import hides_externals, hoist_externals
from tinyfn.ir.rewrite import substitute
from tinyfn.ir.sizes import Symbol, inconclusive, symbols_in
from tinyfn.ir.uop import UOp, toposort

# Among a trace's captured arrays, this stands for whichever effect came last before the body runs.
TOKEN = Array(Aval((), dtypes.token), np.zeros((), np.uint8))


class Tracer(Array):
    """Stands for an array while a transform records what a function does with it."""

    __slots__ = ("_node", "_trace")

    def __init__(self, trace: Trace, node: UOp, weak: bool = False) -> None:
        self._aval = Aval(node.shape, node.dtype, weak)
        self._buffer = None
        self._node = node
        self._trace = trace
        if trace.tracers is not None:
            trace.tracers.append(weakref.ref(self))

    def is_deleted(self) -> bool:
        return False

    def _stored(self) -> Storage:
        return self._read(ConcretizationTypeError, "as stored data")

    def _read(self, error: type[Exception], use: str, cuts_gradient: bool = True) -> NDArray:
        trace = self._trace
        trace.check_open(self)
        if cuts_gradient and trace.has_derivative(self._node):
            raise error(
                f"{trace.describe(self)} cannot be used {use}: its derivative would be lost. "
                "Use tinyfn.numpy functions on it, or pass it through lax.stop_gradient first."
            )
        value = trace.resolve(self._node)
        if value is None:
            leaves = [x for x in toposort([self._node]) if not x.src and x.op is not Op.CONST]
            if leaves and all(x.op is Op.SIZE for x in leaves):
                raise inconclusive(f"it {use}", *(x.arg.value for x in leaves))
            raise error(
                f"{trace.describe(self)} cannot be used {use}: its value is not known while tracing. "
                "Use tinyfn.numpy functions, where or lax.cond on it, or make the argument that it "
                "comes from static (jit's static_argnums)."
            )
        return value._read(error, use, cuts_gradient)

    def __copy__(self) -> Array:
        return self

    def __repr__(self) -> str:
        value = known(self) if self._trace.is_open else None
        return f"Traced<{self._aval}>" + ("" if value is None else f" with value {value}")


def known(x: Array) -> Array | None:
    """`x` as stored data, with no derivative attached; or None if it has no value yet."""
    value: Array | None = x
    while isinstance(value, Tracer):
        value._trace.check_open(value)
        value = value._trace.resolve(value._node)
    return value


class _Stack(threading.local):
    """This thread's open traces. Each links to its parent."""

    top: Trace | None = None

    @property
    def depth(self) -> int:
        """How many traces are open."""
        return 0 if self.top is None else self.top.depth + 1

    def current_token(self) -> Array:
        """What the next effect must come after. It belongs to the innermost trace, to keep effects in order."""
        return TOKEN if self.top is None else Tracer(self.top, self.top.lift(self.top.token))

    def set_token(self, token: Array) -> None:
        if self.top is not None:
            self.top.token = token


stack: _Stack = _Stack()


class Deferred:
    """The callbacks and rules of one outermost trace, which run later. See `transforms/snapshots.py`."""

    def __init__(self) -> None:
        # Each decides which of a function's variables are pinned.
        self.pending: list[Callable[[], None]] = []
        self.buffers: dict[int, Any] = {}  # The NumPy arrays among those variables, by id.

    def settle(self) -> None:
        for settle in self.pending.copy():
            settle()
        self.pending.clear()
        self.buffers.clear()


class Trace(Assigning):
    """While it is open, as a `with` block, operations on its tracers build a graph."""

    differentiates = False
    tracers: list[weakref.ref[Tracer]] | None = None  # Only for a trace that must know which are alive.
    is_behind: bool = False  # `catch_up` should be called before the next operation.

    def __init__(self, transform: str, function: Any, *, staging: bool = True) -> None:
        super().__init__()
        self.name: str = f"{transform} of {getattr(function, '__name__', type(function).__name__)}"
        self.parent: Trace | None = stack.top
        self.depth: int = self.parent.depth + 1 if self.parent else 0
        self.staging = staging
        # The innermost staging trace. A staging trace names itself here only while it is open, because that
        # reference cycle would keep its arrays alive.
        self.stager: Trace | None = self.parent and self.parent.stager
        # For each open derivative, outermost first: whether it is in reverse mode.
        self.derivatives: tuple[bool, ...] = self.parent.derivatives if self.parent else ()
        # The custom rules that are being traced at their calls, each with the number of derivatives outside it.
        self.rules: tuple[tuple[Any, int], ...] = self.parent.rules if self.parent else ()
        self.deferred: Deferred = self.parent.deferred if self.parent else Deferred()
        # What jitted functions have traced in dynamic sizes. Those end with the outermost trace, and so does this.
        self.sized_calls: dict[Any, Any] = self.parent.sized_calls if self.parent else {}
        # Inside `ensure_compile_time_eval`, an operation with no traced operand runs at once.
        self.evaluates: bool = not staging and self.parent is not None and self.parent.evaluates
        self._keeps_from: int = self.parent._keeps_from if self.parent else -1  # See `keep_scalars`.
        self.is_open = False
        self.params: list[UOp] = []  # The arguments, then the captured arrays.
        self.captured: list[Array] = []
        self.token: Array = TOKEN  # The last effect.
        self.values: dict[UOp, Array] = {}  # The nodes whose values are known, as arrays outside this trace.
        self.peek: Callable[[UOp], Array | None] | None = None  # Finds an argument's value on demand.
        self.ordinals = 0  # Counts the nodes with a custom reverse rule: see `Nested.ordinal`.
        # The sizes that it counts at run time, by the node with the count.
        self.sizes: dict[UOp, Symbol] = {}
        self._lifted: dict[Hashable, UOp] = {}

    def __enter__(self) -> Self:
        self.origins: Origins = origins.active.table or Origins(call_sites.needs_lines())
        self.origins.name = self.origins.name or self.name
        self._start = call_sites.position() if self.origins.complete else call_sites.Position()
        self.assign(
            (origins.active, "table", self.origins),
            (self, "stager", self if self.staging else self.stager),
            (self, "is_open", True),
            (stack, "top", self),
        )
        return self

    def _param(self, aval: Aval) -> UOp:
        self.params.append(param(len(self.params), aval.type))
        return self.params[-1]

    def argument(self, aval: Aval) -> Tracer:
        """The next argument. All come before the first operation."""
        return Tracer(self, self._param(aval), aval.weak)

    def lift(self, x: Array) -> UOp:
        """The node for `x` in this trace. An array from outside becomes a parameter on first use."""
        if type(x) is Tracer:
            if x._trace is self:
                return x._node
            x._trace.check_usable(x)
        elif type(x) is Literal and x._depth > self._keeps_from:
            return UOp(Op.CONST, x._aval.dtype, (), Const(x._value, ()))
        return self.capture(x)

    def keep_scalars(self) -> None:
        """Makes this trace capture a scalar array from outside, such as `array(0.0)`, and not fold it in.

        It is for a trace whose captured values the user gets as the leaves of a pytree. That tree may be a loop's
        carry, so its structure must not depend on whether a value was traced.
        """
        self._keeps_from = self.depth

    def capture(self, x: Array) -> UOp:
        """The parameter for an array from outside. A tracer of a closed trace becomes usable again."""
        node = self._lifted.get(_identity(x))
        if node is None:
            node = self._lifted[_identity(x)] = self._param(x._aval)
            self.captured.append(x)
            self.values[node] = x
        return node

    def finish(self, outputs: Iterable[Array]) -> list[UOp]:
        """The nodes of `outputs`, and then the last effect if there was one."""
        if self.parent is None:
            self.deferred.settle()
        return self.closed([*outputs] if self.token is TOKEN else [*outputs, self.token])

    def closed(self, outputs: Iterable[Array]) -> list[UOp]:
        """The nodes of `outputs`, in a graph in which each size that the trace has counted has its scope."""
        results = [*map(self.lift, outputs)]
        if not self.sizes:
            return results
        for x in results:
            if own := [size for size in self.sizes.values() if size in symbols_in(x.shape)]:
                raise TypeError(
                    f"{self.name} returns a {x.type}, but the size {own.pop()} depends on data inside it, so it may "
                    "differ from one member, step or branch to the next. Reduce over that axis first, pass size= to "
                    "nonzero, or use where(mask, x, y)."
                )
        with origins.recording(self.origins):
            return with_sizes_bound(results, {size: count for count, size in self.sizes.items()})

    def own_size(self, count: UOp, size: Symbol) -> None:
        """From now on the trace takes every operation, as one that has no operand may still use the size."""
        self.sizes[count] = size
        trace = stack.top
        while trace is not None and trace is not self.parent:
            if trace.stager is None or trace.stager.depth < self.depth:
                trace.stager = self
            trace = trace.parent

    def record(self, node: UOp, weak: bool) -> Tracer:
        table, inner = self.origins, origins.active.table  # The table of the call that made the node.
        if node not in table.lines:
            origin, inner = call_sites.caller(self._start), None if inner is table else inner
            if inner and inner.name and not origin.operation:
                origin = origin._replace(callee=inner.name)
            table.credit(node, origin, inner)
        return Tracer(self, node, weak)

    def suspended(self) -> Assigned[Trace | None]:
        """Inside the block, operations go where they would if this trace had never been opened."""
        return Assigned(stack, "top", self.parent)

    def catch_up(self) -> None:
        """Eager forward mode overrides this, to compute what it has recorded and so free memory."""

    def has_derivative(self, node: UOp) -> bool:
        return False

    def resolve(self, node: UOp) -> Array | None:
        """Computes the node's value, as an array outside this trace. None if it cannot be known yet."""
        if self.staging and self.peek is None:
            return None
        needed = toposort([node], self.values)
        if self.staging and any(map(axes_of, needed)):  # A collective needs the other members of its axis.
            return None
        if self.sizes and not all(sizes_of(x).isdisjoint(self.sizes.values()) for x in needed):
            return None
        # Every result of a node is kept, so that nothing is computed a second time.
        fresh = [x for n in needed for x in (results_of(n) if n.dtype is dtypes.void else [n])]
        with self.suspended(), origins.recording(self.origins):
            for leaf in needed:
                if leaf.op is Op.PARAM:
                    if self.peek is None or (value := self.peek(leaf)) is None:
                        return None
                    self.values[leaf] = value
            self.values.update(zip(fresh, replay(fresh, self.values)))
        return self.values[node]

    def describe(self, x: Tracer) -> str:
        origin = self.origins.lines.get(x._node)
        made = f"made at {origin}" if origin and origin.file else "made"
        return f"the traced {x._aval} ({'an argument' if x._node.op is Op.PARAM else made} in {self.name})"

    def check_open(self, x: Tracer) -> None:
        if not self.is_open:
            raise UnexpectedTracerError(
                f"{self.describe(x)} was used after that transform ended. A transformed function "
                "must return the values it makes, and not keep them in a global, a list or an attribute."
            )

    def check_usable(self, x: Tracer) -> None:
        """Like `check_open`, but accepts a tracer that an open trace has captured, as a custom rule's trace does."""
        if not self.is_open:
            trace = stack.top
            while trace is not None and _identity(x) not in trace._lifted:
                trace = trace.parent
            if trace is None:
                self.check_open(x)


def _identity(x: Array) -> Hashable:
    """Equal for arrays that can share one parameter."""
    return (x._trace, x._node) if type(x) is Tracer else id(x)


def owner(operands: Sequence[Array]) -> Trace | None:
    """The trace that an operation on `operands` belongs to, or None if it runs at once."""
    top = stack.top
    if top is not None and top.evaluates and not any(type(x) is Tracer for x in operands):
        return None
    found = top and top.stager
    for x in operands:
        if type(x) is Tracer and (trace := x._trace) is not found:
            if not trace.is_open:
                trace.check_usable(x)
            elif found is None or trace.depth > found.depth:
                found = trace
    return found


@contextlib.contextmanager
def ensure_compile_time_eval() -> Iterator[None]:
    """Inside the block, an operation with no traced operand is computed at once, even under `jit`.

    Its result can then serve as a shape or a Python condition. Functions that are traced inside are not affected.

    Examples:
        >>> @tinyfn.jit
        ... def head(x):
        ...     with tinyfn.ensure_compile_time_eval():
        ...         count = int(fnp.sqrt(4.0))
        ...     return x[:count]
        >>> head(fnp.arange(4))
        Array([0, 1], dtype=int32)
    """
    with contextlib.nullcontext() if stack.top is None else Assigned(stack.top, "evaluates", True):
        yield


def only_differentiating(trace: Trace | None) -> bool:
    """Whether `trace` and all around it are derivatives, under which values are at hand as in eager code."""
    while trace is not None and trace.differentiates:
        trace = trace.parent
    return trace is None


def replay(
    results: Sequence[UOp], values: Mapping[UOp, Array], weak: Sequence[bool] | None = None
) -> list[Array]:
    """Computes `results`, given arrays for the nodes in `values`. If those are traced, so are the results."""
    nodes = toposort(results, values)
    if any(map(hides_externals, nodes)):
        nodes = toposort(results := hoist_externals(results, values), values)
    inputs = {x: values[x] for node in nodes for x in node.src if x in values}
    inputs.update({x: values[x] for x in results if x in values})
    inputs.update({node: node.arg.holder.array for node in nodes if node.op is Op.EXTERNAL})
    arrays = [stack.current_token() if x is TOKEN else x for x in inputs.values()]
    weak = weak or [False] * len(results)
    trace = owner(arrays)
    if trace is None:
        buffers = driver.run_eagerly(Body.between(list(inputs), results), arrays)
        return [Array(Aval(node.shape, node.dtype, w), b) for node, w, b in zip(results, weak, buffers)]
    if trace.is_behind:
        trace.catch_up()
    placed = substitute(results, dict(zip(inputs, map(trace.lift, arrays))))
    return [trace.record(node, w) for node, w in zip(placed, weak)]
