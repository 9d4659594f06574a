"""One trace of a jitted function, with the code that has been compiled from it."""

from __future__ import annotations

from tinyfn.core.compile import driver
from tinyfn.core.trace import TOKEN, Tracer, stack
from tinyfn.ir.assigning import collecting_rarely
from tinyfn.ir.body import cached_property
from tinyfn.ir.nested import has_user_code
from tinyfn.ir.ops import Op
from tinyfn.transforms.jit.shortcuts import Shortcut
from tinyfn.transforms.staging import Staged

# What one trace is compiled anew for: where the operands are, which are donated, and the seconds of autotuning.
Variant = tuple[driver.Placement, tuple[int, ...], float]


class Entry:
    """A function traced for one signature."""

    def __init__(self, staged: Staged) -> None:
        # An entry that closed over traced values is good only while their traces are open.
        self.tracers: list[Tracer] = [x for x in staged.captured if type(x) is Tracer]
        # The entry has its own handles, so that deleting or donating a captured array does not break later calls.
        self.staged: Staged = staged._replace(
            captured=[x if x is TOKEN else x.__copy__() for x in staged.captured]
        )
        self.compiled: dict[Variant, driver.Compiled] = {}
        self.calls = 0
        # The user's custom rules were traced for the derivatives that were open then. Under other derivatives the
        # function is traced again, and those entries are kept in `under_others`.
        self.derivatives: tuple[bool, ...] = stack.top.derivatives if stack.top else ()
        self.under_others: dict[tuple[bool, ...], Entry] = {}
        self.shortcuts: dict[driver.Compiled, Shortcut] = {}

    @cached_property
    def runnable(self) -> Staged:
        with collecting_rarely():
            return self.staged.runnable()

    def suits(self, derivatives: tuple[bool, ...]) -> bool:
        return derivatives in ((), self.derivatives) or not has_user_code(self.staged.body, Op.FUNCTION)
