"""Derivatives of functions over pytrees: jvp, vjp, linearize, linear_transpose and grad."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinyfn.core.array import Array, Aval, Literal
from tinyfn.core.convert import as_array, convert, zeros
from tinyfn.core.promotion import float0
from tinyfn.core.pytree import Partial, TreeDef, flatten, flatten_sorted, leaf_names
from tinyfn.core.trace import Tracer, only_differentiating, stack
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.ir.flags import merge, omit, pick, unpick
from tinyfn.ir.origins import Origins
from tinyfn.ir.sizes import is_dynamic
from tinyfn.ir.uop import UOp
from tinyfn.transforms import staging
from tinyfn.transforms.autodiff.linearization import DerivativeTrace, EagerJvpTrace, LinearMap, MaybeArrays
from tinyfn.transforms.autodiff.replication import with_shared_cotangents
from tinyfn.transforms.autodiff.separate import Separator
from tinyfn.transforms.staging import AnyFunction, flatten_arrays, stage, with_replaced, wraps


def zero_tangent(aval: Aval) -> Any:
    """Zeros; for an integer, a NumPy array of `float0`, which holds nothing. NumPy gets 0 for a dynamic size."""
    if aval.dtype.is_inexact:
        return zeros(aval)
    return np.zeros([0 if is_dynamic(n) else n for n in aval.shape], float0)


def tangent_tree(leaves: MaybeArrays, avals: Sequence[Aval], tree: TreeDef, zero: Any = zero_tangent) -> Any:
    """Tangents or cotangents as a pytree, with `zero(aval)` for each None."""
    return tree.unflatten([zero(aval) if d is None else d for d, aval in zip(leaves, avals)])


def _checked(caller: str, what: str, tree: Any, avals: Sequence[Aval], structure: TreeDef) -> MaybeArrays:
    """The leaves of `tree`, checked against the values that they are tangents or cotangents of."""
    leaves, found = flatten(tree)
    if found != structure:
        raise TypeError(f"{caller}: the {what} have the structure {found}, but must have {structure}.")
    tangents: list[Array | None] = []
    for number, (leaf, aval) in enumerate(zip(leaves, avals)):
        if not aval.dtype.is_inexact and (what == "cotangents" or getattr(leaf, "dtype", None) == float0):
            tangents.append(None)
            continue
        d = as_array(leaf, caller)
        if d.shape != aval.shape or d._aval.dtype is not aval.dtype or not aval.dtype.is_inexact:
            needed = aval if aval.dtype.is_inexact else f"float0{list(aval.shape)}, as its value is {aval}"
            error = ValueError if d.shape != aval.shape or what == "cotangents" else TypeError
            name = leaf_names(structure, what)[number]
            raise error(f"{caller}: {name} is {d._aval}, but must be {needed}.")
        tangents.append(d)
    return tangents


class _Traced:
    """Runs a function under a derivative's trace, and holds the nodes of its outputs and their tangents."""

    def __init__(self, trace: DerivativeTrace, fun: AnyFunction, structure: TreeDef, has_aux: bool) -> None:
        with trace:
            result = fun(*structure.unflatten(trace.arguments))
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                shown = repr(result)[:80]
                raise TypeError(f"{trace.name}: with has_aux, the result must be a pair, but is {shown}.")
            result, aux = result if has_aux else (result, None)
            self.outputs, self.structure = flatten_arrays(result, trace.name, "result")
            self._aux, self._aux_structure = flatten_sorted(aux)
            self._is_traced = [isinstance(x, Tracer) for x in self._aux]
            self._with_aux = [*self.outputs, *pick(self._aux, self._is_traced)]
            self._primals, tangents = trace.differentiated(self._with_aux)
        self.trace, self.tangents = trace, tangents[: len(self.outputs)]

    def compute(self, extra: Sequence[UOp]) -> tuple[Any, Any, list[Array]]:
        """The result, the aux, and the values of `extra`."""
        values = self.trace.compute(self._with_aux, self._primals, extra)
        count, end = len(self.outputs), len(self._with_aux)
        aux = merge(self._is_traced, values[count:end], omit(self._aux, self._is_traced))
        return self.structure.unflatten(values[:count]), self._aux_structure.unflatten(aux), values[end:]


