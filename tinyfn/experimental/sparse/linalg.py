"""JAX's sparse solvers, which tinyfn declines. Each error names what to use."""

from __future__ import annotations

from typing import Any, NoReturn

from tinyfn.core.tracebacks import publish as _publish


def spsolve(data: Any, indices: Any, indptr: Any, b: Any, tol: float = 1e-6, reorder: int = 1) -> NoReturn:
    """Not available: there is no sparse factorisation. Use the solvers of `tinyfn.scipy.sparse.linalg`."""
    raise NotImplementedError(
        "sparse.linalg.spsolve is not available. Pass `lambda x: A @ x` to cg, gmres or bicgstab of "
        "tinyfn.scipy.sparse.linalg, or call SciPy's spsolve through pure_callback."
    )


def lobpcg_standard(A: Any, X: Any, m: int = 100, tol: Any = None) -> NoReturn:
    """Not available. For a matrix that fits in memory, use `tinyfn.numpy.linalg.eigh`."""
    raise NotImplementedError(
        "sparse.linalg.lobpcg_standard is not available. Use tinyfn.numpy.linalg.eigh on a matrix that fits in "
        "memory, or call SciPy's lobpcg through pure_callback."
    )


_publish(globals())
