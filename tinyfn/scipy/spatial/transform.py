"""Rotations in three dimensions, and interpolation between them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import random
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.core.trace import Tracer
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.numerics.arguments import floating
from tinyfn.numpy.operands import ArrayOrList, strong
from tinyfn.scipy.spatial import quaternions
from tinyfn.tree_util import register_dataclass

__all__ = ["Rotation", "Slerp"]


def _shaped(caller: str, x: Any, *shape: int) -> Array:
    """`x` as floats, whose last axes must have this shape."""
    (x,) = floating(caller, fnp.asarray(x))
    if x.shape[x.ndim - len(shape) :] != shape:
        raise ValueError(f"{caller} needs an array whose shape ends in {shape}, but got shape {x.shape}.")
    return strong(x)


def _axes(caller: str, seq: str, fewest: int) -> list[int]:
    is_uniform = set(seq) <= set("xyz") or set(seq) <= set("XYZ")
    if not fewest <= len(seq) <= 3 or not is_uniform or any(a == b for a, b in itertools.pairwise(seq)):
        raise ValueError(
            f"{caller}: seq must be {'3' if fewest == 3 else '1 to 3'} letters, all from 'xyz' or all from 'XYZ', "
            f"with none twice in a row, but got {seq!r}."
        )
    return ["xyz".index(letter) for letter in seq.lower()]


@register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Rotation:
    """One rotation or an array of them, made by one of the `from_` methods. It is a pytree.

    `quat` holds unit quaternions as (x, y, z, w). `p * q` applies `q` first. Arrays of rotations broadcast. Angles
    are in radians, unless a method is given `degrees=True`.

    Examples:
        >>> from tinyfn.scipy.spatial.transform import Rotation
        >>> print(Rotation.from_euler("z", 90, degrees=True).apply([1, 2, 3]).round(3))
        [-2.  1.  3.]
    """

    quat: Array

    @classmethod
    def from_quat(cls, quat: ArrayOrList, *, scalar_first: bool = False) -> Rotation:
        """From quaternions (x, y, z, w), or with `scalar_first` (w, x, y, z).

        They are normalized, and a zero gives NaN.
        """
        q = quaternions.normalized(_shaped("Rotation.from_quat", quat, 4))
        return cls(fnp.roll(q, -1, axis=-1) if scalar_first else q)

    @classmethod
    def from_matrix(cls, matrix: ArrayOrList) -> Rotation:
        """From rotation matrices. One that is only nearly orthogonal gives a rotation near it, not the nearest."""
        return cls(quaternions.from_matrix(_shaped("Rotation.from_matrix", matrix, 3, 3)))

    @classmethod
    def from_rotvec(cls, rotvec: ArrayOrList, degrees: bool = False) -> Rotation:
        """From vectors along the axis, whose length is the angle."""
        vector = _shaped("Rotation.from_rotvec", rotvec, 3)
        return cls(quaternions.from_rotvec(fnp.deg2rad(vector) if degrees else vector))

    @classmethod
    def from_mrp(cls, mrp: ArrayOrList) -> Rotation:
        """From modified Rodrigues parameters: vectors along the axis, of length tan(angle / 4)."""
        return cls(quaternions.from_mrp(_shaped("Rotation.from_mrp", mrp, 3)))

    @classmethod
    def from_euler(cls, seq: str, angles: ArrayOrList, degrees: bool = False) -> Rotation:
        """From turns about the axes in `seq`: fixed ones such as "xyz", or the body's own such as "XYZ"."""
        axes = _axes("Rotation.from_euler", seq, 1)
        angles = _shaped("Rotation.from_euler", fnp.atleast_1d(fnp.asarray(angles)), len(axes))
        return cls(quaternions.from_euler(axes, fnp.deg2rad(angles) if degrees else angles, seq.isupper()))

    @classmethod
    def identity(cls, num: int | None = None, dtype: DTypeLike = float) -> Rotation:
        """The rotation that moves nothing, or `num` of them."""
        return cls(fnp.broadcast_to(fnp.array([0, 0, 0, 1], dtype), (4,) if num is None else (num, 4)))

    @classmethod
    def random(cls, random_key: ArrayLike, num: int | None = None) -> Rotation:
        """A uniformly distributed rotation, or `num` of them."""
        return cls.from_quat(random.normal(random_key, (4,) if num is None else (num, 4)))

    @classmethod
    def concatenate(cls, rotations: Sequence[Rotation]) -> Rotation:
        """Joins rotations and arrays of them into one array."""
        return cls(fnp.concatenate([fnp.atleast_2d(each.quat) for each in rotations]))

    @property
    def single(self) -> bool:
        """Whether this is one rotation, and not an array."""
        return self.quat.ndim == 1

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if self.single:
            raise TypeError("A single Rotation has no length.")
        return len(self.quat)

    def __getitem__(self, indexer: Any) -> Rotation:
        if self.single:
            raise TypeError("A single Rotation cannot be indexed.")
        return Rotation(self.quat[(*(indexer if isinstance(indexer, tuple) else (indexer,)), slice(None))])

    def __iter__(self) -> Iterator[Rotation]:
        return (self[k] for k in range(len(self)))

    def __mul__(self, other: Rotation) -> Rotation:
        if not isinstance(other, Rotation):
            return NotImplemented
        return Rotation(quaternions.normalized(quaternions.product(self.quat, other.quat)))

    def inv(self) -> Rotation:
        """The rotation that undoes this one."""
        return Rotation(quaternions.conjugate(self.quat))

    def apply(self, vectors: ArrayOrList, inverse: bool = False) -> Array:
        """Rotates the vectors along the last axis, or with `inverse` turns them back."""
        matrix = (self.inv() if inverse else self).as_matrix()
        return fnp.sum(matrix * _shaped("Rotation.apply", vectors, 3)[..., None, :], axis=-1)

    def magnitude(self) -> Array:
        """The angle, from 0 to pi."""
        return 2 * fnp.arctan2(fnp.linalg.norm(self.quat[..., :3], axis=-1), fnp.abs(self.quat[..., 3]))

    def mean(self, weights: ArrayOrList | None = None) -> Rotation:
        """The rotation whose matrix has the least weighted sum of squared distances to these."""
        q = fnp.atleast_2d(self.quat)
        shares = fnp.ones_like(q[..., 0]) if weights is None else _shaped("Rotation.mean", weights)
        if shares.shape != q.shape[:-1] or not q.size:
            raise ValueError(
                "Rotation.mean needs at least one rotation and a weight for each, but the rotations have "
                f"shape {q.shape[:-1]} and the weights {shares.shape}."
            )
        scatter = fnp.einsum("...i,...j->ij", q * shares[..., None], q, precision="highest")
        return Rotation(quaternions.canonical(fnp.linalg.eigh(scatter)[1][:, -1]))

    def as_quat(self, canonical: bool = False, scalar_first: bool = False) -> Array:
        """The quaternions, as (x, y, z, w), or with `scalar_first` (w, x, y, z).

        `q` and `-q` are the same rotation. `canonical` picks the one with a positive w.
        """
        q = quaternions.canonical(self.quat) if canonical else self.quat
        return fnp.roll(q, 1, axis=-1) if scalar_first else q

    def as_matrix(self) -> Array:
        """The matrices that rotate column vectors."""
        return quaternions.to_matrix(self.quat)

    def as_rotvec(self, degrees: bool = False) -> Array:
        """Vectors along the axis, whose length is the angle, of at most half a turn."""
        vector = quaternions.to_rotvec(self.quat)
        return fnp.rad2deg(vector) if degrees else vector

    def as_mrp(self) -> Array:
        """The modified Rodrigues parameters, of length at most 1."""
        return quaternions.to_mrp(self.quat)

    def as_euler(self, seq: str, degrees: bool = False) -> Array:
        """The three angles that `from_euler` takes. In gimbal lock, where they are not unique, the last is 0."""
        angles = quaternions.to_euler(self.quat, _axes("Rotation.as_euler", seq, 3), seq.isupper())
        return fnp.rad2deg(angles) if degrees else angles


