"""The incomplete gamma and beta functions, and their logarithms.

Of a distribution's two tails at `x`, the near one is that on the side of `x` away from the bulk. Its
logarithm is computed, to full relative accuracy also when it is close to 0, and all else follows from it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, convert
from tinyfn.ir import build, dtypes
from tinyfn.lax.creation import full_like
from tinyfn.lax.elementwise import exp, expm1, log, log1p
from tinyfn.lax.expansions import continued_fraction, is_nearly_gaussian, log_gaussian_tail, power_series
from tinyfn.lax.gamma import lgamma_step
from tinyfn.lax.movement import broadcast_shapes
from tinyfn.lax.operands import FLOAT, matched
from tinyfn.lax.saddle_point import log_beta_density, log_gamma_density, where
from tinyfn.lax.smooth import with_slopes
from tinyfn.transforms.autodiff.derivatives import jvp
from tinyfn.transforms.jit.jit import jit


class _Tail(NamedTuple):
    """The near tail of a distribution. Its last three fields hold only where `is_ordinary` does."""

    is_ordinary: Array  # Whether the shapes are finite and positive, and x is strictly inside the support.
    at_edges: Array  # Elsewhere, the probability below x: 0, 1 or NaN.
    is_upper: Array
    log_mass: Array
    log_hazard: Array  # The density over the mass, which is finite where both underflow.


def _gamma_tail(a: Array, x: Array) -> _Tail:
    is_undefined = ~((a >= 0) & (x >= 0)) | (a == x) & ((a == 0) | (a == math.inf))
    at_edges = where(is_undefined, math.nan, convert(x > a, a._aval.dtype))
    ordinary = (a > 0) & (x > 0) & (a < math.inf) & (x < math.inf)
    a, x = where(ordinary, a, 1), where(ordinary, x, 0.5)
    upper = (x > a) & (x > 1)
    small, central = (a < 1) & ~upper, is_nearly_gaussian(a, x - a)

    # DLMF 8.7.1. For a small shape every term is proportional to it, so the other tail is accurate too.
    p, y = where(small, a, 0.5), where(small, x, 1e-9)
    series = power_series(p, lambda n: (full_like(n, 1), -y / n))
    by_series = p * log(y) - apply(lgamma_step, full_like(p, 1), p) + log1p(p * series)

    # Above the mean, DLMF 8.9.2. Below it, the limit of the beta function's fraction.
    q, z = where(small | central, 1, a), where(small | central, where(upper, 1e9, 1e-9), x)
    distance = where(upper, z - q, q - z) + 1

    def terms(n: Array) -> tuple[Array, Array, Array]:
        ratio = where(upper, 0, z) / (q + (2 * n - 1))
        below = n + n * ratio + (q + n) / (q + (2 * n + 1)) * (distance + 2 * n)
        return (
            where(upper, q - n, q + (n - 1)),
            where(upper, n, n * ratio * ratio),
            where(upper, distance + 2 * n, below),
        )

    log_hazard = log(continued_fraction(where(upper, 1, q / (q + 1)) * distance, terms)) - log(z)
    gaussian = log_gaussian_tail(where(central, a, 1), full_like(a, 0), where(central, x - a, 0), upper)
    log_density = log_gamma_density(a, x)
    log_mass = where(small, by_series, where(central, gaussian, log_density - log_hazard))
    return _Tail(
        ordinary, at_edges, upper, log_mass, where(small | central, log_density - log_mass, log_hazard)
    )


def _beta_fraction(a: Array, b: Array, x: Array, distance: Array) -> Array:
    """`x**a * (1 - x)**b / beta(a, b)` over the lower tail, after DiDonato and Morris (1992).

    It takes `distance = a + 1 - (a + b) * x`, so that nothing cancels when `x` is close to 1.
    """

    def terms(n: Array) -> tuple[Array, Array, Array]:
        before = a + (2 * n - 1)
        rest = n * ((a + (n - 1)) / before * x) * ((a + b + (n - 1)) / before * x)
        far = (a + n) / (before + 2) * (distance + n * (2 - x))
        return b - n, rest, n + n * ((b - n) * x / before) + far

    return continued_fraction(a / (a + 1) * distance, terms)


def _beta_tail(a: Array, b: Array, x: Array) -> _Tail:
    all_at_zero, all_at_one = (a == 0) | (b == math.inf), (b == 0) | (a == math.inf)
    defined = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(all_at_zero & all_at_one)
    at_edges = where(defined, convert((x == 1) | all_at_zero & (x > 0), a._aval.dtype), math.nan)
    ordinary = (a > 0) & (b > 0) & (a + b < math.inf) & (x > 0) & (x < 1)
    a, b, x = where(ordinary, a, 1), where(ordinary, b, 1), where(ordinary, x, 0.5)
    excess, size = b * x - a * (1 - x), a * (b / (a + b))
    upper = excess > 1 - 2 * x

    # An upper tail is the lower one of the mirrored distribution.
    near, far, y = where(upper, b, a), where(upper, a, b), where(upper, 1 - x, x)
    small, central = near < 1, is_nearly_gaussian(size, excess)

    # DLMF 8.17.7, which serves small shapes as the series of the gamma function does.
    p, q, z = where(small, near, 0.5), where(small, far, 1), where(small, y, 0)
    series = power_series(p, lambda n: (n - q, z / n))
    log_gammas = apply(lgamma_step, q, p) - apply(lgamma_step, full_like(p, 1), p)
    by_series = p * where(upper, log1p(-x), log(x)) + log_gammas + log1p(p * series)

    unused = small | central
    distance = where(unused, 2, where(upper, excess, -excess) + 1)
    fraction = _beta_fraction(where(unused, 1, near), where(unused, 1, far), where(unused, 0, y), distance)
    log_hazard = log(fraction) - log(x) - log1p(-x)
    gaussian = log_gaussian_tail(where(central, size, 1), a / (a + b), where(central, excess, 0), upper)
    log_density = log_beta_density(a, b, x)
    log_mass = where(small, by_series, where(central, gaussian, log_density - log_hazard))
    return _Tail(ordinary, at_edges, upper, log_mass, where(unused, log_density - log_mass, log_hazard))


def _on_wide_floats(function: Callable[..., Array]) -> Callable[..., Array]:
    """`function`, compiled, on operands of one shape and at least 32 bits."""

    @functools.wraps(function)
    def call(*xs: Array) -> Array:
        _, dtype, weak = xs[0]._aval
        shape = broadcast_shapes(*(x.shape for x in xs))
        wide = dtypes.float32 if dtype.is_narrow_float else dtype
        return convert(function(*(apply(build.broadcast, convert(x, wide), shape) for x in xs)), dtype, weak)

    return jit(call)


def _with_slope(tail_at: Callable[..., _Tail], number: int, xs: tuple[Array, ...]) -> tuple[_Tail, Array]:
    """The tail, and the derivative of its `log_mass` in one shape."""
    tail, slopes = jvp(
        lambda shape: tail_at(*xs[:number], shape, *xs[number + 1 :]), (xs[number],), (full_like(xs[0], 1),)
    )
    return tail, slopes.log_mass


def _flat_at_edges(tail: _Tail, slope: Array) -> Array:
    return where(tail.is_ordinary, slope, 0 * tail.at_edges)


class _Probability(NamedTuple):
    """A distribution's lower or upper tail, or the logarithm of one, as a function of the shapes and x."""

    tail_at: Callable[..., _Tail]
    log_density: Callable[..., Array]
    upper: bool
    logarithm: bool

    def value(self, *xs: Array) -> Array:
        tail = self.tail_at(*xs)
        is_near, mass, rest = tail.is_upper == self.upper, exp(tail.log_mass), -expm1(tail.log_mass)
        at_edges = 1 - tail.at_edges if self.upper else tail.at_edges
        if not self.logarithm:
            return where(tail.is_ordinary, where(is_near, mass, abs(rest)), at_edges)
        log_rest = where(mass < 0.5, log1p(-mass), log(rest))
        return where(tail.is_ordinary, where(is_near, tail.log_mass, log_rest), log(at_edges))

    def chained(self, tail: _Tail, slope: Array) -> Array:
        """The derivative of `value`, from that of `log_mass`."""
        is_near, mass = tail.is_upper == self.upper, exp(tail.log_mass)
        if self.logarithm:
            return _flat_at_edges(
                tail, slope * where(is_near, 1, mass / expm1(where(is_near, -1, tail.log_mass)))
            )
        return _flat_at_edges(tail, slope * where(is_near, mass, -mass))

    def slope_in_shape(self, number: int, *xs: Array) -> Array:
        return self.chained(*_with_slope(self.tail_at, number, xs))

    def slope_in_x(self, *xs: Array) -> Array:
        if not self.logarithm:
            # An infinite shape puts all the mass at one end.
            is_degenerate = sum(xs[1:-1], xs[0]) == math.inf
            density = where(is_degenerate, 0, exp(self.log_density(*xs)))
            return -density if self.upper else density
        tail = self.tail_at(*xs)
        hazard = exp(tail.log_hazard)
        return self.chained(tail, where(tail.is_upper, -hazard, hazard))

    def function(self, name: str, shapes: int) -> Callable[..., Array]:
        def slope(formula: Callable[..., Array], *fixed: int) -> Callable[..., Array]:
            compiled = _on_wide_floats(lambda *xs: formula(*fixed, *xs))
            return lambda out, *xs: compiled(*xs)

        slopes = [*(slope(self.slope_in_shape, number) for number in range(shapes)), slope(self.slope_in_x)]
        return with_slopes(name, FLOAT, _on_wide_floats(self.value), *slopes)


@functools.cache
def gamma_probability(*, upper: bool, logarithm: bool) -> Callable[..., Array]:
    """The function of (a, x) that gives the probability of Gamma(a) below or above x, or its logarithm."""
    return _Probability(_gamma_tail, log_gamma_density, upper, logarithm).function(
        "igammac" if upper else "igamma", 1
    )


@functools.cache
def beta_probability(*, upper: bool, logarithm: bool) -> Callable[..., Array]:
    """The function of (a, b, x) that does the same for Beta(a, b)."""
    return _Probability(_beta_tail, log_beta_density, upper, logarithm).function("betainc", 2)


@_on_wide_floats
def _lower_gamma_slope(a: Array, x: Array) -> Array:
    return _Probability(_gamma_tail, log_gamma_density, upper=False, logarithm=False).slope_in_shape(0, a, x)


@_on_wide_floats
def _sample_slope(a: Array, x: Array) -> Array:
    tail, slope = _with_slope(_gamma_tail, 0, (a, x))
    return _flat_at_edges(tail, where(tail.is_upper, slope, -slope) * exp(-tail.log_hazard))


def igamma(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function: the chance that a Gamma(a) variable is below `x`."""
    return gamma_probability(upper=False, logarithm=False)(a, x)


def igammac(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - igamma(a, x)`, accurate where it is tiny."""
    return gamma_probability(upper=True, logarithm=False)(a, x)


def igamma_grad_a(a: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `igamma` in `a`."""
    return _lower_gamma_slope(*matched("igamma_grad_a", FLOAT, a, x))


def random_gamma_grad(a: ArrayLike, x: ArrayLike) -> Array:
    """How a sample `x` of Gamma(a) moves with `a`, if it is to stay at the same quantile."""
    return _sample_slope(*matched("random_gamma_grad", FLOAT, a, x))


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function: the chance that a Beta(a, b) variable is below `x`."""
    return beta_probability(upper=False, logarithm=False)(a, b, x)
