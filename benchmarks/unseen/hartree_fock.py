"""The restricted Hartree-Fock energy of a chain of 10 hydrogen atoms in the STO-3G basis, and its nuclear gradient."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 1e-3

ATOMS = 10
EXPONENTS = np.array([3.42525091, 0.62391373, 0.16885540], np.float32)
COEFFICIENTS = np.array([0.15432897, 0.53532814, 0.44463454], np.float32) * (2 * EXPONENTS / np.pi) ** 0.75


def boys(t):
    small = t < 0.01
    root = fnp.sqrt(fnp.where(small, 1, t))
    return fnp.where(small, 1 - t / 3 + t**2 / 10, np.pi**0.5 / 2 * fn.scipy.special.erf(root) / root)


def integrals(nuclei):
    # Products of two primitives have axes (atom, atom, primitive, primitive).
    a, b = EXPONENTS[:, None], EXPONENTS[None, :]
    p, reduced = a + b, a * b / (a + b)
    left, right = nuclei[:, None, None, None], nuclei[None, :, None, None]
    distance2 = fnp.sum((left - right) ** 2, -1)
    centres = (a[..., None] * left + b[..., None] * right) / p[..., None]
    weights = fnp.outer(COEFFICIENTS, COEFFICIENTS) * fnp.exp(-reduced * distance2)

    overlap = weights * (fnp.pi / p) ** 1.5
    kinetic = overlap * reduced * (3 - 2 * reduced * distance2)
    to_nuclei = fnp.sum((centres[..., None, :] - nuclei) ** 2, -1)
    attraction = -2 * fnp.pi / p * weights * boys(p[..., None] * to_nuclei).sum(-1)

    def repulsion_with(q, centre, weight):
        t = p * q / (p + q) * fnp.sum((centres - centre) ** 2, -1)
        return fnp.sum(2 * fnp.pi**2.5 / (p * q * fnp.sqrt(p + q)) * weight * weights * boys(t), (2, 3))

    repulsion = fnp.vectorize(repulsion_with, signature="(),(3),()->(n,n)")(p, centres, weights)
    return overlap.sum((2, 3)), (kinetic + attraction).sum((2, 3)), repulsion.sum((2, 3))


def fock(density, core, repulsion):
    coulomb, exchange = (fnp.einsum(spec, repulsion, density) for spec in ("ijkl,kl->ij", "ikjl,kl->ij"))
    return core + coulomb - 0.5 * exchange


def energy(nuclei):
    overlap, core, repulsion = integrals(nuclei)
    basis = fn.scipy.linalg.solve_triangular(fnp.linalg.cholesky(overlap), fnp.eye(ATOMS), lower=True)
    fixed_basis, fixed_core, fixed_repulsion = fn.lax.stop_gradient((basis, core, repulsion))

    def iterate(_, orthogonal):
        matrix = fock(fixed_basis.T @ orthogonal @ fixed_basis, fixed_core, fixed_repulsion)
        occupied = fnp.linalg.eigh(fixed_basis @ matrix @ fixed_basis.T)[1][:, : ATOMS // 2]
        return 0.25 * orthogonal + 0.75 * 2 * occupied @ occupied.T

    # The energy is stationary in the orbitals, so the iteration needs no derivative.
    density = basis.T @ fn.lax.fori_loop(0, 25, iterate, fnp.eye(ATOMS)) @ basis
    i, j = fnp.triu_indices(ATOMS, 1)
    nuclear = fnp.sum(1 / fnp.linalg.norm(nuclei[i] - nuclei[j], axis=1))
    return 0.5 * fnp.sum(density * (core + fock(density, core, repulsion))) + nuclear, density


def build(rng):
    nuclei = 0.08 * rng.standard_normal((ATOMS, 3))
    nuclei[:, 0] += np.cumsum(np.tile([2.4, 1.4], ATOMS // 2))
    return fn.value_and_grad(energy, has_aux=True), ((nuclei - nuclei.mean(0)).astype(np.float32),)
