"""Random programs on dynamic axes and masks, with poison in their padding, against the same programs run eagerly.

A program's choices depend on its seed and on ranks, never on sizes, so it is the same program at every size. Its data
are small whole numbers, which makes every result exact in any order of summation.
"""

import contextlib
import functools
import random
from unittest import mock

import numpy as np
from native import all_cold
from poison import poisoned_padding

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.transforms.jit import dynamic

SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 6, 7, 8, 9, 11, 13, 17]
MOST_GROWTH = 2  # How many steps of a program may multiply its size.


def small(x):
    """From -3 to 3, with a slope of 1."""
    return x - 7 * fnp.rint(x / 7)


def along(axis, index):
    return (slice(None),) * axis + (index,)


@fn.custom_vjp
def centred(x):
    return x - x.sum()


centred.defvjp(lambda x: (centred(x), None), lambda _, ct: (ct - ct.sum(),))


@fn.custom_jvp
def reversed_sum(x):
    return lax.cumsum(x, 0, reverse=True)


reversed_sum.defjvp(lambda xs, ds: (reversed_sum(*xs), ds[0][::-1].cumsum(0)[::-1]))


class Steps:
    """Each step takes an array with at least one axis, and one of its axes.

    If they are `plain`, loops, branches and maps run in Python. Then no size is ever dynamic.
    """

    def __init__(self, seed, weight, sizes, log, *, depth=0, forward=False, plain=False):
        self.rng, self.weight, self.sizes, self.log = random.Random(seed), weight, sizes, log
        self.depth, self.forward, self.growth = depth, forward, MOST_GROWTH * bool(depth)
        self.plain = plain

    def data(self, shape):
        """Random numbers, or a pattern. Either way it has a derivative in the shared weight."""
        if self.rng.random() < 0.15:
            whole = (fn.random.bits(fn.random.key(self.rng.randrange(99)), shape) >> 28).astype(np.float32)
        else:
            terms = [
                lax.broadcasted_iota(np.float32, shape, a) * self.rng.randrange(7) for a in range(len(shape))
            ]
            whole = sum(terms[1:], terms[0]) if terms else 2
        return small(whole + self.weight)

    def size(self):
        n = self.rng.choice(self.sizes)
        return self.rng.choice([n, n, n + 1, n // 2, 1, 2, 3])

    def may_grow(self):
        self.growth += 1
        return self.growth <= MOST_GROWTH

    def indices(self, shape):
        return lax.stop_gradient(self.data(shape)).astype(int) * 2 + self.rng.randrange(5)

    def mask(self, x, axis):
        others = tuple(a for a in range(x.ndim) if a != axis)
        return small(x.sum(others) + self.data((x.shape[axis],))) > self.rng.choice([-4, -2, -1, 0, 1, 3])

    def span(self):
        ends = [None, None, 0, 1, 2, 3, -1, -2, self.rng.choice(self.sizes) // 2]
        return slice(self.rng.choice(ends), self.rng.choice(ends), self.rng.choice([1, 1, 1, -1, 2, -2, 3]))

    def inner(self):
        """A function of an array of any rank, which gives an array whose size may depend on data."""
        seed, count, log = self.rng.random(), self.rng.randint(1, 2), []
        self.log.append(log)

        def function(x):
            log.clear()
            options = dict(depth=self.depth + 1, forward=self.forward, plain=self.plain)
            return Steps(seed, self.weight, self.sizes, log, **options).chain(x, count)

        return function

    def keeping_shape(self):
        function = self.inner()
        return lambda x: small(x + checksum(function(x)))

    def elementwise(self, x, axis):
        y = self.data(x.shape)
        return small(self.rng.choice([fnp.add, fnp.multiply, lambda a, b: fnp.where(a < b, a, -b)])(x, y))

    def size_as_value(self, x, axis):
        return small(x * (x.shape[axis] % 3) + x.size + fnp.where(x.shape[axis] > 2, 1, 0))

    def transpose(self, x, axis):
        return x.transpose(self.rng.sample(range(x.ndim), x.ndim))

    def reshape(self, x, axis):
        before, run, after = x.shape[:axis], x.shape[axis : axis + 2], x.shape[axis + 2 :]
        return x.reshape(
            self.rng.choice(
                [(x.size,), x.shape[::-1], (*before, *run[::-1], *after), (*before, np.prod(run), *after)]
            )
        )

    def expand(self, x, axis):
        if x.ndim > 3 or not self.may_grow():
            return x
        shape = (*x.shape[:axis], self.size(), *x.shape[axis:])
        return small(fnp.expand_dims(x, axis) + self.data(shape))

    def slice(self, x, axis):
        return x[along(axis, self.span())]

    def update_slice(self, x, axis):
        index = along(axis, self.span())
        return small(getattr(x.at[index], self.rng.choice(["set", "add"]))(2 * x[index] + 1))

    def pad(self, x, axis):
        amounts = [self.rng.choice([0, 0, 1, self.size()]) for _ in range(2)]
        gap = self.rng.choice([0, 0, 1, 2]) * self.may_grow()
        return lax.pad(x, self.weight, [(*amounts, gap) if a == axis else (0, 0, 0) for a in range(x.ndim)])

    def concatenate(self, x, axis):
        parts = [
            x,
            self.data((*x.shape[:axis], self.size(), *x.shape[axis + 1 :])),
            x[along(axis, self.span())],
        ]
        return fnp.concatenate(self.rng.sample(parts, self.rng.randint(2, 3)), axis)

    def reduce(self, x, axis):
        axes = (axis, *[a for a in range(axis) if self.rng.random() < 0.3])
        if self.rng.random() < 0.6:
            total = x.sum(axes, keepdims=True)
        else:
            total = lax.stop_gradient(x).max(axes, keepdims=True, initial=-3)
        return small(x - total if self.rng.random() < 0.5 else total.squeeze(axes))

    def cumulate(self, x, axis):
        return small(self.rng.choice([lax.cumsum, lax.cummax])(x, axis, self.rng.random() < 0.5))

    def sort(self, x, axis):
        return fnp.sort(x, axis) if self.rng.random() < 0.6 else small(x + fnp.argsort(x, axis))

    def contract(self, x, axis):
        if self.rng.random() < 0.3:
            return (
                small(fnp.tensordot(x, x, ([a for a in range(x.ndim) if a != axis],) * 2))
                if self.may_grow()
                else x
            )
        columns = self.size() if self.may_grow() else 2
        return small(fnp.tensordot(x, self.data((x.shape[axis], columns)), ((axis,), (0,))))

    def windows(self, x, axis):
        size, stride, padding = (
            self.rng.randint(1, 4),
            self.rng.randint(1, 3),
            self.rng.choice(["VALID", [(1, 2)]]),
        )
        lines = fnp.moveaxis(x, axis, -1)
        lines = lines.reshape(np.prod((1, *lines.shape[:-1])), 1, x.shape[axis])
        return small(lax.conv_general_dilated(lines, self.data((1, 1, size)), (stride,), padding)[:, 0])

    def gather(self, x, axis):
        x = fnp.concatenate([x, self.data((*x.shape[:axis], 1, *x.shape[axis + 1 :]))], axis)
        index = along(axis, self.indices(self.rng.choice([(), (3,), (x.shape[axis],)])))
        return x[index] if self.rng.random() < 0.5 else x.at[index].get(mode="fill", fill_value=2)

    def scatter(self, x, axis):
        count = self.size()
        updates, index = (
            self.data((*x.shape[:axis], count, *x.shape[axis + 1 :])),
            along(axis, self.indices((count,))),
        )
        return small(getattr(x.at[index], self.rng.choice(["set", "add"]))(updates))

    def block(self, x, axis):
        part = lax.dynamic_slice_in_dim(x, self.indices(()), x.shape[axis] // 2, axis)
        return lax.dynamic_update_slice_in_dim(x, -part, self.indices(()), axis)

    def select(self, x, axis):
        return (
            x[along(axis, self.mask(x, axis))] if self.rng.random() < 0.7 else x[x > self.rng.randint(-4, 3)]
        )

    def update_selected(self, x, axis):
        index = along(axis, self.mask(x, axis))
        return x.at[index].set(small(x[index].cumsum(axis)))

    def nonzero(self, x, axis):
        return small(fnp.nonzero(x)[axis] + self.weight) if self.rng.random() < 0.5 else fnp.unique(x)

    def custom_rules(self, x, axis):
        return small(reversed_sum(x) if self.forward or self.rng.random() < 0.5 else centred(x))

    def callback(self, x, axis):
        plain = lax.stop_gradient(x)
        flip = functools.partial(np.flip, axis=axis)
        return small(x + fn.pure_callback(lambda y: flip(np.asarray(y)), plain, plain))

    def scan(self, x, axis):
        function = self.keeping_shape()
        rows = fnp.moveaxis(x, axis, 0)

        def step(carry, row):
            return small(carry + row), function(small(row * carry))

        last, reverse = self.data(rows.shape[1:]), self.rng.random() < 0.5
        if not self.plain:
            last, rows = lax.scan(step, last, rows, reverse=reverse)
        for k in range(len(rows) if self.plain else 0)[:: -1 if reverse else 1]:
            last, row = step(last, rows[k])
            rows = rows.at[k].set(row)
        return small(rows + last)

    def vmap(self, x, axis):
        function, kind = self.keeping_shape(), self.rng.choice(["plain", "plain", "blocks", "sum"])
        if self.plain:
            rows = fnp.moveaxis(x, axis, 0)
            if kind == "sum":
                return small(rows + rows.sum(0))
            return fnp.stack([*map(function, rows)]) if len(rows) else rows
        if kind == "sum":
            return fn.vmap(lambda row: small(row + lax.psum(row, "i")), axis, axis_name="i")(x)
        return fn.vmap(function, axis, batch_size=3 if kind == "blocks" else None)(x)

    def while_loop(self, x, axis):
        """On padding it would never end."""
        function, steps = self.keeping_shape(), lax.stop_gradient(small(x.sum())) / 2
        with fn.disable_jit(self.plain):
            return lax.while_loop(lambda s: ~(s[0] >= steps), lambda s: (s[0] + 1, function(s[1])), (0.0, x))[
                1
            ]

    def cond(self, x, axis):
        with fn.disable_jit(self.plain):
            return lax.cond(small(x.sum()) > 0, self.keeping_shape(), self.keeping_shape(), x)

    def call(self, x, axis):
        transform, function = self.rng.choice([fn.jit, fn.checkpoint]), self.inner()
        function = function if self.plain else transform(function)
        return small(function(x) + checksum(function(-x)))

    def chain(self, x, count):
        names = "elementwise size_as_value transpose reshape reshape expand slice slice update_slice pad concatenate"
        names += " reduce cumulate sort contract windows gather scatter block select select select"
        names += " update_selected nonzero custom_rules callback"
        names += " scan scan vmap vmap vmap while_loop cond call call" * (
            self.depth < self.rng.choice([1, 1, 2])
        )
        for _ in range(count):
            x, name = fnp.atleast_1d(x), self.rng.choice(names.split())
            self.log.append(name)
            x = getattr(self, name)(x, self.rng.randrange(x.ndim))
        return x


def checksum(x):
    """It depends on every element's place."""
    flat = x.ravel()
    return small((flat * (lax.rem(fnp.arange(flat.size), 3) + 1)).sum())


def _gradient(f):
    return fn.grad(lambda x, w: checksum(f(x, w)), (0, 1))


def _tangent(f):
    return lambda x, w: fn.jvp(f, (x, w), (x + 1, w - 1))


def _second(f):
    return _gradient(lambda x, w: _gradient(f)(x, w)[0] * x)


def _members(f):
    if getattr(f, "plain", False):
        return lambda x, w: fnp.stack([checksum(f(x + each, each)) for each in (w, w + 1)])
    return lambda x, w: fn.vmap(lambda w: checksum(f(x + w, w)))(fnp.stack([w, w + 1]))


def _same(f):
    return f


def _assert_equal(found, expected, what):
    for got, want in zip(fn.tree.leaves(found), fn.tree.leaves(expected), strict=True):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.shape, got.dtype) == (want.shape, want.dtype), what
        scale = float(abs(want).max(initial=0))  # A derivative may outgrow a float's digits.
        np.testing.assert_allclose(got, want, rtol=0, atol=scale * 1e-5, err_msg=what)


def check(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    axes = rng.choices(["n", "n", "n", "m", "m", "3", "2"], k=rng.choice([1, 1, 2, 2, 2, 3]))
    inside, outside = rng.choice(
        [(_same, _same)] * 4
        + [(each, _same) for each in (_gradient, _gradient, _gradient, _tangent, _second, _members)]
        + [(_same, each) for each in (_gradient, _tangent, _members)]
    )
    count, program, log = rng.randint(1, 5 if inside is outside else 3), rng.random(), []

    def function(plain):
        def f(x, w):
            log.clear()
            steps = Steps(program, w, x.shape, log, forward=_tangent in (inside, outside), plain=plain)
            return steps.chain(x, count)

        f.plain = plain
        return f

    jitted = outside(fn.jit(inside(function(plain=False)), dynamic_shapes=(", ".join(axes), None)))
    is_checked = rng.random() < 0.05
    with (
        poisoned_padding(rng.random() < 0.5),
        all_cold()
        if rng.random() < 0.7
        else contextlib.nullcontext(),  # It compiles in a quarter of the time.
        mock.patch.object(dynamic, "_FREE_WORK", rng.choice([0, dynamic._FREE_WORK])),
    ):
        for _ in range(rng.choice([1, 1, 1, 2])):
            sizes = {name: rng.choice(SIZES[: 11 if len(axes) > 2 else None]) for name in "nm"}
            shape = [sizes[axis] if axis in sizes else int(axis) for axis in axes]
            given = numbers.integers(-3, 4, shape).astype(np.float32), np.float32(rng.randint(-3, 3))
            with fn.default_device(fn.devices("cpu")[0]):
                expected = outside(inside(function(plain=True)))(*map(fnp.asarray, given))
            what = f"{outside.__name__} of jit of {inside.__name__} of {log} on {axes} = {shape}"
            try:
                with fn.debug_nans() if is_checked else contextlib.nullcontext():
                    _assert_equal(jitted(*given), expected, what)
            except Exception as error:
                error.add_note(what)
                raise
