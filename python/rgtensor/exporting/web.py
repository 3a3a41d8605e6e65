"""Writes the folder that a browser loads.

`program.json` lists the other files, which are named for their contents. It is written last, so the folder holds its
old program or the whole new one.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..helpers.caching import replacing
from ..tensor import Tensor

# It goes up, here and in rgtensor.js, whenever the plan changes, since a browser may have kept an older script.
VERSION = 1
# Some static hosts refuse a file of 25 MiB.
_PART_BYTES = 1 << 24
_OWN_NAME = re.compile(r"(plan|weights)-[0-9a-f]{16}\.(json|bin)")


def _write(path: Path, data: bytes | bytearray) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)


def _stored(folder: Path, kind: str, suffix: str, data: bytes | bytearray) -> dict[str, Any]:
    import hashlib

    digest = hashlib.sha256(data).hexdigest()
    _write(path := folder / f"{kind}-{digest[:16]}.{suffix}", data)
    return {"file": path.name, "bytes": len(data), "sha256": digest}


def _parts(tensors: list[Tensor], buffers: list[list[int]], page: int) -> Iterator[tuple[bytearray, list[Any]]]:
    """Each file's bytes, with the buffer, the offset and the length of each piece. A new buffer has zeros already."""
    part, pieces = bytearray(), list[Any]()
    for tensor, pages in zip(tensors, buffers):
        data = tensor.numpy().reshape(-1).view(np.uint8)
        for start in range(0, data.size, _PART_BYTES):
            if not (piece := data[start : start + _PART_BYTES]).any():
                continue
            if len(part) + piece.size > _PART_BYTES:
                yield part, pieces
                part, pieces = bytearray(), []
            # WebGPU writes whole words.
            words = piece.tobytes() + bytes(-piece.size % 4)
            part += words
            pieces.append((pages[start // page], start % page, len(words)))
    if pieces:
        yield part, pieces


def _listed(folder: Path) -> set[str]:
    """The files of the program that is there already."""
    manifest = folder / "program.json"
    text = manifest.read_text("utf-8", "replace") if manifest.exists() else ""
    return {match[0] for match in _OWN_NAME.finditer(text)}


def save(folder: Path, plan: str, page: int, buffers: list[list[int]], tensors: list[Tensor]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    earlier, weights = _listed(folder), list[Any]()
    for data, pieces in _parts(tensors, buffers, page):
        weights.append(_stored(folder, "weights", "bin", data) | {"pieces": pieces})
    whole = json.dumps(json.loads(plan) | {"weights": weights}, separators=(",", ":"))
    stored_plan = _stored(folder, "plan", "json", whole.encode())
    for name in ("rgtensor.js", "rgtensor.d.ts"):
        _write(folder / name, Path(__file__).with_name(name).read_bytes())
    files = [[part["file"], part["bytes"]] for part in weights]
    manifest = {"format": "rgtensor.web", "version": VERSION, "plan": stored_plan, "weights": files}
    _write(folder / "program.json", json.dumps(manifest, indent=1).encode())
    for name in earlier - _listed(folder):
        (folder / name).unlink(missing_ok=True)