def jvp(fun: AnyFunction, primals: Any, tangents: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and its derivative in the direction `tangents`. With `has_aux`, the aux is third."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError(
            "jvp: primals and tangents must be tuples with one entry per argument, "
            f"but are {type(primals).__name__} and {type(tangents).__name__}."
        )
    leaves, structure = flatten_arrays(tuple(primals), "jvp", "primals")
    given = _checked("jvp", "tangents", tuple(tangents), [x._aval for x in leaves], structure)
    if only_differentiating(stack.top):
        trace: DerivativeTrace = EagerJvpTrace("jvp", fun, leaves, given)
    else:
        trace = DerivativeTrace("jvp", fun, leaves, given, reverse=False)
    traced = _Traced(trace, fun, structure, has_aux)
    result, aux, values = traced.compute([d for d in traced.tangents if d])
    avals = [x._aval for x in traced.outputs]
    pairs = zip(unpick(values, traced.tangents), avals)
    found = [d if d is None else convert(d, a.dtype, a.weak) for d, a in pairs]
    derivative = tangent_tree(found, avals, traced.structure)
    return (result, derivative, aux) if has_aux else (result, derivative)


def _push(linear: LinearMap, inputs: TreeDef, outputs: TreeDef, residuals: list[Any], *tangents: Any) -> Any:
    given = _checked("linearize", "tangents", tangents, linear.input_avals, inputs)
    return tangent_tree(linear.forward([*map(as_array, residuals)], given), linear.output_avals, outputs)


def _pull(linear: LinearMap, inputs: TreeDef, outputs: TreeDef, residuals: list[Any], cotangent: Any) -> Any:
    given = _checked("vjp", "cotangents", cotangent, linear.output_avals, outputs)
    return tangent_tree(linear.backward([*map(as_array, residuals)], given), linear.input_avals, inputs)


def _linearized(name: str, fun: AnyFunction, primals: Any, has_aux: bool, use: Any) -> tuple[Any, ...]:
    """The result, the linear map as a function of pytrees, and any aux. `use` is `_push` or `_pull`."""
    leaves, structure = flatten_arrays(tuple(primals), name, "arguments")
    fun = with_shared_cotangents(fun, has_aux) if use is _pull else fun
    trace = DerivativeTrace(name, fun, leaves, None, reverse=use is _pull)
    if name != "grad":  # The others return their residuals.
        trace.keep_scalars()
    traced = _Traced(trace, fun, structure, has_aux)
    linear, needed = traced.trace.linear_map(traced.outputs, traced.tangents)
    result, aux, residuals = traced.compute(needed)
    function = Partial(functools.partial(use, linear, structure, traced.structure), residuals)
    return (result, function, aux) if has_aux else (result, function)


