"""Takes a function out of Python, as an object file for C. It also has JAX's symbolic shapes."""

from tinyfn.core.tracebacks import publish as _publish
from tinyfn.export.symbolic import SymbolicScope, is_symbolic_dim, symbolic_args_specs, symbolic_shape
from tinyfn.export.writing import Exported, to_c

__all__ = ["to_c", "Exported", "SymbolicScope", "is_symbolic_dim", "symbolic_args_specs", "symbolic_shape"]
_publish(globals())
