"""Renders a whole loop as one kernel. Each of its steps, a *member*, goes to one thread or to one group of threads.

The member's own kernels, loops and branches become plain statements.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tinyfn.backends.gpu.expressions import Expressions, c_type
from tinyfn.backends.gpu.statements import MOST_GROUPS, Code, Statements, argument
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.uop import UOp, toposort
from tinyfn.lower.analysis import launches
from tinyfn.lower.kernel.simt.grid import GROUP_SIZE
from tinyfn.lower.memory.arena import Arena
from tinyfn.lower.program import Branch, Buffer, Copy, Kernel, Launch, Loop, Step, all_steps, step_lists
from tinyfn.lower.target import Target

_MEMBERS_IN_GROUP = 64  # Small groups spread even a short loop of threads over many cores.
_GROUPS_PER_CORE = 4
_ALIGNMENT = 16


class _Body(ABC):
    """Making one renders the loop. A buffer is either the member's own, or from `outside`, and then an argument."""

    groups: int  # Of the launch,
    threads: int  # and in each of those.
    workspace_bytes = 0  # If not zero, a last argument points to so much memory.
    space: str  # The address space of a member's own buffers.

    def __init__(self, loop: Loop, arena: Arena, expressions: Expressions) -> None:
        self.arena, self.expressions, self.code = arena, expressions, Code()
        self.rows = {loop: "member"}
        self.inside = {loop, *all_steps(loop.steps)}
        self.outside: dict[Buffer, str] = {}
        self.names: dict[Buffer, str] = {}

    @abstractmethod
    def declare(self, buffer: Buffer, name: str) -> None:
        """Makes memory for one of the member's own buffers."""

    @abstractmethod
    def launch(self, step: Launch) -> None: ...

    @abstractmethod
    def copy(self, destination: str, source: str, size: int) -> None: ...

    def decided(self) -> None:  # noqa: B027
        """Follows the reading of a loop's condition or a branch's index."""

    def is_own(self, buffer: Buffer) -> bool:
        return self.arena.owners.get(buffer.root) in self.inside

    def pointer(self, buffer: Buffer) -> str:
        if buffer.within and not buffer.row_of:
            return self.pointer(buffer.within)
        if buffer.within and buffer.row_of in self.rows:
            return f"({self.pointer(buffer.within)} + {self.rows[buffer.row_of]} * {buffer.size})"
        if buffer not in self.names and self.is_own(buffer):
            self.names[buffer] = self.code.name("own")
            self.declare(buffer, self.names[buffer])
        elif buffer not in self.names:
            name = argument(self.code, len(self.outside), c_type(buffer.dtype))
            self.names[buffer] = self.outside[buffer] = name
        return self.names[buffer]

    def run(self, steps: Sequence[Step]) -> None:
        code = self.code
        for step in steps:
            if isinstance(step, Launch):
                self.launch(step)
            elif isinstance(step, Copy):
                self.copy(self.pointer(step.destination), self.pointer(step.source), step.source.size)
            elif isinstance(step, Branch):
                code.line(f"const i32 {(index := code.name('index'))} = {self.pointer(step.index)}[0];")
                self.decided()
                for number, branch in enumerate(step.branches):
                    with code.block(f"{'else if' if number else 'if'} ({index} == {number})"):
                        self.run(branch)
            else:
                assert isinstance(step, Loop)
                self.loop(step)

    def loop(self, step: Loop) -> None:
        code, count = self.code, self.code.name("row")
        self.rows[step] = f"({step.length - 1} - {count})" if step.reverse else count
        arrays = {buffer: self.pointer(buffer) for buffer in step.handed_over}
        for buffer, array in arrays.items():
            self.names[buffer] = code.name("handed")
            code.line(f"{self.space} {c_type(buffer.dtype)}* {self.names[buffer]} = {array};")
        with code.block(
            "for (;;)" if step.condition else f"for (i64 {count} = 0; {count} < {step.length}; {count}++)"
        ):
            if step.condition:
                code.line(f"const bool {count} = {self.pointer(step.condition)}[0];")
                self.decided()
                code.line(f"if (!{count}) break;")
            self.run(step.steps)
            for buffer, other in step.handed_over.items():
                code.line(
                    f"{self.space} {c_type(buffer.dtype)}* next_{self.names[buffer]} = {self.names[other]};"
                )
            for buffer in step.handed_over:
                code.line(f"{self.names[buffer]} = next_{self.names[buffer]};")
        self.run(step.after)
        self.names.update(arrays)


