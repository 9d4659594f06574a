"""The decompositions of one matrix, as graphs. Each chooses between generated code and LAPACK by the size alone.

Generated code fuses with the loop around it, and vectorises across a stack. LAPACK has a cost for each call, but does
less arithmetic. It holds a matrix by columns, hence the transposes. A decomposition that fails gives NaN, as does one
of a matrix that is not finite. A matrix of dynamic size always goes to LAPACK.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Routine, Shape, Type
from tinyfn.ir.build import where
from tinyfn.ir.linalg import elimination, householder, jacobi
from tinyfn.ir.linalg.steps import (
    all_finite,
    band,
    identity,
    in_order,
    offsets,
    or_nan,
    shorter_side,
    spread,
    transposed,
)
from tinyfn.ir.nested import multi_result
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import is_dynamic
from tinyfn.ir.uop import UOp, const

# The largest sizes for which code is generated.
ELIMINATED = 32
REFLECTED = 32 * 32  # In elements.
ROTATED = 8
# Up to this size, factoring anew for each member of a vmap over the right-hand side costs little.
JOINED = 16


def _up_to(limit: int, *sizes: int) -> bool:
    return not is_dynamic(*sizes) and max(sizes) <= limit


def _unless_empty(a: UOp, x: UOp, otherwise: UOp) -> UOp:
    """A routine writes no results for a matrix that turns out to be empty."""
    return where(const(a.size, dtypes.int32) > 0, x, otherwise) if is_dynamic(a.size) else x


def _call(name: str, flags: str, operands: Sequence[UOp], *made: Type, k: int = 0) -> list[UOp]:
    """The overwritten first operand, what else the routine makes, and whether it succeeded."""
    first = operands[0]
    results = (first.type, *made, Type((), dtypes.int32))
    routine = Routine(name, flags, first.dtype, first.shape[1], first.shape[0], k, results)
    *values, status = multi_result(routine, operands)
    return [*values, status.eq(0)]


def _iterated(name: str, flags: str, a: UOp, *made: Type, k: int = 0) -> list[UOp]:
    """For a routine that may never end on a matrix that is not finite. It is given zeros in place of one."""
    if_empty = [transposed(a), *(identity(*x) if len(x.shape) == 2 else build.zeros(x) for x in made)]
    if not a.size:
        return if_empty
    finite = all_finite(a)
    *values, succeeded = _call(name, flags, [where(finite, transposed(a), 0)], *made, k=k)
    return [_unless_empty(a, or_nan(finite & succeeded, x), y) for x, y in zip(values, if_empty)]


def _real(a: UOp, shape: Shape) -> Type:
    return Type(shape, dtypes.REAL_PART.get(a.dtype, a.dtype))


def _scaled(a: UOp, factors: UOp) -> UOp:
    parts = [part * factors for part in build.parts_of(a)]
    return build.elementwise(Op.COMPLEX, *parts) if a.dtype.is_complex else parts[0]


# Eliminations


def solve_triangle(a: UOp, b: UOp, *, lower: bool, unit: bool) -> list[UOp]:
    """Solves `a @ x = b`, reading one triangle of `a`."""
    if _up_to(ELIMINATED, a.shape[0]):
        return elimination.solve_triangle(a, b, lower=lower, unit=unit)
    # Read by columns, all three are transposed, so `a` is on the right and has the other triangle.
    flags = ("U" if lower else "L") + "N" + ("U" if unit else "N")
    return multi_result(Routine("trsm", flags, b.dtype, b.shape[1], b.shape[0], 0, (b.type,)), [b, a])


def cholesky(a: UOp) -> list[UOp]:
    """The lower factor, from the lower triangle."""
    if _up_to(ELIMINATED, a.shape[0]):
        return elimination.cholesky(a)
    # Read by columns, that triangle is the upper.
    return [elimination.lower_factor(*_call("potrf", "U", [a]))]


def lu(a: UOp) -> Sequence[UOp]:
    """Both factors in one matrix, the row that each step swapped in, and the final order of the rows."""
    if not is_dynamic(*a.shape) and min(a.shape) <= ELIMINATED:
        return elimination.lu(a)
    # OpenBLAS takes a subnormal pivot for zero. That matters in a column that is tiny throughout, so such a column is
    # scaled up by a power of two, which scales only the same column of U.
    columns, tiny = transposed(a), np.finfo(a.dtype.storage).tiny
    sizes = functools.reduce(lambda x, y: x.apply(Op.MAX, y), map(abs, build.parts_of(a)))
    is_tiny = build.reduce(sizes, Op.MAX, [0]) < math.sqrt(tiny)
    up, down = (
        spread(where(is_tiny, const(2.0**k, sizes.dtype, is_tiny.shape), 1), columns, 0) for k in (64, -64)
    )
    factors, from_one, _ = _call(
        "getrf", "", [_scaled(columns, up)], Type((shorter_side(a.shape),), dtypes.int32)
    )
    factors = where(offsets(factors, 1) <= offsets(factors, 0), _scaled(factors, down), factors)
    pivots = from_one - 1
    return transposed(factors), pivots, *elimination.order_after_swaps(pivots, a.shape[0])


def solve(a: UOp, b: UOp) -> list[UOp]:
    """Solves `a @ x = b` with partial pivoting."""
    if _up_to(JOINED, a.shape[0]) and _up_to(elimination.UNBLOCKED, b.shape[1]):
        return elimination.solve(a, b)
    factors, _, order = lu(a)
    (forward,) = solve_triangle(factors, in_order(b, order), lower=True, unit=True)
    return solve_triangle(factors, forward, lower=False, unit=False)


# QR


def packed_qr(a: UOp) -> Sequence[UOp]:
    """By columns, `r` with the reflectors below its diagonal, and then the reflectors' scales."""
    if _up_to(REFLECTED, a.size):
        results = householder.factored(transposed(a))
    else:
        results = _call("geqrf", "", [transposed(a)], Type((shorter_side(a.shape),), a.dtype))[:2]
    return [or_nan(all_finite(a), x) for x in results]


