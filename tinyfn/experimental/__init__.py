"""What JAX keeps in `jax.experimental`, under the same names."""

from tinyfn.core.tracebacks import publish as _publish
from tinyfn.transforms.callbacks import io_callback

__all__ = ["io_callback"]
_publish(globals())
