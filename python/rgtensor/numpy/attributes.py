"""The objects behind an array's `flat` and `flags`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _native


class flatiter:
    """An array's elements in row-major order."""

    def __init__(self, base: Any) -> None:
        self.base, self.index = base, 0

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self.index >= self.base.size:
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def _places(self, index: Any) -> Any:
        xp, size = self.base.__array_namespace__(), self.base.size
        positions = range(size)[index] if isinstance(index, int | np.integer) else xp.arange(size)[index]
        return xp.unravel_index(positions, self.base.shape)

    def __getitem__(self, index: Any) -> Any:
        if (row := _native.reshaped(self.base, -1, False)) is not None:
            return row[index].copy() if isinstance(index, slice) else row[index]
        return self.base[self._places(index)] if self.base.ndim else self.base.ravel()[index]

    def __setitem__(self, index: Any, values: Any) -> None:
        """Too few values are repeated, and none write nothing."""
        if (target := _native.reshaped(self.base, -1, False)) is None:
            target, index = (self.base, self._places(index)) if self.base.ndim else (self.base.ravel(), index)
        if np.ndim(values):
            if not np.size(values):
                return
            values = self.base.__array_namespace__().resize(values, np.shape(target[index]))
        target[index] = values

    def copy(self) -> Any:
        return self.base.flatten()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.copy(), dtype)


class flagsobj:
    """How an array lies in memory, and whether it can be written."""

    def __init__(self, array: Any) -> None:
        self._array = array

    @property
    def c_contiguous(self) -> bool:
        expected = self._array.itemsize
        for size, stride in reversed(list(zip(self._array.shape, self._array.strides))):
            if size != 1 and stride != expected:
                return not self._array.size
            expected *= size
        return True

    contiguous = c_contiguous

    @property
    def f_contiguous(self) -> bool:
        return flagsobj(self._array.T).c_contiguous

    @property
    def writeable(self) -> bool:
        layout = _native.layout_of(self._array)
        return layout is None or layout[2]

    @writeable.setter
    def writeable(self, value: bool) -> None:
        self._array.setflags(write=value)

    def __getitem__(self, name: str) -> bool:
        short = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}
        return bool(getattr(self, short.get(name, name.lower())))
