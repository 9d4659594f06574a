"""Adapts the user's derivative rules, which take pytrees, to the rules of a FUNCTION node, which take nodes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from tinyfn.core.array import Array, Aval, ShapedArray
from tinyfn.core.convert import as_array, convert
from tinyfn.core.promotion import float0
from tinyfn.core.pytree import TreeDef, flatten, flatten_sorted, leaf_names
from tinyfn.core.trace import Tracer
from tinyfn.ir import build
from tinyfn.ir.args import Callback
from tinyfn.ir.body import Body
from tinyfn.ir.flags import Flags, merge, omit, pick, unpick
from tinyfn.ir.nested import Function, multi_result
from tinyfn.ir.uop import UOp
from tinyfn.transforms.autodiff.derivatives import tangent_tree, zero_tangent
from tinyfn.transforms.custom.traced_rules import Early, Late, RuleTracer, TracedRule, attempt
from tinyfn.transforms.rules import Differentiated, Linear, Peek, Tangents
from tinyfn.transforms.snapshots import as_of_now, copied
from tinyfn.transforms.staging import AnyFunction, Staged, flatten_arrays


class SymbolicZero:
    """What a rule defined with `symbolic_zeros=True` gets for a tangent or a cotangent that is zero."""

    shape: tuple[int, ...]
    dtype: Any
    ndim: int
    size: int
    weak_type: bool

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval
        self.shape, self.dtype, self.ndim, self.size = aval.shape, aval.dtype, aval.ndim, aval.size
        self.weak_type = aval.weak_type

    @staticmethod
    def _for(primal: Aval) -> SymbolicZero:
        return SymbolicZero(ShapedArray._of(primal).to_tangent_aval())

    def __repr__(self) -> str:
        return f"SymbolicZero({self.aval})"


@dataclass
class CustomVJPPrimal:
    """What the forward half of a reverse rule with `symbolic_zeros=True` gets for each leaf of its arguments."""

    value: Any
    perturbed: bool  # Whether it is being differentiated, so that its cotangent is needed.


@dataclass
class Call:
    """One call of a `custom_jvp` or `custom_vjp` function."""

    name: str
    structure: TreeDef  # Of the arguments that are differentiated.
    avals: list[Aval]
    staged: Staged
    tracer: RuleTracer
    from_user: bool
    is_shared: bool  # Its rules depend on types alone, and serve every call with those types.

    def split(self, pair: Any, rule: str, second: str) -> tuple[list[Array], Any]:
        """A rule returns the function's result, and then `second`. Gives the checked leaves of one, and the other."""
        who = f"{self.name}'s {rule}"
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"{who} must return a pair, the result and {second}, but returned {pair!r:.80}.")
        leaves, structure = flatten_arrays(pair[0], who, "result")
        found, expected = [x._aval.type for x in leaves], [aval.type for aval in self.staged.avals]
        if structure != self.staged.structure or found != expected:
            raise TypeError(
                f"{who} returned {structure.unflatten(found)}, "
                f"but the function returns {self.staged.structure.unflatten(expected)}."
            )
        return leaves, pair[1]


class _Derivatives(NamedTuple):
    """A traced rule that takes the tangents or cotangents flagged in `takes`, and gives those flagged in `gives`."""

    rule: TracedRule
    takes: Sequence[bool]
    gives: Sequence[bool]


def _inexact(avals: Sequence[Aval]) -> list[bool]:
    return [aval.dtype.is_inexact for aval in avals]


def _or_zeros(derivatives: Tangents, avals: Sequence[Aval], flags: Sequence[bool]) -> list[UOp]:
    return [d or build.zeros(aval.type) for d, aval in pick(zip(derivatives, avals), flags)]


