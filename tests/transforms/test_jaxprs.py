"""Jaxprs as handles on a traced function, and computing while tracing."""

import numpy as np
import pytest
from checks import close, eager_and_jitted

import tinyfn as fn
from tinyfn import lax
from tinyfn import numpy as fnp
from tinyfn.compat import linear_util, partial_eval, tracing
from tinyfn.transforms.jaxprs import Literal, eval_jaxpr

X = np.arange(3, dtype=np.float32)


@eager_and_jitted
def test_a_jaxpr_runs_on_other_constants_and_is_differentiable_in_them(run):
    w = fnp.asarray(X)
    closed, shape = fn.make_jaxpr(lambda x, n: {"y": fnp.sin(x * w) ** n}, 1, return_shape=True)(X, 2)
    assert shape == {"y": fn.ShapeDtypeStruct((3,), "float32")} and closed.consts[0] is w
    assert closed.in_avals == closed.out_avals == [fn.typeof(X)]
    gradient = run(fn.grad(lambda v: eval_jaxpr(closed.jaxpr, [v], X)[0].sum()), X + 1)
    close(gradient, np.sin(2 * X * (X + 1)) * X)
    with pytest.raises(TypeError, match="must be"):
        eval_jaxpr(closed.jaxpr, closed.consts, X[:2])


def interpret(closed, *args):
    values = dict(zip([*closed.jaxpr.constvars, *closed.jaxpr.invars], [*closed.consts, *args], strict=True))
    read = lambda x: x.val if isinstance(x, Literal) else values[x]
    for eqn in closed.eqns:
        results = eqn.primitive.bind(*map(read, eqn.invars), **eqn.params)
        values.update(zip(eqn.outvars, results if eqn.primitive.multiple_results else [results], strict=True))
    return list(map(read, closed.jaxpr.outvars))


def test_an_interpreter_of_the_equations_gives_the_functions_results_and_effects():
    seen = []

    def f(x):
        fn.debug.callback(lambda v: seen.append(float(v)), x.sum())
        total, rows = lax.scan(lambda c, v: (c + v, c), 1.0, fn.jit(fnp.exp)(x))
        return total, fn.nn.relu(rows - 2), 7

    total, rows, seven = interpret(fn.make_jaxpr(f)(X), X + 1)
    running = 1 + np.cumsum([0, *np.exp(X + 1)])
    close(total, running[-1])
    close(rows, np.maximum(running[:-1] - 2, 0))
    assert seven == 7 and seen == [6.0]


def test_axis_env_names_the_axes_of_collectives():
    closed = fn.make_jaxpr(lambda x: lax.psum(x, "i"), axis_env=[("i", 3)])(1.0)
    close(fn.vmap(tracing.jaxpr_as_fun(closed), axis_name="i")(X)[0], [3, 3, 3])


@eager_and_jitted
def test_partial_evaluation_knows_a_result_of_a_loop_that_does_not_depend_on_the_unknown(run):
    def f(a, b):
        return lax.fori_loop(0, 3, lambda _, c: (c[0] * 2, c[1] + c[0]), (a, b))

    def split(a, b):
        given = [partial_eval.PartialVal.known(a), partial_eval.PartialVal.unknown(fn.typeof(b))]
        jaxpr, (first, second), consts = partial_eval.trace_to_jaxpr_nounits(linear_util.wrap_init(f), given)
        assert first.is_known() and not second.is_known()
        return first.get_known(), *eval_jaxpr(jaxpr, consts, b)

    first, second = run(split, X, X + 1)
    close(first, 8 * X)
    close(second, 8 * X + 1)


def test_the_trace_state_is_that_of_the_innermost_transform():
    states = [tracing.get_opaque_trace_state()]

    def note(x):
        states.extend([tracing.get_opaque_trace_state(), tracing.get_opaque_trace_state()])
        return x

    fn.jit(lambda x: note(fn.vmap(note)(note(x))))(X)
    assert [states.index(x) for x in states] == [0, 1, 1, 3, 3, 1, 1]
    assert tracing.get_opaque_trace_state() == states[0]


def test_a_value_is_computed_while_tracing_only_if_it_has_no_traced_operand():
    @fn.jit
    def f(x):
        with fn.ensure_compile_time_eval():
            count = int(fn.jit(fnp.sum)(fnp.arange(3)) + lax.fori_loop(0, 2, lambda i, c: c + i, 0))
            slope = float(fn.grad(fnp.sin)(0.0))
            doubled = 2 * x
        assert isinstance(doubled, fn.core.Tracer) and isinstance(fnp.arange(3) + 1, fn.core.Tracer)
        return fnp.tile(doubled, count) * slope

    close(f(X), np.tile(2 * X, 4))


def test_a_type_is_not_a_shape_struct_and_knows_its_tangents_type():
    assert not isinstance(fn.typeof(X), fn.ShapeDtypeStruct) and fnp.asarray(X).aval == fn.typeof(X)
    assert fn.typeof(np.arange(2)).to_tangent_aval().dtype == fn.float0
    described = fn.ShapeDtypeStruct((2,), "int8")
    assert fn.eval_shape(lambda: [described, fn.typeof(X)]) == [
        described,
        fn.ShapeDtypeStruct((3,), "float32"),
    ]


def test_what_a_function_closes_over_has_one_structure_whether_it_is_traced_or_a_scalar_array():
    def counts(scale):
        linear = fn.linearize(lambda x: fn.jit(fnp.multiply)(x, scale) * 2.0, 1.0)[1]
        closed = fn.make_jaxpr(lambda x: lax.cond(x > 0, lambda: x * scale, lambda: x + fnp.array(1.0)))(1.0)
        return fnp.array([len(fn.tree.leaves(linear)), len(closed.consts)]), linear(1.0)

    for found, slope in (counts(fnp.array(3.0)), fn.jit(counts)(3.0)):
        assert found.tolist() == [1, 1] and slope == 6
