"""`to_c`: traces a function, compiles it as `jit` would, and writes the object file and its header."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tinyfn.backends.cpu.backend import CpuBackend
from tinyfn.backends.cpu.standalone import MOST_CONSTANT_BYTES, standalone
from tinyfn.core import call_sites
from tinyfn.core.counted_sizes import has_counted_sizes
from tinyfn.core.devices.storage import to_host
from tinyfn.core.pytree import flatten, leaf_names
from tinyfn.core.trace import Tracer
from tinyfn.export.header import Argument, check_name, header
from tinyfn.export.refusals import refuse_host_calls, refuse_meshes
from tinyfn.export.targets import machine_for
from tinyfn.ir import origins
from tinyfn.ir.sizes import is_dynamic
from tinyfn.lower.pipeline import Options, compile
from tinyfn.transforms.jit.lowered import Graph, trace_completely
from tinyfn.transforms.staging import abstract, argument_names

_MOST_THREADS = 1024  # Each takes 128 bytes of the caller's stack.


class Exported(NamedTuple):
    """What `to_c` wrote."""

    header: Path
    object_file: Path
    workspace_bytes: int


def _check_static(graph: Graph) -> None:
    staged = graph.staged
    if any(is_dynamic(*x.shape) for x in staged.body.params):
        raise ValueError("to_c: an example has a symbolic size. An export has fixed shapes: give numbers.")
    if has_counted_sizes(staged.structure):
        raise ValueError(
            "to_c: the size of a result depends on the data, as after a boolean mask. An export has fixed shapes: "
            "use `where`, or give `nonzero` or `unique` their `size=`."
        )
    if any(isinstance(x, Tracer) for x in staged.captured):
        raise ValueError("to_c: the function closes over a traced value. Call to_c outside every transform.")
    if (nbytes := sum(x.nbytes for x in staged.captured)) > MOST_CONSTANT_BYTES:
        raise ValueError(
            f"to_c: the function closes over {nbytes:,} bytes of arrays, and an object file can hold "
            f"{MOST_CONSTANT_BYTES:,}. Pass the large ones as arguments."
        )


def to_c(
    f: Callable[..., Any],
    /,
    *examples: Any,
    path: str | os.PathLike[str],
    name: str,
    target: str | None = None,
    threads: int = 1,
) -> Exported:
    """Compiles `f` to `name.o`, and writes its C declaration to `name.h`. It takes no C compiler.

    The C function is `void name(inputs..., outputs..., void *workspace)`, with a pointer for each leaf of the
    arguments and then of the result. Arrays that `f` closes over go into the object file. The code needs only the C
    library, keeps no state, and may be called from several threads.

    Args:
        f: A pure function of arrays or pytrees of them.
        examples: Its arguments. Only their shapes and dtypes count, so they may be `ShapeDtypeStruct`s.
        path: The folder to write to. It is made if it is missing.
        name: That of the C function and of both files.
        target: "x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4" or "aarch64", followed by "-linux", "-macos" or
            "-windows" for a system other than this one. The default uses all that this machine's processor has.
        threads: Above 1, each call starts threads to share its large kernels, and ends them before it returns.

    Raises:
        ValueError: If `f` has a callback, a collective or a decomposition that needs LAPACK. Nothing is written.

    Examples:
        >>> weights = fnp.ones((3, 2))
        >>> done = tinyfn.export.to_c(lambda x: fnp.tanh(x @ weights), fnp.zeros(3), path="out", name="layer")
        >>> print(done.header.read_text())
        /*
        ...
        void layer(
            const float *in_x,  /* x: float32[3] */
            float *out,         /* result: float32[2] */
            void *workspace     /* LAYER_WORKSPACE_BYTES bytes, aligned to 64 */
        );
        ...
    """
    check_name(name)
    folder, (machine, needs) = Path(path), machine_for(target)
    if isinstance(threads, bool) or not hasattr(threads, "__index__") or not 1 <= threads <= _MOST_THREADS:
        raise ValueError(
            f"to_c: threads must be a whole number from 1 to {_MOST_THREADS}, but is {threads!r}."
        )

    names = argument_names(f, examples, {})
    for leaf, label in zip(flatten(examples)[0], names):
        abstract(leaf, f"to_c's example {label}")
    graph = trace_completely(f, examples, {})
    _check_static(graph)
    staged, body = graph.staged, graph.staged.body
    lines = origins.seen_from(call_sites.caller()._replace(scope=""), body.results, staged.origins)
    refuse_meshes(body, lines)
    compilation = compile(body, CpuBackend(machine, machine.target(int(threads))), Options(origins=lines))
    refuse_host_calls(compilation.program)

    inputs = list(map(Argument, names, [x.type for x in body.params]))
    outputs = list(map(Argument, leaf_names(staged.structure, "result"), [x.type for x in staged.avals]))
    constants = [to_host(x._stored()) for x in staged.captured]
    built = standalone(compilation, name, constants, len(outputs))

    stack = f"It takes about {built.stack_bytes:,} bytes of the caller's stack."
    how = (
        f"Each call starts up to {threads - 1} more threads, and ends them."
        if threads > 1
        else "It allocates nothing."
    )
    text = header(name, inputs, outputs, built.workspace_bytes, [needs, f"{how} {stack}"])
    exported = Exported(folder / f"{name}.h", folder / f"{name}.o", built.workspace_bytes)
    folder.mkdir(parents=True, exist_ok=True)
    exported.object_file.write_bytes(built.code)
    exported.header.write_text(text, "ascii")
    return exported