class Slerp(NamedTuple):
    """A function of time that turns at a steady rate from each of some rotations to the next. It is a pytree.

    Make it with `Slerp.init(times, rotations)`. Before the first time and after the last, the nearest turn
    continues.
    """

    times: Array
    timedelta: Array
    rotations: Rotation
    rotvecs: Array

    @classmethod
    def init(cls, times: ArrayOrList, rotations: Rotation) -> Slerp:
        """Passes through each of `rotations` at its time. The times must rise."""
        if not isinstance(rotations, Rotation):
            raise TypeError(f"Slerp.init needs a Rotation, but got {type(rotations).__name__}.")
        times = _shaped("Slerp.init", times)
        if times.ndim != 1 or times.size < 2 or times.shape != rotations.quat.shape[:-1]:
            raise ValueError(
                "Slerp.init needs a vector of two or more rotations and a time for each, but the rotations "
                f"have shape {rotations.quat.shape[:-1]} and the times {times.shape}."
            )
        if not isinstance(times, Tracer) and not np.all(np.diff(np.asarray(times)) > 0):
            raise ValueError(f"Slerp.init: the times must strictly rise, but are {times}.")
        starts = rotations[:-1]
        return cls(times, fnp.diff(times), starts, (starts.inv() * rotations[1:]).as_rotvec())

    def __call__(self, times: ArrayOrList) -> Rotation:
        """The rotation at each of `times`."""
        times = _shaped("Slerp", times)
        k = fnp.clip(fnp.searchsorted(self.times, times) - 1, 0, self.timedelta.size - 1)
        share = (times - self.times[k]) / self.timedelta[k]
        return self.rotations[k] * Rotation.from_rotvec(self.rotvecs[k] * share[..., None])


_publish(globals())
