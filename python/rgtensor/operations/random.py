"""Random numbers from Threefry, a counter-based generator: element `i` is a function of the seed and of
`counter + i` alone. So they are lazy, fuse into kernels, and have the same bits on every device."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from .. import _native
from ..dtype import DType, DTypeLike, dtypes, least_upper_float, sum_acc_dtype, to_dtype, to_numpy_dtype
from ..helpers.settings import TRAINING, is_checkpointed
from .arguments import Devices, spread
from .ordering import Ordering
from .precision import rounded_once


def _float_dtype(name: str, dtype: DTypeLike | None) -> DType:
    if not dtypes.is_float(dtype := to_dtype(dtype or dtypes.default_float)):
        raise ValueError(f"{name}: needs a float dtype, not {dtype.name}")
    return dtype


def _numbers_within(low: float, high: float, dtype: DType) -> tuple[float, float]:
    """A float dtype's least and greatest numbers from `low` up to `high`. If it has none, the nearest to `low`."""
    with np.errstate(over="ignore"):
        first, last, up, down = np.array([low, high, math.inf, -math.inf], to_numpy_dtype(dtype))
        least = float(first if float(first) >= low else np.nextafter(first, up))
        greatest = float(last if float(last) < high else np.nextafter(last, down))
    return (least, greatest) if least <= greatest else (float(first), float(first))


def to_normal(radius: Any, turn: Any) -> Any:
    """Box and Muller's method, from two numbers in `[0, 1)`."""
    return (-2 * (1 - radius).log()).sqrt() * (2 * math.pi * turn).cos()


