"""Normalisation layers. Half types are computed in float32."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..dtype import DType, dtypes, least_upper_dtype, least_upper_float
from ..helpers import TRAINING
from ..operations.arguments import Sizes, spread
from ..tensor import Tensor


def _result_dtype(x: Tensor, *learned: Tensor | None) -> DType:
    return least_upper_dtype(least_upper_float(x.dtype), *(tensor.dtype for tensor in learned if tensor is not None))


class _Affine:
    def __init__(self, shape: tuple[int, ...], eps: float, affine: bool) -> None:
        self.eps = eps
        self.weight = Tensor.ones(shape) if affine else None
        self.bias = Tensor.zeros(shape) if affine else None

    def _normalised(self, x: Tensor, axes: Sequence[int], trailing: int, shape: Sequence[int]) -> Tensor:
        """`layernorm` in this shape, with the weight and bias on the axes that come before `trailing` more."""
        y = (x._widened() if x.is_floating_point() else x).layernorm(axes, self.eps)._reshape(shape)
        if self.weight is not None:
            y = y * self.weight._reshape(self.weight.shape + (1,) * trailing)
        if self.bias is not None:
            y = y + self.bias._reshape(self.bias.shape + (1,) * trailing)
        return y._to(_result_dtype(x, self.weight, self.bias))

    def _check_channels(self, x: Tensor, count: int) -> None:
        if x.ndim < 2 or x.shape[1] != count:
            raise ValueError(f"{type(self).__name__}: expected {count} channels on axis 1 of {x.shape}")


class BatchNorm(_Affine):
    """Normalises each channel: by the batch's statistics when training, and by their running averages otherwise.

    >>> with Context(TRAINING=1):
    ...     nn.BatchNorm(1)(Tensor([[1.0], [5.0]])).numpy().ravel()
    array([-1.,  1.], dtype=float32)
    """

    def __init__(
        self, sz: int, eps: float = 1e-05, affine: bool = True, track_running_stats: bool = True, momentum: float = 0.1
    ) -> None:
        super().__init__((sz,), eps, affine)
        self.sz, self.track_running_stats, self.momentum = sz, track_running_stats, momentum
        self.num_batches_tracked = Tensor.zeros(dtype=dtypes.int64, requires_grad=False)
        if track_running_stats:
            self.running_mean = Tensor.zeros(sz, requires_grad=False)
            self.running_var = Tensor.ones(sz, requires_grad=False)

    def calc_stats(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance to normalise by."""
        if self.track_running_stats and not TRAINING:
            return self.running_mean, self.running_var
        wide, axes = x._widened(), (0, *range(2, x.ndim))
        mean = wide.mean(axes, True)
        # The deviations sum to zero, so the mean takes no gradient from the variance.
        return mean._reshape([self.sz]), (wide - mean._apply("detach"))._squared_size().mean(axes)

    def __call__(self, x: Tensor) -> Tensor:
        self._check_channels(x, self.sz)
        mean, variance = self.calc_stats(x)
        if self.track_running_stats and TRAINING:
            self._track(mean._apply("detach"), variance._apply("detach"), x)
        normalised = x.batchnorm(self.weight, self.bias, mean, (variance._widened() + self.eps).rsqrt())
        return normalised._to(_result_dtype(x, self.weight, self.bias))

    def _track(self, mean: Tensor, variance: Tensor, x: Tensor) -> None:
        if (count := x.shape[0] * math.prod(x.shape[2:])) in (0, 1):
            raise ValueError(f"BatchNorm: training needs more than one value for each channel, not the shape {x.shape}")
        self.running_mean += (mean - self.running_mean) * self.momentum
        self.running_var += (variance + variance / (count - 1) - self.running_var) * self.momentum
        self.num_batches_tracked += 1


class GroupNorm(_Affine):
    """Normalises each sample's groups of channels.

    >>> nn.GroupNorm(1, 2)(Tensor([[1.0, 5.0]])).numpy()
    array([[-1.,  1.]], dtype=float32)
    """

    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-05, affine: bool = True) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels do not divide into {num_groups} groups")
        super().__init__((num_channels,), eps, affine)
        self.num_groups, self.num_channels = num_groups, num_channels

    def __call__(self, x: Tensor) -> Tensor:
        self._check_channels(x, self.num_channels)
        groups = x._replace_axes(1, 2, [self.num_groups, self.num_channels // self.num_groups])
        return self._normalised(groups, range(2, groups.ndim), x.ndim - 2, x.shape)


class InstanceNorm(GroupNorm):
    """Normalises each channel of each sample.

    >>> nn.InstanceNorm(1)(Tensor([[[1.0, 5.0]]])).numpy()
    array([[[-1.,  1.]]], dtype=float32)
    """

    def __init__(self, num_features: int, eps: float = 1e-05, affine: bool = True) -> None:
        super().__init__(num_features, num_features, eps, affine)
        self.num_features = num_features


class LayerNorm(_Affine):
    """Normalises the last axes, which have this shape.

    >>> nn.LayerNorm(2)(Tensor([1.0, 5.0])).numpy()
    array([-1.,  1.], dtype=float32)
    """

    def __init__(self, normalized_shape: Sizes, eps: float = 1e-05, elementwise_affine: bool = True) -> None:
        self.normalized_shape = spread((normalized_shape,))
        self.axis = tuple(range(-len(self.normalized_shape), 0))
        super().__init__(self.normalized_shape, eps, elementwise_affine)

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[-len(self.axis) :] != self.normalized_shape:
            raise ValueError(f"LayerNorm: the shape {x.shape} does not end in {self.normalized_shape}")
        return self._normalised(x, self.axis, 0, x.shape)


class LayerNorm2d(LayerNorm):
    """`LayerNorm` over the channels of `(batch, channels, height, width)`.

    >>> nn.LayerNorm2d(3)(Tensor.ones(2, 3, 4, 5)).shape
    (2, 3, 4, 5)
    """

    def __call__(self, x: Tensor) -> Tensor:
        return super().__call__(x.permute(0, 2, 3, 1))._permute((0, 3, 1, 2))


class RMSNorm:
    """Scales the last axis to a mean square of 1.

    >>> nn.RMSNorm(2)(Tensor([-3.0, 3.0])).numpy()
    array([-1.,  1.], dtype=float32)
    """

    def __init__(self, dim: int, eps: float = 1e-06, elementwise_affine: bool = True) -> None:
        self.eps = eps
        self.weight = Tensor.ones(dim) if elementwise_affine else None

    def __call__(self, x: Tensor) -> Tensor:
        wide = x._widened()
        scaled = wide * (wide.square().mean(-1, True) + self.eps).rsqrt()
        return (scaled if self.weight is None else scaled * self.weight)._to(_result_dtype(x, self.weight))
