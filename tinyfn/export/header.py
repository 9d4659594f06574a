"""Writes the C header of an exported function. It is valid C99 and C++11."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from tinyfn import system
from tinyfn.ir import dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.dtypes import DType

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
    double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires restrict return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile
    wchar_t while xor xor_eq
"""
# Names that compilers, the header's own includes or the linker take for themselves.
_TAKEN = r"main|std|linux|unix|NULL|_[_A-Z]\w*|u?int\w*_t|U?INT\w*_(MIN|MAX|C|WIDTH)|SIZE_MAX"
_WIDTH = 100


class Argument(NamedTuple):
    """One pointer that the C function takes."""

    path: str  # How Python reaches the leaf, such as `params['w']`.
    type: Type


def check_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(
            f"to_c: the name {name!r} is not a C identifier, which has only ASCII letters, digits and underscores, "
            "and does not start with a digit."
        )
    # An export called `exp` would take the place of that function, in every part of the program.
    if name in _KEYWORDS.split() or re.fullmatch(_TAKEN, name) or system.c_library_has(name):
        raise ValueError(
            f"to_c: the name {name!r} is an identifier that C, C++ or their library reserves. Choose another."
        )


def _element(dtype: DType) -> tuple[str, str]:
    """The C type that holds an element, and what a caller has to know of it."""
    if dtype.is_complex:
        return _element(dtypes.REAL_PART[dtype])[0], ", each as a real and then an imaginary part"
    if dtype.is_float and not dtype.is_narrow_float:
        return "float" if dtype.bits == 32 else "double", ""
    if dtype.is_bool or dtype.is_integer:
        return "bool" if dtype.is_bool else f"{dtype}_t", ""
    how = (
        "whose high half is the first word of its key_data"
        if dtype is dtypes.key
        else "with the float's bits"
    )
    return f"uint{dtype.bits}_t", f", each an integer {how}"


def _inert(text: str) -> str:
    """`text` on one line of ASCII, with nothing that could open or close a comment, and no trigraph."""
    plain = "".join(letter if " " <= letter <= "~" else ascii(letter)[1:-1] for letter in text)
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", plain)


def _parameters(arguments: Sequence[Argument], is_input: bool) -> list[tuple[str, str]]:
    """A declaration and a comment for each. The prefix keeps a name clear of keywords and macros."""
    found, taken = [], set[str]()
    for number, (path, type) in enumerate(arguments):
        words = re.findall(r"[A-Za-z0-9]+", path if is_input else path.removeprefix("result"))
        name = "_".join(["in" if is_input else "out", *words])
        while name in taken:
            name += f"_{number}"
        taken.add(name)
        element, note = _element(type.dtype)
        comment = f"{_inert(path)}: {type.dtype}[{', '.join(map(str, type.shape))}]{note}"
        found.append((f"{'const ' * is_input}{element} *{name},", comment))
    return found


def header(
    name: str,
    inputs: Sequence[Argument],
    outputs: Sequence[Argument],
    workspace_bytes: int,
    facts: Sequence[str],
) -> str:
    """`facts` are paragraphs for the comment at the top."""
    macro = f"{name.upper()}_WORKSPACE_BYTES"
    parameters = [*_parameters(inputs, True), *_parameters(outputs, False)]
    parameters.append(("void *workspace", f"{macro} bytes, aligned to 64"))
    widest = max(len(declaration) for declaration, _ in parameters)
    paragraphs = [
        f"{name}, exported by tinyfn. Link with {name}.o and the C library, libm included.",
        *facts,
        "Arrays are dense and in row-major order, and need only the alignment of their elements. An output may not "
        "overlap any other argument. The workspace need not be cleared, and holds nothing between calls. Threads may "
        "call at the same time, if each has its own workspace and outputs.",
    ]
    filled = (
        textwrap.fill(x, _WIDTH, initial_indent=" * ", subsequent_indent=" * ", break_on_hyphens=False)
        for x in paragraphs
    )
    lines = [
        "/*",
        "\n *\n".join(filled),
        " */",
        f"#ifndef TINYFN_{name}_H",
        f"#define TINYFN_{name}_H",
        "",
        "#include <stdbool.h>",
        "#include <stdint.h>",
        "",
        f"#define {macro} {workspace_bytes}",
        "",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        "",
        f"void {name}(",
        *(f"    {declaration:<{widest}}  /* {comment} */" for declaration, comment in parameters),
        ");",
        "",
        "#ifdef __cplusplus\n}\n#endif",
        "",
        "#endif",
    ]
    return "\n".join(lines) + "\n"
