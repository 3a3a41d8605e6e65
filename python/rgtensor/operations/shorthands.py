"""Casts by name. They come last, since their names hide Python's own within a class."""

from typing import Self

from ..dtype import dtypes
from .core import Core


class CastShorthands(Core):
    def half(self) -> Self:
        """Casts to float16.

        >>> Tensor([0.1]).half().tolist()
        [0.0999755859375]
        """
        return self.cast(dtypes.float16)

    def bfloat16(self) -> Self:
        """Casts to bfloat16.

        >>> Tensor([0.1]).bfloat16().tolist()
        [0.10009765625]
        """
        return self.cast(dtypes.bfloat16)

    def float(self) -> Self:
        """Casts to float32.

        >>> Tensor([1]).float().tolist()
        [1.0]
        """
        return self.cast(dtypes.float32)

    def double(self) -> Self:
        """Casts to float64.

        >>> Tensor([0.5]).double().tolist()
        [0.5]
        """
        return self.cast(dtypes.float64)

    def short(self) -> Self:
        """Casts to int16.

        >>> Tensor([65537]).short().tolist()
        [1]
        """
        return self.cast(dtypes.int16)

    def int(self) -> Self:
        """Casts to int32.

        >>> Tensor([-1.5]).int().tolist()
        [-1]
        """
        return self.cast(dtypes.int32)

    def long(self) -> Self:
        """Casts to int64.

        >>> Tensor([2.5]).long().tolist()
        [2]
        """
        return self.cast(dtypes.int64)

    def bool(self) -> Self:
        """Casts to bool.

        >>> Tensor([0.25, -0.0]).bool().tolist()
        [True, False]
        """
        return self.cast(dtypes.bool)
