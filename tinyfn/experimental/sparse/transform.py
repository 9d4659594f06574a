"""sparsify: traces a function as if its arguments were dense, and runs each node of the graph on sparse arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tinyfn.numpy as fnp
from tinyfn.core.apply import apply, apply_multi_result
from tinyfn.core.array import Array, Aval, Literal
from tinyfn.core.convert import convert
from tinyfn.core.pytree import flatten
from tinyfn.core.trace import TOKEN, Tracer, ensure_compile_time_eval, known, replay, stack
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.experimental.sparse import arithmetic, indexing, movement, ordering, products
from tinyfn.experimental.sparse.base import JAXSparse
from tinyfn.experimental.sparse.derivatives import is_sparse
from tinyfn.experimental.sparse.entries import Entries, masked, to_dense
from tinyfn.ir import build, dtypes
from tinyfn.ir.body import Body
from tinyfn.ir.dtypes import DType
from tinyfn.ir.flags import merge, omit, pick
from tinyfn.ir.ops import ELEMENTWISE, Op
from tinyfn.ir.uop import UOp, const
from tinyfn.numpy.operands import ArrayOrList
from tinyfn.transforms.staging import AnyFunction, stage, wraps
from tinyfn.tree_util import tree_flatten

# A BARRIER that waits for this constant is where the user called `todense`.
_TO_DENSE = const(False, dtypes.bool_, (0,))


class _Filled(NamedTuple):
    """An elementwise function of a sparse array that has turned its zeros into `background`.

    A later one may turn them back, as in `exp(x) - 1`. Nothing else can use it.
    """

    entries: Entries
    background: Array
    cause: Op


def _marked(x: UOp) -> UOp:
    return build.barrier(x, [_TO_DENSE])


def todense(arr: JAXSparse | ArrayOrList) -> Array:
    """A sparse array with all its zeros, inside `sparsify` too. A dense one is returned as it is."""
    if isinstance(arr, JAXSparse):
        return arr.todense()
    x, trace = fnp.asarray(arr), stack.top
    while trace is not None and not trace.name.startswith("sparsify of "):
        trace = trace.parent
    return x if trace is None else apply(_marked, x, weak=x.weak_type)


def _unsupported(node: UOp) -> NotImplementedError:
    what = f"the operation {node.op.name.lower()}"
    if node.op is Op.FUNCTION:
        what = "a function with a rule of its own, such as custom_jvp,"
    return NotImplementedError(
        f"sparsify cannot apply {what} to these sparse operands. Outside sparsify, use the array's operators and "
        "methods, the bcoo_* functions or its .data. To make it dense, call sparse.todense on it."
    )


def _usable(x: Any) -> Any:
    if isinstance(x, _Filled):
        raise NotImplementedError(
            f"sparsify: the operation {x.cause.name.lower()} would fill in the zeros of a sparse array. "
            "If that is intended, call sparse.todense on it first."
        )
    return x


def _slice(e: Entries, node: UOp) -> Entries:
    for axis, part in enumerate(node.arg):
        if part.size != e.shape[axis]:
            e = indexing.window(e, axis, part.start, part.size, part.step)
    return e


def _flip(e: Entries, node: UOp) -> Entries:
    return indexing.read(e, tuple([slice(None, None, -1 if k in node.arg else 1) for k in range(e.ndim)]))


_VIEWS: dict[Op, Callable[[Entries, UOp], Entries]] = {
    Op.RESHAPE: lambda e, node: movement.reshape(e, node.shape),
    Op.PERMUTE: lambda e, node: movement.transpose(e, node.arg),
    Op.EXPAND: lambda e, node: movement.broadcast_in_dim(e, node.shape, node.arg.axes),
    Op.SHRINK: _slice,
    Op.FLIP: _flip,
}


def _are_aligned(a: Any, b: Any) -> bool:
    """Whether both are sparse, and will have the same list of indices once their duplicates are summed."""
    return (
        isinstance(a, Entries)
        and isinstance(b, Entries)
        and (a is b or (a.is_unique and a.stored is b.stored))
    )


def _at_other_shape(op: Op, dtype: DType, arg: Any, sources: Sequence[UOp]) -> UOp:
    shape = max((x.shape for x in sources), key=len)
    return UOp(op, dtype, tuple([build.broadcast(x, shape) for x in sources]), arg)


class _Run:
    """One run of a body. Constants and dense broadcasts are computed only where they are used, as they may be huge."""

    def __init__(self, body: Body, arguments: Sequence[Any]) -> None:
        self.values: dict[UOp, Any] = dict(zip(body.params, arguments))
        for node in body.nodes:
            if node.op is Op.GET:
                self.values[node] = self.values[node.src[0]][node.arg]
            elif any(isinstance(self.values.get(x), Entries | _Filled) for x in node.src):
                self.values[node] = self.sparse(node)
            elif node.dtype is dtypes.void:
                # A token, which keeps effects in order, is the last result.
                self.values[node] = [*apply_multi_result(node.arg, self.sources(node)), TOKEN]
            elif node.op not in (Op.PARAM, Op.CONST, Op.EXPAND):
                self.values[node] = self.dense(node, self.sources(node))
        self.results = [self.value(x) for x in body.results]

    def dense(self, node: UOp, sources: Sequence[Array]) -> Array:
        return replay([node], dict(zip(node.src, sources)))[0]

    def value(self, node: UOp) -> Any:
        return self.values[node] if node in self.values else self.dense(node, self.sources(node))

    def sources(self, node: UOp) -> list[Any]:
        return [self.value(x) for x in node.src]

    def unexpanded(self, node: UOp) -> Any:
        """The node's value, with size 1 along the axes that it is broadcast over."""
        if node in self.values:
            return self.values[node]
        if node.op is Op.CONST:
            return Literal(node.arg.value, node.dtype, False)
        x = self.unexpanded(node.src[0])
        sizes = dict(zip(node.arg.axes, x.shape))
        return x.reshape([sizes.get(axis, 1) for axis in range(node.ndim)]) if x.size != 1 else x.reshape(())

    def sparse(self, node: UOp) -> Any:
        if node.op in ELEMENTWISE:
            return self.elementwise(node)
        if node.op is Op.FUNCTION and node.arg.rule is None:
            return _Run(node.arg.body, self.sources(node)).results
        operands = [_usable(x) for x in self.sources(node)]
        if node.op in _VIEWS:
            return _VIEWS[node.op](operands[0], node)
        if node.op is Op.BARRIER and node.src[-1] is _TO_DENSE:
            return to_dense(operands[0])
        if node.op is Op.CONCAT and all(isinstance(x, Entries) for x in operands):
            return movement.concatenate(operands, node.arg)
        if node.op is Op.REDUCE and node.arg.combiner is (Op.OR if node.dtype.is_bool else Op.ADD):
            return arithmetic.summed(operands[0], node.arg.axes, operands[0].dtype)
        if node.op is Op.CONTRACT:
            return products.contract(operands[0], node.arg.lhs, operands[1], node.arg.rhs, node.arg.out)
        raise _unsupported(node)

    def elementwise(self, node: UOp) -> Any:
        operands = [self.unexpanded(x) for x in node.src]
        first, last = operands[0], operands[-1]
        if not any(isinstance(x, _Filled) for x in operands):
            if node.op is Op.MUL and not _are_aligned(first, last):
                return arithmetic.multiply(first, last)
            if node.op is Op.DIV and node.dtype.is_inexact and isinstance(last, Array):
                return arithmetic.divide(first, last)
            if node.op in (Op.ADD, Op.SUB) and all(isinstance(x, Entries) or x.shape for x in operands):
                return (arithmetic.add if node.op is Op.ADD else arithmetic.subtract)(first, last)
            if math.prod(node.shape) == 1:
                return self.dense(
                    node, [to_dense(x) if isinstance(x, Entries) else x for x in self.sources(node)]
                )
        return self.entry_by_entry(node)

    def entry_by_entry(self, node: UOp) -> Entries | _Filled:
        """Applies an elementwise op to scalars and to sparse arrays that have the very same list of indices."""
        for source in node.src:
            if isinstance(e := self.values.get(source), Entries):
                self.values[source] = ordering.distinct(e)
        lists, values, backgrounds, cause = [], [], [], node.op
        for x in map(self.unexpanded, node.src):
            if isinstance(x, Array):
                if x.size != 1:
                    raise _unsupported(node)
                values.append(x.reshape(()) if x.ndim else x)
                backgrounds.append(values[-1])
                continue
            e, background, cause = (
                x if isinstance(x, _Filled) else (x, Literal(0, x.values._aval.dtype, False), cause)
            )
            lists.append(e)
            values.append(masked(e.values, e.stored, fill=1))
            backgrounds.append(background)
        if any(e.stored is not lists[0].stored or e.values.shape != lists[0].values.shape for e in lists):
            raise _unsupported(node)
        result = lists[0].with_values(apply(_at_other_shape, node.op, node.dtype, node.arg, values))
        with ensure_compile_time_eval():
            background = apply(_at_other_shape, node.op, node.dtype, node.arg, backgrounds)
            # A zero with a derivative is not a zero, except that 0 ** p does not change with p.
            may_move = isinstance(background, Tracer) and node.dtype.is_inexact and node.op is not Op.POW
            value = None if may_move else known(background)
            return result if value is not None and value == 0 else _Filled(result, background, cause)


