"""JAX's protocol for new primitives: `Primitive`, and the tables of rules in `jax.interpreters`."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinyfn.compat.declined import PrimitiveStandIn, decline
from tinyfn.core.array import Array, ShapedArray
from tinyfn.core.convert import as_array, convert, zeros
from tinyfn.core.devices import current_device
from tinyfn.core.devices.mesh import current_scope, in_scope
from tinyfn.core.promotion import float0
from tinyfn.core.trace import owner
from tinyfn.ir.flags import Flags
from tinyfn.lax import axis_index, broadcast
from tinyfn.numpy import moveaxis
from tinyfn.transforms import vmap
from tinyfn.transforms.callbacks import io_callback, pure_callback
from tinyfn.transforms.custom.calls import SymbolicZero
from tinyfn.transforms.custom.primitives import Arrays, Rules, call_with_rules
from tinyfn.transforms.jaxprs import Operation
from tinyfn.tree_util import register_pytree_node

Rule = Callable[..., Any]


class _DerivativeRules(dict[Any, Rule]):
    def __setitem__(self, primitive: Any, rule: Rule) -> None:
        if isinstance(primitive, PrimitiveStandIn):
            decline(
                f"Replacing the derivative of {primitive.__name__}", "Wrap the operation in a custom_jvp."
            )
        super().__setitem__(primitive, rule)


primitive_jvps: _DerivativeRules = _DerivativeRules()
primitive_transposes: dict[Any, Rule] = {}
# The three forms of a batching rule, which differ in what they are told about the axis.
primitive_batchers: dict[Any, Rule] = {}
axis_primitive_batchers: dict[Any, Rule] = {}
fancy_primitive_batchers: dict[Any, Rule] = {}
not_mapped = None
_lowerings: dict[tuple[Any, str | None], Rule] = {}  # By primitive and platform. None is for every platform.
_PLATFORMS = {"nv": ("cuda", "gpu"), "amd": ("rocm", "gpu")}


class Zero:
    """A tangent or a cotangent that is known to be zero."""

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    @staticmethod
    def from_primal_value(value: Any) -> Zero:
        return Zero(as_array(value).aval.to_tangent_aval())

    def __repr__(self) -> str:
        return f"Zero({self.aval})"


class UndefinedPrimal:
    """What a transpose rule gets for an operand in which the primitive is linear."""

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def __repr__(self) -> str:
        return f"UndefinedPrimal({self.aval})"


# Rules pass these through `vmap`, as trees with no leaves.
register_pytree_node(Zero, lambda x: ((), x.aval), lambda aval, _: Zero(aval))
register_pytree_node(UndefinedPrimal, lambda x: ((), x.aval), lambda aval, _: UndefinedPrimal(aval))


@dataclass(frozen=True)
class AxisData:
    """What a rule in `fancy_primitive_batchers` is told about the mapped axis."""

    name: Hashable
    size: int
    spmd_name: None = None
    explicit_mesh_axis: None = None


@dataclass(frozen=True)
class _LoweredFunction:
    function: Rule


def lower_fun(fun: Rule, multiple_results: bool = True) -> _LoweredFunction:
    """The lowering that traces `fun`. It is the only kind that tinyfn can compile."""
    return _LoweredFunction(fun)


def register_lowering(prim: Primitive, rule: Any, platform: str | None = None, **hints: Any) -> Any:
    _lowerings[prim, platform] = rule
    return rule


class Primitive(metaclass=abc.ABCMeta):  # noqa: B024
    """An operation that a library defines by its rules. A traced call is a FUNCTION node that carries them."""

    multiple_results = False

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def def_impl(self, impl: Rule) -> Rule:
        vars(self)["impl"] = impl
        return impl

    def def_abstract_eval(self, abstract_eval: Rule) -> Rule:
        self.def_effectful_abstract_eval(lambda *avals, **params: (abstract_eval(*avals, **params), set()))
        return abstract_eval

    def def_effectful_abstract_eval(self, abstract_eval: Rule) -> Rule:
        vars(self)["abstract_eval"] = abstract_eval
        return abstract_eval

    def impl(self, *args: Any, **params: Any) -> Any:
        raise NotImplementedError(
            f"Evaluation rule for '{self.name}' not implemented. Give it one with def_impl."
        )

    def abstract_eval(self, *avals: Any, **params: Any) -> Any:
        raise NotImplementedError(
            f"Abstract evaluation for '{self.name}' not implemented. Give it one with def_abstract_eval."
        )

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        return params

    def bind(self, *args: Any, **params: Any) -> Any:
        """Applies the primitive to arrays. `params` are its options, which are never traced."""
        arrays = [as_array(x, f"the primitive {self.name}") for x in args]
        if owner(arrays) is None:
            return self.impl(*args, **params)
        use, positions = _Use(self, params, len(arrays)), _positions_seen_by(self)
        rules = use.rules(shown=not positions)
        results = call_with_rules(f"the primitive {self.name}", use.compute, arrays + positions, rules)
        return results if self.multiple_results else results[0]


Primitive.register(Operation)  # What the equations of a jaxpr apply.


def _positions_seen_by(primitive: Primitive) -> list[Array]:
    """A rule that is told the axis's name may be a collective, so a named vmap runs it even if it maps no operand.

    To that end the call takes the member's position along each such axis as one more operand.
    """
    if primitive not in fancy_primitive_batchers and primitive not in axis_primitive_batchers:
        return []
    return [axis_index(x.name) for x in current_scope().bindings if not x.axis.mesh]


@dataclass
class _Use:
    """One traced call of a primitive. Its methods adapt JAX's rules to those that `call_with_rules` takes.

    They pass on only the first `count` operands. For any others, see `_positions_seen_by`.
    """

    primitive: Primitive
    params: dict[str, Any]
    count: int  # Of the operands.

    def rules(self, shown: bool) -> Rules:
        """If it is `shown`, the call's equation in a jaxpr names the primitive."""
        tables = primitive_batchers, axis_primitive_batchers, fancy_primitive_batchers
        batch = self.batch if any(self.primitive in x for x in tables) else None
        return Rules(self.jvp, self.transpose, batch, (self.primitive, self.params) if shown else None)

    def _listed(self, results: Any) -> list[Any]:
        return list(results) if self.primitive.multiple_results else [results]

    def _rule(self, table: dict[Any, Rule], kind: str) -> Rule:
        if self.primitive not in table:
            raise NotImplementedError(f"{kind} rule for '{self.primitive.name}' not implemented.")
        return functools.partial(table[self.primitive], **self.params)

    def compute(self, *args: Array) -> list[Array]:
        primitive, backend, args = self.primitive, current_device().backend, args[: self.count]
        platforms = (*_PLATFORMS.get(backend, [backend]), None)
        lowering = next((_lowerings[primitive, x] for x in platforms if (primitive, x) in _lowerings), None)
        if isinstance(lowering, _LoweredFunction):
            return self._as_declared(self._listed(lowering.function(*args, **self.params)), args)
        if lowering is not None:
            advice = "Register mlir.lower_fun of a function on arrays, or use pure_callback."
            decline(f"The MLIR lowering of the primitive '{primitive.name}'", advice)
        types, effects = primitive.abstract_eval(*(x.aval for x in args), **self.params)
        call: Rule = io_callback if effects else pure_callback
        return call(lambda *xs: self._listed(primitive.impl(*xs, **self.params)), self._listed(types), *args)

    def _as_declared(self, results: list[Any], args: Arrays) -> list[Array]:
        """The abstract evaluation may refuse the operands, and says which results are weakly typed."""
        declared = self._listed(self.primitive.abstract_eval(*(x.aval for x in args), **self.params)[0])
        arrays = map(as_array, results)
        return [convert(x, x._aval.dtype, aval.weak_type) for x, aval in zip(arrays, declared, strict=True)]

    def jvp(self, primals: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Sequence[Any]]:
        rule = self._rule(primitive_jvps, "Differentiation")
        results, derivatives = rule(primals[: self.count], tuple(_for_jax(tangents[: self.count])))
        return self._listed(results), _from_jax(self._listed(derivatives))

    def transpose(self, cotangents: Sequence[Any], operands: Sequence[Any]) -> Sequence[Any]:
        given = [UndefinedPrimal(x) if isinstance(x, ShapedArray) else x for x in operands[: self.count]]
        incoming = _for_jax(cotangents) if self.primitive.multiple_results else _for_jax(cotangents)[0]
        outgoing = self._rule(primitive_transposes, "Transpose")(incoming, *given)
        own = [None] * self.count if outgoing is Zero else _from_jax(outgoing)
        return own + [None] * (len(operands) - self.count)

    def batch(self, size: int, name: Hashable, stacks: Arrays, mapped: Flags) -> tuple[Arrays, list[bool]]:
        primitive, scope = self.primitive, current_scope()
        given = stacks[: self.count], tuple([0 if flag else None for flag in mapped[: self.count]])
        rule: Rule
        # The rule works on all members at once, and so is outside the axis.
        with in_scope(scope._replace(bindings=tuple([x for x in scope.bindings if x.name != name]))):
            if primitive in fancy_primitive_batchers:
                rule = functools.partial(fancy_primitive_batchers[primitive], AxisData(name, size))
            elif primitive in axis_primitive_batchers:
                rule = functools.partial(axis_primitive_batchers[primitive], size, name, None)
            else:
                rule = primitive_batchers[primitive]
            results, axes = rule(*given, **self.params)
        results, axes = self._listed(results), self._listed(axes)
        moved = [moveaxis(x, axis, 0) if axis else x for x, axis in zip(results, axes, strict=True)]
        return moved, [axis is not None for axis in axes]


