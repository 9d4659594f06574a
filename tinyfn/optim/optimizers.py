"""Whole optimisers, as chains of transformations."""

from __future__ import annotations

from typing import Any

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.convert import ArrayLike
from tinyfn.optim.schedules import Real, Schedule
from tinyfn.optim.transformations import (
    GradientTransformation,
    add_decayed_weights,
    chain,
    scale_by_adam,
    scale_by_learning_rate,
    trace,
)


def sgd(
    learning_rate: ArrayLike | Schedule,
    momentum: Real | None = None,
    nesterov: bool = False,
    accumulator_dtype: DTypeLike | None = None,
) -> GradientTransformation:
    """Gradient descent: each update is `-learning_rate` times the gradient.

    `learning_rate` is a number or a schedule. With `momentum`, a running sum of the gradients that decays by that
    factor takes the gradient's place. `trace` describes that sum, `nesterov` and `accumulator_dtype`.

    Examples:
        >>> from tinyfn import optim
        >>> optimizer, params = optim.sgd(0.25), fnp.array([1.0, 2.0])
        >>> gradients = tinyfn.grad(lambda p: fnp.sum(p**2))(params)
        >>> updates, state = optimizer.update(gradients, optimizer.init(params))
        >>> optim.apply_updates(params, updates)
        Array([0.5, 1. ], dtype=float32)
    """
    inertia = chain() if momentum is None else trace(momentum, nesterov, accumulator_dtype)
    return chain(inertia, scale_by_learning_rate(learning_rate))


def adam(
    learning_rate: ArrayLike | Schedule,
    b1: Real = 0.9,
    b2: Real = 0.999,
    eps: Real = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: DTypeLike | None = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """Adam: steps whose size in each element is about `learning_rate`, whatever the gradients' scale.

    An update is `-learning_rate * mean / (sqrt(square + eps_root) + eps)`. `mean` and `square` are moving averages
    of the gradient and of its square, corrected for having started at zero.

    Args:
        learning_rate: A number, or a schedule.
        b1: The share of `mean` that is kept at each step.
        b2: The share of `square` that is kept at each step.
        eps: Keeps the divisor away from zero.
        eps_root: Does the same inside the root, which bounds the slope if you differentiate through the optimiser.
        mu_dtype: How `mean` is stored. By default it has the parameters' dtype, but unlike in Optax at least
            float32. So has `square`.
        nesterov: Uses what `mean` would be after one more step with the same gradient.

    Examples:
        >>> from tinyfn import optim
        >>> optimizer, params = optim.adam(0.1), {"w": fnp.ones(2)}
        >>> state = optimizer.init(params)
        >>> updates, state = optimizer.update({"w": fnp.array([0.01, -500.0])}, state)
        >>> print(optim.apply_updates(params, updates)["w"].round(3))
        [0.9 1.1]
    """
    return chain(
        scale_by_adam(b1, b2, eps, eps_root, mu_dtype, nesterov=nesterov),
        scale_by_learning_rate(learning_rate),
    )


def adamw(
    learning_rate: ArrayLike | Schedule,
    b1: Real = 0.9,
    b2: Real = 0.999,
    eps: Real = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: DTypeLike | None = None,
    weight_decay: Real = 1e-4,
    mask: Any = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """`adam`, where each step also takes away `learning_rate * weight_decay` times the parameters.

    The decay does not enter Adam's averages. `update` must be given the parameters. `mask` picks those that decay,
    as for `add_decayed_weights`, and the other arguments are those of `adam`.

    Examples:
        >>> from tinyfn import optim
        >>> optimizer = optim.adamw(0.5, weight_decay=0.5, mask={"w": True, "b": False})
        >>> params, gradients = {"w": fnp.ones(1), "b": fnp.ones(1)}, {"w": fnp.zeros(1), "b": fnp.zeros(1)}
        >>> updates, state = optimizer.update(gradients, optimizer.init(params), params)
        >>> optim.apply_updates(params, updates)
        {'b': Array([1.], dtype=float32), 'w': Array([0.75], dtype=float32)}
    """
    return chain(
        scale_by_adam(b1, b2, eps, eps_root, mu_dtype, nesterov=nesterov),
        add_decayed_weights(weight_decay, mask),
        scale_by_learning_rate(learning_rate),
    )
