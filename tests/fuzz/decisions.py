"""Random programs on real fractions, with ties, whose gradients depend on decisions.

Their state goes only through operations that round one way everywhere. So it must equal that of an eager Python loop
to the bit, every maximum, mask, branch and stopping test must come out the same, and so must the gradient.
"""

import random

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp
from fuzz.control import Plain, Staged
from tinyfn import lax

# The error of a gradient, relative to its largest element.
TOLERANCES = {
    "float32": 1e-4,
    "float16": 1e-2,
    "bfloat16": 6e-2,
}
_MOST_STEPS = 12


class _Program:
    """A statement takes the control flow to use, the state `(x, total)` and the weights, and gives the next state."""

    def __init__(self, rng):
        self.rng = rng

    def value(self, depth):
        rng = self.rng
        if not depth:
            return rng.choice([lambda x, w: x, lambda x, w: x, lambda x, w: w, lambda x, w: x[::-1]])
        a, b, c = self.value(depth - 1), self.value(rng.randrange(depth)), rng.choice([0.3, 1.1, -0.7, 1 / 3])
        form = rng.choice(
            [
                lambda a, b: a * c + 0.3,
                lambda a, b: a * b + c,
                lambda a, b: a * a - b * b,
                lambda a, b: c - a * b,
                lambda a, b: a * c + b,
                lambda a, b: a / (1.5 + b * b),
                lambda a, b: fnp.sqrt(a * a + 0.6),
                lambda a, b: fnp.maximum(a * c + 0.1, b * c + 0.1),
                lambda a, b: fnp.where(a * c + 0.2 >= b * c + 0.2, a, b * c),
                lambda a, b: (a * c + b).max() * 0.5 + a * c,
                lambda a, b: (a * b + c).min() - a * b,
                lambda a, b: lax.cummax(a * c + 0.3) + a * c,
                lambda a, b: a.at[fnp.array([0, 1, 0])].max((b * c + 0.3)[:3]),
                lambda a, b: fnp.sort(a * c + 0.3) + b,
            ]
        )
        return lambda x, w: form(a(x, w), b(x, w))

    def assignment(self):
        new, scored = self.value(self.rng.randint(1, 3)), self.value(self.rng.randint(1, 2))

        def run(control, state, w):
            x, total = state
            y = new(x, w)
            return y / (1 + abs(y)) * 1.3, total + scored(x, w).max().astype("float32")

        return run

    def block(self, depth):
        statements = [self.statement(depth) for _ in range(self.rng.choice([1, 1, 2]))]

        def run(control, state, w):
            for statement in statements:
                state = statement(control, state, w)
            return state

        return run

    def statement(self, depth):
        rng = self.rng
        if not depth or rng.random() < 0.15:
            return self.assignment()
        body, other, a, b = self.block(depth - 1), self.assignment(), self.value(1), self.value(1)
        steps, rate = rng.randint(1, 3), rng.choice([0.05, 0.11])

        def scan(control, state, w):
            scales = fnp.asarray(0.9 + 0.07 * np.arange(steps), w.dtype)
            return control.scan(lambda state, scale: body(control, state, w * scale), state, scales)

        def cond(control, state, w):
            sides = [lambda state, side=side: side(control, state, w) for side in (body, other)]
            return control.cond(a(state[0], w).max() >= b(state[0], w).max(), *sides, state)

        def repeat(control, state, w):
            count = 1 + (a(state[0], w)[0] > b(state[0], w)[0]).astype("int32")
            return control.repeat(count, lambda state, _: body(control, state, w), state)

        def settle(control, state, w):
            """Iterates to a fixed point. The number of steps shows in the gradient of the total."""

            def step(carry):
                x, _, total, count = carry
                square = x * x * rate
                return w * 0.5 - square, x, total + (square + w).max().astype("float32"), count + 1

            def goes_on(carry):
                return (carry[0] != carry[1]).any() & (carry[3] < _MOST_STEPS)

            x, _, total, _ = control.while_loop(goes_on, step, (state[0], w, state[1], fnp.int32(0)))
            return x, total

        def mapped(control, state, w):
            members = fnp.stack([state[0], state[0][::-1] * 0.9, state[0]])
            xs, totals = control.vmap(lambda x: body(control, (x, state[1]), w))(members)
            return xs.max(0), totals.mean()

        def jitted(control, state, w):
            return control.jit(lambda state, w: body(control, state, w))(state, w)

        def recomputed(control, state, w):
            return control.checkpoint(lambda state, w: body(control, state, w))(state, w)

        return rng.choice([scan, scan, cond, cond, repeat, settle, mapped, jitted, recomputed])


def check(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    dtype, size = rng.choice(["float32", "float32", *TOLERANCES]), rng.choice([3, 8, 21, 50])
    pool = numbers.uniform(-1, 1, rng.choice([2, size, 10 * size]))  # A small pool makes ties.
    x, w = (fnp.asarray(numbers.choice(pool, size), dtype) for _ in range(2))
    program = _Program(rng).block(rng.choice([1, 1, 2]))

    def differentiated(control):
        def loss(x, w):
            final, total = program(control, (x, fnp.float32(0)), w)
            return total + final.astype("float32").sum(), final

        return fn.grad(loss, (0, 1), has_aux=True)

    staged = differentiated(Staged)
    gradients, final = (fn.jit(staged) if rng.random() < 0.7 else staged)(x, w)
    expected_gradients, expected = differentiated(Plain)(x, w)
    np.testing.assert_array_equal(np.asarray(final, float), np.asarray(expected, float))
    found, wanted = (np.asarray(each, float) for each in (gradients, expected_gradients))
    np.testing.assert_allclose(
        found, wanted, 0, TOLERANCES[dtype] * max(abs(wanted).max(), 1), equal_nan=False
    )
