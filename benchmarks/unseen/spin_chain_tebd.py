"""Six TEBD steps of a quench in a 16-site XXZ chain, as a matrix product state of bond dimension 16."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 2e-3

SITES, BOND, DT = 16, 16, 0.1
X = np.array([[0, 1], [1, 0]], np.complex64) / 2
Y = np.array([[0, -1j], [1j, 0]], np.complex64) / 2
Z = np.array([[1, 0], [0, -1]], np.complex64) / 2
IDENTITY = np.eye(2, dtype=np.complex64)


def bond_gate(anisotropy, left_field, right_field):
    h = fnp.kron(X, X) + fnp.kron(Y, Y) + anisotropy * fnp.kron(Z, Z)
    h += left_field * fnp.kron(Z, IDENTITY) + right_field * fnp.kron(IDENTITY, Z)
    energies, states = fnp.linalg.eigh(h)
    return ((states * fnp.exp(-1j * DT * energies)) @ states.conj().T).reshape(2, 2, 2, 2)


def update_bond(gate, schmidt, left, right):
    """Apply a gate to two right-canonical tensors and truncate, without dividing by Schmidt values."""
    pair = fnp.einsum("stuv,aub,bvc->astc", gate, left, right)
    theta = (schmidt[:, None, None, None] * pair).reshape(2 * BOND, 2 * BOND)
    _, values, vh = fnp.linalg.svd(theta, full_matrices=False)
    norm = fnp.linalg.norm(values[:BOND])
    right = vh[:BOND].reshape(BOND, 2, BOND)
    return fnp.einsum("astc,btc->asb", pair, right.conj()) / norm, values[:BOND] / norm, right


def step(spinors, fields, anisotropy):
    shares = (fields / 2).at[0].mul(2).at[-1].mul(2)
    gates = fn.vmap(bond_gate, (None, 0, 0))(anisotropy, shares[:-1], shares[1:])
    tensors = fnp.zeros((SITES, BOND, 2, BOND), fnp.complex64).at[:, 0, :, 0].set(spinors)
    schmidt = fnp.zeros((SITES, BOND)).at[:, 0].set(1)

    def evolve(state, _):
        tensors, schmidt = state
        for parity in (0, 1):
            i = fnp.arange(parity, SITES - 1, 2)
            left, values, right = fn.vmap(update_bond)(gates[i], schmidt[i], tensors[i], tensors[i + 1])
            tensors = tensors.at[i].set(left).at[i + 1].set(right)
            schmidt = schmidt.at[i + 1].set(values)
        centre = schmidt[:, :, None, None] * tensors
        spins = fnp.einsum("nasb,kst,natb->nk", centre.conj(), fnp.stack([X, Y, Z]), centre).real
        return (tensors, schmidt), (spins, fn.scipy.special.entr(schmidt[1:] ** 2).sum(1))

    return fn.lax.scan(evolve, (tensors, schmidt), length=6)[1]


def build(rng):
    spinors = rng.standard_normal((SITES, 2)) + 1j * rng.standard_normal((SITES, 2))
    spinors /= np.linalg.norm(spinors, axis=1, keepdims=True)
    return step, (spinors.astype(np.complex64), rng.uniform(-1, 1, SITES).astype(np.float32), np.float32(1.5))
