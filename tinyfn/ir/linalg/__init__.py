"""Matrix decompositions as graphs: generated code for small matrices and GPUs, and LAPACK for the rest."""
