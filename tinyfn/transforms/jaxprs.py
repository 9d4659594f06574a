"""Jaxprs: handles on a traced body, in the form that JAX's libraries keep, apply and inspect.

The equations of a jaxpr are tinyfn's own nodes, under their own names. They show which values flow where, and an
interpreter can run each with `eqn.primitive.bind(*values, **eqn.params)`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, overload
from typing import Literal as Exactly

from tinyfn.core.array import Array, Aval, ShapedArray, ShapeDtypeStruct
from tinyfn.core.convert import as_array
from tinyfn.core.devices.mesh import Binding, binding
from tinyfn.core.pytree import flatten
from tinyfn.core.trace import TOKEN, stack
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.ir import dtypes
from tinyfn.ir.args import NamedAxis
from tinyfn.ir.body import Body, cached_property, params
from tinyfn.ir.flags import merge, omit
from tinyfn.ir.nested import results_of
from tinyfn.ir.ops import Op
from tinyfn.ir.printer import format_body
from tinyfn.ir.uop import UOp
from tinyfn.transforms.rules import Primitive
from tinyfn.transforms.staging import Staged, abstract, positions, stage_call, with_replaced, wraps


@dataclass(eq=False)
class Var:
    """A value in a jaxpr."""

    aval: ShapedArray


@dataclass(eq=False)
class Literal:
    """A scalar that is written into a jaxpr."""

    val: Any
    aval: ShapedArray


@dataclass(frozen=True)
class Operation:
    """What an equation applies: one of the IR's ops."""

    name: str
    multiple_results: bool

    def bind(self, *args: Any, **params: Any) -> Any:
        """Applies the equation to other values, given its `params`."""
        closed = params.get("jaxpr")
        results = eval_jaxpr(closed.jaxpr, closed.consts, *args) if closed else params["apply"](*args)
        return results if self.multiple_results else results[0]

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        return params

    def __repr__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        """One for all, so that a lookup in a table of JAX's own primitives compares it with those, and raises."""
        return 0


jit_p: Operation = Operation(
    "jit", True
)  # A call of a function with no rules. Its equation's jaxpr is that function's.


class JaxprEqn(NamedTuple):
    invars: list[Var | Literal]
    outvars: list[Var]
    primitive: Any  # An Operation, or a library's own primitive.
    params: dict[str, Any]


@dataclass(frozen=True, repr=False)
class Jaxpr:
    """A traced function of its constants and its arguments. Two that compute the same are equal."""

    # Its parameters are the arguments, and then the constants with any effect's token among them.
    _body: Body
    _in_avals: tuple[Aval, ...]
    _out_avals: tuple[Aval, ...]
    _origins: Any = field(default=None, compare=False)

    def __repr__(self) -> str:
        return format_body(self._body)

    def __deepcopy__(self, memo: Any) -> Jaxpr:
        return self

    @property
    def _is_token(self) -> list[bool]:
        return [x.dtype is dtypes.token for x in self._body.params[len(self._in_avals) :]]

    @cached_property
    def _atoms(self) -> Callable[[UOp], Any]:
        """The Var or the Literal that stands for a node."""
        body = self._body
        avals = dict(zip(body.results, self._out_avals)) | dict(zip(body.params, self._in_avals))

        @functools.cache
        def atom(node: UOp) -> Var | Literal:
            aval = ShapedArray._of(avals.get(node) or Aval(*node.type))
            return Literal(aval.dtype.type(node.arg.value), aval) if _is_literal(node) else Var(aval)

        return atom

    @property
    def invars(self) -> list[Var]:
        return list(map(self._atoms, self._body.params[: len(self._in_avals)]))

    @property
    def constvars(self) -> list[Var]:
        return list(map(self._atoms, omit(self._body.params[len(self._in_avals) :], self._is_token)))

    @property
    def outvars(self) -> list[Var | Literal]:
        return list(map(self._atoms, self._body.results[: len(self._out_avals)]))

    @property
    def effects(self) -> frozenset[str]:
        return frozenset(["callback"] if any(self._is_token) else [])

    @cached_property
    def eqns(self) -> list[JaxprEqn]:
        nodes = [
            x for x in self._body.nodes if x.op not in (Op.PARAM, Op.GET) and x.dtype is not dtypes.token
        ]
        return [self._equation(node) for node in nodes if not _is_literal(node)]

    def _equation(self, node: UOp) -> JaxprEqn:
        """Its effects keep their order by that of the equations, so it has no variable for their token."""
        several = node.dtype is dtypes.void
        sources = [x for x in node.src if x.dtype is not dtypes.token]
        outputs = [x for x in (results_of(node) if several else [node]) if x.dtype is not dtypes.token]
        variables = [*map(self._atoms, sources)], [*map(self._atoms, outputs)]
        rule = node.arg.rule if node.op is Op.FUNCTION else None
        if isinstance(rule, Primitive) and rule.bound and rule.covered == len(sources):
            return JaxprEqn(*variables, rule.bound[0], dict(rule.bound[1]))
        fresh = params(sorted(node.src, key=lambda x: x.dtype is dtypes.token))
        is_token = [x.dtype is dtypes.token for x in node.src]
        src = tuple(merge(is_token, fresh[len(sources) :], fresh[: len(sources)]))
        if node.op is Op.FUNCTION and node.arg.rule is None:
            operation, results = jit_p, node.arg.body(*src)
        else:
            operation, applied = Operation(node.op.name.lower(), several), node.with_src(src)
            results = results_of(applied) if several else [applied]
        in_avals, out_avals = (tuple([Aval(*x.type) for x in each]) for each in (sources, outputs))
        jaxpr = Jaxpr(Body(fresh, results), in_avals, out_avals)
        # Interpreters go into each jaxpr that they find. That of any other node is the same equation again.
        options: dict[str, Any] = {"apply": functools.partial(eval_jaxpr, jaxpr, [])}
        if operation is jit_p:
            options = {"jaxpr": ClosedJaxpr(jaxpr, [])}
        return JaxprEqn(*variables, operation, options)