class ForwardRule:
    """`jvp(primals, tangents)` gives the result and its tangent."""

    def __init__(self, call: Call, jvp: AnyFunction, symbolic: bool) -> None:
        self._call, self._jvp, self._symbolic = call, jvp, symbolic
        self._traced: _Derivatives | None = None
        self._late: dict[Flags, _Derivatives] = {}  # For a shared call, by which tangents there are.

    def prepare(self, rule: AnyFunction, arguments: Sequence[Array], outer: int | None) -> bool:
        """Tries to trace the rule early, and returns whether it did. `outer` is as for `attempt`."""
        takes = _inexact(self._call.avals)
        # Which of several tangents are zero is not known yet, and a rule with symbolic zeros would see that.
        if not self._symbolic or sum(takes) == 1:
            self._traced = attempt(rule, arguments, outer, functools.partial(self._trace, takes))
        if self._traced is None:
            self._jvp = as_of_now(self._jvp, is_rule=True)
        return self._traced is not None

    def _trace(self, takes: Sequence[bool], when: Early | Late) -> _Derivatives:
        call, staged, count = self._call, self._call.staged, len(self._call.avals)
        gives: list[bool] = []

        def run(*tracers: Array) -> list[Array]:
            zero = SymbolicZero._for if self._symbolic else zero_tangent
            tangents = tangent_tree(unpick(tracers[count:], takes), call.avals, call.structure, zero)
            pair = self._jvp(call.structure.unflatten(tracers[:count]), tangents)
            outputs, derivative = call.split(pair, "jvp rule", "its tangent")
            found = derivatives_in(f"{call.name}'s jvp rule", derivative, staged.structure, staged.avals)
            gives.extend(d is not None for d in found)
            return [*outputs, *(d for d in found if d is not None)]

        rule = call.tracer.trace(run, [*call.avals, *pick(call.avals, takes)], when)
        return _Derivatives(rule, takes, gives)

    def __call__(self, src: Sequence[UOp], tangents: Tangents, peek: Peek | None) -> Differentiated:
        call, count, end = self._call, len(self._call.avals), len(self._call.staged.avals)
        primals, captured = src[:count], src[count:]
        flags, traces = tuple(map(bool, tangents)), self._late if call.is_shared else {}
        if self._traced is None and flags not in traces:
            traces[flags] = self._trace(flags, Late([*primals, *filter(None, tangents), *captured], peek))
        rule, takes, gives = self._traced or traces[flags]
        nodes, token = call.tracer.apply(rule, [*primals, *_or_zeros(tangents, call.avals, takes)], captured)
        return nodes[:end] + token, unpick(nodes[end:], gives) + [None] * len(token)


class _ForwardPass(NamedTuple):
    """The first half of a reverse rule. Its results are the function's, and then the residuals that are traced."""

    rule: TracedRule
    structure: TreeDef  # Of the residuals.
    is_traced: list[bool]  # For each leaf of the residuals.
    avals: list[Aval]  # Of the traced leaves.
    others: list[Any]  # The other leaves, which the backward rule gets as they are.


