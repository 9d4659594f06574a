"""Random programs with lookups, updates and windows, whose cost must grow no faster than their job.

Each is lowered at two sizes, one ten times the other, and the work and memory that the programs state are compared.
A small version also runs, beside the same program in plain Python.
"""

import random

import numpy as np
from lowered import Lowered, like

import tinyfn as fn
import tinyfn.numpy as fnp
from fuzz.control import Plain, Staged
from tinyfn import lax

TOLERANCES = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}  # Relative to the largest element.
SLACK = 2.5  # A cost that is one power too high is off by 10. Schedules that change with the size are off by less.
_WIDTH, _MEMBERS = 4, 3


def _agree(found, expected, dtype):
    for a, b in zip(*(fn.tree.leaves(each) for each in (found, expected)), strict=True):
        a, b = np.asarray(a, float), np.asarray(b, float)
        np.testing.assert_allclose(a, b, 0, TOLERANCES[dtype] * max(abs(b).max(), 1), equal_nan=False)


def _scalar(tree):
    return sum(fnp.sin(x.astype("float32")).sum() for x in fn.tree.leaves(tree))


class _Loops:
    """A statement takes the control flow to use, the state `(x, v)`, a table and a position, and gives the next state.

    `x` and the table have a row for each step of the outer loop, and `v` is one row.
    """

    def __init__(self, rng, reverse):
        self.rng, self.reverse = rng, reverse

    def read(self):
        return self.rng.choice(
            [
                lambda a, i: a[i],
                lambda a, i: a[i - 1],
                lambda a, i: a[1] * a[-1],
                lambda a, i: a[i, ::-1],
                lambda a, i: a[i, 1:].max() + a[i + 1],
                lambda a, i: a.T[:, i],
                lambda a, i: a[1:][i],
                lambda a, i: a.reshape(2, -1, _WIDTH)[i % 3][i - 2],
                lambda a, i: lax.dynamic_slice_in_dim(a, i, len(a) // 2)[3, ::-1],
                lambda a, i: a.reshape(-1)[i * 2 + fnp.arange(_WIDTH)],
                lambda a, i: a[fnp.stack([i, i // 2, i])].mean(0),
                lambda a, i: lax.dynamic_slice_in_dim(a, i, 2).mean(0),
                lambda a, i: a.at[i + 2].get(mode="fill", fill_value=0),
            ]
        )

    def write(self):
        how = self.rng.choice(["set", "set", "add", "add", "max", "min", "multiply"])
        return self.rng.choice(
            [
                lambda x, i, v: getattr(x.at[i], how)(v),
                lambda x, i, v: getattr(x.at[i, 1], how)(v[0]),
                lambda x, i, v: getattr(x.at[0], how)(v),
                lambda x, i, v: getattr(x.at[fnp.stack([i, i // 2, i])], how)(fnp.stack([v, v * 0.5, -v])),
                lambda x, i, v: getattr(x.reshape(-1).at[i * 3], how)(v[1]).reshape(x.shape),
                lambda x, i, v: fnp.where(i % 2 == 0, x, getattr(x.at[i], how)(v)),
                lambda x, i, v: fnp.where(i % 2 == 0, x.at[i].set(v).at[i - 1].add(v), x.at[i // 2].set(-v)),
                lambda x, i, v: lax.dynamic_update_slice(x, v[None, 1:], (i, 0)),
            ]
        )

    def simple(self, may_write):
        read, again, write = self.read(), self.read(), self.write()
        options = [
            lambda control, x, v, table, i: (x, fnp.tanh(v * 0.5 + read(table, i))),
            lambda control, x, v, table, i: (x, fnp.tanh(v * read(x, i) + 0.3)),
        ]
        writes = [
            lambda control, x, v, table, i: (write(x, i, fnp.tanh(read(x, i) + v)), v),
            lambda control, x, v, table, i: (write(x, i, read(x, i) + 0.25), v),
            lambda control, x, v, table, i: (
                write(x, i, v * 0.9),
                fnp.tanh(v + read(x, i) * again(table, i)),
            ),
        ]
        return self.rng.choice(options + writes * 2 if may_write else options[:1])

    def block(self, depth, may_write):
        statements = [self.statement(depth, may_write) for _ in range(self.rng.choice([1, 2]))]

        def run(control, x, v, table, i):
            for statement in statements:
                x, v = statement(control, x, v, table, i)
            return x, v

        return run

    def statement(self, depth, may_write):
        if not depth or self.rng.random() < 0.25:
            return self.simple(may_write)
        kind = self.rng.choice(["cond", "cond", "scan", "repeat", "jit", "checkpoint", "vmap"])
        # Reverse mode recomputes these from their inputs, so by design it keeps each version of `x` that they see.
        only_reads = kind == "vmap" or (self.reverse and kind in ("repeat", "checkpoint"))
        body = self.block(depth - 1, may_write and not only_reads)
        other = self.rng.choice([self.simple(may_write), lambda control, x, v, table, i: (x, v)])

        def run(control, x, v, table, i):
            def step(state, j):
                return body(control, *state, table, i + j)

            if kind == "cond":
                sides = [lambda x, v, side=side: side(control, x, v, table, i) for side in (body, other)]
                return control.cond(i % 3 > 0, *sides, x, v)
            if kind == "scan":
                return control.scan(step, (x, v), fnp.arange(2))
            if kind == "repeat":
                return control.repeat(i % 3, step, (x, v))
            if kind == "vmap":
                return x, control.vmap(lambda j: step((x, v), j)[1])(fnp.arange(_MEMBERS)).mean(0)
            if kind == "checkpoint" and only_reads:
                return x, control.checkpoint(lambda v: step((None, v), 0)[1])(v)
            return getattr(control, kind)(lambda x, v: step((x, v), 0))(x, v)

        return run


def _check_loops(rng, numbers, dtype):
    derivative = rng.choice(["none", "grad", "grad", "grad", "jvp"])
    mapping = rng.choice(["none", "none", "inside", "outside", "steps"])
    statements = _Loops(rng, derivative == "grad")
    body, before = statements.block(rng.choice([0, 1, 1, 2]), may_write=True), statements.read()
    outer, shares_table = rng.choice(["scan", "scan", "repeat"]), rng.random() < 0.6
    axes = (0, None if shares_table else 0, 0)

    def program(control, steps):
        def loop(step, state, count):
            return (
                control.repeat(count, step, state)
                if outer == "repeat"
                else control.scan(step, state, steps())
            )

        def run(x, table, offset):
            def step(state, i):
                if mapping != "steps":
                    return body(control, *state, table, i + offset)
                member = control.vmap(
                    lambda x, table, offset, v: body(control, x, v, table, i + offset), (*axes, 0)
                )
                return member(state[0], table, offset, state[1])

            first = x[..., 0, :] + (0 if mapping == "steps" else before(table, offset))
            return loop(step, (x, first), len(steps()) + 0 * offset.max())

        f = control.vmap(run, axes) if mapping == "inside" else run
        if derivative == "grad":
            f = fn.grad(lambda *args, f=f: _scalar(f(*args)), (0, 1))
        elif derivative == "jvp":
            f = lambda x, table, offset, f=f: fn.jvp(lambda *xs: f(*xs, offset), (x, table), (x, table))
        return control.vmap(f, axes) if mapping == "outside" else f

    def shapes(n):
        batch = () if mapping == "none" else (_MEMBERS,)
        return (*batch, n, _WIDTH), (*(() if shares_table else batch), n, _WIDTH), batch

    costs = []
    for n in (2_000, 20_000):
        lowered = Lowered(
            program(Staged, lambda: fnp.arange(n)), *map(like, shapes(n), (dtype, dtype, "int32"))
        )
        costs.append((lowered.work(n), lowered.temporary_bytes + n))
    (work, memory), (more_work, more_memory) = costs
    assert more_work <= 10 * SLACK * work and more_memory <= 10 * SLACK * memory, costs

    *floats, batch = shapes(rng.choice([30, 300]))
    args = [fnp.asarray(numbers.uniform(-1, 1, shape), dtype) for shape in floats]
    args.append(fnp.asarray(numbers.integers(0, 28, batch), "int32"))
    found, expected = (program(control, lambda: fnp.arange(3)) for control in (Staged, Plain))
    _agree(fn.jit(found)(*args), expected(*args), dtype)


def _by_slices(x, sizes, strides, dilations):
    """The elements at each position of the windows over the last axes of `x`, as one array for each position."""
    counts = [(n - (k - 1) * d - 1) // s + 1 for n, k, s, d in zip(x.shape[2:], sizes, strides, dilations)]
    for position in np.ndindex(*sizes):
        slices = [
            slice(p * d, p * d + (c - 1) * s + 1, s)
            for p, d, c, s in zip(position, dilations, counts, strides)
        ]
        yield position, x[(..., *slices)]


def _check_windows(rng, numbers, dtype):
    rank, kind = rng.choice([1, 1, 2]), rng.choice(["conv", "conv", "conv", "sum", "max"])
    strides, dilations = (
        [rng.choice(choices) for _ in range(rank)] for choices in ([1, 1, 2, 3], [1, 1, 1, 2])
    )
    groups, inputs, outputs = rng.choice([1, 1, 2]), rng.choice([1, 1, 3]), rng.choice([1, 2, 5])
    pads = [(rng.randint(0, 2), rng.randint(0, 2)) for _ in range(rank)]
    channels_last, derivative = rng.random() < 0.5, rng.choice(["none", "grad", "grad", "jvp", "second"])
    around = rng.choice(["none", "none", "scan", "vmap", "cond"])

    def direct(x, w):
        if kind != "conv":
            combine, start = (lax.add, 0.0) if kind == "sum" else (lax.max, -np.inf)
            geometry = (
                (1, 1, *w.shape[2:]),
                (1, 1, *strides),
                [(0, 0), (0, 0), *pads],
                None,
                (1, 1, *dilations),
            )
            return lax.reduce_window(x, fnp.asarray(start, x.dtype).item(), combine, *geometry) * w.ravel()[0]
        order = (0, rank + 1, *range(1, rank + 1)) if channels_last else tuple(range(rank + 2))
        numbers = lax.ConvDimensionNumbers(order, tuple(range(rank + 2)), order)
        x = x.transpose(np.argsort(order))
        return lax.conv_general_dilated(x, w, strides, pads, None, dilations, numbers, groups).transpose(
            order
        )

    def spelt_out(x, w):
        x = fnp.pad(
            x.astype("float32"), [(0, 0), (0, 0), *pads], constant_values=-np.inf if kind == "max" else 0
        )
        positions, parts = zip(*_by_slices(x, w.shape[2:], strides, dilations))
        if kind != "conv":
            stacked = fnp.stack(parts)
            first = fnp.take_along_axis(stacked, stacked.argmax(0)[None], 0)[0]
            return (stacked.sum(0) if kind == "sum" else first).astype(dtype) * w.ravel()[0]
        taps = w.astype("float32").reshape(groups, outputs, inputs, len(positions))
        stacked = fnp.stack(parts, -1).reshape(len(x), groups, inputs, -1, len(positions))
        y = fnp.einsum("ngisp,goip->ngos", stacked, taps)
        return y.reshape(len(x), groups * outputs, *parts[0].shape[2:]).astype(dtype)

    def program(control, layer):
        def once(x, w):
            return _scalar(layer(x, w) * 0.3)

        def loss(x, w):
            if around == "scan":
                return control.scan(
                    lambda total, s: total + once(x, w * s), fnp.float32(0), fnp.ones(2, dtype)
                )
            if around == "none":
                return once(x, w)
            member = lambda x: control.cond(x.ravel()[0] > 0, once, lambda x, w: fnp.float32(0), x, w)
            return control.vmap(member if around == "cond" else lambda x: once(x, w))(
                fnp.stack([x, -x])
            ).sum()

        if derivative == "jvp":
            return lambda x, w: fn.jvp(loss, (x, w), (x, w))
        gradient = fn.grad(loss, (0, 1))
        second = fn.grad(lambda x, w: sum(g.astype("float32").mean() for g in gradient(x, w)), (0, 1))
        return {"none": loss, "grad": gradient, "second": second}[derivative]

    def shapes(extents, sizes):
        return (2, groups * inputs, *extents), (groups * outputs, inputs, *sizes)

    # Ten times the signal and ten times the window are a hundred times the work, in ten times the memory.
    costs = []
    for n in (1, 10):
        extents, sizes = [4_000 * n, 40][:rank], [100 * n, 3][:rank]
        operands = [like(shape, dtype) for shape in shapes(extents, sizes)]
        lowered = Lowered(program(Staged, direct), *operands)
        # Whether blocks spare the layer's result from being stored depends on the divisors of its extents.
        needed = 4 * (operands[0].size + fn.eval_shape(direct, *operands).size)
        costs.append((lowered.work(), lowered.temporary_bytes + needed))
    (work, memory), (more_work, more_memory) = costs
    assert more_work <= 100 * SLACK * work and more_memory <= 10 * SLACK * memory, costs

    sizes = [rng.choice([3, 5, 12] if rank == 1 else [3, 4, 6]) for _ in range(rank)]
    extents = [(k - 1) * d + rng.choice([3, 8, 30 // rank]) for k, d in zip(sizes, dilations)]
    args = [fnp.asarray(numbers.uniform(-1, 1, shape), dtype) for shape in shapes(extents, sizes)]
    _agree(fn.jit(program(Staged, direct))(*args), program(Plain, spelt_out)(*args), dtype)


def check(seed):
    rng = random.Random(seed)
    kind = rng.choice([_check_loops, _check_loops, _check_windows])
    kind(rng, np.random.default_rng(seed), rng.choice(["float32", "float32", *TOLERANCES]))
