"""Reports to the `tinyfn` logger. Reports are warnings, so that they show with no set-up of logging."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tinyfn.backends import timeline
from tinyfn.core.config import settings

logger: logging.Logger = logging.getLogger("tinyfn")


@contextmanager
def logged_compilation(what: str) -> Iterator[None]:
    """The block compiles `what`."""
    start = time.perf_counter()
    with timeline.on_host("compile", f"compile {what}"):
        yield
    if settings.log_compiles:
        logger.warning("Finished the compilation of %s in %.3f s", what, time.perf_counter() - start)
