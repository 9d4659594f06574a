"""Sparse arrays, with the interface of `jax.experimental.sparse`. `entries.py` explains how they are stored."""

from tinyfn.core.tracebacks import publish as _publish
from tinyfn.experimental.sparse import linalg
from tinyfn.experimental.sparse.base import JAXSparse
from tinyfn.experimental.sparse.creation import empty, eye, random_bcoo
from tinyfn.experimental.sparse.derivatives import grad, jacfwd, jacrev, value_and_grad
from tinyfn.experimental.sparse.formats import BCOO, BCSR, SparseEfficiencyError, SparseEfficiencyWarning
from tinyfn.experimental.sparse.functions import (
    bcoo_broadcast_in_dim,
    bcoo_concatenate,
    bcoo_dot_general,
    bcoo_dot_general_sampled,
    bcoo_dynamic_slice,
    bcoo_extract,
    bcoo_fromdense,
    bcoo_multiply_dense,
    bcoo_multiply_sparse,
    bcoo_reduce_sum,
    bcoo_reshape,
    bcoo_rev,
    bcoo_slice,
    bcoo_sort_indices,
    bcoo_squeeze,
    bcoo_sum_duplicates,
    bcoo_todense,
    bcoo_transpose,
    bcoo_update_layout,
    bcsr_extract,
    bcsr_fromdense,
)
from tinyfn.experimental.sparse.matrices import (
    COO,
    CSC,
    CSR,
    coo_fromdense,
    coo_matmat,
    coo_matvec,
    csr_fromdense,
)
from tinyfn.experimental.sparse.transform import sparsify, todense

jacobian = jacrev

# These functions take any format, and keep it.
bcsr_broadcast_in_dim = bcoo_broadcast_in_dim
bcsr_concatenate = bcoo_concatenate
bcsr_dot_general = bcoo_dot_general
bcsr_sum_duplicates = bcoo_sum_duplicates
bcsr_todense = bcoo_todense
coo_todense = bcoo_todense
csr_todense = bcoo_todense
csr_matmat = coo_matmat
csr_matvec = coo_matvec

__all__ = [
    "BCOO", "BCSR", "JAXSparse", "SparseEfficiencyError", "SparseEfficiencyWarning", "empty", "eye",
    "random_bcoo", "grad", "value_and_grad", "jacfwd", "jacrev", "jacobian", "linalg", "sparsify",
    "bcoo_broadcast_in_dim", "bcoo_concatenate", "bcoo_dot_general", "bcoo_dot_general_sampled",
    "bcoo_dynamic_slice", "bcoo_extract", "bcoo_fromdense", "bcoo_multiply_dense", "bcoo_multiply_sparse",
    "bcoo_reduce_sum", "bcoo_reshape", "bcoo_rev", "bcoo_slice", "bcoo_sort_indices", "bcoo_squeeze",
    "bcoo_sum_duplicates", "bcoo_todense", "bcoo_transpose", "bcoo_update_layout", "bcsr_extract",
    "bcsr_fromdense", "todense", "bcsr_broadcast_in_dim", "bcsr_concatenate", "bcsr_dot_general",
    "bcsr_sum_duplicates", "bcsr_todense", "COO", "CSC", "CSR", "coo_fromdense", "coo_matmat", "coo_matvec",
    "coo_todense", "csr_fromdense", "csr_matmat", "csr_matvec", "csr_todense",
]  # fmt: skip
_publish(globals())
