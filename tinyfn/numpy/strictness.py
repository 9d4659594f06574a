"""What `numpy_dtype_promotion("strict")` and `numpy_rank_promotion` forbid.

Only the arguments of a user's call are checked, before the function runs. So the library's own arithmetic may mix
dtypes and ranks freely, and a function that is not in the table is never refused.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinyfn.core.array import Array
from tinyfn.core.call_sites import is_library
from tinyfn.core.config import settings
from tinyfn.core.convert import aval_of
from tinyfn.core.errors import TypePromotionError
from tinyfn.core.promotion import canonical
from tinyfn.core.trace import Tracer
from tinyfn.core.tracebacks import warn
from tinyfn.ir.dtypes import DType
from tinyfn.numpy.datatypes import type_of
from tinyfn.numpy.indexing import Selection


class _Rule(NamedTuple):
    operands: slice  # Which of the parameters are promoted together.
    dtypes: bool = True
    ranks: bool = False


def _each(package: str, names: str, rule: _Rule) -> dict[str, _Rule]:
    return {f"{package}.{name}": rule for name in names.split()}


_ONE, _TWO, _THREE, _ALL = slice(1), slice(2), slice(3), slice(None)
_RULES = {
    **_each(
        "numpy",
        "add subtract multiply true_divide floor_divide remainder divmod fmod power float_power lcm maximum "
        "minimum fmax fmin arctan2 hypot logaddexp logaddexp2 copysign nextafter allclose isclose equal "
        "not_equal less less_equal greater greater_equal bitwise_and bitwise_or bitwise_xor left_shift "
        "right_shift logical_and logical_or logical_xor vecdot linspace logspace",
        _Rule(_TWO, ranks=True),
    ),
    **_each(
        "numpy",
        "gcd heaviside append array_equal polyadd polydiv polymul polysub polyval cross dot inner kron matmul "
        "outer tensordot vdot digitize searchsorted isin convolve correlate interp lstsq solve promote_types",
        _Rule(_TWO),
    ),
    **_each(
        "numpy",
        "array asarray block column_stack concat concatenate dstack hstack stack vstack multi_dot",
        _Rule(_ONE),
    ),
    **_each("numpy", "result_type einsum", _Rule(_ALL)),
    **_each("numpy", "where select", _Rule(slice(1, 3))),
    "numpy.clip": _Rule(_THREE, ranks=True),
    "numpy.ldexp": _Rule(_TWO, dtypes=False, ranks=True),
    **_each(
        "scipy",
        "beta betaln boxcox boxcox1p comb expn gammainc gammaincc kl_div poch rel_entr xlog1py xlogy",
        _Rule(_TWO, ranks=True),
    ),
    "scipy.betainc": _Rule(_THREE, ranks=True),
    **_each("scipy", "solve solve_triangular", _Rule(_TWO)),
}
# A call that names the dtype of its result asks for the conversion.
_RESULT_DTYPES = ("dtype", "preferred_element_type")
_UPDATES = ("set", "add", "subtract", "multiply", "min", "max")  # Of `x.at[index]`.


@functools.cache
def _parameters(function: Any) -> list[str]:
    return list(inspect.signature(function).parameters)


def check_call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Raises or warns if the call promotes its operands in a way that the settings forbid."""
    name = getattr(function, "__name__", "")
    if args and isinstance(args[0], Selection):
        if name in _UPDATES:
            check_dtypes(f"at.{name}", [args[0].array, *args[1:2]])
        return
    home = str(getattr(function, "__module__", "")).split(".")
    if len(home) < 2 or home[0] != "tinyfn" or (rule := _RULES.get(f"{home[1]}.{name}")) is None:
        return
    if not is_library(function):  # Such as `vmap(add)`, which has taken the name of the function inside it.
        return
    parameters = _parameters(function)
    if rule.operands == _ALL:
        operands, given = list(args), kwargs
    else:
        given = dict(zip(parameters, args)) | kwargs
        operands = [given[x] for x in parameters[rule.operands] if x in given]
    if name == "power" and operands and _is_known_integer(operands[-1]):  # That is repeated multiplication.
        return
    if name == "einsum":  # The others are labels.
        operands = [x for x in operands if hasattr(x, "dtype")]
    if rule.dtypes and all(given.get(x) is None for x in _RESULT_DTYPES):
        check_dtypes(name, operands)
    if rule.ranks:
        check_ranks(name, [getattr(x, "shape", ()) for x in operands])


def _is_known_integer(x: Any) -> bool:
    if isinstance(x, Array | np.ndarray | np.generic):
        return not isinstance(x, Tracer) and x.shape == () and aval_of(x).dtype.is_integer
    return isinstance(x, int)


def _types(operands: Sequence[Any]) -> Iterator[tuple[DType, bool]]:
    for x in operands:
        if isinstance(x, list | tuple):
            yield from _types(x)
        elif x is not None:
            try:
                yield type_of(x)
            except (TypeError, ValueError):  # The function itself will say what is wrong with it.
                continue


def _kind(dtype: DType) -> int:
    """A Python number fits any dtype of its own kind or a later one."""
    return [dtype.is_bool, dtype.is_integer, dtype.is_float, dtype.is_complex, True].index(True)


def check_dtypes(caller: str, operands: Sequence[Any]) -> None:
    """Under strict promotion, only weak values may change their dtype. Operands may lie in lists."""
    if settings.numpy_dtype_promotion != "strict":
        return
    types = {(x if caller == "promote_types" else canonical(x), weak) for x, weak in _types(operands)}
    strong = {dtype for dtype, weak in types if not weak or dtype.is_bool}
    if len(strong) > 1 or any(_kind(other) > _kind(dtype) for dtype in strong for other, _ in types):
        names = " and ".join(sorted(f"{'weak ' * weak}{dtype}" for dtype, weak in types))
        raise TypePromotionError(
            f"{caller}: {names} have no available implicit dtype promotion path when "
            'numpy_dtype_promotion is "strict". Convert them with astype, or set it to "standard".'
        )


def check_ranks(caller: str, shapes: Sequence[Sequence[int]]) -> None:
    """Unless rank promotion is allowed, only a scalar may gain axes."""
    mode = settings.numpy_rank_promotion
    if mode == "allow" or len({len(shape) for shape in shapes if shape}) < 2:
        return
    shown = " ".join(str(tuple(shape)) for shape in shapes)
    advice = 'Add the missing axes with expand_dims, or set numpy_rank_promotion to "allow".'
    if mode == "raise":
        raise ValueError(
            f"{caller}: shapes {shown} could not be broadcast together, as numpy_rank_promotion='raise'. {advice}"
        )
    warn(f"{caller}: automatic rank promotion of the shapes {shown}. {advice}")
