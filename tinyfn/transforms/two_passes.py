"""Reverse mode as two functions, which are compiled once and called apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinyfn.core.tracebacks import hiding_frames
from tinyfn.transforms.autodiff.derivatives import vjp
from tinyfn.transforms.function_types import P
from tinyfn.transforms.jit.jit import jit

AnyFunction = Callable[..., Any]


@hiding_frames
def fwd_and_bwd(
    fun: Callable[P, Any], argnums: int | Sequence[int], has_aux: bool = False, jitted: bool = True
) -> tuple[Callable[P, tuple[Any, ...]], Callable[[Any, Any], Any]]:
    """Splits reverse mode into two functions, `forward` and `backward`, which can be called at different times.

    `forward` takes the arguments of `fun`, and returns its result and the residuals: what the backward pass needs.
    `backward` takes those and a cotangent of the result, and returns the gradient.

    Args:
        fun: The function to differentiate.
        argnums: Which positional argument to differentiate by. A sequence of positions gives a tuple of gradients.
        has_aux: Says that `fun` returns `(result, aux)`. `forward` then returns `aux` after the residuals.
        jitted: Whether to compile both functions.

    Examples:
        >>> forward, backward = tinyfn.fwd_and_bwd(lambda x: x * x, argnums=0)
        >>> y, residuals = forward(fnp.array([1.0, 2.0]))
        >>> backward(residuals, fnp.ones(2))
        Array([2., 4.], dtype=float32)
    """
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)

    def forward(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        places = [n % len(args) for n in numbers if -len(args) <= n < len(args)]
        if len(set(places)) < len(numbers):
            raise ValueError(
                f"fwd_and_bwd: argnums={argnums} must name distinct positional arguments, of the {len(args)} given."
            )

        def of_chosen(*chosen: Any) -> Any:
            given = dict(zip(places, chosen))
            return fun(*[given.get(n, x) for n, x in enumerate(args)], **kwargs)

        return vjp(of_chosen, *[args[n] for n in places], has_aux=has_aux)

    def backward(residuals: AnyFunction, cotangent: Any) -> Any:
        found = residuals(cotangent)
        return found[0] if isinstance(argnums, int) else found

    return (jit(forward), jit(backward)) if jitted else (forward, backward)
