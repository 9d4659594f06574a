"""Rotations against SciPy's, and their derivatives where the usual formulas divide by zero."""

import itertools

import numpy as np
import pytest
from checks import close, f32, numeric_jacobian, rand, wide
from scipy.spatial import transform as theirs

import tinyfn
from tinyfn.scipy.spatial.transform import Rotation, Slerp

QUATS = np.concatenate([rand(0, 12, 4), f32([0, 0, 0, 1], [0, -1, 0, 0], [1e-9, 0, 0, -1], [0.09, 0, 0, 1])])
SEQUENCES = ["".join(s) for s in itertools.product("xyz", repeat=3) if s[0] != s[1] != s[2]]


def both(quats=QUATS):
    return Rotation.from_quat(quats), theirs.Rotation.from_quat(wide(quats))


@pytest.mark.parametrize("form", ["quat", "matrix", "rotvec", "mrp"])
def test_each_form_is_scipys(form):
    ours, expected = (getattr(r, f"as_{form}")() for r in both())
    close(ours, expected)
    close(*(getattr(cls, f"from_{form}")(expected).as_quat() for cls in (Rotation, theirs.Rotation)))


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize("seq", [*SEQUENCES, *map(str.upper, SEQUENCES)])
def test_euler_angles_are_scipys_also_in_gimbal_lock(seq):
    locks = (0, 180) if seq[0] == seq[2] else (-90, 90)
    angles = np.concatenate([100 * rand(1, 8, 3), [[20, middle, 50] for middle in locks]])
    ours, expected = (cls.from_euler(seq, angles, degrees=True) for cls in (Rotation, theirs.Rotation))
    close(ours.as_quat(), expected.as_quat())
    close(ours.as_euler(seq), expected.as_euler(seq))


def test_operations_are_scipys():
    vectors = rand(2, len(QUATS), 3)
    for operation in (
        lambda r: (r * r[3].inv()).as_quat(canonical=True, scalar_first=True),
        lambda r: r.apply(vectors, inverse=True),
        lambda r: r[0].apply(vectors),
        lambda r: r.magnitude(),
        lambda r: r.mean(np.arange(len(r))).as_rotvec(degrees=True),
        lambda r: type(r).concatenate([*r[:2], r.identity(2), r.from_euler("y", 1)]).as_matrix(),
    ):
        close(*map(operation, both()), rtol=1e-4)


def test_random_rotations_have_no_preferred_direction():
    matrices = Rotation.random(tinyfn.random.key(0), 4000).as_matrix()
    close(matrices.mean(0), np.zeros((3, 3)), atol=0.04)


@pytest.mark.parametrize("vector", [f32(0, 0, 0), f32(0.05, 0, 0.08), f32(1, -2, 0.5)])
def test_derivatives_match_differences_also_at_no_rotation(vector):
    def forms(cls, v):
        r = cls.from_matrix(cls.from_rotvec(v).as_matrix())
        return r.as_rotvec() + 2 * r.as_euler("ZYX") + 3 * r.as_mrp()

    expected = numeric_jacobian(lambda v: forms(theirs.Rotation, v), vector)
    close(tinyfn.jacrev(lambda v: forms(Rotation, v))(vector), expected)


def test_slerp_is_scipys_and_continues_beyond_its_ends():
    (ours, expected), times, at = both(QUATS[:4]), [0, 1, 3, 7], f32(0, 0.3, 1, 5, 7)
    got = tinyfn.jit(tinyfn.vmap(Slerp.__call__, (None, 0)))(Slerp.init(times, ours), at)
    close(got.as_matrix(), theirs.Slerp(times, expected)(at).as_matrix())
    steady = Slerp.init([0, 1], Rotation.from_euler("z", [[0], [0.5]]))
    close(steady([-1, 3]).as_rotvec(), [[0, 0, -0.5], [0, 0, 1.5]])


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "ends in", lambda: Rotation.from_quat([1, 2, 3])),
        (ValueError, "seq", lambda: Rotation.from_euler("xYz", [1, 2, 3])),
        (ValueError, "seq", lambda: Rotation.identity().as_euler("xxy")),
        (TypeError, "single", lambda: list(Rotation.identity())),
        (ValueError, "a weight for each", lambda: Rotation.identity(3).mean([1, 2])),
        (ValueError, "rise", lambda: Slerp.init([1, 1], Rotation.identity(2))),
    ],
)
def test_misuse_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
