"""Sequences, which are lists of tensors, and optional values, which are the value or `None`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...host import Array
from ...tensor import Tensor
from .movement import number, pieces
from .table import Either, Read, operator


@operator("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@operator("SequenceConstruct")
def sequence_construct(*items: Tensor) -> list[Tensor]:
    return list(items)


@operator("SequenceLength")
def sequence_length(items: list[Tensor]) -> Array:
    return np.array(len(items), np.int64)


def _place(items: list[Tensor], position: Any, spare: int = 0) -> int:
    at: int = number(position)
    if not -len(items) <= at < len(items) + spare:
        raise IndexError(f"a sequence of {len(items)} has no position {at}")
    return at + len(items) if at < 0 else at


@operator("SequenceAt")
def sequence_at(items: list[Tensor], position: Read) -> Tensor:
    return items[_place(items, position)]


@operator("SequenceInsert")
def sequence_insert(items: list[Tensor], item: Tensor, position: Read = None) -> list[Tensor]:
    at = len(items) if position is None else _place(items, position, spare=1)
    return [*items[:at], item, *items[at:]]


@operator("SequenceErase")
def sequence_erase(items: list[Tensor], position: Read = -1) -> list[Tensor]:
    at = _place(items, position)
    return items[:at] + items[at + 1 :]


@operator("ConcatFromSequence")
def concat_from_sequence(items: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return Tensor.stack(*items, dim=axis) if new_axis else Tensor.cat(*items, dim=axis)


@operator("SplitToSequence")
def split_to_sequence(x: Tensor, split: Read = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    size, each = x.shape[axis], 1 if split is None else split
    parts = pieces(x, each if isinstance(each, list) else [min(each, size - at) for at in range(0, size, each)], axis)
    return parts if keepdims or split is not None else [part.squeeze(axis) for part in parts]


@operator("Optional")
def optional(x: Either = None, *, type: None = None) -> tuple[Any]:
    return (x,)


@operator("OptionalHasElement")
def optional_has_element(x: Either = None) -> Array:
    return np.array(x is not None)


@operator("OptionalGetElement")
def optional_get_element(x: Either) -> Any:
    if x is None:
        raise ValueError("it has no element")
    return x
