"""Branches and loops under vmap: without jit, and with values that they pass through."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinyfn
import tinyfn.numpy as fnp
from tinyfn import jit, lax, vmap

COUNTS = [0, 3, 1]
# Each is a program and the same in plain Python.
PROGRAMS = {
    "cond": (lambda n: lax.cond(n > 0, lambda: n, lambda: n - 5), lambda n: n if n > 0 else n - 5),
    "switch": (lambda n: lax.switch(n, [lambda: 4, lambda: 7 * n]), lambda n: 7 * n if n else 4),
    "while": (lambda n: lax.while_loop(lambda x: x < 5 * n, lambda x: 2 * x, 1), {0: 1, 3: 16, 1: 8}.get),
    "while, agreeing at first": (
        lambda n: lax.while_loop(lambda x: x < 6, lambda x: x + n + 1, 0),
        {0: 6, 3: 8, 1: 6}.get,
    ),
    "fori": (lambda n: lax.fori_loop(0, n, lambda i, x: x + i, 1), lambda n: 1 + sum(range(n))),
    "scan": (lambda n: lax.scan(lambda c, x: (c + n * x, None), 0, fnp.arange(3))[0], lambda n: 3 * n),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_members_may_disagree_without_jit(name):
    program, plain = PROGRAMS[name]
    with tinyfn.disable_jit():
        assert_array_equal(vmap(program)(fnp.array(COUNTS)), [plain(n) for n in COUNTS])


def test_a_shared_predicate_still_runs_as_python_without_jit():
    with tinyfn.disable_jit():
        result = vmap(lambda x: lax.cond(True, lambda: x, lambda: 1 / 0))(fnp.arange(2))
    assert_array_equal(result, [0, 1])


def idle_scan(x):
    return lax.scan(lambda carry, _: (carry, None), x, length=2)[0]


PASSING = {
    "cond": lambda n, s: lax.cond(n > 0, lambda s: (n, s), lambda s: (0, s), s),
    "switch": lambda n, s: lax.switch(n, [lambda: (0, s), lambda: (n, s), lambda: (n, s)]),
    "through jit": lambda n, s: lax.cond(n > 0, jit(lambda s: (n, s)), lambda s: (0, s), s),
    "through scan": lambda n, s: lax.cond(n > 0, lambda: (n, idle_scan(s)), lambda: (0, s)),
    "while": lambda n, s: lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1]), (0, s)),
    "fori": lambda n, s: lax.fori_loop(0, n, lambda i, c: (c[0] + 1, c[1]), (0, s)),
}


@pytest.mark.parametrize("name", PASSING)
def test_a_value_that_is_passed_through_stays_shared(name):
    mapped = vmap(PASSING[name], (0, None), (0, None))
    for function, shared in [(mapped, 7.0), (mapped, fnp.full(2, 7.0)), (jit(mapped), 7.0)]:
        counts, kept = function(fnp.array(COUNTS), shared)
        assert_array_equal(counts, COUNTS)
        assert_array_equal(kept, np.float32(shared), strict=True)
    assert tinyfn.grad(lambda s: mapped(fnp.array(COUNTS), s)[1] ** 2)(3.0) == 6


def test_values_that_swap_places_are_not_passed_through():
    def swapped(n):
        branch = lax.cond(n > 0, lambda a, b: (a, b), lambda a, b: (b, a), fnp.zeros(1), fnp.ones(1))
        return branch[0][0], lax.fori_loop(0, n + 1, lambda i, c: c[::-1], (0.0, 1.0))[0]

    assert_array_equal(vmap(swapped)(fnp.array([0, 1, 2])), [[1, 0, 0], [1, 0, 1]])


def test_a_custom_rule_in_a_branch_is_not_bypassed():
    doubled = tinyfn.custom_jvp(lambda x: x)
    doubled.defjvp(lambda xs, dxs: (xs[0], 2 * dxs[0]))
    assert tinyfn.grad(lambda x: lax.cond(x > 0, doubled, doubled, x))(1.0) == 2


def test_donating_what_was_passed_through_leaves_the_operand():
    x = fnp.ones(2)
    jit(lambda x: x + 1, donate_argnums=0)(lax.cond(True, lambda: x, lambda: x))
    assert_array_equal(x, [1, 1])


@pytest.mark.parametrize(("lower", "upper"), [(0.0, 3.0), (0.5, 2.75), (2.0, 1.0)])
def test_fori_loop_counts_between_floats(lower, upper):
    def total(lower, upper):
        return lax.fori_loop(lower, upper, lambda i, x: x + i, 0.0)

    assert total(lower, upper) == jit(total)(lower, upper) == np.arange(lower, upper).sum()


def test_fori_loop_ends_where_a_narrow_float_cannot_count():
    assert lax.fori_loop(fnp.bfloat16(0), fnp.bfloat16(512), lambda i, n: n + 1, 0) == 512


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda: lax.scan(lambda c, x: (c, x), 0, length=2, unroll=-1)),
        (
            tinyfn.errors.ConcretizationTypeError,
            lambda: jit(lambda n: lax.scan(lambda c, x: (c, x), 0, length=n))(2),
        ),
        (TypeError, lambda: lax.cond(1j, lambda: 0, lambda: 1)),
        (TypeError, lambda: lax.fori_loop(0, 2.0, lambda i, x: x, 0)),
    ],
)
def test_bad_options_of_control_flow_raise(error, call):
    with pytest.raises(error):
        call()


def test_scan_without_jit_stacks_a_carry_that_began_as_a_python_integer():
    with tinyfn.disable_jit():
        _, sums = lax.scan(lambda total, x: (total + x, total), 0, fnp.array([0.5, 0.25, 1.0]))
    assert_array_equal(sums, np.float32([0, 0.5, 0.75]), strict=True)


def test_a_python_bound_need_not_fit_the_dtype_of_the_other():
    def steps(lower, upper):
        return lax.fori_loop(lower, upper, lambda i, n: n + 1, 0)

    assert jit(lambda lower: steps(lower, 256))(np.uint8(0)) == 256
    assert jit(lambda upper: steps(-1, upper))(np.uint32(2)) == 3
