"""Reverse rules that are told which derivatives are zero."""

import numpy as np
from checks import eager_and_jitted, same

import tinyfn as fn
from tinyfn.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values, zero_from_primal


@eager_and_jitted
def test_a_reverse_rule_sees_what_is_perturbed_and_which_cotangents_are_zero(run):
    seen = {}
    f = fn.custom_vjp(lambda x, y: (x * y, x + y))

    def forward(x, y):
        seen["perturbed"] = x.perturbed, y.perturbed
        x, y = custom_vjp_primal_tree_values((x, y))
        return f(x, y), x

    def backward(x, cotangents):
        seen["zero"] = [isinstance(ct, SymbolicZero) for ct in cotangents]
        return cotangents[1], 5 * x * cotangents[0]

    f.defvjp(forward, backward, symbolic_zeros=True)
    same(run(fn.grad(lambda x, y: fn.jit(f)(x, y)[0], 1), 2.0, 3.0), 10)
    assert seen == {"perturbed": (False, True), "zero": [False, True]}


def test_the_zero_tangent_of_an_integer_is_float0():
    tree = {"x": np.ones(2, np.float16), "n": np.arange(3)}
    for symbolic in (False, True):
        zeros = zero_from_primal(tree, symbolic_zeros=symbolic)
        assert [(z.shape, z.dtype) for z in zeros.values()] == [((3,), fn.float0), ((2,), np.float16)]
        assert isinstance(zeros["x"], SymbolicZero) == symbolic


@eager_and_jitted
def test_a_backward_rule_runs_although_a_later_one_gives_it_no_cotangent(run):
    report = fn.custom_vjp(lambda x, slot: x)
    report.defvjp(lambda x, slot: (x, x), lambda x, ct: (None, abs(x) + ct))
    first = fn.custom_vjp(lambda a, b: a)
    first.defvjp(lambda a, b: (a, None), lambda _, ct: (ct, None))
    same(run(fn.grad(lambda x, slot: first(x, 2 * report(x, slot)), (0, 1)), -3.0, 0.0), [1, 3])
    same(run(fn.grad(lambda x, slot: (report(x, slot), x)[1], (0, 1)), -3.0, 0.0), [1, 0])


def test_a_backward_rule_may_return_an_array_for_a_container_of_one():
    f = fn.custom_vjp(lambda box: box["x"])
    f.defvjp(lambda box: (box["x"], None), lambda _, ct: (5 * ct,))
    assert fn.grad(f)({"x": 1.0}) == {"x": 5}