def _for_jax(derivatives: Sequence[Any]) -> list[Any]:
    return [Zero(d.aval) if isinstance(d, SymbolicZero) else d for d in derivatives]


def _from_jax(derivatives: Sequence[Any]) -> list[Any]:
    return [None if isinstance(d, Zero) else d for d in derivatives]


# Helpers for writing rules


def is_undefined_primal(x: Any) -> bool:
    return type(x) is UndefinedPrimal


def zeros_like_aval(aval: ShapedArray) -> Any:
    return np.zeros(aval.shape, float0) if aval.dtype == float0 else zeros(aval._aval)


def instantiate_zeros(tangent: Any) -> Any:
    return zeros_like_aval(tangent.aval) if isinstance(tangent, Zero | SymbolicZero) else tangent


def add_tangents(x: Any, y: Any) -> Any:
    return y if type(x) is Zero else x if type(y) is Zero else x + y


def defjvp(primitive: Primitive, *rules: Rule | None) -> None:
    """Sets the derivative from one `rule(tangent, *primals, **params)` for each operand. None means zero."""

    def ignoring_result(rule: Rule) -> Rule:
        return lambda tangent, _, /, *primals, **params: rule(tangent, *primals, **params)

    defjvp2(primitive, *(x and ignoring_result(x) for x in rules))