class Random(Ordering):
    @staticmethod
    def manual_seed(seed: int = 0) -> None:
        """Restarts the random numbers. Without a call, each process starts from a seed of its own.

        >>> Tensor.manual_seed(7); first = Tensor.rand(3)
        >>> Tensor.manual_seed(7); first.tolist() == Tensor.rand(3).tolist()
        True
        """
        _native.seed(int(seed) % (1 << 64))

    def _as_word(self) -> Self:
        """A `uint64` from two `uint32`, the first lowest."""
        return self._pick(0, 0)._to(dtypes.uint64) | self._pick(0, 1)._to(dtypes.uint64) << 32

    @classmethod
    def _blocks(cls, key: Self, counter: Self, count: int) -> Self:
        return (cls._positions(count)._to(dtypes.uint64) + counter).threefry(key)

    @classmethod
    def _next_blocks(cls, shape: Sequence[int]) -> Self:
        """64 fresh bits for each element."""
        count = cls.const(0)._expand(shape).numel()
        words = _native.draw(count)
        # So that a gradient finds the numbers again, and need not keep them.
        words = [_native.block_edge(word, True) for word in words] if is_checkpointed.get() else words
        key, counter = map(cls.const(0)._value, words)
        return cls._blocks(key, counter, count)._reshape(shape)

    @classmethod
    def random_bits(cls, key: Self, counter: Self, num: int) -> Self:
        """`num` random `uint32`, from a key and a counter of two `uint32` each: the first word of each block.

        >>> zeros = Tensor([0, 0], dtype="uint32")
        >>> hex(Tensor.random_bits(zeros, zeros, 1).item())
        '0x6b200159'
        """
        return cls._blocks(key._as_word(), counter._as_word(), num)._to(dtypes.uint32)

    # The next three are named as in tinygrad, whose programs may call them.

    def _threefry_random_bits(self, counts0: Self, counts1: Self) -> Self:
        """With this key: the first word of each pair of counts' block, and then the second of each."""
        blocks = (counts0._to(dtypes.uint64) | counts1._to(dtypes.uint64) << 32).threefry(self._as_word())
        return blocks._to(dtypes.uint32).cat((blocks >> 32)._to(dtypes.uint32))

    def _bits_to_rand(self, shape: Sequence[int], dtype: DType) -> Self:
        """Floats in [0, 1) from the first of these words. Each is exact in its dtype, so none rounds up to 1."""
        words = self._reshape([self.numel()])._narrow(0, 0, math.prod(shape))._reshape(shape)
        words = words if dtype is dtypes.float64 else words._to(dtypes.uint32)
        digits = min(dtypes.finfo(dtype)[1] + 1, words.dtype.bitsize)
        return ((words >> (words.dtype.bitsize - digits))._to(sum_acc_dtype(dtype)) * 2.0**-digits)._to(dtype)

    @classmethod
    def _rand(cls, key: Self, counter: Self, shape: Sequence[int], dtype: DType, contiguous: bool = True) -> Self:
        values = cls._blocks(key._as_word(), counter._as_word(), math.prod(shape))._bits_to_rand(shape, dtype)
        return values.contiguous() if contiguous else values

    @classmethod
    def _uniform(cls, shape: Sequence[int], dtype: DType) -> Self:
        return cls._next_blocks(shape)._bits_to_rand(shape, dtype)

    @classmethod
    def rand(
        cls,
        *shape: Any,
        device: Devices = None,
        dtype: DTypeLike | None = None,
        contiguous: bool = True,
        requires_grad: bool | None = None,
    ) -> Self:
        """Uniform in [0, 1). The scheduler decides whether to store it, so `contiguous` has no effect.

        >>> (Tensor.rand(100) < 1).all().item()
        True
        """
        return cls._born(cls._uniform(spread(shape), _float_dtype("rand", dtype)), device, requires_grad)

    def rand_like(self, **kwargs: Any) -> Self:
        """`rand` with this shape, and by default this dtype and device.

        >>> Tensor.ones(2, 3).rand_like().shape
        (2, 3)
        """
        return self._drawn_like(self.rand, **kwargs)

    def _drawn_like(
        self,
        draw: Callable[..., Self],
        dtype: DTypeLike | None = None,
        device: Devices = None,
        requires_grad: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        value = draw(self.shape, dtype=dtype or self.dtype, device=device or self.device, **kwargs)
        if not device and self.axis is not None:
            value = self._born(value, self.device, axis=self.axis)
        return value._requiring(requires_grad)

    @classmethod
    def uniform(
        cls,
        *shape: Any,
        low: float = 0.0,
        high: float = 1.0,
        dtype: DTypeLike | None = None,
        device: Devices = None,
        requires_grad: bool | None = None,
    ) -> Self:
        """Uniform from `low` up to, and without, `high`.

        >>> (Tensor.uniform(100, low=5, high=6) >= 5).all().item()
        True
        """
        if low > high:
            raise ValueError(f"uniform: low {low} is above high {high}")
        dtype = to_dtype(dtype or dtypes.default_float)
        if dtypes.is_int(dtype):
            least = math.floor(low)
            whole = cls.randint(*shape, low=least, high=max(math.ceil(high), least + 1), dtype=dtype, device=device)
            return whole._requiring(requires_grad)
        # In halves, since the ends may be further apart than a float can hold.
        values = (cls._uniform(spread(shape), least_upper_float(dtype))._widened() * (high / 2 - low / 2) + low / 2) * 2
        values = (
            values.clamp(*_numbers_within(float(low), float(high), dtype)) if dtypes.is_float(dtype) else values.floor()
        )
        return cls._born(values._to(dtype), device, requires_grad)

    @classmethod
    def normal(
        cls,
        *shape: Any,
        mean: float = 0.0,
        std: float = 1.0,
        dtype: DTypeLike | None = None,
        device: Devices = None,
        requires_grad: bool | None = None,
    ) -> Self:
        """Normally distributed, by the Box-Muller transform.

        >>> round(Tensor.normal(10000, mean=5).mean().item())
        5
        """
        if std < 0:
            raise ValueError(f"normal: the standard deviation {std} is negative")
        dtype = _float_dtype("normal", dtype)
        radius, turn = (cls._uniform(spread(shape), sum_acc_dtype(dtype)) for _ in range(2))
        values = to_normal(radius, turn) * std + mean
        return cls._born(values._to(dtype), device, requires_grad)

    @classmethod
    def randn(cls, *shape: Any, dtype: DTypeLike | None = None, **kwargs: Any) -> Self:
        """Normally distributed with mean 0 and variance 1.

        >>> round(Tensor.randn(10000).std().item())
        1
        """
        return cls.normal(*shape, dtype=dtype, **kwargs)

    def randn_like(self, dtype: DTypeLike | None = None, **kwargs: Any) -> Self:
        """`randn` with this shape, and by default this dtype and device.

        >>> Tensor.ones(2, 3).randn_like().shape
        (2, 3)
        """
        return self._drawn_like(self.randn, dtype, **kwargs)

    @classmethod
    def randint(
        cls, *shape: Any, low: int = 0, high: int = 10, dtype: DTypeLike = dtypes.int32, device: Devices = None
    ) -> Self:
        """Integers from `low` up to, and without, `high`.

        >>> sorted(set(Tensor.randint(1000, low=-1, high=2).tolist()))
        [-1, 0, 1]
        """
        dtype, low, high = to_dtype(dtype), operator.index(low), operator.index(high)
        if not dtypes.is_int(dtype) or not dtype.min <= low < high <= dtype.max + 1:
            raise ValueError(f"randint: cannot draw {dtype.name} from {low} up to {high}")
        blocks = cls._next_blocks(spread(shape))
        offsets = blocks % (high - low) if high - low < 1 << 64 else blocks
        return cls._born((offsets + low % (1 << 64))._to(dtype), device)

    @classmethod
    def randperm(cls, n: int, device: Devices = None, dtype: DTypeLike = dtypes.int32) -> Self:
        """The integers below `n` in a random order.

        >>> sorted(Tensor.randperm(4).tolist())
        [0, 1, 2, 3]
        """
        if n - 1 > (dtype := to_dtype(dtype)).max:
            raise OverflowError(f"randperm: {dtype.name} cannot hold {n - 1}")
        return cls._born(cls._next_blocks([n]).argsort()._to(dtype), device)

    @classmethod
    def scaled_uniform(cls, *shape: Any, **kwargs: Any) -> Self:
        """Uniform within `±1 / sqrt(number of elements)`.

        >>> (Tensor.scaled_uniform(10, 10).abs() <= 0.1).all().item()
        True
        """
        bound = max(math.prod(spread(shape)), 1) ** -0.5
        return cls.uniform(*shape, low=-bound, high=bound, **kwargs)

    @classmethod
    def glorot_uniform(cls, *shape: Any, **kwargs: Any) -> Self:
        """Uniform within `±sqrt(6 / (rows + elements in a row))`.

        >>> (Tensor.glorot_uniform(12, 12).abs() <= 0.5).all().item()
        True
        """
        bound = math.sqrt(6 / (spread(shape)[0] + _fan_in(shape)))
        return cls.uniform(*shape, low=-bound, high=bound, **kwargs)

    @classmethod
    def kaiming_uniform(cls, *shape: Any, a: float = 0.01, **kwargs: Any) -> Self:
        """Uniform with the variance that keeps signals level through a leaky ReLU of slope `a`.

        >>> (Tensor.kaiming_uniform(4, 24).abs() <= 0.5).all().item()
        True
        """
        bound = math.sqrt(6 / (1 + a * a) / _fan_in(shape))
        return cls.uniform(*shape, low=-bound, high=bound, **kwargs)

    @classmethod
    def kaiming_normal(cls, *shape: Any, a: float = 0.01, **kwargs: Any) -> Self:
        """Normal with the variance of `kaiming_uniform`.

        >>> round(Tensor.kaiming_normal(2000, 8).std().item(), 1)
        0.5
        """
        return cls.normal(*shape, std=math.sqrt(2 / (1 + a * a) / _fan_in(shape)), **kwargs)

    def multinomial(self, num_samples: int = 1, replacement: bool = False) -> Self:
        """Draws indices along the last axis, in proportion to these weights. A draw that no positive weight is left
        for, or from a row with a negative, infinite or NaN weight, is -1.

        >>> Tensor([0.0, 3.0, 0.0]).multinomial(2, replacement=True).tolist()
        [1, 1]
        """
        if self.ndim not in (1, 2) or not self.shape[-1] or not (replacement or num_samples <= self.shape[-1]):
            raise ValueError(f"multinomial: cannot draw {num_samples} from weights of shape {self.shape}")
        weights = self._apply("detach")._widened()
        if replacement:
            totals = (weights / weights.max(-1, True)).cumsum(-1)
            total = totals._narrow(self.ndim - 1, self.shape[-1] - 1, self.shape[-1])
            draws = totals._count_below((1 - self._uniform((*self.shape[:-1], num_samples), totals.dtype)) * total)
        else:
            # The first to finish among exponential clocks with these rates.
            waits = -(-self._uniform(self.shape, weights.dtype)).log1p()
            draws = (weights > 0).where(weights.log() - waits.log(), -math.inf).topk(num_samples)[1]
        is_valid = ((weights >= 0) & weights.isfinite()).all(-1, True) & (weights.gather(-1, draws) > 0)
        return is_valid.where(draws, -1)

    def _count_below(self, targets: Self) -> Self:
        """How many of each sorted row lie below each of its targets, by bisection."""
        return targets._bisected(self.shape[-1], lambda at: self.gather(-1, at) < targets)

    @rounded_once
    def dropout(self, p: float = 0.5) -> Self:
        """Under `Context(TRAINING=1)`, zeroes each element with probability `p` and scales the rest to keep the mean.

        >>> with Context(TRAINING=1):
        ...     sorted(set(Tensor.ones(100).dropout(0.5).tolist()))
        [0.0, 2.0]
        """
        if not 0 <= p <= 1:
            raise ValueError(f"dropout: the probability {p} is not between 0 and 1")
        if not TRAINING or p == 0:
            return self._new()
        return (self._uniform(self.shape, dtypes.float32) >= p).where(self * (1 / (1 - p) if p < 1 else 0.0), 0)


def _fan_in(shape: tuple[Any, ...]) -> int:
    return max(math.prod(spread(shape)[1:]), 1)