def qr(a: UOp, *, full: bool) -> list[UOp]:
    (m, n), (packed, taus) = a.shape, packed_qr(a)
    count = m if full else shorter_side(a.shape)
    if (_up_to(REFLECTED, m * count) and not is_dynamic(n)) or not a.size:
        columns = householder.orthonormal(packed, taus, count)
    else:
        reflectors = build.pad_axis(packed, 0, 0, 0, count - n)
        columns = _call("orgqr", "", [reflectors, taus], k=taus.size)[0]
    r = band(transposed(packed), 0, 0, count)
    return [
        or_nan(all_finite(a), x) for x in (transposed(columns), where(offsets(r, 0) <= offsets(r, 1), r, 0))
    ]


def column_pivots(a: UOp) -> list[UOp]:
    """The order in which pivoted QR takes the columns: each has the most left outside the earlier ones."""
    n = a.shape[1]
    if not a.size:
        return [build.iota(dtypes.int32, (n,), 0)]
    columns = where(all_finite(a), transposed(a), 0)
    from_one = _call(
        "geqp3", "", [columns], Type((n,), dtypes.int32), Type((shorter_side(a.shape),), a.dtype)
    )[1]
    return [_unless_empty(a, from_one - 1, build.iota(dtypes.int32, (n,), 0))]


# Eigenvalues and singular values


def eigh(a: UOp, *, vectors: bool, lapack: bool = False) -> list[UOp]:
    """The ascending eigenvalues of a Hermitian matrix, and perhaps its eigenvectors.

    With `lapack`, the size does not matter. Jacobi's rotations may give a vector the other sign.
    """
    if a.size and _up_to(ROTATED, a.shape[0]) and not lapack:
        return jacobi.eigh(a)[: 1 + vectors]
    columns, values = _iterated("syevd", "VL" if vectors else "NL", a, _real(a, a.shape[:1]))
    return [values, transposed(columns)] if vectors else [values]


def svd(a: UOp, *, vectors: bool, full: bool = False, lapack: bool = False) -> list[UOp]:
    """`u`, `s` and `vh`, or only `s`. `lapack` is as for `eigh`."""
    (m, n), least = a.shape, shorter_side(a.shape)
    if _up_to(4 * ROTATED, m, n) and 0 < least <= ROTATED and not lapack:
        return jacobi.svd(a, full) if vectors else jacobi.svd(a, False)[1:2]
    left, right = (m, n) if full else (least, least) if vectors else (0, 0)
    made = _real(a, (least,)), Type((left, m), a.dtype), Type((n, right), a.dtype)
    _, values, u, vh = _iterated("gesdd", "A" if full else "S" if vectors else "N", a, *made, k=right)
    return [transposed(u), values, transposed(vh)] if vectors else [values]


def eig(a: UOp, *, vectors: bool) -> list[UOp]:
    """The complex eigenvalues, and perhaps the right eigenvectors."""
    n, flags = a.shape[0], "NV" if vectors else "NN"
    parts = [Type((n,), a.dtype)] * (1 if a.dtype.is_complex else 2)
    _, *found, columns = _iterated("geev", flags, a, *parts, Type((n if vectors else 0, n), a.dtype))
    values = found[0] if a.dtype.is_complex else build.elementwise(Op.COMPLEX, *found)
    if not vectors:
        return [values]
    if not a.dtype.is_complex:
        # Two columns hold the parts of a conjugate pair's first vector. Its eigenvalue lies above the real axis.
        side = spread(found[1], columns, 0)
        before, after = build.pad_axis(columns, 0, 0, 1, -1), build.pad_axis(columns, 0, 0, -1, 1)
        imag = where(side > 0, after, where(side.eq(0), 0, -columns))
        columns = build.elementwise(Op.COMPLEX, where(side < 0, before, columns), imag)
    return [values, transposed(columns)]


def schur(a: UOp) -> list[UOp]:
    """The triangular form and its basis. A real form has a 2 by 2 block for each pair of complex eigenvalues."""
    return [transposed(x) for x in _iterated("gees", "VN", a, a.type)]
