"""The Schur form on the host, which NumPy lacks, and the functions of a matrix that follow from it.

Orthogonalised eigenvectors give the form at LAPACK's speed, as far as they are independent. The shifted QR
iteration finishes the rest (Golub and Van Loan, "Matrix Computations", section 7.5). Each step changes `form`
and `basis` in place, and keeps `basis @ form @ adjoint(basis)` as it was.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tinyfn.ir.eval.numpy_ops import NDArray

_EPS = float(np.finfo(np.float64).eps)
# An eigenvalue usually takes two or three sweeps. After this many, the shifts are probably in a cycle.
_STALLED = 10
_MOST_SWEEPS = 300


def schur(stack: NDArray) -> Sequence[NDArray]:
    """The forms and their bases. A real form has a 2 by 2 block for each pair of complex eigenvalues."""
    forms = stack.astype(np.result_type(stack, np.float64))
    bases = np.tile(np.eye(stack.shape[-1], dtype=forms.dtype), (len(stack), 1, 1))
    for form, basis in zip(forms, bases):
        if np.tril(form, -1).any():
            unit = 2.0 ** np.clip(np.frexp(abs(form).max())[1], -1000, 1000)
            form /= unit
            _rotate_to_eigenvectors(form, basis)
            _reduce_to_hessenberg(form, basis)
            _iterate(form, basis)
            form *= unit
    return forms, bases


def complex_schur(stack: NDArray) -> Sequence[NDArray]:
    return schur(stack.astype(np.complex128))


def _rotate(form: NDArray, basis: NDArray, k: int, rotation: NDArray) -> None:
    """Changes the basis vectors from `k` on by a unitary matrix."""
    span = slice(k, k + len(rotation))
    form[span] = rotation.conj().T @ form[span]
    form[:, span] = form[:, span] @ rotation
    basis[:, span] = basis[:, span] @ rotation


def _reflect(form: NDArray, basis: NDArray, k: int, x: NDArray) -> None:
    """`_rotate` by the reflector that takes `x` to a multiple of its first axis."""
    if not x[1:].any():
        return
    v, span = x / abs(x).max(), slice(k, k + len(x))
    v[0] += np.linalg.norm(v) * (np.sign(v[0]) or 1)
    twice = v.conj() * (2 / np.vdot(v, v).real)
    form[span] -= np.outer(v, twice @ form[span])
    form[:, span] -= np.outer(form[:, span] @ v, twice)
    basis[:, span] -= np.outer(basis[:, span] @ v, twice)


def _rotate_to_eigenvectors(form: NDArray, basis: NDArray) -> None:
    """In a real form, the two parts of a complex eigenvector span the plane of its pair."""
    values, vectors = np.linalg.eig(form)
    is_second = (values.imag < 0) & np.isrealobj(form)
    if np.isrealobj(form):
        vectors = np.where(is_second, vectors.imag, vectors.real)
    _rotate(form, basis, 0, np.linalg.qr(vectors)[0])
    below = np.tri(len(form), k=-1, dtype=bool) & ~np.diag(is_second[1:], -1)
    rounding = 4 * np.sqrt(len(form)) * _EPS * np.linalg.norm(form)
    form[below & (abs(form) <= rounding)] = 0


def _reduce_to_hessenberg(form: NDArray, basis: NDArray) -> None:
    for k in range(len(form) - 2):
        _reflect(form, basis, k + 1, form[k + 1 :, k])
        form[k + 2 :, k] = 0


def _iterate(form: NDArray, basis: NDArray) -> None:
    """Sweeps the last block that has no zero on its subdiagonal, until an eigenvalue or a pair splits off."""
    end, sweeps = len(form), 0
    while end > 1:
        diagonal, below = abs(form.diagonal()[:end]), abs(form.diagonal(-1)[: end - 1])
        # The largest entry was scaled to about one, so a stalled block gives up only rounding errors.
        neighbours = diagonal[:-1] + diagonal[1:] + (sweeps > _STALLED)
        start = int(np.flatnonzero(below <= _EPS * neighbours).max(initial=-1)) + 1
        if start:
            form[start, start - 1] = 0
        if end - start == 1:
            end, sweeps = start, 0
        elif end - start == 2 and np.isrealobj(form):
            _standardize(form, basis, start)
            end, sweeps = start, 0
        elif sweeps == _MOST_SWEEPS:
            raise np.linalg.LinAlgError("the QR iteration did not converge")
        else:
            sweeps += 1
            _sweep(form, basis, start, end, _shifts(form[end - 2 : end, end - 2 : end], sweeps))


def _shifts(corner: NDArray, sweeps: int) -> NDArray:
    """Guesses at the last eigenvalue. A real form takes two at once, which keeps its arithmetic real."""
    guesses = np.linalg.eigvals(corner)
    if sweeps % _STALLED == 0:
        # Any shifts of the right size break a cycle.
        guesses = corner[1, 1] + abs(corner[1, 0]) * np.exp([0.7j, -0.7j])
    return guesses if np.isrealobj(corner) else guesses[[np.argmin(abs(guesses - corner[1, 1]))]]


def _sweep(form: NDArray, basis: NDArray, start: int, end: int, shifts: NDArray) -> None:
    """The shifts set the first reflector. It makes a bulge below the subdiagonal, which the others chase out."""
    size = len(shifts) + 1
    top, column = form[start : start + size, start : start + size], np.eye(size)[0]
    for shift in shifts:
        column = top @ column - shift * column
        column = column / (abs(column).max() or 1)
    _reflect(form, basis, start, column.real if np.isrealobj(form) else column)
    for k in range(start + 1, end - 1):
        bulge = form[k : min(k + size, end), k - 1]
        _reflect(form, basis, k, bulge)
        bulge[1:] = 0


def _standardize(form: NDArray, basis: NDArray, k: int) -> None:
    """Makes a real 2 by 2 block triangular; or if its eigenvalues are complex, makes its diagonal constant."""
    block = form[k : k + 2, k : k + 2]

    def turn(x: float, y: float) -> None:
        cosine, sine = np.array([x, y]) / np.hypot(x, y)
        _rotate(form, basis, k, np.array([[cosine, -sine], [sine, cosine]]))

    def entries() -> tuple[float, float, float]:
        (a, b), (c, d) = block / abs(block).max()
        return (a - d) / 2, b, c

    gap, b, c = entries()
    if gap and gap * gap + b * c < 0:
        mean = (b + c) / 2
        turn(abs(mean) + np.hypot(mean, gap), -gap * np.copysign(1, mean))
        block[0, 0] = block[1, 1] = block.trace() / 2
        gap, b, c = entries()
    if c and gap * gap + b * c >= 0:
        turn(gap + np.copysign(np.sqrt(gap * gap + b * c), gap), c)
        block[1, 0] = 0


def principal_root(stack: NDArray) -> Sequence[NDArray]:
    """A triangular matrix has a triangular root, whose entries follow from those nearer the diagonal."""
    forms, bases = complex_schur(stack)
    n, roots = stack.shape[-1], np.zeros_like(forms)
    every = np.arange(n)
    roots[:, every, every] = np.sqrt(forms[:, every, every] + 0j)  # Adding zero clears the sign of a zero.
    for distance in range(1, n):
        i, j = every[:-distance], every[distance:]
        rest = forms[:, i, j] - np.einsum("bik,bki->bi", roots[:, i], roots[:, :, j])
        with np.errstate(divide="ignore", invalid="ignore"):
            roots[:, i, j] = np.where(rest == 0, 0, rest / (roots[:, i, i] + roots[:, j, j]))
    return [bases @ roots @ bases.conj().mT]


def _separated(forms: NDArray, eps: float) -> NDArray:
    """The diagonals, with each repeat of an eigenvalue moved by one more rounding error."""
    diagonal = forms.diagonal(0, -2, -1)
    repeats = np.tril(diagonal[:, :, None] == diagonal[:, None], -1).sum(-1)
    largest = abs(forms).max((-2, -1), initial=0)[:, None]
    size = np.where(diagonal == 0, np.where(largest == 0, 1, largest), abs(diagonal))
    return diagonal + repeats * size * eps * 2j


def parlett(stack: NDArray) -> Sequence[NDArray]:
    """A function of a triangular matrix, and an estimate of its relative error.

    The last row of each matrix holds the function's values on the diagonal. The rest follows, since the two
    matrices commute. That divides by differences of eigenvalues, which magnifies the rounding in the values and
    in the sums. So a second run, on noise of that size, measures the error.
    """
    forms, values = stack[:, :-1].astype(np.complex128), stack[:, -1]
    n, eps = stack.shape[-1], float(np.finfo(stack.dtype).eps)
    every, result, noise = np.arange(n), np.zeros_like(forms), np.zeros_like(forms)
    largest = abs(values).max(-1, initial=0).astype(np.float64)
    unit = np.where(largest == 0, 1, largest)
    # Whole numbers of radians never repeat, so no two eigenvalues get the same noise.
    phases = np.exp(2j * every**2)
    result[:, every, every], noise[:, every, every] = values, eps * unit[:, None] * phases
    diagonal = _separated(forms, eps)
    with np.errstate(all="ignore"):
        for distance in range(1, n):
            i, j = every[:-distance], every[distance:]
            rows, columns, gaps = forms[:, i], forms[..., j].mT, diagonal[:, j] - diagonal[:, i]
            terms = rows * result[..., j].mT, result[:, i] * columns
            rounding = _EPS * (abs(terms[0]) + abs(terms[1])).sum(-1) * phases[j]
            result[:, i, j] = (terms[0] - terms[1]).sum(-1) / gaps
            noise[:, i, j] = ((rows * noise[..., j].mT - noise[:, i] * columns).sum(-1) + rounding) / gaps
        size, error = (abs(x).max((-2, -1), initial=0) for x in (result, noise))
        return result, error / np.maximum(size, unit)
