"""`python -m tinyfn.onnx`: describes an ONNX model, or compiles it to an object file and a C header."""

from __future__ import annotations

import argparse
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path

from tinyfn import export
from tinyfn.core.array import Array, ShapeDtypeStruct
from tinyfn.core.config import enable_x64
from tinyfn.onnx.arguments import Declared
from tinyfn.onnx.formats import holder
from tinyfn.onnx.model import Model, load


def _size(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not name or not number.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=N")
    return name, int(number)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m tinyfn.onnx", description="Describes an ONNX model, or compiles it for a C program."
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("--to-c", metavar="DIR", type=Path, help="write NAME.h and NAME.o there")
    parser.add_argument("--name", help="of the C function and its files; the default is the model file's")
    parser.add_argument("--target", help="such as x86-64-v3 or aarch64; the default is this machine")
    parser.add_argument("--threads", type=int, default=1, help="how many threads a call uses")
    sizes = "the value of a named size, or as INPUT:AXIS=N that of one axis; may be repeated"
    parser.add_argument("--size", metavar="NAME=N", type=_size, action="append", default=[], help=sizes)
    return parser


def _describe(model: Model, params: Mapping[str, Array]) -> None:
    weights = [Declared(name, x.dtype, x.shape) for name, x in params.items()]
    count, size = sum(x.size for x in params.values()), sum(x.nbytes for x in params.values())
    sections = {"inputs": model.inputs.values(), "outputs": model.outputs.values()}
    for title, values in {**sections, f"weights ({count:,} numbers, {size:,} bytes)": weights}.items():
        print(f"{title}:", *values, sep="\n  ")


def _examples(model: Model, sizes: Mapping[str, int]) -> OrderedDict[str, ShapeDtypeStruct]:
    """The inputs' types, in the model's order. A plain dict would be flattened in the order of its keys."""
    examples: OrderedDict[str, ShapeDtypeStruct] = OrderedDict()
    missing: dict[str, None] = {}
    unused = set(sizes)
    for name, dtype, declared in model.inputs.values():
        if declared is None or dtype is None:
            raise ValueError(f"the model does not say how many axes its input {name!r} has.")
        shape = []
        for axis, size in enumerate(declared):
            if not isinstance(size, int):
                key = f"{name}:{axis}" if size is None or f"{name}:{axis}" in sizes else size
                unused -= {key, size}
                if key not in sizes:
                    missing[f"--size {key}=N"] = None
                size = sizes.get(key, 0)
            shape.append(size)
        examples[name] = ShapeDtypeStruct(tuple(shape), holder(dtype))
    if missing:
        raise ValueError(f"C code has fixed shapes, so the model's sizes need values: {' '.join(missing)}")
    if unused:
        raise ValueError(f"the model's inputs have no size {min(unused)!r} that varies.")
    return examples


def _compile(model: Model, params: Mapping[str, Array], options: argparse.Namespace) -> None:
    def function(inputs: Mapping[str, Array]) -> OrderedDict[str, Array]:
        return OrderedDict(model(params, inputs))

    name = options.name or re.sub(
        r"^(?=\d)", "model_", re.sub(r"\W", "_", options.model.stem, flags=re.ASCII)
    )
    with enable_x64():  # So that int64 and double arguments keep their types.
        examples = _examples(model, dict(options.size))
        export.to_c(
            function, examples, path=options.to_c, name=name, target=options.target, threads=options.threads
        )
    print(f"wrote {options.to_c / name}.h and {options.to_c / name}.o")


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    try:
        model, params = load(options.model)
        if options.to_c is None:
            _describe(model, params)
        else:
            _compile(model, params, options)
    except (
        OSError,
        ImportError,
        ValueError,
        TypeError,
        IndexError,
        ArithmeticError,
        NotImplementedError,
    ) as error:
        raise SystemExit(f"error: {' '.join(str(error).split())}") from None


if __name__ == "__main__":
    main()
