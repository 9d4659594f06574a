"""The traces that run a function under differentiation, and the linear map that they leave. All on flat arrays."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tinyfn.core.array import Array, Aval
from tinyfn.core.convert import convert, zeros
from tinyfn.core.trace import TOKEN, Trace, Tracer, replay, stack
from tinyfn.ir import build, dtypes, origins
from tinyfn.ir.args import Type
from tinyfn.ir.body import params
from tinyfn.ir.flags import pick, unpick
from tinyfn.ir.ops import VIEWS, Op
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.uop import UOp, toposort
from tinyfn.transforms.autodiff.forward import Differentiator
from tinyfn.transforms.autodiff.separate import Separator, residuals_of
from tinyfn.transforms.autodiff.transpose import transpose
from tinyfn.transforms.rules import Differentiated, Tangents

MaybeArrays = Sequence[Array | None]  # None stands for zero, or for the tangent of an integer.
# Eager forward mode computes what it has recorded when the values, and the nodes themselves, come to this much.
_MOST_RECORDED_BYTES, _BYTES_OF_NODE = 4 << 20, 1024


class DerivativeTrace(Trace):
    """Records what depends on its arguments. Values are computed when Python asks for them, or at the end.

    Given `tangents`, it is plain forward mode. Otherwise the linear part is kept apart, for later.
    `seeds` has a parameter for the tangent of each inexact argument.
    """

    differentiates = True

    def __init__(
        self, name: str, fun: Any, primals: Sequence[Array], tangents: MaybeArrays | None, reverse: bool
    ) -> None:
        super().__init__(name, fun, staging=False)
        self.derivatives += (reverse,)
        self.arguments: list[Tracer] = [self.argument(x._aval) for x in primals]
        self.values.update({tracer._node: x for tracer, x in zip(self.arguments, primals)})
        self.seeds: list[UOp | None] = [
            self._param(x._aval) if x._aval.dtype.is_inexact else None for x in primals
        ]
        self.seeded: dict[UOp, UOp] = {
            tracer._node: seed for tracer, seed in zip(self.arguments, self.seeds) if seed
        }
        self.values.update({seed: d for seed, d in zip(self.seeds, tangents or ()) if seed and d is not None})
        self._differentiate = Differentiator(self.seeded, reverse, self._value_of_differentiated)
        self._separate = Separator(self.seeded.values() if tangents is None else ())

    def has_derivative(self, node: UOp) -> bool:
        with origins.recording(self.origins):
            return self._differentiate([node])[1][0] is not None

    def _value_of_differentiated(self, node: UOp) -> Array | None:
        return super().resolve(self._separate([node])[0])

    def resolve(self, node: UOp) -> Array | None:
        with origins.recording(self.origins):
            return self._value_of_differentiated(self._differentiate([node])[0][0])

    def differentiated(self, outputs: Sequence[Array]) -> Differentiated:
        """The nodes for the outputs and then the last effect, and for the outputs' tangents."""
        primals, tangents = self._differentiate(self.finish(outputs))
        tangents = tangents[: len(outputs)]
        return self._separate(primals), unpick(self._separate(pick(tangents, tangents)), tangents)  # type: ignore[arg-type]

    def compute(self, outputs: Sequence[Array], primals: Sequence[UOp], extra: Sequence[UOp]) -> list[Array]:
        """Once the trace is closed: the values of `outputs`, whose nodes are `primals`, then of `extra`."""
        with origins.recording(self.origins):
            values = replay([*primals, *extra], self.values)
        # The trace is in reference cycles, and may be collected much later.
        self.values, self.captured = {}, []
        if self.token is not TOKEN:
            stack.set_token(values.pop(len(outputs)))
        for number, x in enumerate(outputs):
            is_ours = type(x) is Tracer and x._trace is self
            values[number] = convert(values[number], x._aval.dtype, x._aval.weak) if is_ours else x
        return values

    def linear_map(self, outputs: Sequence[Array], tangents: Tangents) -> tuple[LinearMap, list[UOp]]:
        """The map from the arguments' tangents to `tangents`, and the nodes whose values it will need."""
        linear = self._separate.linear
        roots = [d for d in tangents if d in linear]
        residuals = residuals_of(roots, linear, self.values)
        inputs = [x._aval for x in self.arguments]
        results = [d if d in linear else None for d in tangents]
        inlets = list(residuals)
        # Builders merge a view with what is built on it, and would reach past a residual to the array that it shows,
        # which is not kept. So such a residual becomes a parameter. No builder looks into a slice, except to widen
        # a narrow float.
        views = [x for x in residuals if x.op in VIEWS and (x.op is not Op.SHRINK or x.dtype.is_narrow_float)]
        if views:
            new = {x: x for x in residuals} | dict(zip(views, params(views, first=len(self.params))))
            with origins.recording(self.origins):
                roots = rebuild(roots, UOp.with_src, new)
            results, inlets = [d and new[d] for d in results], [new[x] for x in residuals]
            linear = {new[x] for x in linear if x in new}
        past = {x: TOKEN for x in toposort(roots) if x.dtype is dtypes.token and x not in linear}
        avals = [x._aval for x in outputs]
        return LinearMap(self.seeds, results, linear, inlets, past, inputs, avals, self.origins), residuals