def sparsify(f: AnyFunction, use_tracer: bool = False) -> AnyFunction:
    """Lets a function that is written for dense arrays take sparse ones, which stay sparse throughout.

    It covers products, sums, slices, reshapes and elementwise functions that keep zeros zero. A result is sparse or
    dense as for the operators: a product with a dense array is dense. Any other use of a sparse array raises
    `NotImplementedError`. That includes loops, branches, array indices and functions with a custom rule. Call
    `todense` inside `f` to go on with a dense array. `use_tracer` changes nothing.

    Examples:
        >>> from tinyfn.experimental import sparse
        >>> A = sparse.BCOO.fromdense(fnp.array([[0.0, 2.0], [3.0, 0.0]]))
        >>> sparse.sparsify(lambda M, v: fnp.dot(fnp.square(M), v))(A, fnp.ones(2))
        Array([4., 9.], dtype=float32)
        >>> sparse.sparsify(fnp.square)(A)
        BCOO(float32[2, 2], nse=2)
    """

    @hiding_frames
    @wraps(f)
    def sparsified(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree_flatten((args, kwargs), is_sparse)
        flags = [is_sparse(x) for x in leaves]
        if not (arrays := pick(leaves, flags)):
            return f(*args, **kwargs)

        @wraps(f)
        def on_dense(*stand_ins: Array) -> Any:
            positional, keywords = structure.unflatten(merge(flags, stand_ins, omit(leaves, flags)))
            return f(*positional, **keywords)

        given = [x._entries() for x in arrays]
        avals = [Aval(e.shape, e.values._aval.dtype) for e in given]
        staged = stage("sparsify", on_dense, flatten(tuple(range(len(given))))[1], avals)
        results = map(_usable, _Run(staged.body, [*given, *staged.captured]).results)
        return staged.structure.unflatten(
            [
                arrays[0]._of(x) if isinstance(x, Entries) else convert(x, aval.dtype, aval.weak)
                for aval, x in zip(staged.avals, results)
            ]
        )

    return sparsified
