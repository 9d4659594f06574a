"""Calls of LAPACK from native code, and how many threads its library may use meanwhile.

BLAS has threads of its own, which spin while they wait and so take cores from the program's. They are allowed only in
a program with a large routine, and never in one whose own threads call routines side by side.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tinyfn.backends.cpu.writer import Value, Writer, listed
from tinyfn.ir.args import Routine
from tinyfn.ir.eval import lapack
from tinyfn.lower.graph.routines import wants_own_threads
from tinyfn.lower.program import Buffer, HostCall


class Routines:
    """Renders the calls of one program, and remembers what they need when it runs."""

    def __init__(self) -> None:
        self.symbols: dict[str, None] = {}
        self._has_large = self._has_shared = False

    @property
    def use_threads(self) -> bool:
        return self._has_large and not self._has_shared

    def call(self, out: Writer, step: HostCall, address: Callable[[Buffer], Value], is_shared: bool) -> None:
        """`is_shared` says that the call is in a loop which the program's threads share."""
        assert isinstance(step.host, Routine)
        symbol, arguments, _ = lapack.signature(step.host)
        self.symbols[symbol] = None
        self._has_large |= wants_own_threads(step.host)
        self._has_shared |= is_shared
        results = step.buffers[len(step.operands) :][: len(step.host.results)]
        for buffer in (x for x in results if x.dtype.is_integer):  # Pivoted QR reads these.
            out.line(f"call void @llvm.memset({address(buffer)}, i8 0, i64 {buffer.nbytes}, i1 false)")
        pointers = [address(step.buffers[x]) if isinstance(x, int) else _constant(out, x) for x in arguments]
        function = out.external(f"void @tinyfn_{symbol}({', '.join(['ptr'] * len(pointers))})")
        out.line(f"call void {function}({listed(pointers)})")


def _constant(out: Writer, content: bytes) -> Value:
    text = "".join(f"\\{byte:02X}" for byte in content)
    type = f"constant [{len(content)} x i8]"
    defined = out.functions.define("constant", f"@ = external {type}", f'@ = {type} c"{text}", align 16')
    defined.least_work = 1  # The load that reads it.
    return Value(out.callee(defined), "ptr")


def imports(symbols: Sequence[str]) -> dict[str, int]:
    return {f"tinyfn_{symbol}": lapack.address(symbol) for symbol in symbols}


@functools.cache
def _blas_libraries() -> list[Any]:
    """Those that are loaded. This is first called after SciPy's has been."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def with_blas_threads(most: int, run: Callable[[Any], None]) -> Callable[[Any], None]:
    """`run`, during which BLAS uses at most so many threads. The limit is the whole process's, so it is put back."""
    libraries = _blas_libraries()

    def limited(buffers: Any) -> None:
        before = [(x, count) for x in libraries if (count := x.get_num_threads()) > most]
        try:
            for library, _ in before:
                library.set_num_threads(most)
            run(buffers)
        finally:
            for library, count in before:
                library.set_num_threads(count)

    return limited