class ReverseRule:
    """`forward(*primals)` gives the result and residuals, and `backward(residuals, cotangent)` the cotangents."""

    def __init__(self, call: Call, forward: AnyFunction, backward: AnyFunction, symbolic: bool) -> None:
        self._call, self._forward, self._backward, self._symbolic = call, forward, backward, symbolic
        self._first: _ForwardPass | None = None
        self._second: _Derivatives | None = None

    def prepare(self, rule: AnyFunction, arguments: Sequence[Array], outer: int | None) -> bool:
        """Tries to trace both halves early, and returns whether the first was. `outer` is as for `attempt`."""
        # A rule with symbolic zeros is told which derivatives are zero, and that is not known yet.
        if not self._symbolic:
            self._first = attempt(rule, arguments, outer, functools.partial(self._trace_forward, ()))
        if self._first is None:
            self._forward = as_of_now(self._forward, is_rule=True)
        else:
            trace = functools.partial(self._trace_backward, self._first, _inexact(self._call.staged.avals))
            self._second = attempt(rule, (), outer, trace)
        if self._second is None:
            self._backward = as_of_now(self._backward, is_rule=True)
        return self._first is not None

    def _trace_forward(self, perturbed: Sequence[bool], when: Early | Late) -> _ForwardPass:
        call, saved = self._call, list[Any]()

        def run(*tracers: Array) -> list[Array]:
            given = map(CustomVJPPrimal, tracers, perturbed) if self._symbolic else tracers
            pair = self._forward(*call.structure.unflatten(given))
            outputs, residuals = call.split(pair, "forward rule", "the residuals")
            leaves, structure = flatten_sorted(residuals)
            is_traced = [isinstance(x, Tracer) for x in leaves]
            traced, others = pick(leaves, is_traced), [copied(x) for x in omit(leaves, is_traced)]
            saved.extend([structure, is_traced, [x._aval for x in traced], others])
            return [*outputs, *traced]

        return _ForwardPass(call.tracer.trace(run, call.avals, when, adds_effects=True), *saved)

    def _trace_backward(self, first: _ForwardPass, takes: Sequence[bool], when: Early | Late) -> _Derivatives:
        call, kept, results = self._call, len(first.avals), self._call.staged.avals
        gives: list[bool] = []

        def run(*tracers: Array) -> list[Array]:
            residuals = first.structure.unflatten(merge(first.is_traced, tracers[:kept], first.others))
            zero = SymbolicZero._for if self._symbolic else zero_tangent
            cotangent = tangent_tree(unpick(tracers[kept:], takes), results, call.staged.structure, zero)
            outgoing = self._backward(residuals, cotangent)
            outgoing = tuple(outgoing) if isinstance(outgoing, list) else outgoing
            found = derivatives_in(f"{call.name}'s backward rule", outgoing, call.structure, call.avals)
            gives.extend(ct is not None for ct in found)
            return [ct for ct in found if ct is not None]

        return _Derivatives(call.tracer.trace(run, [*first.avals, *pick(results, takes)], when), takes, gives)

    def __call__(self, src: Sequence[UOp], tangents: Tangents, peek: Peek | None) -> Differentiated:
        """The tangents come from a linear FUNCTION whose transpose is the backward rule, and whose body raises."""
        call, count, end = self._call, len(self._call.avals), len(self._call.staged.avals)
        first = self._first or self._trace_forward(list(map(bool, tangents)), Late(src, peek))
        nodes, token = call.tracer.apply(first.rule, src[:count], src[count:])
        given, inexact = [d for d in tangents if d], _inexact(call.staged.avals)

        def transposed(src: Sequence[UOp], cotangents: Tangents, peek: Peek | None) -> list[UOp | None]:
            residuals, captured = src[len(given) :][: len(first.avals)], src[len(given) + len(first.avals) :]
            incoming = unpick(cotangents, inexact)
            late = Late([*residuals, *filter(None, incoming), *captured], peek)
            rule, takes, gives = self._second or self._trace_backward(first, list(map(bool, incoming)), late)
            inputs = [*residuals, *_or_zeros(incoming, call.staged.avals, takes)]
            found, _ = call.tracer.apply(rule, inputs, captured, ordered=False)
            return list(pick(unpick(found, gives), tangents))

        sources = [*given, *nodes[end:], *src[count:]]
        types = tuple(x.type for x in pick(nodes[:end], inexact))
        unavailable = Callback(functools.partial(_no_forward_mode, call.name), types)
        body = Body.of(lambda *xs: multi_result(unavailable, xs[: len(given)]), sources)
        linear = Function.of(body, rule=Linear(len(given), transposed, call.from_user))
        return nodes[:end] + token, unpick(multi_result(linear, sources), inexact) + [None] * len(token)


def _no_forward_mode(name: str, *operands: Any) -> NoReturn:
    advice = "Add one with defjvp."
    raise TypeError(f"{name} has only a reverse rule, so it has no forward-mode derivative. {advice}")


def derivatives_in(who: str, tree: Any, structure: TreeDef, avals: Sequence[Aval]) -> list[Array | None]:
    """The tangents or cotangents that a rule returned. None in place of any subtree stands for zeros."""
    leaves, outline = flatten(tree, lambda x: x is None)
    try:
        # For each leaf of `tree`: the number of the value that it belongs to, or a subtree of such numbers.
        numbers: Any = outline.flatten_up_to(structure.unflatten(range(structure.num_leaves)))
        # An array may also stand for a container that holds just one.
        numbers = [held[0] if len(held := flatten(x)[0]) == 1 else x for x in numbers]
        fits = all(x is None or number is None or type(number) is int for x, number in zip(leaves, numbers))
    except ValueError:
        fits = False
    if not fits:
        raise TypeError(f"{who} returned the structure {flatten(tree)[1]}, but must return {structure}.")
    found: list[Array | None] = [None] * len(avals)
    for leaf, number in zip(leaves, numbers):
        is_zero = leaf is None or isinstance(leaf, SymbolicZero) or getattr(leaf, "dtype", None) == float0
        if is_zero or number is None:
            continue
        d, aval = as_array(leaf, who), avals[number]
        if d.shape != aval.shape:
            name = leaf_names(structure, "derivative")[number]
            raise TypeError(f"{who} returned {d._aval} as {name} of {aval}.")
        found[number] = convert(d, aval.dtype) if aval.dtype.is_inexact else None
    return found
