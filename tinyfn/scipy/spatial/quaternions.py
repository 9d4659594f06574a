"""Converts unit quaternions to and from the other forms of a rotation.

A quaternion lies along the last axis as (x, y, z, w), with its scalar part last. Other axes are batches.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.numerics.polynomials import polynomial

# An angle is a square root, which has no derivative at no rotation. Where the square is below this bound,
# power series in it take over, and `_TERMS` of them reach double precision.
_SMALL_SQUARE = 0.01
_TERMS = 8


def _join(vector: Array, scalar: Array) -> Array:
    return fnp.concatenate([vector, scalar], axis=-1)


def _square(vector: Array) -> Array:
    return fnp.sum(vector * vector, axis=-1, keepdims=True)


def normalized(q: Array) -> Array:
    return q / fnp.linalg.norm(q, axis=-1, keepdims=True)


def conjugate(q: Array) -> Array:
    return _join(-q[..., :3], q[..., 3:])


def product(p: Array, q: Array) -> Array:
    """The rotation `q`, followed by `p`."""
    u, s, v, t = p[..., :3], p[..., 3:], q[..., :3], q[..., 3:]
    return _join(s * v + t * u + fnp.cross(u, v), s * t - fnp.sum(u * v, axis=-1, keepdims=True))


def canonical(q: Array) -> Array:
    """Of `q` and `-q`, which are one rotation, that whose first nonzero among w, x, y and z is positive."""
    leading = q[..., 2]
    for k in (1, 0, 3):
        leading = fnp.where(q[..., k] != 0, q[..., k], leading)
    return fnp.where(leading[..., None] < 0, -q, q)


def from_rotvec(vector: Array) -> Array:
    square = _square(vector)
    small = square < _SMALL_SQUARE
    near, angle = fnp.where(small, square, 0), fnp.sqrt(fnp.where(small, 1, square))
    sine = polynomial(near, [(-0.25) ** k / math.factorial(2 * k + 1) / 2 for k in range(_TERMS)])
    cosine = polynomial(near, [(-0.25) ** k / math.factorial(2 * k) for k in range(_TERMS)])
    return _join(
        vector * fnp.where(small, sine, fnp.sin(angle / 2) / angle),
        fnp.where(small, cosine, fnp.cos(angle / 2)),
    )


def to_rotvec(q: Array) -> Array:
    q = canonical(q)
    vector, scalar, square = q[..., :3], q[..., 3:], _square(q[..., :3])
    small = square < _SMALL_SQUARE * scalar * scalar
    cosine, sine = fnp.where(small, scalar, 1), fnp.sqrt(fnp.where(small, 1, square))
    series = polynomial(square / (cosine * cosine), [(-1) ** k / (2 * k + 1) for k in range(_TERMS)]) / cosine
    return 2 * vector * fnp.where(small, series, fnp.arctan2(sine, scalar) / sine)


def from_mrp(vector: Array) -> Array:
    square = _square(vector)
    return _join(2 * vector, 1 - square) / (1 + square)


def to_mrp(q: Array) -> Array:
    q = fnp.where(q[..., 3:] < 0, -q, q)
    return q[..., :3] / (1 + q[..., 3:])


def _matrix(rows: Sequence[Sequence[Array]]) -> Array:
    return fnp.stack([fnp.stack(row, axis=-1) for row in rows], axis=-2)


def from_matrix(matrix: Array) -> Array:
    """Shepperd's method: the entries give 4 q q^T, and its row with the largest diagonal is the most accurate."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = [[matrix[..., i, j] for j in range(3)] for i in range(3)]
    outer = _matrix(
        [
            [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
            [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx],
            [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy],
            [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz],
        ]
    )
    best = fnp.argmax(fnp.diagonal(outer, axis1=-2, axis2=-1), axis=-1)
    return normalized(fnp.take_along_axis(outer, best[..., None, None], axis=-2)[..., 0, :])


def to_matrix(q: Array) -> Array:
    x, y, z, w = fnp.unstack(q, axis=-1)
    half = (w * w - x * x - y * y - z * z) / 2
    return 2 * _matrix(
        [
            [half + x * x, x * y - z * w, x * z + y * w],
            [x * y + z * w, half + y * y, y * z - x * w],
            [x * z - y * w, y * z + x * w, half + z * z],
        ]
    )


def from_euler(axes: Sequence[int], angles: Array, intrinsic: bool) -> Array:
    turns = []
    for axis, angle in zip(axes, fnp.unstack(angles / 2, axis=-1)):
        vector = [fnp.sin(angle) if k == axis else fnp.zeros_like(angle) for k in range(3)]
        turns.append(fnp.stack([*vector, fnp.cos(angle)], axis=-1))
    q = turns[0]
    for turn in turns[1:]:
        q = product(q, turn) if intrinsic else product(turn, q)
    return q


def _wrapped(angle: Array) -> Array:
    """An angle of at most a whole turn either way, brought into [-pi, pi]."""
    return fnp.where(fnp.abs(angle) > math.pi, angle - 2 * math.pi * fnp.sign(angle), angle)


def to_euler(q: Array, axes: Sequence[int], intrinsic: bool) -> Array:
    """By the method of Bernardes and Viollet (2022).

    For axes such as z, x, z, the quaternion is two points in the plane. Their directions are half the sum and
    half the difference of the outer angles, and their lengths are the cosine and sine of half the middle one.
    Three distinct axes become that case by a quarter turn about the middle one.
    """
    # Turns about the body's axes equal those about fixed axes in the reverse order.
    i, j, k = axes[::-1] if intrinsic else axes
    handedness = 1 if j == (i + 1) % 3 else -1
    a, b, c, d = q[..., 3], q[..., i], q[..., j], handedness * q[..., 3 - i - j]
    if i != k:
        a, b, c, d = a - c, b + d, c + a, d - b
    cosine, sine = fnp.hypot(a, b), fnp.hypot(c, d)
    # In gimbal lock one point is at the origin. Its direction is then chosen to make the last angle 0.
    rounding, other = 4 * float(fnp.finfo(q.dtype).eps), 1 if intrinsic else -1
    no_sum, no_difference = cosine < rounding, sine < rounding
    half_sum = fnp.arctan2(b, fnp.where(no_sum, 1, a))
    half_difference = fnp.arctan2(d, fnp.where(no_difference, 1, c))
    half_sum = fnp.where(no_sum, other * half_difference, half_sum)
    half_difference = fnp.where(no_difference, other * half_sum, half_difference)
    first, middle, last = (
        half_sum - half_difference,
        2 * fnp.arctan2(sine, cosine),
        half_sum + half_difference,
    )
    if i != k:
        middle, last = middle - math.pi / 2, handedness * last
    angles = [_wrapped(first), middle, _wrapped(last)]
    return fnp.stack(angles[::-1] if intrinsic else angles, axis=-1)
