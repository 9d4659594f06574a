"""What lowering knows about a machine. A backend fills it in."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Target:
    vector_bytes: int
    registers: int  # Vector registers.
    cache_bytes: int  # The largest cache that a core has to itself.
    threads: int

    @property
    def lanes(self) -> int:
        """How many 32-bit values a vector register holds."""
        return self.vector_bytes // 4

    @property
    def one_thread(self) -> Target:
        """The machine as code sees it inside a loop that is already spread over the threads."""
        return replace(self, threads=1)