def defjvp2(primitive: Primitive, *rules: Rule | None) -> None:
    """Like `defjvp`, for rules that take the result after the tangent."""

    def jvp(primals: Arrays, tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        result = primitive.bind(*primals, **params)
        terms = [
            rule(d, result, *primals, **params)
            for rule, d in zip(rules, tangents)
            if rule and type(d) is not Zero
        ]
        return result, functools.reduce(add_tangents, terms, Zero.from_primal_value(result))

    primitive_jvps[primitive] = jvp


def deflinear2(primitive: Primitive, transpose_rule: Rule) -> None:
    """Says that the primitive is linear in all its operands, and sets its transpose."""

    def jvp(primals: Arrays, tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        return primitive.bind(*primals, **params), primitive.bind(*map(instantiate_zeros, tangents), **params)

    primitive_jvps[primitive], primitive_transposes[primitive] = jvp, transpose_rule


def deflinear(primitive: Primitive, transpose_rule: Rule) -> None:
    """Like `deflinear2`, for a rule that takes only the cotangent."""
    deflinear2(primitive, lambda cotangent, *operands, **params: transpose_rule(cotangent, **params))


def bdim_at_front(x: Any, bdim: int | None, size: int) -> Array:
    """`x` with its members along axis 0. If it has no such axis, it is repeated `size` times."""
    return broadcast(x, (size,)) if bdim is None else moveaxis(x, bdim, 0)


def defvectorized(primitive: Primitive) -> None:
    """Says that the primitive works on each element by itself, and has operands of one shape."""

    def batch(args: Arrays, axes: Sequence[int | None], **params: Any) -> tuple[Any, Any]:
        size = next(x.shape[axis] for x, axis in zip(args, axes) if axis is not None)
        results = primitive.bind(*(bdim_at_front(x, axis, size) for x, axis in zip(args, axes)), **params)
        return results, [0] * len(results) if primitive.multiple_results else 0

    primitive_batchers[primitive] = batch


def register_vmappable(data_type: type, *rules: Any) -> None:
    """A library may register a type while it is imported, but mapping one raises, since its rules would be ignored."""
    name = f"vmap over a {data_type.__name__}, whose rules come from register_vmappable,"
    vmap.AXIS_CHECKS[data_type] = lambda node, axis: decline(name, "Pass its arrays in a plain pytree.")
