"""The random programs of cliffs.py. Each is a function of one array, and runs on tinyfn or on JAX.

A family takes a random generator and a rough number of elements. It gives a description, the shape of the argument,
and `function(fn, x)`, where `fn` is the library.
"""

import math
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SIZES = [12, 300, 20_000, 500_000]  # From tiny to larger than a core's cache.
DTYPES = ["float32"] * 4 + ["float64"] * 2 + ["bfloat16"]


def _shape(rng, size, rank=None):
    """Even or thin, with round or odd extents."""
    shares = [rng.choice([0.1, 1, 1, 2]) for _ in range(rank or rng.choice([1, 2, 2, 3]))]
    extents = [max(size ** (share / sum(shares)), 2) for share in shares]
    return tuple(2 ** round(math.log2(n)) if rng.random() < 0.5 else round(n) for n in extents)


def _indices(fn, count, limit):
    return fn.numpy.asarray(np.random.default_rng(count).integers(limit, size=count, dtype=np.int32))


def _weights(fn, shape, like):
    return fn.numpy.asarray(np.random.default_rng(1).standard_normal(shape) / 4, like.dtype)


def _along(options):
    """The family of `options[name](fn, x, axis)`."""

    def family(rng, size):
        name, shape = rng.choice(list(options)), _shape(rng, size)
        axis = rng.randrange(len(shape))
        return f"{name}, axis {axis}", shape, lambda fn, x: options[name](fn, x, axis)

    return family


elementwise = _along(
    {
        "polynomial": lambda fn, x, axis: (x * x + 1) * x - 2,
        "gelu": lambda fn, x, axis: fn.nn.gelu(x),
        "sin": lambda fn, x, axis: fn.numpy.sin(x) * fn.numpy.cos(2 * x),
        "power": lambda fn, x, axis: (abs(x) + 1) ** 1.3,
        "arctan2": lambda fn, x, axis: fn.numpy.arctan2(x, x * x + 1),
        "roll": lambda fn, x, axis: fn.numpy.roll(x, 1, axis) - x,
        "flip": lambda fn, x, axis: fn.numpy.flip(x, axis) * x,
        "stack": lambda fn, x, axis: fn.numpy.stack([x, fn.numpy.exp(x)], axis + 1),
    }
)
reduction = _along(
    {
        "sum": lambda fn, x, axis: x.sum(axis),
        "max": lambda fn, x, axis: x.max(axis),
        "argmax": lambda fn, x, axis: x.argmax(axis),
        "var": lambda fn, x, axis: x.var(axis),
        "norm": lambda fn, x, axis: fn.numpy.linalg.norm(x, axis=axis),
        "logsumexp": lambda fn, x, axis: fn.nn.logsumexp(x, axis),
        "softmax": lambda fn, x, axis: fn.nn.softmax(x, axis),
    }
)
cumulative = _along(
    {
        "cumsum": lambda fn, x, axis: x.cumsum(axis),
        "cumprod": lambda fn, x, axis: (1 + x / 1000).cumprod(axis),
        "cummax": lambda fn, x, axis: fn.lax.cummax(x, axis),
        "associative_scan": lambda fn, x, axis: fn.lax.associative_scan(fn.numpy.add, x, axis=axis),
    }
)
gather = _along(
    {
        "take": lambda fn, x, axis: fn.numpy.take(x, _indices(fn, x.shape[axis], x.shape[axis]), axis),
        "take_along_axis": lambda fn, x, axis: fn.numpy.take_along_axis(
            x, _indices(fn, x.size, x.shape[axis]).reshape(x.shape), axis
        ),
        "interp": lambda fn, x, axis: fn.numpy.interp(x, fn.numpy.linspace(-3, 3, 100), _weights(fn, 100, x)),
    }
)


def _scattered(method):
    def function(fn, x, axis):
        rows = (slice(None),) * axis + (_indices(fn, x.shape[axis], x.shape[axis]),)
        return getattr(fn.numpy.zeros_like(x).at[rows], method)(x)

    return function


