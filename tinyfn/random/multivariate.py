"""Random vectors and matrices."""

from __future__ import annotations

import tinyfn.numpy as fnp
from tinyfn.core.annotations import DTypeLike, ShapeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, convert
from tinyfn.core.placement import placing
from tinyfn.core.promotion import to_dtype
from tinyfn.ir.sizes import as_size
from tinyfn.lax import linalg
from tinyfn.lax.annotations import ShardingLike
from tinyfn.numerics.arguments import inexact
from tinyfn.numerics.exponentials import log_softmax
from tinyfn.numpy.operands import widened
from tinyfn.random.arguments import float_dtype, sample_shape, to_shape, working_dtype
from tinyfn.random.continuous import exponential, normal
from tinyfn.random.discrete import rademacher
from tinyfn.random.gammas import finite_exponent, loggamma
from tinyfn.random.keys import split


def _square_root(cov: Array, method: str) -> Array:
    """A matrix that gives `cov` when multiplied by its own transpose."""
    if method == "cholesky":
        return fnp.linalg.cholesky(cov)
    # The signs of the directions decide what a key draws. LAPACK's give JAX's numbers.
    if method == "eigh":
        directions, variances = linalg.eigh(cov, implementation=linalg.EighImplementation.QR)
        # Rounding leaves the zero eigenvalues of a singular matrix on either side of zero.
        noise = cov.shape[-1] * float(fnp.finfo(cov.dtype).eps) * variances[..., -1:]
        variances = fnp.where((variances < 0) & (variances >= -noise), 0, variances)
    elif method == "svd":
        directions, variances, _ = linalg.svd(cov, algorithm=linalg.SvdAlgorithm.DIVIDE_AND_CONQUER)
    else:
        raise ValueError(f"random.multivariate_normal: method={method!r} is not 'cholesky', 'eigh' or 'svd'.")
    return directions * fnp.sqrt(variances)[..., None, :]


@placing
def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    method: str = "cholesky",
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Gaussian vectors along a last axis, with a `mean` of shape `(..., n)` and a covariance `cov` of `(..., n, n)`.

    `shape` leaves that axis out, and by default is what the leading axes of the two broadcast to. `method` says how
    `cov` is factored: `"cholesky"` is the fastest, and a singular `cov` needs `"svd"` or `"eigh"`.

    Examples:
        >>> cov = fnp.array([[1.0, 0.9], [0.9, 1.0]])
        >>> x = random.multivariate_normal(random.key(0), fnp.zeros(2), cov, (10_000,))
        >>> x.shape, round(float(fnp.corrcoef(x.T)[0, 1]), 1)
        ((10000, 2), 0.9)
    """
    caller = "random.multivariate_normal"
    mean, cov = inexact(caller, mean, cov)
    if not mean.ndim or cov.shape[-2:] != mean.shape[-1:] * 2:
        raise ValueError(
            f"{caller} needs shapes (..., n) and (..., n, n), but got {mean.shape} and {cov.shape}."
        )
    shape = sample_shape(caller, shape, mean.shape[:-1], cov.shape[:-2]) + mean.shape[-1:]
    dtype = float_dtype(mean.dtype if dtype is None else dtype, caller)
    noise = normal(key, shape, working_dtype(dtype))
    x = widened(mean) + fnp.einsum("...ij,...j->...i", _square_root(widened(cov), method), noise)
    return x.astype(fnp.promote_types(mean.dtype, dtype.storage))


@placing
def orthogonal(
    key: ArrayLike,
    n: int,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    m: int | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Uniformly random `n` by `m` matrices with orthonormal rows or columns, whichever are fewer.

    `m` is `n` by default, and the result has the shape `(*shape, n, m)`. A complex dtype gives unitary matrices.
    """
    n, m = as_size(n), as_size(n if m is None else m)
    dtype = float_dtype(None, "random.orthogonal") if dtype is None else to_dtype(dtype)
    shape = (*to_shape(shape, "random.orthogonal"), max(n, m), min(n, m))
    q, r = fnp.linalg.qr(normal(key, shape, working_dtype(dtype)))
    # QR's own choice of signs is biased (Mezzadri, 2007).
    q = q * fnp.sign(fnp.diagonal(r, axis1=-2, axis2=-1))[..., None, :]
    return convert(fnp.swapaxes(q, -1, -2) if n < m else q, dtype)


@placing
def ball(
    key: ArrayLike,
    d: int,
    p: ArrayLike = 2,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Points spread evenly in the unit ball of the `p`-norm in `d` dimensions (Barthe et al., 2005).

    The result has the shape `(*shape, d)`. The distribution is JAX's, but a key gives other values.
    """
    shape, dtype = to_shape(shape, "random.ball"), float_dtype(dtype, "random.ball")
    p = finite_exponent(convert(inexact("random.ball", p)[0], working_dtype(dtype)))
    direction_key, slack_key = split(key)
    size_key, sign_key = split(direction_key)
    # Each |x|^p is a gamma variable's share of a sum. In logarithms, neither a small nor a large p overflows.
    powers = loggamma(size_key, 1 / p, (*shape, d), p.dtype)
    slack = fnp.log(exponential(slack_key, (*shape, 1), p.dtype))
    shares = log_softmax(fnp.concatenate([powers, slack], axis=-1), axis=-1)[..., :-1]
    return rademacher(sign_key, (*shape, d), dtype) * convert(fnp.exp(shares / p), dtype)
