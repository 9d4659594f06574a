"""Derivatives of functions over pytrees: jvp, vjp, linearize, linear_transpose and grad."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, overload
from typing import Literal as Exactly

import numpy as np

from tinyfn.core.array import Array, Aval, Literal
from tinyfn.core.convert import ArrayLike, as_array, convert, zeros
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
from tinyfn.transforms.function_types import Aux, Function, P, T, Untyped
from tinyfn.transforms.staging import AnyFunction, flatten_arrays, stage, with_replaced, wraps

Pullback = Callable[[Any], tuple[Any, ...]]  # From the cotangent of a result to that of each argument.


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


@overload
def jvp(
    fun: Callable[..., T], primals: Sequence[Any], tangents: Sequence[Any], has_aux: Exactly[False] = False
) -> tuple[T, T]: ...
@overload
def jvp(
    fun: Callable[..., tuple[T, Aux]], primals: Sequence[Any], tangents: Sequence[Any], has_aux: Exactly[True]
) -> tuple[T, T, Aux]: ...
@overload
def jvp(
    fun: AnyFunction, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool
) -> tuple[Any, ...]: ...
def jvp(
    fun: AnyFunction, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Computes `fun(*primals)` and its derivative in the direction `tangents`, in forward mode.

    Args:
        fun: A function of pytrees of arrays.
        primals: A tuple or a list with the arguments.
        tangents: The rate at which each argument changes, with the same structure, shapes and dtypes. That of an
            integer has the dtype `float0`.
        has_aux: Says that `fun` returns `(result, aux)`. `aux` is not differentiated, and is returned third.

    Examples:
        >>> x = fnp.array([1.0, 2.0])
        >>> tinyfn.jvp(lambda x: x**2, (x,), (fnp.ones(2),))
        (Array([1., 4.], dtype=float32), Array([2., 4.], dtype=float32))
    """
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


