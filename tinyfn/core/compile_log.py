"""Reports compilations to the `tinyfn` logger, when `log_compiles` asks for that."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tinyfn.core.config import settings

logger = logging.getLogger("tinyfn")


@contextmanager
def logged_compilation(what: str) -> Iterator[None]:
    """The block compiles `what`. The report is a warning, so that it shows with no set-up of logging."""
    start = time.perf_counter()
    yield
    if settings.log_compiles:
        logger.warning("Finished the compilation of %s in %.3f s", what, time.perf_counter() - start)
