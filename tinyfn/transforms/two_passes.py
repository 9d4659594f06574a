"""Reverse mode as two functions, which are compiled once and called apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinyfn.core.tracebacks import hiding_frames
from tinyfn.transforms.autodiff.derivatives import vjp
from tinyfn.transforms.jit.jit import jit

AnyFunction = Callable[..., Any]


@hiding_frames
def fwd_and_bwd(
    fun: AnyFunction, argnums: int | Sequence[int], has_aux: bool = False, jitted: bool = True
) -> tuple[AnyFunction, AnyFunction]:
    """The forward and the backward pass of `fun`, with respect to the arguments at `argnums`.

        forward, backward = fwd_and_bwd(predict, argnums=0)
        y, residuals = forward(params, x)
        gradient = backward(residuals, dy)

    With `has_aux`, `fun` returns a pair, and the forward pass returns its second item after the residuals.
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