scatter = _along(
    {
        "add": _scattered("add"),
        "max": _scattered("max"),
        "segment_sum": lambda fn, x, axis: fn.ops.segment_sum(x, _indices(fn, len(x), 50), 50),
    }
)
sort = _along(
    {
        "sort": lambda fn, x, axis: fn.numpy.sort(x, axis),
        "argsort": lambda fn, x, axis: fn.numpy.argsort(x, axis),
        "median": lambda fn, x, axis: fn.numpy.median(x, axis),
        "top_k": lambda fn, x, axis: fn.lax.top_k(x, min(x.shape[-1], 5))[0],
    }
)
fft = _along(
    {
        "rfft": lambda fn, x, axis: abs(fn.numpy.fft.rfft(x, axis=axis)),
        "fft": lambda fn, x, axis: fn.numpy.fft.fft(x + 1j * x * x, axis=axis).real,
        "filter": lambda fn, x, axis: fn.numpy.fft.irfft(fn.numpy.fft.rfft(x, axis=axis) ** 2, axis=axis),
        "fftn": lambda fn, x, axis: fn.numpy.fft.fftn(x).imag,
    }
)


def _key(fn, x):
    """It depends on the argument, so that no compiler can draw the numbers beforehand."""
    return fn.random.key((x.ravel()[0] > 0).astype("int32"))


sampler = _along(
    {
        "normal": lambda fn, x, axis: x + fn.random.normal(_key(fn, x), x.shape, x.dtype),
        "bernoulli": lambda fn, x, axis: x * fn.random.bernoulli(_key(fn, x), 0.3, x.shape),
        "categorical": lambda fn, x, axis: fn.random.categorical(_key(fn, x), x, axis),
        "permutation": lambda fn, x, axis: fn.random.permutation(_key(fn, x), x, axis),
        "gamma": lambda fn, x, axis: fn.random.gamma(_key(fn, x), abs(x) + 0.5, dtype=x.dtype),
        "poisson": lambda fn, x, axis: fn.random.poisson(_key(fn, x), 10 * abs(x)),
    }
)
special = _along(
    {
        **{
            name: lambda fn, x, axis, name=name: getattr(fn.scipy.special, name)(abs(x) + 0.1)
            for name in ("erf", "erfc", "gammaln", "digamma", "i0e", "log_ndtr")
        },
        "ndtri": lambda fn, x, axis: fn.scipy.special.ndtri(fn.nn.sigmoid(x)),
        "gammainc": lambda fn, x, axis: fn.scipy.special.gammainc(2.5, abs(x) + 0.1),
        "betainc": lambda fn, x, axis: fn.scipy.special.betainc(2.0, 3.5, fn.nn.sigmoid(x)),
    }
)


