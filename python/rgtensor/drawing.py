"""Pictures of graphs."""

from __future__ import annotations

import collections
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .inspecting import value_of
from .primitives import Ops
from .uop.node import UOp

_MAX_NODES = 5000
# In pixels, for a monospaced font of 12.
_CHARACTER, _LINE, _GAP = 7.3, 15, 24


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _escaped(text: str) -> str:
    import html

    return html.escape(text)


class Drawing:
    """A graph's nodes, each beneath its sources. A notebook shows it inline, with no need for Graphviz."""

    def __init__(self, roots: list[UOp], names: Mapping[UOp, list[str]]) -> None:
        nodes = list(UOp.sink(*roots).toposort())[:-1]
        if len(nodes) > _MAX_NODES:
            raise ValueError(f"draw: {len(nodes)} nodes are too many to read; realize() the part that is not wanted")
        numbers = {node: number for number, node in enumerate(nodes)}
        self._sources = [[numbers[source] for source in node.src] for node in nodes]
        self._labels: list[list[str]] = []
        for node in nodes:
            detail = f" {node.arg}" if node.op in (Ops.CONST, Ops.VARIABLE, Ops.PERMUTE, Ops.REDUCE) else ""
            lines = [*names.get(node, []), node.op.name + detail, f"{node.dtype.name} {node.shape}"]
            self._labels.append([_printable(line) for line in lines])

    def dot(self) -> str:
        """In Graphviz's language."""
        lines = ["digraph {", "  node [shape=box]"]
        for number, (label, sources) in enumerate(zip(self._labels, self._sources)):
            # Graphviz reads backslashes and entities in a label.
            text = "\\n".join(_escaped(line.replace("\\", "\\\\")) for line in label)
            lines += [f'  {number} [label="{text}"]', *(f"  {source} -> {number}" for source in sources)]
        return "\n".join([*lines, "}\n"])

    def svg(self) -> str:
        """As a picture."""
        depths: list[int] = []
        ends: dict[int, float] = collections.defaultdict(float)
        height, boxes, edges, shapes = _LINE * max(map(len, self._labels), default=0) + 6, [], [], []
        for label, sources in zip(self._labels, self._sources):
            depths.append(depth := 1 + max((depths[source] for source in sources), default=-1))
            x, y, width = ends[depth] + 1, 1 + depth * (height + _GAP), _CHARACTER * max(map(len, label)) + 12
            ends[depth] += width + _GAP
            boxes.append((x + width / 2, y + height))
            edges += [
                f'<path d="M{boxes[at][0]:.0f},{boxes[at][1]} L{x + width / 2:.0f},{y}" stroke="grey"/>'
                for at in sources
            ]
            shapes.append(
                f'<rect x="{x:.0f}" y="{y}" width="{width:.0f}" height="{height}" fill="white" stroke="black"/>'
            )
            for row, line in enumerate(label, 1):
                shapes.append(f'<text x="{x + 6:.0f}" y="{y + row * _LINE}">{_escaped(line)}</text>')
        size = f'width="{max(ends.values(), default=0):.0f}" height="{len(ends) * (height + _GAP)}"'
        body = "\n".join(edges + shapes)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="12">\n{body}\n</svg>\n'
        )

    _repr_svg_ = svg

    def save(self, path: str | os.PathLike[str]) -> None:
        """As DOT or SVG, by the file's suffix."""
        forms = {".dot": self.dot, ".gv": self.dot, ".svg": self.svg}
        if (suffix := Path(path).suffix.lower()) not in forms:
            raise ValueError(f"{path}: a drawing is saved as .dot, .gv or .svg")
        Path(path).write_text(forms[suffix](), "utf-8")


def draw(*tensors: Any, **named: Any) -> Drawing:
    """The graph beneath these tensors. Those given by keyword are labelled with it.

    >>> x = Tensor([1.0, 2.0])
    >>> print(draw(x.exp(), x=x).dot())
    digraph {
      node [shape=box]
      0 [label="x\\nBUFFER\\nfloat32 (2,)"]
      1 [label="EXP\\nfloat32 (2,)"]
      0 -> 1
    }
    <BLANKLINE>
    """
    names = collections.defaultdict(list)
    for name, tensor in named.items():
        names[value_of(tensor)._uop].append(name)
    return Drawing([*(value_of(tensor)._uop for tensor in tensors), *names], names)
