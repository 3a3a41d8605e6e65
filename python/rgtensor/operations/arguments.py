"""The forms in which callers may write shapes, axes and padding."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

Axes: TypeAlias = int | Sequence[int] | None
Devices: TypeAlias = str | tuple[str, ...] | None
Sizes: TypeAlias = int | Sequence[int]
Pairs: TypeAlias = list[tuple[int, int]]


def spread(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """`f(2, 3)` and `f((2, 3))` mean the same."""
    if len(arguments) == 1 and isinstance(arguments[0], tuple | list | range | np.ndarray):
        return tuple(arguments[0])
    return arguments


def resolve_axis(name: str, axis: int, shape: Sequence[int], added: int = 0) -> int:
    """Counts a negative axis from the end. A value with no axes answers to 0 and -1."""
    axis, count = operator.index(axis), max(len(shape) + added, 1)
    if not -count <= axis < count:
        raise IndexError(f"{name}: axis {axis} is out of range for the shape {tuple(shape)}")
    return axis % count


def resolve_axes(name: str, axes: Axes, shape: Sequence[int]) -> tuple[int, ...]:
    """Sorted. `None` means all of them."""
    if axes is None:
        return tuple(range(len(shape)))
    resolved = sorted(resolve_axis(name, axis, shape) for axis in spread((axes,)))
    if len(set(resolved)) < len(resolved):
        raise ValueError(f"{name}: an axis is repeated in {axes}")
    return tuple(resolved) if shape else ()


def per_axis(name: str, sizes: Sizes, count: int) -> tuple[int, ...]:
    """One number stands for the same on every axis."""
    each = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,) * count
    if len(each) != count:
        raise ValueError(f"{name}: expected one number or {count}, not {sizes}")
    return each


def kernel_sizes(sizes: Sizes) -> tuple[int, ...]:
    """One number stands for a square."""
    return tuple(sizes) if isinstance(sizes, Sequence) else (sizes, sizes)


def pairs_from_last(flat: Sequence[int]) -> Pairs:
    """From `(left, right, top, bottom, ...)`, which starts at the last axis."""
    return list(zip(flat[-2::-2], flat[::-2]))


def window_padding(name: str, padding: Sizes, count: int) -> Pairs:
    """From one number, one for each axis, or two for each starting at the last."""
    if isinstance(padding, Sequence) and len(padding) == 2 * count:
        return pairs_from_last(padding)
    return [(width, width) for width in per_axis(f"{name} padding", padding, count)]


def require_fixed(name: str, what: str, sizes: Sequence[Any]) -> None:
    if not all(isinstance(size, int) for size in sizes):
        raise TypeError(f"{name}: {what} cannot depend on a Variable; cut it to a plain size, as in x[: int(n)]")


def require_matrix(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) < 2:
        raise ValueError(f"{name}: the shape {shape} is not that of a matrix")


def one_of(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
