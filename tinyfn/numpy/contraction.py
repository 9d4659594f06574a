"""`einsum`: a sum of products, written with a label for each axis."""

from __future__ import annotations

import functools
import importlib
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.array_annotations import Placement
from tinyfn.core.convert import ArrayLike, as_array, convert, promote
from tinyfn.core.placement import placing
from tinyfn.core.promotion import to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes, Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import typical
from tinyfn.ir.uop import UOp
from tinyfn.lax import dot_general
from tinyfn.lax.products import PrecisionLike, apply_product, check_precision
from tinyfn.numpy.diagonals import along_diagonal
from tinyfn.numpy.operands import reject_out
from tinyfn.numpy.products import contracted, with_mixed_float8, working_dtype

if TYPE_CHECKING:
    from opt_einsum.contract import PathInfo

Term = tuple[Any, ...]  # Labels, and at most one Ellipsis.
Path = tuple[Axes, ...]  # Each step takes these operands out of the list, and appends their product.
Labelled = tuple[Array, Axes]  # An operand, and a label for each of its axes.
Dot = Callable[..., Any]
Labels = Sequence[int | EllipsisType]
Strategy = (
    bool | str | Sequence[str | Sequence[int]] | Callable[..., object]
)  # The last is one of opt_einsum's.


def _term(text: str) -> Term:
    if "." in text.replace("...", "", 1):
        raise ValueError(f"einsum: {text!r} has a dot that is not part of one '...'.")
    if set(text) & set("->,"):
        raise ValueError(f"einsum: misplaced '->' or ',' in {text!r}.")
    return tuple([... if letter == "." else ord(letter) for letter in text.replace("...", ".")])


@functools.lru_cache(maxsize=512)
def _parse(subscripts: str) -> tuple[tuple[Term, ...], Term | None]:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    return tuple(map(_term, inputs.split(","))), _term(output) if arrow else None