class EagerJvpTrace(DerivativeTrace):
    """Forward mode on values that are at hand. It needs no history, so its memory does not grow with its length.

    Every so often it computes the arrays that Python still refers to, and their tangents. Those become new
    parameters, and all else is dropped.
    """

    def __init__(self, name: str, fun: Any, primals: Sequence[Array], tangents: MaybeArrays) -> None:
        self.tracers, self._recorded, self._recorded_bytes = [], set[UOp](), 0
        self._limit = _MOST_RECORDED_BYTES
        super().__init__(name, fun, primals, tangents, reverse=False)

    def record(self, node: UOp, weak: bool) -> Tracer:
        fresh = toposort([node], self._recorded)
        self._recorded.update(fresh)
        self._recorded_bytes += sum(_BYTES_OF_NODE + (0 if x.op in VIEWS else x.type.nbytes) for x in fresh)
        self.is_behind = self._recorded_bytes > self._limit
        return super().record(node, weak)

    def catch_up(self) -> None:
        if stack.top is not self:
            return
        alive = [x for reference in self.tracers or () if (x := reference()) is not None]
        nodes = dict.fromkeys(x._node for x in alive)
        pending = [x for x in nodes if x.op is not Op.PARAM]
        try:
            with origins.recording(self.origins):
                primals, tangents = self._differentiate(pending)
                computed = [*primals, *filter(None, tangents)]
                with self.suspended():
                    values = replay(computed, self.values)
        except TypeError:
            # An array has no tangent, as only a reverse rule covers it. That is an error only if it is needed.
            self._limit, self.is_behind = 2 * self._recorded_bytes, False
            return
        fresh = [self._param(Aval(*x.type)) for x in computed]
        seeded = {x: self.seeded[x] for x in nodes if x in self.seeded}
        kept = {x: self.values[x] for x in (*nodes, *seeded.values()) if x.op is Op.PARAM}
        self.seeded = seeded | dict(zip(pick(fresh[: len(pending)], tangents), fresh[len(pending) :]))
        self.values, self.captured, self._lifted = kept | dict(zip(fresh, values)), [], {}
        renamed = dict(zip(pending, fresh))
        for x in alive:
            x._node = renamed.get(x._node, x._node)
        self._differentiate = Differentiator(self.seeded, False, self._value_of_differentiated)
        self._separate, self._recorded = Separator(()), set(self.values)
        self.tracers, self._recorded_bytes, self.is_behind = [*map(weakref.ref, alive)], 0, False
        # Catching up visits every live tracer. The more there are, the less often it may happen, to stay linear.
        self._limit = _MOST_RECORDED_BYTES + 4 * _BYTES_OF_NODE * len(alive)


@dataclass(frozen=True, eq=False)
class LinearMap:
    """A graph from tangent parameters to results. Each use supplies the values of its residuals."""

    seeds: Sequence[UOp | None]  # The tangent parameters. An integer argument has none.
    results: Sequence[UOp | None]
    linear: set[UOp]  # The nodes that depend on the seeds.
    residuals: Sequence[UOp]
    past_effects: dict[UOp, Array]  # They ran with the function, and must not run again.
    input_avals: Sequence[Aval]
    output_avals: Sequence[Aval]
    origins: origins.Origins

    def forward(self, residuals: Sequence[Array], tangents: MaybeArrays) -> list[Array | None]:
        values = self.past_effects | dict(zip(self.residuals, residuals))
        values.update({seed: d for seed, d in zip(self.seeds, tangents) if seed and d is not None})
        return self._values(self.results, values, self.output_avals)

    def backward(self, residuals: Sequence[Array], cotangents: MaybeArrays) -> list[Array | None]:
        values = self.past_effects | dict(zip(self.residuals, residuals))
        given = [ct is not None and result is not None for ct, result in zip(cotangents, self.results)]
        # Numbered downwards from -1, so that they differ from every parameter of the graph.
        incoming = params(pick(self.results, given), first=-sum(given))  # type: ignore[arg-type]
        values.update(zip(incoming, pick(cotangents, given)))  # type: ignore[arg-type]
        # A backward rule's effects come after all earlier ones.
        if stack.top is not None and stack.top.token is not TOKEN:
            (token,) = params([Type((), dtypes.token)], first=-sum(given) - 1)
            values[token], incoming = TOKEN, [build.barrier(ct, [token]) for ct in incoming]

        def peek(node: UOp) -> Array:
            values[node] = self._values([node], values, [Aval(*node.type)])[0]
            return values[node]

        with origins.recording(self.origins):
            seeds = [seed for seed in self.seeds if seed]
            outgoing = transpose(self.results, unpick(incoming, given), seeds, self.linear, peek)
            outgoing = [ct and build.cast(ct, seed.dtype) for ct, seed in zip(outgoing, seeds)]
        return self._values(unpick(outgoing, self.seeds), values, self.input_avals)

    def _values(self, nodes: Tangents, values: dict[UOp, Array], avals: Sequence[Aval]) -> list[Any]:
        """An array for each node. For None it is zeros, or None again if the type has no tangent."""
        present = [node for node in nodes if node]
        with origins.recording(self.origins):
            found = unpick(replay(present, values, [aval.weak for aval in pick(avals, nodes)]), nodes)
        return [zeros(a) if x is None and a.dtype.is_inexact else x for x, a in zip(found, avals)]
