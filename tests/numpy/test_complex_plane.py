"""Complex functions over the whole plane, part by part, against the C library in a wider precision."""

import numpy as np
import pytest
from checks import eager_and_jitted, same

import tinyfn
import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax


def plane(dtype):
    """Every pair of awkward parts, and points beside the unit circle and beside the circle around -1."""
    info = np.finfo(dtype)
    top, eps = np.log(info.max), info.eps
    sizes = [0, 8 * info.tiny, 1e-30, 1e-15, 1e-4, 0.3, 1 - eps, 1, 1 + eps, np.pi / 2, 2, np.pi, 10, 50]
    sizes += [top + 0.2, top + 12, 1e5, 1e10, 1e20, 4 * np.sqrt(info.max), 0.9 * info.max, np.inf]
    parts = np.array([*sizes, *(-float(size) for size in sizes), np.nan], info.dtype)
    grid = np.empty((len(parts), len(parts)), dtype)
    grid.real, grid.imag = parts[:, None], parts
    circle = np.exp(1j * np.linspace(0.01, 6.2, 40))
    return np.concatenate([grid.ravel(), circle, circle - 1]).astype(dtype)


def assert_parts_close(z, got, want, ulps=12):
    info = np.finfo(z.dtype)
    with np.errstate(all="ignore"):
        want = want.astype(z.dtype)
        for part in (np.real, np.imag):
            x, y = part(np.asarray(got)), part(want)
            # Beside NaN, the sign of an infinity is left open.
            x, y = (np.where(np.isnan(want) & np.isinf(each), np.inf, each) for each in (x, y))
            wrong = ~np.isclose(x, y, ulps * info.eps, 4 * info.tiny, equal_nan=True)
            assert not wrong.any(), (
                wrong.sum(),
                list(zip(z[wrong], np.asarray(got)[wrong], want[wrong]))[:6],
            )


def widest(z):
    if z.dtype == np.complex128 and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("needs a float that is wider than float64")
    return z.astype(np.complex128 if z.dtype == np.complex64 else np.clongdouble)


def from_parts(real, imag):
    z = real + 0j
    z.real, z.imag = real, imag
    return z


def log_to_base(base):
    return lambda z: from_parts(
        np.log(z).real / np.log(z.real.dtype.type(base)), np.log(z).imag / np.log(base)
    )


C_FUNCTIONS = "sqrt exp log sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh".split()
REFERENCES = {name: getattr(np, name) for name in C_FUNCTIONS} | {
    "log2": log_to_base(2),
    "log10": log_to_base(10),
}


@eager_and_jitted
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", REFERENCES)
def test_each_part_is_accurate_everywhere(name, dtype, run):
    z = plane(dtype)
    with tinyfn.enable_x64(), np.errstate(all="ignore"):
        assert_parts_close(z, run(getattr(fnp, name), z), REFERENCES[name](widest(z)))


def log1p(z):
    a, b = z.real, z.imag
    near = (abs(a) < 0.5) & (abs(b) < 0.5)
    far = np.log(from_parts(1 + a, b))
    return from_parts(np.where(near | (abs(a) == 2), np.log1p(a * (2 + a) + b * b) / 2, far.real), far.imag)


def expm1(z):
    near = np.expm1(z.real) * np.cos(z.imag) - 2 * np.sin(z.imag / 2) ** 2
    return from_parts(np.where(abs(z.real) < 1, near, np.exp(z).real - 1), np.exp(z).imag)


def logistic(z):
    half = np.tanh(from_parts(z.real / 2, z.imag / 2))
    return from_parts(
        np.where(z.real < -5, (np.exp(z) / (1 + np.exp(z))).real, 0.5 + half.real / 2), half.imag / 2
    )


OTHERS = {
    "log1p": (fnp.log1p, log1p),
    "expm1": (fnp.expm1, expm1),
    "logistic": (lax.logistic, logistic),
    "square": (fnp.square, lambda z: from_parts((z.real - z.imag) * (z.real + z.imag), 2 * z.real * z.imag)),
    "sign": (fnp.sign, np.sign),
    "reciprocal": (fnp.reciprocal, lambda z: 1 / z),
    "rsqrt": (lax.rsqrt, lambda z: 1 / np.sqrt(z)),
}


@eager_and_jitted
@pytest.mark.parametrize("name", OTHERS)
def test_functions_that_c_lacks_are_accurate_at_finite_points(name, run):
    z = plane(np.complex64)
    z = z[np.isfinite(z) & (z != 0)]
    if name in ("expm1", "logistic"):  # The real part has zeros near these points, and no digits there.
        z = z[:-80]
    function, reference = OTHERS[name]
    with np.errstate(all="ignore"):
        assert_parts_close(z, run(function, z), reference(widest(z)), ulps=24)


