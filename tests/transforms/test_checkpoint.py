"""checkpoint: what reverse mode keeps, and that the derivatives do not change."""

import pytest
from checks import close, eager_and_jitted, rand, same
from transforms.oracle import trees_close

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import checkpoint_policies as policies
from tinyfn import lax
from tinyfn.ad_checkpoint import checkpoint_name

# Each intermediate value has its own shape, so the shapes that are kept tell which values they are.
ARGS = rand(0, 2, 3), rand(1, 3, 4), rand(2, 2, 4, 5)
PLAIN_DOT, BATCHED_DOT, FIRST, SECOND = (2, 4), (2, 5), (2, 6), (2, 7)


def layers(x, w, batched):
    h = fnp.einsum("bi,bij->bj", fnp.sin(x @ w), batched)
    h = checkpoint_name(fnp.pad(fnp.sin(h), ((0, 0), (0, 1))), "first")
    h = checkpoint_name(fnp.pad(fnp.sin(h), ((0, 0), (0, 1))), "second")
    return fnp.sin(h).sum()


def kept_shapes(f, *args):
    """The shapes of the arrays that a pullback holds, other than the arguments'."""
    return {x.shape for x in fn.tree.leaves(fn.vjp(f, *args)[1])} - {x.shape for x in args}


POLICIES = {
    "default": (None, set()),
    "nothing": (policies.nothing_saveable, set()),
    "everything": (policies.everything_saveable, {PLAIN_DOT, BATCHED_DOT, FIRST, SECOND}),
    "dots": (policies.dots_saveable, {PLAIN_DOT, BATCHED_DOT}),
    "plain dots": (policies.dots_with_no_batch_dims_saveable, {PLAIN_DOT}),
    "only first": (policies.save_only_these_names("first"), {FIRST}),
    "any name but first": (policies.save_any_names_but_these("first"), {SECOND}),
    "both": (
        policies.save_from_both_policies(policies.dots_saveable, policies.save_only_these_names("second")),
        {PLAIN_DOT, BATCHED_DOT, SECOND},
    ),
}


@pytest.mark.parametrize("name", POLICIES)
def test_a_policy_keeps_what_it_says(name):
    policy, expected = POLICIES[name]
    assert kept_shapes(fn.checkpoint(layers, policy=policy), *ARGS) == expected


@eager_and_jitted
@pytest.mark.parametrize("name", POLICIES)
def test_no_policy_changes_the_gradient(run, name):
    f = fn.checkpoint(layers, policy=POLICIES[name][0])
    trees_close(run(fn.grad(f, (0, 1, 2)), *ARGS), fn.grad(layers, (0, 1, 2))(*ARGS))


def test_a_checkpointed_scan_body_stacks_only_the_carry():
    def rnn(h, wrap):
        return lax.scan(wrap(lambda h, _: (fnp.sin(fnp.outer(h, h)).sum(0), None)), h, length=5)[0]

    h = rand(0, 3)
    assert (5, 3, 3) in kept_shapes(lambda h: rnn(h, lambda f: f), h)
    assert kept_shapes(lambda h: rnn(h, fn.checkpoint), h) == {(5, 3)}


@eager_and_jitted
def test_the_recomputation_is_not_merged_with_the_forward_pass(run):
    calls = []

    def f(x):
        fixed = lax.stop_gradient(x)
        return x * fn.pure_callback(lambda v: calls.append(v) or v, fixed, fixed)

    same(run(fn.value_and_grad(fn.checkpoint(f)), 3.0), [9, 3])
    assert len(calls) == 2


@eager_and_jitted
def test_static_arguments_and_keywords(run):
    @fn.remat(static_argnums=1)
    def f(x, name, *, scale):
        return getattr(fnp, name)(x) * scale

    close(run(fn.grad(lambda x: f(x, "square", scale=x)), 2.0), 12)
