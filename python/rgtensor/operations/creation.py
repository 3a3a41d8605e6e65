"""Values made from nothing.

The `empty` and `full` families have a device and an identity, so they can be written and can take gradients. Ranges
and `eye` are expressions with no device: they are computed inside whichever kernel uses them.
"""

from __future__ import annotations

import math
import operator
from typing import Any, Self

import numpy as np

from ..device import default_device
from ..dtype import DType, DTypeLike, Number, default_for, dtypes, index_dtype, to_dtype, upper_bound
from .activations import Activations
from .arguments import Devices, require_matrix, spread
from .core import Core
from .precision import WHOLE_IN_FLOAT32


def _int_if_whole(number: Any) -> Any:
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _reach(end: Any) -> int:
    """How far from zero an end of a range can be."""
    return max(upper_bound(end), upper_bound(-end))


def _working_float(dtype: DType, ends: list[Any]) -> DType:
    is_far = dtypes.is_int(dtype) and any(abs(end) > WHOLE_IN_FLOAT32 for end in ends)
    return dtypes.float64 if is_far or dtype in (dtypes.float64, dtypes.complex128) else dtypes.float32


class Creation(Activations):
    @classmethod
    def _positions(cls, size: int, trailing: int = 0) -> Self:
        """`0 .. size - 1`, followed by this many axes of size 1."""
        return cls._build("arange", size, index_dtype(size))._reshape((size, *(1,) * trailing))

    def _positions_along(self, axis: int) -> Self:
        """Each element's index on one axis, in a shape that broadcasts to this one."""
        return self._positions(self.shape[axis], self.ndim - 1 - axis)

    @classmethod
    def _born(cls, value: Self, device: Devices, requires_grad: bool | None = None, axis: int | None = None) -> Self:
        """The value with a device and an identity."""
        return value._identified(device or value.device or default_device(), axis)._requiring(requires_grad)

    def _requiring(self, requires_grad: bool | None) -> Self:
        if requires_grad is not None:
            raise TypeError("requires_grad is for tensors: a UOp's gradients are taken with gradient()")
        return self

    @classmethod
    def empty(
        cls, *shape: Any, device: Devices = None, dtype: DTypeLike | None = None, requires_grad: bool | None = None
    ) -> Self:
        """Storage to be written later. Until then it reads as zeros.

        >>> Tensor.empty(2, 3).shape
        (2, 3)
        """
        value = cls._allocate(spread(shape), to_dtype(dtype or dtypes.default_float), device or default_device(), None)
        return value._requiring(requires_grad)

    @classmethod
    def invalids(cls, *shape: Any, device: Devices = None, dtype: DTypeLike | None = None) -> Self:
        """The same as `empty`.

        >>> Tensor.invalids(2, dtype="int8").dtype
        dtypes.int8
        """
        return cls.empty(*shape, device=device, dtype=dtype)

    def empty_like(self, dtype: DTypeLike | None = None, device: Devices = None) -> Self:
        """`empty` with this shape, and by default this dtype and device.

        >>> Tensor([1, 2]).empty_like().dtype
        dtypes.int32
        """
        axis = None if device else self.axis
        place = device or self.device or default_device()
        return self._allocate(self.shape, to_dtype(dtype or self.dtype), place, axis)

    @classmethod
    def full(
        cls,
        shape: Any,
        fill_value: Number | Core,
        dtype: DTypeLike | None = None,
        device: Devices = None,
        buffer: bool = True,
        requires_grad: bool | None = None,
    ) -> Self:
        """One number, or a bound `Variable`, at every index. Without `buffer` it has no device or identity.

        >>> Tensor.full((2,), 7).tolist()
        [7, 7]
        """
        if isinstance(fill_value, Core):
            value = cls.const(0)._value(fill_value)._to(to_dtype(dtype or fill_value.dtype))
        else:
            value = cls.const(fill_value, dtype or default_for(fill_value))
        value = value._expand(spread((shape,)))
        return cls._born(value, device, requires_grad) if buffer else value._requiring(requires_grad)

    @classmethod
    def zeros(cls, *shape: Any, **kwargs: Any) -> Self:
        """`full` of 0.0.

        >>> Tensor.zeros(2).tolist()
        [0.0, 0.0]
        """
        return cls.full(spread(shape), 0.0, **kwargs)

    @classmethod
    def ones(cls, *shape: Any, **kwargs: Any) -> Self:
        """`full` of 1.0.

        >>> Tensor.ones(2, dtype="int32").tolist()
        [1, 1]
        """
        return cls.full(spread(shape), 1.0, **kwargs)

    def full_like(
        self,
        fill_value: Number | Core,
        dtype: DTypeLike | None = None,
        device: Devices = None,
        buffer: bool = True,
        requires_grad: bool | None = None,
    ) -> Self:
        """`full` with this shape, and by default this dtype and device.

        >>> Tensor([1.0, 2.0]).full_like(7).tolist()
        [7.0, 7.0]
        """
        value = self.full(self.shape, fill_value, dtype or self.dtype, buffer=False)
        if not buffer:
            return value._requiring(requires_grad)
        return self._born(value, device or self.device, requires_grad, None if device else self.axis)

    def zeros_like(self, **kwargs: Any) -> Self:
        """`full_like` of 0.

        >>> Tensor([1, 2]).zeros_like().tolist()
        [0, 0]
        """
        return self.full_like(0, **kwargs)

    def ones_like(self, **kwargs: Any) -> Self:
        """`full_like` of 1.

        >>> Tensor([5, 6]).ones_like().tolist()
        [1, 1]
        """
        return self.full_like(1, **kwargs)

    @classmethod
    def arange(cls, start: Any, stop: Any = None, step: Any = 1, dtype: DTypeLike | None = None) -> Self:
        """From `start` up to, and without, `stop`. With one argument, from 0 up to that.

        >>> Tensor.arange(5, 0, -2).tolist()
        [5, 3, 1]
        """
        start, stop = (0, start) if stop is None else (start, stop)
        start, stop, step = (end.item() if isinstance(end, np.generic) else end for end in (start, stop, step))
        if (step := int(step) if isinstance(step, Core) else step) == 0:
            raise ValueError("arange: the step cannot be 0")
        if dtype is not None and dtypes.is_int(to_dtype(dtype)):
            start, stop, step = map(_int_if_whole, (start, stop, step))
        is_whole = not any(isinstance(end, float) for end in (start, stop, step))
        count: Any = -((start - stop) // step) if is_whole else math.ceil((stop - start) / step)
        count = max(count, 0) if isinstance(count, int) else count
        ends = [start, start + (count - 1) * step] if count != 0 else []
        reach = max(map(_reach, [*ends, (count - 1) * step, step])) if is_whole else 0
        dtype = to_dtype(dtype or (max(index_dtype(reach), dtypes.default_int) if is_whole else dtypes.default_float))
        if dtypes.is_int(dtype) and any(not dtype.min <= end <= dtype.max for end in ends if not isinstance(end, Core)):
            raise OverflowError(f"arange: {dtype.name} cannot hold the numbers from {start} to {stop}")
        working = index_dtype(reach) if is_whole else _working_float(dtype, ends)
        values = cls._positions(count)._to(working)
        values = values if step == 1 else values * step
        return (values if start == 0 else values + start)._to(dtype)

    @classmethod
    def linspace(cls, start: float, stop: float, steps: int, dtype: DTypeLike | None = None) -> Self:
        """This many evenly spaced numbers, with both ends.

        >>> Tensor.linspace(0, 1, 3).tolist()
        [0.0, 0.5, 1.0]
        """
        dtype = to_dtype(dtype or dtypes.default_float)
        if steps < 0 or dtype is dtypes.bool:
            raise ValueError(f"linspace: cannot make {steps} steps in {dtype.name}")
        start, stop = (end.item() if isinstance(end, np.generic) else end for end in (start, stop))
        first, last = _int_if_whole(start), _int_if_whole(stop)
        if dtypes.is_int(dtype) and isinstance(first, int) and isinstance(last, int):
            return cls._whole_steps(first, last, steps, dtype)
        index, working = cls._positions(steps), _working_float(dtype, [start, stop])
        # The ends may be further apart than a float can hold.
        step = (stop / 2 - start / 2) / ((steps - 1) / 2) if steps > 2 else 0.0
        # Each half counts from its own end, so that both ends are exact.
        rising, falling = start + index._to(working) * step, stop - (steps - 1 - index)._to(working) * step
        return (index < (steps + 1) // 2).where(rising, falling)._to(dtype)

    @classmethod
    def _whole_steps(cls, start: int, stop: int, steps: int, dtype: DType) -> Self:
        """`linspace` in exact arithmetic, rounded towards zero."""
        if not all(dtype.min <= end <= dtype.max for end in (start, stop)):
            raise OverflowError(f"linspace: {dtype.name} cannot hold the numbers from {start} to {stop}")
        index, gaps = cls._positions(steps)._to(dtypes.uint64), max(operator.index(steps) - 1, 1)
        stride, spare = divmod(stop - start, gaps)
        floors = (index * (stride % (1 << 64)) + start % (1 << 64) + index * spare // gaps)._to(dtype)
        return floors + ((floors < 0) & (index * spare % gaps).ne(0))

    @classmethod
    def eye(cls, n: int, m: int | None = None, dtype: DTypeLike | None = None) -> Self:
        """Ones on the diagonal of `n` rows and `m` columns.

        >>> Tensor.eye(2, 3).tolist()
        [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
        """
        is_diagonal = cls._positions(n, 1).eq(cls._positions(n if m is None else m))
        return is_diagonal._to(to_dtype(dtype or dtypes.default_float))

    def triu(self, diagonal: int = 0) -> Self:
        """Zeroes what lies below a diagonal of the last two axes.

        >>> Tensor([[1, 2], [3, 4]]).triu().tolist()
        [[1, 2], [0, 4]]
        """
        return (self._diagonal_numbers("triu") >= diagonal).where(self, False)

    def tril(self, diagonal: int = 0) -> Self:
        """Zeroes what lies above a diagonal of the last two axes.

        >>> Tensor([[1, 2], [3, 4]]).tril(-1).tolist()
        [[0, 0], [3, 0]]
        """
        return (self._diagonal_numbers("tril") <= diagonal).where(self, False)

    def _diagonal_numbers(self, name: str) -> Self:
        require_matrix(name, self.shape)
        return self._positions(self.shape[-1]) - self._positions(self.shape[-2], 1)

    def one_hot(self, num_classes: int) -> Self:
        """A new last axis with 1 at each element's value. An element out of range gives all zeros.

        >>> Tensor([2, 0]).one_hot(3).tolist()
        [[0, 0, 1], [1, 0, 0]]
        """
        if not dtypes.is_int(self.dtype):
            raise TypeError(f"one_hot: classes must be integers, not {self.dtype.name}")
        return self._insert_axes([self.ndim]).eq(self._positions(num_classes))._to(dtypes.int32)
