"""Arrays of indices, and arrays that are written as subscripts."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _native
from ..operations.arguments import one_of
from .arrays import ArrayLike, ndarray
from .creation import arange, linspace, meshgrid, ones, tri, zeros
from .joining import concatenate, stack
from .operands import array_of, arrays_of
from .picking import in_mode
from .searching import nonzero


def _spanned(item: slice) -> Any:
    """An imaginary step is a number of points, with both ends."""
    start, step = item.start or 0, 1 if item.step is None else item.step
    return linspace(start, item.stop, int(abs(step))) if np.iscomplexobj(step) else arange(start, item.stop, step)


class _Grid:
    def __init__(self, is_sparse: bool) -> None:
        self._is_sparse = is_sparse

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Any:
        if isinstance(index, slice):
            return _spanned(index)
        lines = list(map(_spanned, index))
        dtype = np.result_type(*(line.dtype for line in lines))
        grids = meshgrid(*(line.astype(dtype) for line in lines), copy=False, indexing="ij", sparse=self._is_sparse)
        return grids if self._is_sparse else stack(grids)


class _Joiner:
    """Joins arrays, numbers and the ranges of slices. A first string gives the axis, the least number of axes, and
    where an array that has fewer keeps its own."""

    def __init__(self, *settings: int) -> None:
        self._settings = settings

    def __getitem__(self, index: Any) -> ndarray:
        items, settings = list(index) if isinstance(index, tuple) else [index], self._settings
        if isinstance(items[0], str):
            if items[0] in ("r", "c"):
                raise TypeError("matrices are not supported: use a 2-D array")
            given = tuple(map(int, items.pop(0).split(",")))
            settings = given + settings[len(given) :]
        axis, rank, place = settings
        items = [_spanned(x) if isinstance(x, slice) else x if np.isscalar(x) else array_of(x) for x in items]
        dtype = np.result_type(*(x.dtype if isinstance(x, ndarray) else x for x in items))

        def raised(x: ndarray) -> Any:
            added = max(rank - x.ndim, 0)
            before = place if place >= 0 else place + added + 1
            return x.reshape((1,) * before + x.shape + (1,) * (added - before)) if added else x

        return concatenate([raised(x.astype(dtype, copy=False)) for x in arrays_of(*items)], axis)


mgrid, ogrid, r_, c_ = _Grid(False), _Grid(True), _Joiner(0, 1, -1), _Joiner(-1, 2, 0)


def indices(dimensions: Sequence[int], dtype: Any = int, sparse: bool = False) -> Any:
    """For each axis, the index along it at every point of a shape."""
    grids = meshgrid(*(arange(size, dtype=dtype) for size in dimensions), copy=False, indexing="ij", sparse=sparse)
    return grids if sparse else stack(grids) if grids else zeros(0, dtype)


def fromfunction(function: Callable[..., Any], shape: Sequence[int], *, dtype: Any = float, **keywords: Any) -> Any:
    """What a function makes of the `indices`."""
    return function(*meshgrid(*(arange(n, dtype=dtype) for n in shape), indexing="ij"), **keywords)


def ix_(*args: ArrayLike) -> tuple[ndarray, ...]:
    """Index arrays that pick every combination of these vectors' indices."""
    lines = []
    for axis, line in enumerate(map(array_of, args)):
        if line.ndim != 1:
            raise ValueError("ix_: each index must be a vector")
        positions = nonzero(line)[0] if line.dtype.kind == "b" or not line.size else line
        lines.append(positions[(None,) * axis + (...,) + (None,) * (len(args) - axis - 1)])
    return tuple(lines)


def _require_within(name: str, index: Any, size: int) -> None:
    if isinstance(index, ndarray) and not (_native.is_hosted(index) and index.size):
        return
    if (index.min() < 0 or index.max() >= size) if isinstance(index, ndarray) else not 0 <= index < size:
        raise ValueError(f"{name}: an index is out of bounds for a size of {size}")


def _integers(name: str, value: ArrayLike) -> Any:
    x = array_of(value)
    if x.dtype.kind not in "iub" and x.size:
        raise TypeError(f"{name}: indices must be integers, not {x.dtype}")
    x = x.astype(np.intp, copy=False)
    return x if x.ndim else x[()]


def unravel_index(indices: ArrayLike, shape: Any, order: str = "C") -> tuple[Any, ...]:
    """For each axis, the indices of these positions in the flattened shape."""
    one_of("unravel_index: order", order, ("C", "F"))
    sizes = list(map(operator.index, shape if np.iterable(shape) else [shape]))
    rest, found = _integers("unravel_index", indices), []
    _require_within("unravel_index", rest, math.prod(sizes))
    for size in sizes[::-1] if order == "C" else sizes:
        found.append(rest - (rest := rest // size) * size)
    return tuple(found[::-1] if order == "C" else found)


def ravel_multi_index(multi_index: Any, dims: Sequence[int], mode: Any = "raise", order: str = "C") -> Any:
    """The inverse of `unravel_index`."""
    one_of("ravel_multi_index: order", order, ("C", "F"))
    axes = list(zip(multi_index, dims, [mode] * len(dims) if isinstance(mode, str) else mode, strict=True))
    position: Any = 0
    for index, size, own_mode in axes if order == "C" else axes[::-1]:
        index = _integers("ravel_multi_index", in_mode(index, size, own_mode))
        _require_within("ravel_multi_index", index, size)
        position = position * size + index
    return position


def diag_indices(n: int, ndim: int = 2) -> tuple[ndarray, ...]:
    """Those of the main diagonal."""
    return (arange(n),) * ndim


def diag_indices_from(arr: ArrayLike) -> tuple[ndarray, ...]:
    """`diag_indices`, for an array's shape."""
    if len(shape := np.shape(arr)) < 2 or len(set(shape)) > 1:
        raise ValueError(f"diag_indices_from: the shape {shape} is not square")
    return diag_indices(shape[0], len(shape))


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[ndarray, ...]:
    """Those on and below the diagonal `k`."""
    return nonzero(tri(n, m, k, bool))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[ndarray, ...]:
    """Those on and above the diagonal `k`."""
    return nonzero(~tri(n, m, k - 1, bool))


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[ndarray, ...]:
    """`tril_indices`, for a matrix's shape."""
    rows, columns = np.shape(arr)
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[ndarray, ...]:
    """`triu_indices`, for a matrix's shape."""
    rows, columns = np.shape(arr)
    return triu_indices(rows, k, columns)


def mask_indices(n: int, mask_func: Callable[..., Any], k: int = 0) -> tuple[ndarray, ...]:
    """Those that a function such as `triu` keeps."""
    return nonzero(mask_func(ones((n, n), int), k))
