"""RNN, GRU and LSTM, each a scan over time. The inputs' share of the gates is one product for all steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.onnx.rules import RULES, Flag, rule

Activation = Callable[[Array], Array]
State = tuple[Array, ...]
Direction = Literal["forward", "reverse", "bidirectional"]

# Each activation that takes `alpha`, or `alpha` and `beta`, with their defaults.
_DEFAULTS: dict[str, tuple[float, ...]] = {
    "Relu": (), "Tanh": (), "Sigmoid": (), "Softsign": (), "Softplus": (), "Elu": (1.0,), "LeakyRelu": (0.01,),
    "ThresholdedRelu": (1.0,), "HardSigmoid": (0.2, 0.5), "Affine": (1.0, 0.0), "ScaledTanh": (1.0, 1.0),
}  # fmt: skip
_NOT_OPERATORS: dict[str, Callable[..., Array]] = {
    "Affine": lambda x, alpha, beta: alpha * x + beta,
    "ScaledTanh": lambda x, alpha, beta: alpha * fnp.tanh(beta * x),
}


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Each takes the next of `alphas` and `betas`, if it has such a parameter."""
    given, spellings = (iter(alphas), iter(betas)), {name.lower(): name for name in _DEFAULTS}
    functions: list[Activation] = []
    for written in names:
        if (name := spellings.get(written.lower())) is None:
            raise NotImplementedError(f"tinyfn does not support the activation {written!r}.")
        values = {
            key: next(own, default) for key, own, default in zip(("alpha", "beta"), given, _DEFAULTS[name])
        }
        functions.append(functools.partial(_NOT_OPERATORS.get(name) or RULES[name].function, **values))
    return functions


class _Cell(NamedTuple):
    """What the step of one direction works with."""

    direction: int  # 0, or 1 for the second of two.
    r: Array  # The weights of the hidden state, with the gates along the first axis.
    bias: Array  # That is added to their product.
    activations: Sequence[Activation]
    clipped: Activation  # Bounds what an activation is given.


def _run(
    step: Callable[[_Cell, Array, State], State],
    default_activations: Sequence[str],
    weights: tuple[Array, Array, Array | None],
    x: Array,
    lengths: Array | None,
    initial: Sequence[Array | None],
    *,
    direction: Direction,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Array]:
    """The hidden state at every step, and then the last value of each part of the state."""
    (w, r, bias), each = weights, len(default_activations)
    backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    functions = _activations(activations or [*default_activations] * 2, activation_alpha, activation_beta)
    if r.shape[0] != len(backward) or hidden_size not in (None, r.shape[2]) or len(functions) < each * len(r):
        raise ValueError(
            f"its direction, hidden_size and activations do not fit weights of the shape {r.shape}."
        )
    if layout:
        x, initial = x.swapaxes(0, 1), [None if part is None else part.swapaxes(0, 1) for part in initial]
    biases = (
        fnp.zeros((len(r), 2, r.shape[1]), x.dtype) if bias is None else bias.reshape(len(r), 2, r.shape[1])
    )
    zeros = fnp.zeros((x.shape[1], r.shape[2]), x.dtype)

    def scanned(n: int) -> tuple[State, Array]:
        clipped = (lambda x: x) if clip is None else (lambda x: fnp.clip(x, -clip, clip))
        cell = _Cell(n, r[n], biases[n, 1], functions[n * each : (n + 1) * each], clipped)

        def advance(state: State, inputs: tuple[Array, Array]) -> tuple[State, Array]:
            new = step(cell, inputs[0], state)
            if lengths is None:
                return new, new[0]
            is_live = (inputs[1] < lengths)[:, None]
            return tuple(fnp.where(is_live, a, b) for a, b in zip(new, state)), fnp.where(is_live, new[0], 0)

        first = tuple(zeros if part is None else part[n] for part in initial)
        return lax.scan(
            advance, first, (x @ w[n].T + biases[n, 0], fnp.arange(x.shape[0])), reverse=backward[n]
        )

    states, hidden = zip(*map(scanned, range(len(backward))))
    y, last = fnp.stack(hidden, 1), [fnp.stack(parts, layout) for parts in zip(*states)]
    return [y.transpose(2, 0, 1, 3) if layout else y, *last]


@rule("RNN")
def rnn(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    *,
    direction: Direction,
    layout: Flag = 0,
    **options: Any,
) -> list[Array]:
    def step(cell: _Cell, gates: Array, state: State) -> State:
        return (cell.activations[0](cell.clipped(gates + state[0] @ cell.r.T + cell.bias)),)

    return _run(
        step, ["Tanh"], (w, r, bias), x, lengths, [hidden], direction=direction, layout=layout, **options
    )


@rule("GRU")
def gru(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    *,
    direction: Direction,
    linear_before_reset: Flag,
    layout: Flag = 0,
    **options: Any,
) -> list[Array]:
    def step(cell: _Cell, gates: Array, state: State) -> State:
        (f, g), (h,), cut = cell.activations, state, 2 * r.shape[2]
        update, reset = fnp.split(
            f(cell.clipped(gates[:, :cut] + h @ cell.r[:cut].T + cell.bias[:cut])), 2, 1
        )
        if linear_before_reset:
            recalled = reset * (h @ cell.r[cut:].T + cell.bias[cut:])
        else:
            recalled = (reset * h) @ cell.r[cut:].T + cell.bias[cut:]
        return ((1 - update) * g(cell.clipped(gates[:, cut:] + recalled)) + update * h,)

    defaults = ["Sigmoid", "Tanh"]
    return _run(
        step, defaults, (w, r, bias), x, lengths, [hidden], direction=direction, layout=layout, **options
    )


@rule("LSTM")
def lstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    memory: Array | None = None,
    peepholes: Array | None = None,
    *,
    direction: Direction,
    input_forget: Flag,
    layout: Flag = 0,
    **options: Any,
) -> list[Array]:
    def step(cell: _Cell, gates: Array, state: State) -> State:
        (f, g, squash), (h, c) = cell.activations, state
        *sums, candidate = fnp.split(gates + h @ cell.r.T + cell.bias, 4, 1)

        def gate(n: int, c: Array) -> Array:
            """The input, output or forget gate."""
            return f(
                cell.clipped(
                    sums[n]
                    if peepholes is None
                    else sums[n] + peepholes[cell.direction].reshape(3, -1)[n] * c
                )
            )

        admitted = gate(0, c)
        c = (1 - admitted if input_forget else gate(2, c)) * c + admitted * g(cell.clipped(candidate))
        return gate(1, c) * squash(c), c

    defaults, initial = ["Sigmoid", "Tanh", "Tanh"], [hidden, memory]
    return _run(
        step, defaults, (w, r, bias), x, lengths, initial, direction=direction, layout=layout, **options
    )