def _is_literal(node: UOp) -> bool:
    return node.op is Op.CONST and not node.shape and node.dtype in dtypes.NUMERIC


@dataclass(eq=False, repr=False)
class ClosedJaxpr:
    """A jaxpr, with the values of its constants: the arrays that the function closed over."""

    jaxpr: Jaxpr
    consts: Sequence[Any]

    @staticmethod
    def _of(staged: Staged, avals: Sequence[Aval]) -> ClosedJaxpr:
        jaxpr = Jaxpr(staged.body, tuple(avals), tuple(staged.avals), staged.origins)
        return ClosedJaxpr(jaxpr, [x for x in staged.captured if x is not TOKEN])

    def __repr__(self) -> str:
        return repr(self.jaxpr)

    def pretty_print(self, **options: Any) -> str:
        return repr(self)

    @property
    def in_avals(self) -> list[ShapedArray]:
        return list(map(ShapedArray._of, self.jaxpr._in_avals))

    @property
    def out_avals(self) -> list[ShapedArray]:
        return list(map(ShapedArray._of, self.jaxpr._out_avals))

    @property
    def literals(self) -> Sequence[Any]:
        return self.consts

    @property
    def eqns(self) -> list[JaxprEqn]:
        return self.jaxpr.eqns

    @property
    def effects(self) -> frozenset[str]:
        return self.jaxpr.effects


def eval_jaxpr(jaxpr: Jaxpr, consts: Sequence[Any], *args: Any) -> list[Array]:
    """The jaxpr's results for these constants and flat arguments. Every transform applies to this call."""
    arguments, constants = ([as_array(x, "eval_jaxpr") for x in each] for each in (args, consts))
    found = [x._aval.type for x in (*arguments, *constants)]
    expected = [x.type for x in jaxpr._body.params if x.dtype is not dtypes.token]
    if found != expected or len(arguments) != len(jaxpr._in_avals):
        raise TypeError(
            f"eval_jaxpr: the arguments and then the constants must be {expected}, but are {found}."
        )
    captured = merge(jaxpr._is_token, [TOKEN] * sum(jaxpr._is_token), constants)
    structure = flatten(list(range(len(jaxpr._out_avals))))[1]
    return Staged(jaxpr._body, list(captured), structure, list(jaxpr._out_avals), jaxpr._origins).apply(
        arguments
    )


@overload
def make_jaxpr(
    fun: Callable[..., Any],
    static_argnums: int | Sequence[int] = (),
    axis_env: Sequence[tuple[Hashable, int]] | None = None,
    return_shape: Exactly[False] = False,
) -> Callable[..., ClosedJaxpr]: ...
@overload
def make_jaxpr(
    fun: Callable[..., Any],
    static_argnums: int | Sequence[int] = (),
    axis_env: Sequence[tuple[Hashable, int]] | None = None,
    return_shape: bool = ...,
) -> Callable[..., Any]: ...
def make_jaxpr(
    fun: Callable[..., Any],
    static_argnums: int | Sequence[int] = (),
    axis_env: Sequence[tuple[Hashable, int]] | None = None,
    return_shape: bool = False,
) -> Callable[..., Any]:
    """Makes a function that traces `fun` on its arguments, and returns the operations as a `ClosedJaxpr`.

    This is for code that walks over JAX's jaxprs. Unlike there, the `eqns` are the ops of tinyfn's own IR. To read a
    function's graph, use `make_ir`.

    Args:
        fun: The function. Its arguments may be given as `ShapeDtypeStruct`s.
        static_argnums: The positions of arguments that stay Python values.
        axis_env: The `(name, size)` of each axis that the collectives in `fun` are over.
        return_shape: Returns a pair, whose second item has the shapes and dtypes of the result.

    Examples:
        >>> len(tinyfn.make_jaxpr(lambda x: fnp.exp(x) * x)(1.0).eqns)
        2
    """

    @hiding_frames
    @wraps(fun)
    def traced(*args: Any, **kwargs: Any) -> Any:
        fixed = positions(static_argnums, len(args), "static_argnums")
        numbers = [n for n in range(len(args)) if n not in fixed]
        leaves, structure = flatten((tuple([args[n] for n in numbers]), kwargs))
        avals = [abstract(x, "make_jaxpr") for x in leaves]

        @wraps(fun)
        def function(*rest: Any, **named: Any) -> Any:
            assert stack.top is not None
            stack.top.keep_scalars()
            return with_replaced(fun, args, named, numbers)(*rest)

        with binding(*(Binding(name, NamedAxis(name, size)) for name, size in axis_env or ())):
            staged = stage_call("make_jaxpr", function, structure, avals)
        jaxpr = ClosedJaxpr._of(staged, avals)
        return (
            (jaxpr, staged.structure.unflatten(map(ShapeDtypeStruct._of, staged.avals)))
            if return_shape
            else jaxpr
        )

    return traced