INF = np.inf


@eager_and_jitted
def test_an_infinite_part_leaves_the_other_alone(run):
    def results(big, infinite):
        return fnp.stack(
            [
                fnp.expm1(big),
                fnp.exp2(2 * big),
                fnp.exp2(-infinite),
                fnp.expm1(-infinite),
                fnp.log1p(infinite),
            ]
            + [infinite / 2, 1 / infinite, fnp.sign(infinite), fnp.square(infinite), lax.logistic(-big * 2)]
            + [fnp.logaddexp2(-infinite, big), big**100.0 * 0 == 0, (big * 1e28 * (1 + 1j)) ** -2]
        )

    got = np.asarray(run(results, np.complex64(100), np.complex64(INF)))
    same(got.real, [INF, INF, 0, -1, INF, INF, 0, 1, INF, 0, 100, 0, 0])
    same(got.imag, np.zeros(13))


@eager_and_jitted
def test_division_does_not_overflow_on_the_way(run):
    x = np.complex64([3e38 + 3e38j, 3e38 - 2e38j, 1e10 + 1j, 1e-30 + 2e-30j, 1 + 1j])
    y = np.complex64([3e38 + 3e38j, 2 + 1j, 3e38 + 2e38j, 3e-30 + 1e-30j, complex(INF, INF)])
    assert_parts_close(x, run(fnp.divide, x, y), np.append(widest(x[:-1]) / y[:-1], 0))


@eager_and_jitted
def test_exp2_of_a_whole_number_is_exact(run):
    same(run(fnp.exp2, np.arange(-120, 128).astype(np.complex64)), 2.0 ** np.arange(-120, 128))


@eager_and_jitted
def test_arctan2_takes_complex_numbers_of_any_size(run):
    y, x = np.complex64([1 + 2j, 0.5, -1 - 1j]), np.complex64([3 - 1j, -2, 0.5 + 2j])
    want = -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))
    scales = np.float32([[1], [1e30], [1e-30]])
    np.testing.assert_allclose(run(fnp.arctan2, y * scales, x * scales), [want] * 3, rtol=1e-5)


@eager_and_jitted
@pytest.mark.parametrize("name", "arcsin arccos arctan arcsinh arccosh arctanh".split())
def test_slopes_follow_the_side_of_a_cut_and_survive_huge_arguments(name, run):
    cuts = [
        complex(a, b) for size in (2, -2) for zero in (0.0, -0.0) for a, b in [(size, zero), (zero, size)]
    ]
    z = np.complex64([*cuts, 0.3 + 0.4j, 1e-3 + 1.001j, 1.001 + 1e-3j, 1e25 + 1e25j, -1e30 + 2e29j])
    # A step along the ray from the origin stays on the same side of each cut.
    low, high = (from_parts(widest(z).real * k, widest(z).imag * k) for k in (1 - 1e-7, 1 + 1e-7))
    want = (getattr(np, name)(high) - getattr(np, name)(low)) / (high - low)
    got = run(lambda z: tinyfn.jvp(getattr(fnp, name), (z,), (fnp.ones_like(z),))[1], z)
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-33)


def test_sign_and_square_have_the_derivatives_of_finite_differences():
    with tinyfn.enable_x64():
        z = np.array([1 + 1j, 2 - 0.5j, 3j, -2])
        tinyfn.test_util.check_grads(lambda z: fnp.sign(z) + fnp.square(z), (z,), 2)


@eager_and_jitted
def test_a_reduction_of_no_complex_numbers_is_its_identity(run):
    def reductions(z):
        return fnp.stack([fnp.prod(z, 1), fnp.nanprod(z, 1), fnp.sum(z, 1), fnp.max(z, 1, initial=-3 - 1j)])

    same(run(reductions, np.zeros((2, 0), np.complex64)), [[1, 1], [1, 1], [0, 0], [-3 - 1j] * 2])


def test_eager_and_compiled_quotients_have_the_same_bits():
    parts = np.float32([0.0, -0.0, 1, -3, 0.7, 1e-20, 3e38, np.inf])
    z = np.stack(np.meshgrid(parts, parts), -1).view(np.complex64).ravel()
    many = np.tile(z, (200, 1))  # More than one block of the evaluator.
    eager, compiled = (
        np.asarray(f(many[:, :, None], z)).view(np.float32) for f in (fnp.divide, fn.jit(fnp.divide))
    )
    np.testing.assert_array_equal(eager, compiled)
    assert ((np.signbit(eager) == np.signbit(compiled)) | np.isnan(eager)).all()