class ThreadBody(_Body):
    """A member's temporaries are private arrays, which become registers."""

    threads, space = _MEMBERS_IN_GROUP, "PRIVATE"

    def __init__(self, loop: Loop, arena: Arena, expressions: Expressions, target: Target) -> None:
        super().__init__(loop, arena, expressions)
        self.groups = min(-(-loop.length // self.threads), MOST_GROUPS)
        first, step = f"(i64)GROUP_ID * {self.threads} + THREAD_ID", self.groups * self.threads
        with self.code.block(f"for (i64 member = {first}; member < {loop.length}; member += {step})"):
            self.run(loop.steps)

    def declare(self, buffer: Buffer, name: str) -> None:
        self.code.declarations.append(f"{c_type(buffer.dtype)} {name}[{max(buffer.size, 1)}];")

    def launch(self, step: Launch) -> None:
        pointers = list(map(self.pointer, step.buffers))
        with self.code.block():
            Statements(self.code, self.expressions, step.kernel, pointers).run(step.kernel.root.src)

    def copy(self, destination: str, source: str, size: int) -> None:
        self.code.line(f"for (i32 k = 0; k < {size}; k++) {destination}[k] = {source}[k];")


def _shared_scratch(kernel: Kernel) -> tuple[dict[UOp, int], int]:
    """The offset of each of a kernel's arrays in shared memory, and their end."""
    offsets, end = {}, 0
    for node in (x for x in toposort([kernel.root]) if x.op is KernelOp.SCRATCH and x.arg.shared):
        offsets[node] = end
        end += -(-node.arg.size * node.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
    return offsets, end


class _InGroup(Statements):
    """A kernel all of whose parts one group takes. Its shared arrays lie in memory that the other kernels use too."""

    def __init__(self, body: GroupBody, step: Launch) -> None:
        super().__init__(body.code, body.expressions, step.kernel, list(map(body.pointer, step.buffers)))
        self._spaces = {
            x: body.space for x, buffer in zip(step.kernel.buffers, step.buffers) if body.is_own(buffer)
        }
        for node, offset in _shared_scratch(step.kernel)[0].items():
            name, type = body.code.name("scratch"), f"SHARED {c_type(node.dtype)}*"
            body.code.line(f"{type} {name} = ({type})(pool + {offset});")
            self.declared[node] = name

    def space(self, buffer: UOp) -> str:
        return self._spaces.get(buffer) or super().space(buffer)

    def turns(self, count: int) -> tuple[str, int]:
        return "0", 1


class GroupBody(_Body):
    """A member's temporaries are one frame. That is in shared memory if it can be, and otherwise in the workspace.

    Every step ends with a barrier.
    """

    threads = GROUP_SIZE

    def __init__(self, loop: Loop, arena: Arena, expressions: Expressions, target: Target) -> None:
        super().__init__(loop, arena, expressions)
        assert target.simt
        kernels, frame_bytes = [step.kernel for step in launches(loop.steps)], arena.sizes[loop]
        scratch_bytes = max([_shared_scratch(kernel)[1] for kernel in kernels], default=0)
        is_shared = scratch_bytes + frame_bytes <= target.simt.shared_bytes and not self._needs_global(
            kernels
        )
        self.space = "SHARED" if is_shared else "GLOBAL"
        self.groups = min(loop.length, MOST_GROUPS if is_shared else _GROUPS_PER_CORE * target.simt.cores)
        self._starts: dict[object, int] = {loop: 0}  # Where in the frame each step's temporaries start.
        with self.code.block(f"for (i64 member = GROUP_ID; member < {loop.length}; member += {self.groups})"):
            self._place_frames(loop)
            self.run(loop.steps)
        start = [f"SHARED_ARRAY(u8, pool, {max(scratch_bytes + frame_bytes * is_shared, 1)});"]
        if is_shared:
            start.append(f"SHARED u8* frame = pool + {scratch_bytes};")
        elif frame_bytes:
            self.workspace_bytes, first = self.groups * frame_bytes, Code()
            workspace = argument(first, len(self.outside), "u8")
            start += [*first.declarations, f"GLOBAL u8* frame = {workspace} + (i64)GROUP_ID * {frame_bytes};"]
        self.code.declarations[:0] = start

    def _needs_global(self, kernels: Sequence[Kernel]) -> bool:
        """Atomics work on global memory. And a pointer that takes turns between two buffers has one address space."""
        swapped = [x for step in self.inside if isinstance(step, Loop) for x in step.handed_over]
        has_atomics = any(x.op is KernelOp.ATOMIC for x in toposort([kernel.root for kernel in kernels]))
        return has_atomics or not all(map(self.is_own, swapped))

    def _place_frames(self, owner: Step) -> None:
        for step in (x for steps in step_lists(owner) for x in steps if x in self.arena.offsets):
            self._starts[step] = self._starts[owner] + self.arena.offsets[step]
            self._place_frames(step)

    def declare(self, buffer: Buffer, name: str) -> None:
        type = f"{self.space} {c_type(buffer.dtype)}*"
        offset = self._starts[self.arena.owners[buffer]] + self.arena.offsets[buffer]
        self.code.declarations.append(f"{type} {name} = ({type})(frame + {offset});")

    def launch(self, step: Launch) -> None:
        with self.code.block():
            _InGroup(self, step).run(step.kernel.root.src)

    def copy(self, destination: str, source: str, size: int) -> None:
        self.code.line(
            f"for (i32 k = THREAD_ID; k < {size}; k += {GROUP_SIZE}) {destination}[k] = {source}[k];"
        )
        self.code.line("SYNC();")

    def decided(self) -> None:
        """No thread may overwrite the value until all have read it."""
        self.code.line("SYNC();")
