"""Works out from a shader's text how its accesses to quads of workgroup memory fall on the banks.

There are 32 banks of four bytes, so eight neighbouring invocations move their quads together. They take as many turns
as there are different addresses in one bank.
"""

import contextlib
import re

import numpy as np

QUADS_IN_BANKS = 8


def _layout(kind: str, source: str) -> tuple[int, list[int]]:
    """A type's size, and the stride of each index that leads to a quad through first members, all in quads."""
    if array := re.fullmatch(r"array<(.*), (\d+)>", kind):
        size, strides = _layout(array[1], source)
        return size * int(array[2]), [size, *strides]
    if struct := re.search(rf"struct {re.escape(kind)} {{(.*)}}", source):
        members = [_layout(text.strip(", "), source) for text in re.split(r"\w+:", struct[1])[1:]]
        return sum(size for size, _ in members), members[0][1]
    if kind not in ("vec4f", "vec4<f32>"):
        raise LookupError(kind)
    return 1, []


def worst_turns(source: str) -> int | None:
    """1 means no conflict, and None that the shader has no such memory. Loops are taken on their first trips."""
    names = {"local": np.arange(int(re.findall(r"@workgroup_size\((\d+)\)", source)[0])), "k": 0}

    def value(expression: str) -> np.ndarray:
        return eval(re.sub(r"(\d)u\b", r"\1", expression).replace("/", "//"), {"__builtins__": {}}, names)

    for name, expression in re.findall(r"let (\w+) = (local [/%] \d+u);", source):
        names[name] = value(expression)
    turns = []
    for name, kind in re.findall(r"var<workgroup> (\w+): (.*);", source):
        with contextlib.suppress(LookupError):
            strides = _layout(kind, source)[1]
            for access in re.findall(rf"\b{name}((?:\[[^\]]*\](?:\.quads)?)+)", source):
                indices = re.findall(r"\[([^\]]*)\]", access)
                addresses = sum(value(index) * stride for index, stride in zip(indices, strides, strict=True))
                together = (addresses + 0 * names["local"]).reshape(-1, QUADS_IN_BANKS)
                turns += [np.bincount(np.unique(group) % QUADS_IN_BANKS).max() for group in together]
    return int(max(turns)) if turns else None