def linearize(fun: AnyFunction, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and its derivative there as a function of tangents, which does not run `fun` again."""
    return _linearized("linearize", fun, primals, has_aux, _push)


def vjp(fun: AnyFunction, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from a cotangent of that result to one for each of `primals`."""
    return _linearized("vjp", fun, primals, has_aux, _pull)


def linear_transpose(fun: AnyFunction, *primals: Any) -> AnyFunction:
    """The transpose of the linear function `fun`. Only the shapes and dtypes of `primals` matter."""
    leaves, structure = flatten_sorted(primals)
    avals = [staging.abstract(x, "linear_transpose") for x in leaves]
    staged = stage("linear_transpose", fun, structure, avals)
    on_integers = all(aval.dtype.is_integer for aval in (*avals, *staged.avals))
    if not on_integers and not all(aval.dtype.is_inexact for aval in avals):
        raise TypeError(
            "linear_transpose needs real or complex arguments, or else integer arguments and results, "
            f"but the function takes {avals} and returns {staged.avals}."
        )
    seeds, captured = staged.body.params[: len(avals)], staged.body.params[len(avals) :]
    separator = Separator(seeds)
    results = separator(staged.body.results[: len(staged.avals)])
    linear = LinearMap(seeds, results, separator.linear, captured, {}, avals, staged.avals, Origins())
    pull = _pull_integers if on_integers else _pull
    return Partial(functools.partial(pull, linear, structure, staged.structure), staged.captured)


def _pull_integers(
    linear: LinearMap, inputs: TreeDef, outputs: TreeDef, residuals: Sequence[Array], cotangent: Any
) -> Any:
    """Integers have no derivative, but a linear function of them has a transpose."""
    given, structure = flatten_arrays(cotangent, "linear_transpose", "cotangents")
    if structure != outputs or [x._aval.type for x in given] != [aval.type for aval in linear.output_avals]:
        raise TypeError(f"linear_transpose: the cotangents must be {outputs.unflatten(linear.output_avals)}.")
    found = linear.backward([*map(as_array, residuals)], given)
    return tangent_tree(found, linear.input_avals, inputs, zeros)


def check_differentiable(caller: str, what: str, tree: Any, kind: str) -> None:
    """Raises unless each leaf's dtype is of this `kind`: "real", "complex" or "real or complex"."""
    leaves, structure = flatten_arrays(tree, caller, what)
    for number, x in enumerate(leaves):
        dtype = x._aval.dtype
        if (dtype.is_float and kind != "complex") or (dtype.is_complex and kind != "real"):
            continue
        if kind == "complex":
            advice = "With holomorphic=True, arguments and results are complex."
        elif dtype.is_complex:
            advice = "Pass holomorphic=True if the function is, or use vjp or jvp."
        else:
            advice = "Integers have no derivative: convert it to a float."
        name = leaf_names(structure, what)[number]
        raise TypeError(f"{caller}: {name} must be {kind}, but is {x._aval}. {advice}")


def select_arguments(
    caller: str, fun: AnyFunction, argnums: Any, args: Sequence[Any], kwargs: Any, kind: str, allow_int: bool
) -> tuple[AnyFunction, list[Any]]:
    """`fun` as a function of the arguments to differentiate, and their values, which must be of this `kind`."""
    numbers = staging.positions(argnums, len(args), f"{caller}: argnums")
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"{caller}: argnums={argnums} names an argument twice.")
    for n in numbers if kind == "complex" or not allow_int else ():
        check_differentiable(caller, f"args[{n}]", args[n], kind)
    return with_replaced(fun, args, kwargs, numbers), [args[n] for n in numbers]


def value_and_grad(
    fun: AnyFunction,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> AnyFunction:
    """A function for `fun`'s scalar result and its gradient. With `has_aux`, `((value, aux), gradient)`."""

    @hiding_frames
    @wraps(fun)
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        kind = "complex" if holomorphic else "real or complex"
        partial, chosen = select_arguments("grad", fun, argnums, args, kwargs, kind, allow_int)
        value, pull, *aux = _linearized("grad", partial, chosen, has_aux, _pull)
        if not isinstance(value, Array) or value.shape:
            shown = value._aval if isinstance(value, Array) else type(value).__name__
            raise TypeError(
                f"grad needs a function with a scalar result, but got {shown}. "
                "Sum the result, use jacrev for a Jacobian, or pass has_aux=True for extra results."
            )
        check_differentiable("grad", "result", value, "complex" if holomorphic else "real")
        gradients = pull(Literal(1, value._aval.dtype, False))
        result = (value, *aux) if has_aux else value
        return result, gradients[0] if hasattr(argnums, "__index__") else gradients

    return differentiated


def grad(
    fun: AnyFunction,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> AnyFunction:
    """A function that returns the gradient of `fun`'s scalar result with respect to the arguments `argnums`.

    With `has_aux`, `fun` returns `(scalar, aux)` and the new function returns `(gradient, aux)`.
    """
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

    @hiding_frames
    @wraps(fun)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient
