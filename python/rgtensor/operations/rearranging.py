"""Movement written as a formula, and reinterpreting bytes."""

from __future__ import annotations

import math
import re
from typing import Any, Self

from ..dtype import DTypeLike, dtypes, of_kind, to_dtype, upper_bound
from .joining import Joining


class Rearranging(Joining):
    def rearrange(self, formula: str, **sizes: int) -> Self:
        """Splits, reorders and merges axes by an einops formula, with `...` and `1` allowed.

        >>> Tensor.ones(2, 6).rearrange("b (h w) -> w (b h)", h=2).shape
        (3, 4)
        """
        error = f"rearrange: {formula!r} does not suit the shape {self.shape} and the sizes {sizes}"
        left, arrow, right = formula.replace("…", "...").partition("->")
        before = _groups(left, self.ndim - len(_groups(left, 0, error)), error)
        names = [name for group in before for name in group]
        after = _groups(right, sum(name.startswith("...") for name in names), error)
        wanted = [name for group in after for name in group]
        same_names = sorted(names) == sorted(set(wanted)) == sorted(wanted) and ("..." in left) == ("..." in right)
        if not (arrow and same_names and len(before) == self.ndim and sizes.keys() <= set(names)):
            raise ValueError(error)
        for group, size in zip(before, self.shape):
            unknown = [name for name in group if name not in sizes]
            known = math.prod(sizes.get(name, 1) for name in group)
            if len(unknown) == 1 and known > 0:
                sizes[unknown[0]] = size if known == 1 else size // known
            if len(unknown) > 1 or not _is_same_size(math.prod(sizes.get(name, 1) for name in group), size):
                raise ValueError(error)
        parted, order = [sizes[name] for name in names], [names.index(name) for name in wanted]
        merged = [math.prod(sizes[name] for name in group) for group in after]
        return self._view(lambda: self._reshape(parted)._permute(order)._reshape(merged))

    def bitcast(self, dtype: DTypeLike) -> Self:
        """The same bytes as another dtype. If its size differs, so does the last axis, in little-endian order.

        >>> Tensor([1.0]).bitcast("uint32").tolist(), Tensor([258], dtype="uint16").bitcast("uint8").tolist()
        ([1065353216], [2, 1])
        """
        if (dtype := to_dtype(dtype)) is self.dtype:
            return self
        old, new, last = self.dtype.itemsize, dtype.itemsize, self.ndim - 1
        if old != new and (not self.ndim or self.shape[-1] * old % new):
            raise ValueError(
                f"bitcast: the last axis of {self.dtype.name} {self.shape} is not a whole number of {dtype.name}"
            )
        if not self.ndim and "complex" in (self.dtype.kind, dtype.kind):
            return self._reshape([1]).bitcast(dtype)._reshape(())
        if dtypes.is_complex(self.dtype):
            return self.real.stack(self.imag, dim=-1).flatten(-2).bitcast(dtype)
        if dtypes.is_complex(dtype):
            floats = self.bitcast(of_kind("float", new // 2))
            parts = floats._replace_axes(last, last + 1, [self.shape[-1] * old // new, 2])
            return parts._pick(last + 1, 0)._binary("complex", parts._pick(last + 1, 1))
        if old == new:
            return self._apply("bitcast", dtype)
        bits, wide = self._apply("bitcast", of_kind("uint", old)), of_kind("uint", max(old, new))
        shifts = (self._positions(max(old, new) // min(old, new)) * (8 * min(old, new)))._to(wide)
        if old > new:
            bits = (bits._insert_axes([last + 1]) >> shifts)._to(of_kind("uint", new)).flatten(-2)
        else:
            pieces = bits._replace_axes(last, last + 1, [self.shape[-1] * old // new, new // old])
            bits = (pieces._to(wide) << shifts).sum(-1, dtype=wide)
        return bits._apply("bitcast", dtype)


def _is_same_size(a: Any, b: Any) -> bool:
    """For every value of their variables."""
    return upper_bound(a - b) == upper_bound(b - a) == 0


def _groups(side: str, unnamed: int, error: str) -> list[list[str]]:
    """The names that make up each axis."""
    side = side.replace("...", " ".join(["", *(f"...{axis}" for axis in range(unnamed)), ""]), 1)
    if not re.fullmatch(r"(\s|[\w.]|\([\w.\s]*\))*", side):
        raise ValueError(error)
    groups = (group.strip("()").split() for group in re.findall(r"\([^)]*\)|[\w.]+", side))
    return [[name for name in group if name != "1"] for group in groups]
