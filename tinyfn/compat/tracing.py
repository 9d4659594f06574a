"""What libraries ask of `jax.core` about the open traces and the types of values."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tinyfn.core.array import Array, ShapedArray
from tinyfn.core.convert import as_array
from tinyfn.core.errors import ConcretizationTypeError
from tinyfn.core.trace import Trace, Tracer, known, stack
from tinyfn.transforms.jaxprs import ClosedJaxpr, Literal, Var, eval_jaxpr

Atom = Var | Literal


@dataclass(frozen=True)
class OpaqueTraceState:
    """Equal to another if both were taken under the same innermost trace. It does not keep that trace alive."""

    _trace: weakref.ref[Any] | None


def get_opaque_trace_state(convention: Any = None) -> OpaqueTraceState:
    return OpaqueTraceState(weakref.ref(stack.top) if stack.top else None)


def find_top_trace(values: Any = ()) -> Trace | None:
    return stack.top


Trace.main = property(lambda trace: trace)  # type: ignore[attr-defined]  # Libraries tell traces apart by this.


class _KindOfTracer(type):
    """tinyfn has one class of tracers, so these classes recognise theirs by a test."""

    test: Callable[[Tracer], bool]

    def __instancecheck__(cls, x: Any) -> bool:
        return type(x) is Tracer and cls.test(x)


class JVPTracer(metaclass=_KindOfTracer):
    """A value that has a derivative."""

    test = staticmethod(lambda x: x._trace.has_derivative(x._node))


class BatchTracer(metaclass=_KindOfTracer):
    """A value that `vmap` maps."""

    test = staticmethod(lambda x: x._trace.name.startswith("vmap of "))


def trace_state_clean() -> bool:
    """Whether no transform is open."""
    return stack.top is None


def is_concrete(x: Any) -> bool:
    return not isinstance(x, Tracer) or known(x) is not None


def concrete_or_error(force: Callable[[Any], Any] | None, val: Any, context: str = "") -> Any:
    if isinstance(val, Tracer):
        if (value := known(val)) is None:
            raise ConcretizationTypeError(f"{val._trace.describe(val)} is not known while tracing. {context}")
        val = value
    return force(val) if force else val


def valid_jaxtype(x: Any) -> bool:
    try:
        return isinstance(as_array(x), Array)
    except TypeError:
        return False


def mapped_aval(size: int, axis: int | None, aval: ShapedArray) -> ShapedArray:
    """The type of one member of a stack."""
    return (
        aval
        if axis is None
        else ShapedArray(aval.shape[:axis] + aval.shape[axis + 1 :], aval.dtype, aval.weak_type)
    )


def unmapped_aval(
    size: int, axis: int | None, aval: ShapedArray, explicit_mesh_axis: None = None
) -> ShapedArray:
    """The type of a stack of `size` members."""
    if axis is None:
        return aval
    return ShapedArray((*aval.shape[:axis], size, *aval.shape[axis:]), aval.dtype, aval.weak_type)


def jaxpr_as_fun(closed_jaxpr: ClosedJaxpr) -> Callable[..., list[Array]]:
    return lambda *args: eval_jaxpr(closed_jaxpr.jaxpr, closed_jaxpr.consts, *args)