def product(rng, size):
    spec = rng.choice(
        ["ik,kj->ij", "ik,jk->ij", "ki,kj->ij", "ik,k->i", "ki,k->i", "bik,bkj->bij", "bik,kj->bji"]
    )
    left, right = spec.partition("->")[0].split(",")
    shape = _shape(rng, size, len(left))
    extents = dict(zip(left, shape))
    extents["j"] = min(
        rng.choice([3, 16, 100, 256]), max(4 * size // (extents["k"] * extents.get("b", 1)), 2)
    )
    extents["j"] = min(extents["j"], max(8 * extents["k"], 3))
    other = tuple(extents[label] for label in right)
    return f"{spec} with {other}", shape, lambda fn, x: fn.numpy.einsum(spec, x, _weights(fn, other, x))


def convolution(rng, size):
    channels, window, stride = rng.choice([1, 3, 16, 32]), rng.choice([1, 3, 3, 5]), rng.choice([1, 1, 2])
    features, groups = rng.choice([(4, 1), (32, 1), (channels, channels)])
    batch, layout = rng.choice([1, 8]), rng.choice([("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")])
    side = max(round(math.sqrt(min(size, 20_000 * channels) / channels / batch)), 4)
    extents = {"N": batch, "C": channels, "I": channels // groups, "O": features}
    shape = tuple(extents.get(label, side) for label in layout[0])
    kernel = tuple(extents.get(label, window) for label in layout[1])

    def function(fn, x):
        options = {"dimension_numbers": layout, "feature_group_count": groups}
        return fn.lax.conv_general_dilated(x, _weights(fn, kernel, x), (stride,) * 2, "SAME", **options)

    return f"{layout[0]} with {kernel}, stride {stride}", shape, function


def decomposition(rng, size):
    options = {
        "cholesky": lambda xp, a: xp.linalg.cholesky(a @ a.mT),
        "solve": lambda xp, a: xp.linalg.solve(a, a[..., :1] ** 2),
        "inv": lambda xp, a: xp.linalg.inv(a),
        "slogdet": lambda xp, a: xp.linalg.slogdet(a)[1],
        "qr": lambda xp, a: xp.linalg.qr(a)[0] ** 2,
        "eigh": lambda xp, a: xp.linalg.eigh(a)[1] ** 2,
        "svd": lambda xp, a: xp.linalg.svd(a)[0] ** 2,
    }
    name, size = rng.choice(list(options)), min(size, 100_000)
    n = rng.choice([n for n in (2, 3, 6, 12, 24, 50, 100, 300) if n * n <= size])
    shape = rng.choice([(), (max(size // (n * n), 2),)]) + (n, n)

    def function(fn, x):
        return options[name](
            fn.numpy, x / math.sqrt(n) + fn.numpy.diag(fn.numpy.arange(n, dtype=x.dtype) + 4)
        )

    return name, shape, function


FAMILIES = {
    "elementwise": elementwise,
    "reduction": reduction,
    "cumulative": cumulative,
    "product": product,
    "convolution": convolution,
    "gather": gather,
    "scatter": scatter,
    "sort": sort,
    "fft": fft,
    "decomposition": decomposition,
    "sampler": sampler,
    "special": special,
}
_WIDE_ONLY = ("fft", "decomposition", "special", "sampler")  # JAX refuses 16 bits in some of these.


def _gradient(fn, f):
    def loss(x):
        y = f(x)
        return (y * y).sum() if fn.numpy.issubdtype(y.dtype, fn.numpy.inexact) else (y.sum() * x).sum()

    return fn.grad(lambda x: loss(x).astype(x.dtype))


WRAPPERS = {
    "grad": _gradient,
    "vmap": lambda fn, f: fn.vmap(f),
    "scan": lambda fn, f: lambda x: fn.lax.scan(lambda _, row: (None, f(row)), None, x)[1],
    "cond": lambda fn, f: lambda x: fn.lax.cond(x.ravel()[0] > -9, f, lambda x: f(-x), x),
    "transposed": lambda fn, f: lambda x: f(x.T),
}


class Draw(NamedTuple):
    family: str
    description: str
    shape: tuple[int, ...]
    dtype: str
    wrappers: list[str]  # The innermost is first.
    operation: Callable

    def __str__(self):
        return (
            " in ".join([f"{self.family}: {self.description}", *self.wrappers])
            + f", {self.dtype}{list(self.shape)}"
        )

    @property
    def is_comparable(self):
        """A sampler that rejects may give other numbers for a key, and 16 bits are rounded at other points."""
        return self.family != "sampler" and self.dtype != "bfloat16"

    def argument(self):
        return np.random.default_rng(0).standard_normal(self.shape)

    def function(self, fn):
        def f(x):
            return self.operation(fn, x)

        for name in self.wrappers:
            f = WRAPPERS[name](fn, f)
        return f


def drawn(number, families):
    rng = random.Random(number)
    family, size = rng.choice(families), rng.choice(SIZES)
    dtype = rng.choice(DTYPES[:-1] if family in _WIDE_ONLY else DTYPES)
    wrappers = rng.sample(list(WRAPPERS), rng.choice([0, 1, 1, 2]))
    counts = {name: rng.choice([3, 16, 100]) for name in wrappers if name in ("vmap", "scan")}
    description, shape, operation = FAMILIES[family](rng, max(size // math.prod(counts.values()), SIZES[0]))
    for name in wrappers:
        shape = shape[::-1] if name == "transposed" else (counts[name], *shape) if name in counts else shape
    return Draw(family, description, shape, dtype, wrappers, operation)