def _terms(subscripts: Any, rest: Sequence[Any]) -> tuple[Sequence[Any], tuple[Term, ...], Term | None]:
    """The operands, their labels and the result's, from either of the two ways to call `einsum`."""
    if isinstance(subscripts, str):
        return rest, *_parse(subscripts)
    items = [subscripts, *rest]
    letters = string.ascii_uppercase + string.ascii_lowercase
    lists = [*items[1::2], *([items.pop()] if len(items) % 2 else [])]
    terms = [
        tuple([x if x is ... else ord(letters[x]) if x < 52 else x + 140 for x in each]) for each in lists
    ]
    return items[::2], tuple(terms[: len(items) // 2]), terms[-1] if len(terms) > len(items) // 2 else None


def _text(labels: Term) -> str:
    return "".join("..." if label is ... else chr(label) for label in labels)


@functools.lru_cache(maxsize=512)
def _labelled(
    terms: tuple[Term, ...], output: Term | None, shapes: tuple[Shape, ...]
) -> tuple[tuple[Axes, ...], Axes]:
    """One label for each axis. Those that an ellipsis stands for count up to -1."""
    if len(terms) != len(shapes):
        raise ValueError(
            f"einsum: there are subscripts for {len(terms)} operands, but {len(shapes)} operands."
        )

    def spelled(term: Term, spare: int) -> Axes:
        return tuple([label for x in term for label in (range(-spare, 0) if x is ... else [x])])

    spares = [len(shape) - len(term) + 1 if ... in term else 0 for term, shape in zip(terms, shapes)]
    inputs = tuple(map(spelled, terms, spares))
    extents: dict[int, int] = {}
    for term, labels, shape in zip(terms, inputs, shapes):
        if len(labels) != len(shape):
            raise ValueError(f"einsum: the subscripts {_text(term)!r} do not fit shape {shape}.")
        for label, n in zip(labels, shape):
            if (n != 1 and extents.setdefault(label, n) != n) or shape[labels.index(label)] != n:
                name = "..." if label < 0 else chr(label)
                raise ValueError(f"einsum: the axes labelled {name!r} differ in size, in shapes {shapes}.")
    counts = Counter(label for term in terms for label in term if label is not ...)
    if output is None:
        output = (..., *sorted(label for label, count in counts.items() if count == 1))
    if len(set(output)) < len(output) or not {*output} <= {..., *counts}:
        raise ValueError(
            f"einsum: each label of the result {_text(output)!r} must be distinct and in an operand."
        )
    return inputs, spelled(output, max(spares))


def _planner() -> Any:
    """Loaded on first use: it is slow to import, and two operands need no plan."""
    return importlib.import_module("opt_einsum")


@functools.lru_cache(maxsize=512)
def _best_path(inputs: tuple[Axes, ...], output: Axes, shapes: tuple[Shape, ...], optimize: Any) -> Path:
    symbols = {
        label: _planner().get_symbol(n) for n, label in enumerate({x for each in inputs for x in each})
    }
    *operands, result = ("".join(symbols[label] for label in labels) for labels in (*inputs, output))
    path, _ = _planner().contract_path(
        f"{','.join(operands)}->{result}", *shapes, shapes=True, optimize=optimize
    )
    return tuple(map(tuple, path))


def _typical(shapes: Iterable[Shape]) -> tuple[Shape, ...]:
    return tuple([tuple(map(typical, shape)) for shape in shapes])


def _path(inputs: tuple[Axes, ...], output: Axes, shapes: tuple[Shape, ...], optimize: Any) -> Path:
    if isinstance(optimize, list | tuple):
        return tuple([tuple(step) for step in optimize if step != "einsum_path"])
    if len(inputs) <= 2 or optimize is False:
        return (tuple(range(len(inputs))),)
    return _best_path(inputs, output, _typical(shapes), "optimal" if optimize is True else optimize)


def _distinct(x: UOp, labels: Axes) -> tuple[UOp, Axes]:
    """Takes the diagonal over each repeated label."""
    for label in dict.fromkeys(labels):
        axes = [axis for axis, each in enumerate(labels) if each == label]
        if len(axes) > 1:
            n, others = x.shape[axes[0]], [axis for axis in range(x.ndim) if axis not in axes]
            x = along_diagonal(build.permute(x, (*others, *axes)), (0,) * len(axes), n)
            labels = (*[labels[axis] for axis in others], label)
    return x, labels


def _keeping(x: UOp, labels: Axes, wanted: set[int]) -> tuple[UOp, Axes]:
    """Sums over the other labels."""
    summed = [axis for axis, label in enumerate(labels) if label not in wanted]
    return build.reduce(x, Op.ADD, summed), tuple([label for label in labels if label in wanted])


def _einsum(operands: Sequence[UOp], inputs: tuple[Axes, ...], output: Axes, path: Path, dtype: DType) -> UOp:
    working = working_dtype(operands[0].dtype, dtype)
    stretched = {label for x, labels in zip(operands, inputs) for label, n in zip(labels, x.shape) if n != 1}
    pending = []
    for x, labels in zip(operands, inputs):
        x, labels = _distinct(build.cast(x, working), labels)
        kept = [axis for axis, label in enumerate(labels) if x.shape[axis] != 1 or label not in stretched]
        pending.append(
            (build.reshape(x, tuple([x.shape[a] for a in kept])), tuple([labels[a] for a in kept]))
        )
    uses = Counter([*output, *(label for _, labels in pending for label in labels)])
    if working.is_narrow_float and (len(pending) > 2 or 1 in uses.values()):
        # It takes more than one contraction, and only the last result may be rounded.
        working = dtypes.float32
        pending = [(build.cast(x, working), labels) for x, labels in pending]
    for step in path:
        (a, left), *group = [pending[n] for n in step]
        pending = [each for n, each in enumerate(pending) if n not in step]
        while group:
            b, right = group.pop(0)
            later = {label for _, labels in pending + group for label in labels}.union(output)
            (a, left), (b, right) = (
                _keeping(a, left, later.union(right)),
                _keeping(b, right, later.union(left)),
            )
            shared = [label for label in left if label in right]
            out = tuple([label for label in dict.fromkeys((*shared, *left, *right)) if label in later])
            out = out if pending or group else output
            a, left = contracted(a, b, left, right, out, working), out
        pending.append((a, left))
    if len(pending) != 1:
        raise ValueError(f"einsum: the path {list(path)} leaves {len(pending)} operands, not one.")
    result, labels = _keeping(*pending[0], set(output))
    return build.cast(build.permute(result, tuple(map(labels.index, output))), dtype)


def _relabelled(x: Array, labels: Axes, output: Axes) -> Array:
    """The einsum of one operand: its diagonals, sums and transposition."""
    if labels == output:
        return x
    return apply(_einsum, [x], (labels,), output, ((0,),), x._aval.dtype, weak=x._aval.weak)


def _pair_by(dot: Dot, first: Labelled, second: Labelled, later: Axes) -> Labelled:
    """One call of `dot`, whose result keeps the labels that are in `later`."""
    (a, left), (b, right) = (
        (_relabelled(x, own, kept := tuple(dict.fromkeys(k for k in own if k in (*later, *other)))), kept)
        for (x, own), other in ((first, second[1]), (second, first[1]))
    )
    shared = [label for label in left if label in right]
    batch, summed = [k for k in later if k in shared], [k for k in shared if k not in later]
    # A quantised product treats its operands differently, so they come in JAX's order: the second goes first,
    # unless the given order needs no transposition afterwards.
    if (*batch, *(label for label in left + right if label not in shared)) != later:
        (a, left), (b, right) = (b, right), (a, left)
    numbers = tuple([(tuple(map(left.index, x)), tuple(map(right.index, x))) for x in (summed, batch)])
    product = as_array(dot(a, b, numbers), "einsum's _dot_general")
    return product, (*batch, *(label for label in left + right if label not in shared))


def _einsum_by(
    dot: Dot, operands: Sequence[Array], inputs: tuple[Axes, ...], output: Axes, path: Path
) -> Array:
    """`_einsum`, where each product of two operands is a call of the user's function."""
    stretched = {label for x, labels in zip(operands, inputs) for label, n in zip(labels, x.shape) if n != 1}
    pending = []
    for x, labels in zip(operands, inputs):
        kept = tuple(dict.fromkeys(k for k, n in zip(labels, x.shape) if n != 1 or k not in stretched))
        pending.append((_relabelled(x, labels, kept), kept))
    for step in path:
        result, *group = [pending[n] for n in step]
        pending = [each for n, each in enumerate(pending) if n not in step]
        while group:
            other = group.pop(0)
            later = dict.fromkeys([*output, *(label for _, labels in pending + group for label in labels)])
            result = _pair_by(dot, result, other, tuple([k for k in later if k in result[1] + other[1]]))
        pending.append(result)
    if len(pending) != 1:
        raise ValueError(f"einsum: the path {list(path)} leaves {len(pending)} operands, not one.")
    return _relabelled(*pending[0], output)


@placing
def einsum(
    subscripts: str | ArrayLike,
    /,
    *operands: ArrayLike | Labels,
    out: None = None,
    optimize: Strategy = "auto",
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    _dot_general: Dot = dot_general,
    out_sharding: Placement | None = None,
) -> Array:
    """Multiplies the operands, and sums over the labels that the result lacks.

    `subscripts` has a letter for each axis of each operand, and those of the result after `->`. Without an
    arrow, the result has the letters that occur once, in alphabetical order. `...` stands for any other axes,
    which broadcast. A letter that is repeated in one operand takes a diagonal. In place of a string, each
    operand may be followed by a list of integer labels.

    Args:
        optimize: The order in which three or more operands are contracted, pair by pair: a strategy of
            opt_einsum, a path from `einsum_path`, True for the cheapest, or False for left to right.
        precision: As for `matmul`.
        preferred_element_type: The dtype of the result. If it is wider than the operands', the sums are made in
            it.
        _dot_general: Replaces `lax.dot_general` for each pair, for example by a quantised product.
        out_sharding: How the result is laid out over devices.

    Examples:
        >>> a = fnp.array([[1, 2], [3, 4]])
        >>> fnp.einsum("ij,j->i", a, fnp.array([10, 1]))
        Array([12, 34], dtype=int32)
        >>> fnp.einsum("ii", a)
        Array(5, dtype=int32)
    """
    reject_out("einsum", out)
    check_precision(precision)
    given, terms, output = _terms(subscripts, operands)
    if preferred_element_type is not None:
        given = with_mixed_float8("einsum", given)
    arrays = promote("einsum", *given) if given else []
    shapes = tuple([x.shape for x in arrays])
    inputs, labels = _labelled(terms, output, shapes)
    _, dtype, weak = arrays[0]._aval
    if preferred_element_type is not None:
        dtype, weak = to_dtype(preferred_element_type), False
    path = _path(inputs, labels, shapes, optimize)
    if len(arrays) == 1 or _dot_general is dot_general:
        return apply_product(precision, _einsum, arrays, inputs, labels, path, dtype, weak=weak)

    def dot(*arguments: Any) -> Any:
        return _dot_general(*arguments, precision, preferred_element_type=dtype.storage)

    return convert(_einsum_by(dot, arrays, inputs, labels, path), dtype, weak)


def einsum_path(
    subscripts: str | ArrayLike, /, *operands: ArrayLike | Labels, optimize: Strategy = "auto"
) -> tuple[list[Axes], PathInfo]:
    """The order in which `einsum` would contract the operands, and a printable report of its cost.

    Only the operands' shapes are read. The order is a list of steps, and can be passed to `einsum` as
    `optimize`. Each step names the positions of the operands that it replaces with their product, which goes
    last.
    """
    given, terms, output = _terms(subscripts, operands)
    equation = ",".join(map(_text, terms)) + ("" if output is None else f"->{_text(output)}")
    if isinstance(optimize, bool):
        optimize = "optimal" if optimize else [tuple(range(len(given)))]
    return _planner().contract_path(equation, *_typical(map(np.shape, given)), shapes=True, optimize=optimize)
