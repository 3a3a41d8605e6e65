"""Reductions and statistics. `axis` is one axis, several, or `None` for all."""

from __future__ import annotations

import math
from typing import Any, Self

from ..dtype import DType, DTypeLike, dtypes, index_dtype, least_upper_float, sum_acc_dtype, to_dtype, upper_bound
from .arguments import Axes, resolve_axes, resolve_axis
from .core import Operand
from .creation import Creation
from .precision import difference, is_wide_integer, rounded_once


class Reductions(Creation):
    def _reduce(self, op: str, name: str, axis: Axes, keepdim: bool) -> Self:
        axes = resolve_axes(name, axis, self.shape)
        reduced = self._apply("reduce", (op, axes))
        return reduced._insert_axes(axes) if keepdim else reduced

    def _count(self, name: str, axis: Axes) -> int:
        shape = self.shape
        return math.prod(shape[at] for at in resolve_axes(name, axis, shape))

    def _sum_dtype(self) -> DType:
        return self.dtype if self.is_floating_point() else sum_acc_dtype(self.dtype)

    def sum(self, axis: Axes = None, keepdim: bool = False, dtype: DTypeLike | None = None) -> Self:
        """The sum. Small integers and bools give 32 bits, and half types accumulate in float32.

        >>> Tensor([[1, 2], [3, 4]]).sum(0).tolist()
        [4, 6]
        """
        if dtype is not None:
            return self._to(to_dtype(dtype))._reduce("add", "sum", axis, keepdim)
        return self._to(sum_acc_dtype(self.dtype))._reduce("add", "sum", axis, keepdim)._to(self._sum_dtype())

    def prod(self, axis: Axes = None, keepdim: bool = False, dtype: DTypeLike | None = None) -> Self:
        """The product.

        >>> Tensor([2, 3, 4]).prod().item()
        24
        """
        return self._to(to_dtype(dtype or self.dtype))._reduce("mul", "prod", axis, keepdim)

    def max(self, axis: Axes = None, keepdim: bool = False) -> Self:
        """The greatest element, or NaN if there is one. Ties share the gradient.

        >>> Tensor([[1, 5], [3, 4]]).max(1).tolist()
        [5, 4]
        """
        return self._reduce("max", "max", axis, keepdim)

    def min(self, axis: Axes = None, keepdim: bool = False) -> Self:
        """The least element, or NaN if there is one. Ties share the gradient.

        >>> Tensor([[1, 5], [3, 4]]).min(1, keepdim=True).tolist()
        [[1], [3]]
        """
        return self._reduce("min", "min", axis, keepdim)

    def all(self, axis: Axes = None, keepdim: bool = False) -> Self:
        """Whether every element is nonzero.

        >>> Tensor([1, 0]).all().item()
        False
        """
        return self._to(dtypes.bool)._reduce("mul", "all", axis, keepdim)

    def any(self, axis: Axes = None, keepdim: bool = False) -> Self:
        """Whether some element is nonzero.

        >>> Tensor([1, 0]).any().item()
        True
        """
        return ~self.logical_not()._reduce("mul", "any", axis, keepdim)

    def allclose(self, other: Operand, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Self:
        """Whether `isclose` holds everywhere.

        >>> Tensor([1.0, 2.0]).allclose(Tensor([1.0, 2.000001])).item()
        True
        """
        return self.isclose(other, rtol, atol, equal_nan).all()

    def _first(self, op: str, axis: int | None, keepdim: bool) -> Self:
        axis = None if axis is None else resolve_axis(f"arg{op}", axis, self.shape)
        if axis is None or not self.ndim:
            first = self._reshape([self.numel()])._first(op, 0, False)
            return first._reshape([1] * self.ndim) if keepdim else first
        first = self._first_extreme(op, axis)
        return first._insert_axes([axis]) if keepdim else first

    def argmax(self, axis: int | None = None, keepdim: bool = False) -> Self:
        """The first index of the greatest element, NaN counting as greatest. Without an axis, the flat index.

        >>> Tensor([1, nan, inf]).argmax().item()
        1
        """
        return self._first("max", axis, keepdim)

    def argmin(self, axis: int | None = None, keepdim: bool = False) -> Self:
        """The first index of the least element, NaN counting as least. Without an axis, the flat index.

        >>> Tensor([[3, 1], [0, 2]]).argmin(1).tolist()
        [1, 0]
        """
        return self._first("min", axis, keepdim)

    def mean(self, axis: Axes = None, keepdim: bool = False) -> Self:
        """The mean, as floats.

        >>> Tensor([1, 2]).mean().item()
        1.5
        """
        count = self._count("mean", axis)
        total = self._widened()._reduce("add", "mean", axis, keepdim)
        if not self._is_inexact():
            exact_dtype = index_dtype(upper_bound(count) * int(self.dtype.max))
            whole = self._to(exact_dtype)._reduce("add", "mean", axis, keepdim)
            # The sum in floats tells whether the exact one has wrapped round.
            total = (total.abs() < 2.0**62).where(whole, total) if self.dtype.itemsize == 8 else whole._widened()
        return (total / count)._to(self.dtype if self._is_inexact() else total.dtype)

    def _deviations(self, axis: Axes) -> Self:
        """From the mean, as wide floats."""
        is_shifted = is_wide_integer(self) and 0 not in self.shape
        wide: Self = difference(self, self.min(axis, True)) if is_shifted else self._widened()
        return wide - wide.mean(axis, True)

    def _wide_var(self, axis: Axes, keepdim: bool, correction: float) -> Self:
        squares = self._deviations(axis)._squared_size()
        freedom = squares._value(self._count("var", axis))._to(squares.dtype) - correction
        return squares.sum(axis, keepdim) / freedom.relu()

    def var(self, axis: Axes = None, keepdim: bool = False, correction: float = 1) -> Self:
        """The variance: the sum of squared deviations, over the count less `correction`.

        >>> Tensor([1.0, 3.0]).var().item()
        2.0
        """
        return self._in_own_precision(self._wide_var(axis, keepdim, correction))

    def std(self, axis: Axes = None, keepdim: bool = False, correction: float = 1) -> Self:
        """The square root of `var`.

        >>> Tensor([1.0, 3.0]).std(correction=0).item()
        1.0
        """
        return self._in_own_precision(self._wide_var(axis, keepdim, correction)._norm_root(2))

    def _norm_root(self, p: float) -> Self:
        """The `p`-th root, with gradient 0 at 0, where a norm has its kink."""
        is_zero = self.eq(0)
        return is_zero.where(0, is_zero.where(1, self) ** (1 / p))

    def var_mean(self, axis: Axes = None, keepdim: bool = False, correction: float = 1) -> tuple[Self, Self]:
        """`var` and `mean`.

        >>> [value.item() for value in Tensor([1.0, 5.0]).var_mean()]
        [8.0, 3.0]
        """
        return self.var(axis, keepdim, correction), self.mean(axis, keepdim)

    def std_mean(self, axis: Axes = None, keepdim: bool = False, correction: float = 1) -> tuple[Self, Self]:
        """`std` and `mean`.

        >>> [value.item() for value in Tensor([1.0, 3.0, 5.0]).std_mean()]
        [2.0, 3.0]
        """
        return self.std(axis, keepdim, correction), self.mean(axis, keepdim)

    def _peak(self, name: str, axis: Axes) -> Self:
        """What to subtract before `exp`. It cancels, so it takes no gradient."""
        return self.const(0, self.dtype) if self._count(name, axis) == 0 else self._apply("detach").max(axis, True)

    def logsumexp(self, axis: Axes = None, keepdim: bool = False) -> Self:
        """`log(sum(exp(x)))`, without overflow.

        >>> Tensor([100.0, 100.0]).logsumexp().numpy()
        array(100.6931, dtype=float32)
        """
        wide = self._widened()
        peak = wide._peak("logsumexp", axis)
        peak = peak.isinf().where(0, peak)
        total = (wide - peak).exp().sum(axis, True).log() + peak
        return (total if keepdim else total.sum(axis))._to(least_upper_float(self.dtype))

    def _shares(self, name: str, axis: int, dtype: DTypeLike | None, is_logarithm: bool) -> Self:
        x, axes = self.cast(dtype or self.dtype), resolve_axes(name, axis, self.shape)
        if x._is_inexact():
            return x._softmax(axes, is_logarithm)
        return x._widened()._softmax(axes, is_logarithm)._to(dtypes.default_float)

    def softmax(self, axis: int = -1, dtype: DTypeLike | None = None) -> Self:
        """`exp(x)`, scaled to sum to 1 along an axis.

        >>> Tensor([1.0, 2.0]).softmax().numpy()
        array([0.2689, 0.7311], dtype=float32)
        """
        return self._shares("softmax", axis, dtype, is_logarithm=False)

    def softmin(self, axis: int = -1, dtype: DTypeLike | None = None) -> Self:
        """`softmax(-x)`.

        >>> Tensor([1.0, 2.0]).softmin().numpy()
        array([0.7311, 0.2689], dtype=float32)
        """
        return (-self._to(least_upper_float(to_dtype(dtype or self.dtype)))).softmax(axis)

    def log_softmax(self, axis: int = -1, dtype: DTypeLike | None = None) -> Self:
        """`log(softmax(x))`, without underflow.

        >>> Tensor([1.0, 2.0]).log_softmax().numpy()
        array([-1.3133, -0.3133], dtype=float32)
        """
        return self._shares("log_softmax", axis, dtype, is_logarithm=True)

    def layernorm(self, axis: Axes = -1, eps: float = 1e-05) -> Self:
        """Shifts and scales to mean 0 and variance 1 along these axes.

        >>> Tensor([1.0, 5.0]).layernorm().numpy()
        array([-1.,  1.], dtype=float32)
        """
        centred = self._deviations(axis)
        variance = centred._squared_size().mean(axis, True)
        # A variance that has overflowed would give zeros.
        scale = variance.eq(math.inf).where(math.nan, (variance + eps).rsqrt())
        return (centred * scale)._to(least_upper_float(self.dtype))

    def batchnorm(
        self, weight: Operand | None, bias: Operand | None, mean: Operand, invstd: Operand, axis: Axes = 1
    ) -> Self:
        """`(x - mean) * invstd * weight + bias`, each of which runs along `axis`.

        >>> Tensor([[3.0, 8.0]]).batchnorm(None, None, Tensor([1.0, 2.0]), Tensor([0.5, 0.5])).tolist()
        [[1.0, 3.0]]
        """
        weight, bias = self._value_or_none(weight), self._value_or_none(bias)
        mean, invstd = self._value(mean), self._value(invstd)
        axes = resolve_axes("batchnorm", axis, self.shape)
        shape = [size if at in axes else 1 for at, size in enumerate(self.shape)]
        scale = invstd._reshape(shape) if invstd.ndim == len(axes) else invstd
        return self._standardised(scale, *(None if x is None else x._reshape(shape) for x in (mean, weight, bias)))

    @rounded_once
    def _standardised(self, scale: Self, mean: Any, weight: Self | None, bias: Self | None) -> Self:
        scaled: Self = (self - mean) * (scale if weight is None else scale * weight)
        return scaled if bias is None else scaled + bias

    def normalize(self, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Self:
        """Divides by the `p`-norm along an axis, or by `eps` if that is greater.

        >>> Tensor([[3.0, 4.0]]).normalize().numpy()
        array([[0.6, 0.8]], dtype=float32)
        """
        wide = self._widened()
        size = wide.abs()
        if math.isinf(p):
            norm = size.max(dim, True) if p > 0 else size.min(dim, True)
        else:
            norm = size.ne(0).sum(dim, True, size.dtype) if p == 0 else (size**p).sum(dim, True)._norm_root(p)
        return (wide / norm.clamp(eps))._to(least_upper_float(self.dtype))
