"""tinyfn's entry in a file's metadata: JSON with a version, which begins with a checksum of itself.

It is one entry because safetensors writes several in a random order, and equal trees should give equal files.
"""

from __future__ import annotations

import json
import re
import zlib
from typing import Any

from tinyfn.checkpoints.structure import Json

VERSION = 2
_KEY = "tinyfn"
_OPENING = re.compile(r'\{"tinyfn_crc32":"([0-9a-f]{8})",')


def checksum(data: Any) -> str:
    """The CRC-32 of a contiguous buffer. It changes with any one bit, and any run of up to 32."""
    return f"{zlib.crc32(data):08x}"


def encode(tree: Json, leaves: Json) -> dict[str, str]:
    text = json.dumps({"version": VERSION, "tree": tree, "leaves": leaves}, separators=(",", ":"))
    rest = text.removeprefix("{")
    return {_KEY: f'{{"tinyfn_crc32":"{checksum(rest.encode())}",{rest}'}


def decode(metadata: dict[str, str]) -> Json | None:
    """The checked JSON, or None for a file of another tool.

    The key, the opening and the version each show that a file has a checksum, so damage to one of them
    cannot make it pass for a file that has none.
    """
    if _KEY not in metadata:
        for key in (key for key, text in metadata.items() if _OPENING.match(text)):
            raise ValueError(f"its metadata is damaged: the entry {_KEY!r} has the key {key!r}")
        return None
    text = metadata[_KEY]
    opening = _OPENING.match(text)
    if opening and opening[1] != checksum(text[opening.end() :].encode()):
        raise ValueError("its metadata is damaged: it does not match its checksum")
    layout = json.loads(text)
    if layout["version"] not in range(1, VERSION + 1):
        raise ValueError(
            f"its layout has version {layout['version']!r:.20}, and this tinyfn reads up to {VERSION}. "
            "Upgrade tinyfn"
        )
    if layout["version"] > 1 and not opening:
        raise ValueError("its metadata is damaged: it does not begin with its checksum")
    return layout