@overload
def linearize(
    fun: Callable[..., T], *primals: Any, has_aux: Exactly[False] = False
) -> tuple[T, Callable[..., T]]: ...
@overload
def linearize(
    fun: Callable[..., tuple[T, Aux]], *primals: Any, has_aux: Exactly[True]
) -> tuple[T, Callable[..., T], Aux]: ...
@overload
def linearize(fun: AnyFunction, *primals: Any, has_aux: bool) -> tuple[Any, ...]: ...
def linearize(fun: AnyFunction, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Computes `fun(*primals)`, and a function that gives its derivative there in any direction.

    That function takes a tangent for each argument, and returns the result's. It keeps the intermediate values that it
    needs, so for several directions it does less work than `jvp`, in more memory. With `has_aux`, `fun` returns
    `(result, aux)`, and `aux` is returned third.

    Examples:
        >>> y, push = tinyfn.linearize(lambda x: x**2, fnp.array([1.0, 2.0]))
        >>> push(fnp.array([0.0, 1.0]))
        Array([0., 4.], dtype=float32)
    """
    return _linearized("linearize", fun, primals, has_aux, _push)


@overload
def vjp(fun: Callable[..., T], *primals: Any, has_aux: Exactly[False] = False) -> tuple[T, Pullback]: ...
@overload
def vjp(
    fun: Callable[..., tuple[T, Aux]], *primals: Any, has_aux: Exactly[True]
) -> tuple[T, Pullback, Aux]: ...
@overload
def vjp(fun: AnyFunction, *primals: Any, has_aux: bool) -> tuple[Any, ...]: ...
def vjp(fun: AnyFunction, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Computes `fun(*primals)`, and a function that carries a gradient back through it, in reverse mode.

    That function takes a cotangent: the gradient of some scalar with respect to the result, with the result's
    structure, shapes and dtypes. It returns a tuple with the gradient with respect to each of `primals`. It is a
    pytree, so it can pass in and out of `jit`. With `has_aux`, `fun` returns `(result, aux)`, and `aux` is returned
    third.

    Examples:
        >>> y, pull = tinyfn.vjp(fnp.multiply, fnp.array([1.0, 2.0]), fnp.array([3.0, 4.0]))
        >>> pull(fnp.ones(2))
        (Array([3., 4.], dtype=float32), Array([1., 2.], dtype=float32))
    """
    return _linearized("vjp", fun, primals, has_aux, _pull)


def linear_transpose(fun: AnyFunction, *primals: Any) -> Pullback:
    """Makes the transpose of the linear function `fun`, without computing `fun` itself.

    `primals` are examples of its arguments, of which only the shapes and dtypes matter. The transpose takes a value
    like `fun`'s result, and returns a tuple with one like each argument.

    Examples:
        >>> spread = tinyfn.linear_transpose(fnp.sum, fnp.zeros(3))
        >>> spread(2.0)
        (Array([2., 2., 2.], dtype=float32),)
    """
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


@overload
def value_and_grad(
    fun: Untyped[P],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[Concatenate[Any, P], tuple[Any, Any]]: ...
@overload
def value_and_grad(
    fun: Callable[Concatenate[Array, P], Any],
    argnums: Exactly[0] = 0,
    has_aux: Exactly[False] = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[Concatenate[ArrayLike, P], tuple[Array, Array]]: ...
@overload
def value_and_grad(
    fun: Callable[Concatenate[T, P], Any],
    argnums: Exactly[0] = 0,
    has_aux: Exactly[False] = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[Concatenate[T, P], tuple[Array, T]]: ...
@overload
def value_and_grad(
    fun: Callable[Concatenate[T, P], tuple[Any, Aux]],
    argnums: Exactly[0] = 0,
    *,
    has_aux: Exactly[True],
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[Concatenate[T, P], tuple[tuple[Array, Aux], T]]: ...
@overload
def value_and_grad(
    fun: Callable[P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function[P, tuple[Any, Any]]: ...
def value_and_grad(
    fun: AnyFunction,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> AnyFunction:
    """Like `grad`, but the new function returns `(value, gradient)`, from one run of `fun`.

    With `has_aux`, `fun` returns `(value, aux)`, and the new function returns `((value, aux), gradient)`.

    Examples:
        >>> tinyfn.value_and_grad(lambda x: fnp.sum(x**2))(fnp.array([1.0, 2.0]))
        (Array(5., dtype=float32), Array([2., 4.], dtype=float32))
    """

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


@overload
def grad(
    fun: Untyped[P],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[Concatenate[Any, P], Any]: ...
@overload
def grad(
    fun: Callable[Concatenate[Array, P], Any],
    argnums: Exactly[0] = 0,
    has_aux: Exactly[False] = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[Concatenate[ArrayLike, P], Array]: ...
@overload
def grad(
    fun: Callable[Concatenate[T, P], Any],
    argnums: Exactly[0] = 0,
    has_aux: Exactly[False] = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[Concatenate[T, P], T]: ...
@overload
def grad(
    fun: Callable[Concatenate[T, P], tuple[Any, Aux]],
    argnums: Exactly[0] = 0,
    *,
    has_aux: Exactly[True],
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[Concatenate[T, P], tuple[T, Aux]]: ...
@overload
def grad(
    fun: Callable[P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function[P, Any]: ...
def grad(
    fun: AnyFunction,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> AnyFunction:
    """Makes a function that takes the arguments of `fun`, and returns the gradient of its scalar result.

    The gradient has the structure, shapes and dtypes of the argument, which may be any pytree of floats. Unlike in JAX,
    `fun` may use `while_loop`, or `fori_loop` with traced bounds, and the gradient of a 16-bit value is summed in
    float32.

    Args:
        fun: A function that returns a real scalar. Outside `jit`, it may branch on values in plain Python.
        argnums: Which positional argument to differentiate by. A sequence of positions gives a tuple of gradients.
        has_aux: Says that `fun` returns `(scalar, aux)`. The new function then returns `(gradient, aux)`.
        holomorphic: Promises that `fun` is holomorphic, and gives its complex derivative. The argument and the
            result must then be complex.
        allow_int: Accepts integers and booleans in the argument. Their gradients have the dtype `float0`, which holds
            nothing.

    Examples:
        >>> def loss(params, x):
        ...     return fnp.sum(params["w"] * x) ** 2
        >>> tinyfn.grad(loss)({"w": fnp.ones(2)}, fnp.array([1.0, 2.0]))
        {'w': Array([ 6., 12.], dtype=float32)}
    """
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

    @hiding_frames
    @wraps(fun)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient
