"""Estimates a density from samples, as a mixture with one Gaussian at each."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tinyfn.numpy as fnp
from tinyfn import lax, random
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.lax.operands import provided
from tinyfn.numerics.arguments import floating
from tinyfn.numerics.exponentials import logsumexp
from tinyfn.numpy.operands import ArrayOrList, strong, to_shape, widened
from tinyfn.scipy.special.gaussian import ndtr
from tinyfn.transforms.jit.jit import jit
from tinyfn.tree_util import register_pytree_node_class

_Bandwidth = str | ArrayLike | Callable[[Any], ArrayLike] | None
_LEAVES = ("neff", "dataset", "weights", "covariance", "inv_cov")


def _real(caller: str, x: Any) -> Array:
    return strong(widened(*floating(caller, fnp.asarray(x))))


@jit
def _log_mixture(centres: Array, weights: Array, covariance: Array, points: Array) -> Array:
    """The log-density at each column of `points`, of Gaussians at the columns of `centres`."""
    centres, weights, covariance, points = floating("gaussian_kde", centres, weights, covariance, points)
    root = fnp.linalg.cholesky(covariance)
    # Whitening rounds in proportion to the distance from the origin, so the origin moves to the data.
    origin = lax.stop_gradient(fnp.sum(centres * weights, axis=1, keepdims=True))
    is_infinite = fnp.isinf(points)
    centres, points = (
        lax.linalg.triangular_solve(root, x - origin, left_side=True, lower=True)
        for x in (centres, fnp.where(is_infinite, origin, points))
    )
    squares = fnp.sum(fnp.square(points[:, :, None] - centres[:, None, :]), axis=0)
    log_volume = fnp.sum(fnp.log(fnp.diagonal(root))) + root.shape[0] / 2 * math.log(2 * math.pi)
    log_density = logsumexp(-0.5 * squares, axis=1, b=weights) - log_volume
    return log_density - fnp.where(fnp.any(is_infinite, axis=0), math.inf, 0)


@register_pytree_node_class
class gaussian_kde:
    """A density that is estimated from samples, with a Gaussian kernel at each. Call it to get the density.

    `dataset` has the shape (d, n), with a sample in each column, or (n,). `weights` gives each sample its share, by
    default an equal one. The kernel's covariance is that of the data times the square of a factor, which
    `bw_method` gives: "scott" (the default), "silverman", a number, or a function of this object. Data whose
    covariance is singular gives NaN.

    It is a pytree, so it can pass through `jit`, `grad` and `vmap`.

    Examples:
        >>> from tinyfn.scipy import stats
        >>> density = stats.gaussian_kde(fnp.array([-1.0, 0.0, 1.0]))
        >>> print(density(fnp.array([0.0, 2.0])).round(2))
        [0.32 0.08]
    """

    neff: Array
    dataset: Array
    weights: Array
    covariance: Array
    inv_cov: Array

    def __init__(
        self, dataset: ArrayOrList, bw_method: _Bandwidth = None, weights: ArrayOrList | None = None
    ) -> None:
        data = fnp.atleast_2d(_real("gaussian_kde", dataset))

        def problem() -> str:
            return (
                "gaussian_kde needs a dataset of shape (dimensions, samples), with several samples and no "
                f"fewer than dimensions, but got {data.shape}. If each row is a sample, transpose it."
            )

        if data.ndim != 2:
            raise ValueError(problem())
        dimensions, samples = data.shape
        data = provided(data, [(1, dimensions), (dimensions, samples), (2, samples)], ValueError, problem)
        shares = fnp.ones_like(data[0]) if weights is None else _real("gaussian_kde", weights)
        if shares.shape != data.shape[1:]:
            raise ValueError(f"gaussian_kde: weights must have shape {data.shape[1:]}, not {shares.shape}.")
        self.dataset, shares = floating("gaussian_kde", data, shares)
        self.weights = shares / fnp.sum(shares)
        self.neff = 1 / fnp.sum(fnp.square(self.weights))
        self.set_bandwidth("scott" if bw_method is None else bw_method)

    def tree_flatten(self) -> tuple[tuple[Array, ...], None]:
        return tuple(getattr(self, name) for name in _LEAVES), None

    @classmethod
    def tree_unflatten(cls, aux_data: None, children: Iterable[Any]) -> gaussian_kde:
        kde = object.__new__(cls)
        vars(kde).update(zip(_LEAVES, children, strict=True))
        return kde

    @property
    def d(self) -> int:
        """The number of dimensions."""
        return self.dataset.shape[0]

    @property
    def n(self) -> int:
        """The number of samples. `neff` is the number of equal weights that would be as informative."""
        return self.dataset.shape[1]

    def scotts_factor(self) -> Array:
        """The bandwidth factor of Scott's rule."""
        return self.neff ** (-1 / (self.d + 4))

    def silverman_factor(self) -> Array:
        """The bandwidth factor of Silverman's rule."""
        return (self.neff * ((self.d + 2) / 4)) ** (-1 / (self.d + 4))

    def _factor(self, method: Any) -> Array:
        rules = {"scott": self.scotts_factor, "silverman": self.silverman_factor}
        if isinstance(method, str):
            if method in rules:
                return rules[method]()
        elif (factor := _real("gaussian_kde", method(self) if callable(method) else method)).ndim == 0:
            return factor.astype(self.dataset.dtype)
        raise ValueError(
            "gaussian_kde: bw_method must be 'scott', 'silverman', a scalar or a function that returns one, "
            f"but got {method!r}."
        )

    def set_bandwidth(self, bw_method: _Bandwidth = None) -> None:
        """Changes this object's kernel. None keeps it."""
        if bw_method is None:
            return
        offsets = self.dataset - fnp.sum(self.dataset * self.weights, axis=1, keepdims=True)
        spread = fnp.matmul(offsets * self.weights, offsets.T, precision="highest") / (1 - 1 / self.neff)
        self.covariance = spread * fnp.square(self._factor(bw_method))
        self.inv_cov = fnp.linalg.inv(self.covariance)

    def logpdf(self, x: ArrayOrList) -> Array:
        """The log-density at each column of `x`, which has the shape (d, m). A vector of d is one point."""
        points = fnp.atleast_2d(_real("gaussian_kde", x))
        if points.shape == (1, self.d):
            points = points.T
        if points.shape[:-1] != (self.d,):
            raise ValueError(f"gaussian_kde: the points must have shape ({self.d}, m), not {points.shape}.")
        return _log_mixture(self.dataset, self.weights, self.covariance, points)

    def evaluate(self, points: ArrayOrList) -> Array:
        """The density at `points`, which are laid out as for `logpdf`."""
        return fnp.exp(self.logpdf(points))

    __call__ = evaluate

    def pdf(self, x: ArrayOrList) -> Array:
        """The same as `evaluate`."""
        return self.evaluate(x)

    def _blurred(self, covariance: Array, points: Array) -> Array:
        """The density at `points` after a convolution with a Gaussian."""
        return fnp.exp(_log_mixture(self.dataset, self.weights, self.covariance + covariance, points))

    def integrate_gaussian(self, mean: ArrayOrList, cov: ArrayOrList) -> Array:
        """The integral of the product of this density and a Gaussian one."""
        caller, d = "gaussian_kde.integrate_gaussian", self.d
        mean, cov = fnp.atleast_1d(fnp.squeeze(_real(caller, mean))), fnp.atleast_2d(_real(caller, cov))
        if (mean.shape, cov.shape) != ((d,), (d, d)):
            raise ValueError(
                f"{caller}: mean and cov must have shapes {(d,)} and {(d, d)}, not {mean.shape} and {cov.shape}."
            )
        return self._blurred(cov, mean[:, None])[0]

    def integrate_kde(self, other: gaussian_kde) -> Array:
        """The integral of the product of two estimates."""
        if other.d != self.d:
            raise ValueError(f"gaussian_kde.integrate_kde: the dimensions {self.d} and {other.d} differ.")
        return fnp.sum(self._blurred(other.covariance, other.dataset) * other.weights)

    def integrate_box_1d(self, low: ArrayLike, high: ArrayLike) -> Array:
        """The probability between two scalars, for data of one dimension."""
        caller = "gaussian_kde.integrate_box_1d"
        low, high = _real(caller, low), _real(caller, high)
        if self.d != 1 or low.ndim or high.ndim:
            raise ValueError(
                f"{caller} needs data of one dimension and scalar bounds, but got {self.d} dimensions and "
                f"bounds of shapes {low.shape} and {high.shape}."
            )

        def standardized(bound: Array) -> Array:
            # An infinite bound stays out of the quotient, whose derivative would be NaN.
            offset = fnp.where(fnp.isinf(bound), 0, bound) - self.dataset[0]
            return fnp.where(fnp.isinf(bound), bound, offset / fnp.sqrt(self.covariance[0, 0]))

        # Right of a kernel both probabilities are near 1, and their difference is taken in the mirror image.
        a, b = standardized(low), standardized(high)
        return fnp.sum(self.weights * fnp.where(a > 0, ndtr(-a) - ndtr(-b), ndtr(b) - ndtr(a)))

    def integrate_box(
        self, low_bounds: ArrayOrList, high_bounds: ArrayOrList, maxpts: int | None = None
    ) -> Array:
        """The probability of a box, for data of one dimension. It is exact, so `maxpts` has no effect."""
        if self.d != 1:
            raise NotImplementedError(
                f"gaussian_kde.integrate_box supports one dimension, but the data has {self.d}. "
                "To estimate the probability, count the draws of resample that fall in the box."
            )
        return self.integrate_box_1d(*(fnp.squeeze(fnp.asarray(x)) for x in (low_bounds, high_bounds)))

    def resample(self, key: ArrayLike, shape: int | Sequence[int] = ()) -> Array:
        """Draws from the estimate, in an array of shape (d, *shape)."""
        shape, (choice_key, noise_key) = to_shape("gaussian_kde.resample", shape), random.split(key)
        chosen = random.choice(choice_key, self.n, shape, p=self.weights)
        noise = random.multivariate_normal(
            noise_key, fnp.zeros_like(self.dataset[:, 0]), self.covariance, shape
        )
        return self.dataset[:, chosen] + fnp.moveaxis(noise, -1, 0)
