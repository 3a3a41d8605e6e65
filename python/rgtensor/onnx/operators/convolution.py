"""Convolution and pooling, on `(batch, channels, *space)`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...dtype import dtypes
from ...operations.arguments import Pairs
from ...operations.pooling import Pool
from ...tensor import Tensor
from .elementwise import activated
from .table import MICROSOFT, Call, Read, operator, supported, wants_output


def _from_last_axis(widths: Pairs) -> list[int]:
    """As `Tensor`'s methods take padding: from the last axis."""
    return [width for pair in reversed(widths) for width in pair]


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


@dataclass(kw_only=True)
class Windows:
    """The attributes that say where windows lie."""

    kernel_shape: Sequence[int] = ()
    strides: Sequence[int] = ()
    dilations: Sequence[int] = ()
    pads: Sequence[int] = ()
    auto_pad: str = "NOTSET"

    @classmethod
    def of(cls, attributes: dict[str, Any], kernel: Sequence[int] = ()) -> Windows:
        own = cls(**attributes)
        own.kernel_shape = tuple(kernel or own.kernel_shape)
        ones = (1,) * len(own.kernel_shape)
        own.strides, own.dilations = own.strides or ones, own.dilations or ones
        own.pads = own.pads or [0, 0] * len(ones)
        own.auto_pad = supported("auto_pad", own.auto_pad or "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        return own

    @property
    def reaches(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel_shape, self.dilations, strict=True)]

    def widths(self, space: Sequence[int]) -> Pairs:
        rank = len(self.kernel_shape)
        if self.auto_pad in ("NOTSET", "VALID"):
            return list(zip(self.pads[:rank], self.pads[rank:], strict=True))
        totals = (
            (-(-size // step) - 1) * step + reach - size for size, step, reach in zip(space, self.strides, self.reaches)
        )
        return [_halves(max(total, 0), self.auto_pad) for total in totals]

    def for_pool(self, x: Tensor) -> tuple[Sequence[int], Sequence[int], Sequence[int], Sequence[int]]:
        return self.kernel_shape, self.strides, self.dilations, _from_last_axis(self.widths(x.shape[2:]))


@operator("Conv", passes=[Windows])
def conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, group: int = 1, **windows: Any) -> Tensor:
    at = Windows.of(windows, weight.shape[2:])
    return x.conv2d(weight, bias, group, at.strides, at.dilations, _from_last_axis(at.widths(x.shape[2:])))


@operator(MICROSOFT + "FusedConv", passes=[conv, Windows])
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **others: Any,
) -> Tensor:
    y = conv(x, weight, bias, **others)
    return activated(y if residual is None else y + residual, activation, activation_params)


@operator("ConvTranspose", passes=[Windows])
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **windows: Any,
) -> Tensor:
    at, space = Windows.of(windows, weight.shape[2:]), x.shape[2:]
    extras = output_padding or [0] * len(space)
    if output_shape or at.auto_pad.startswith("SAME"):
        wanted = output_shape[-len(space) :] or [size * step for size, step in zip(space, at.strides)]
        sides = zip(space, at.strides, at.reaches, extras, wanted)
        spare = [(size - 1) * step + reach + extra - new for size, step, reach, extra, new in sides]
        widths = [_halves(total, at.auto_pad) if total > 0 else (0, total) for total in spare]
    else:
        widths = at.widths(space)
    return x.conv_transpose2d(weight, bias, group, at.strides, at.dilations, _from_last_axis(widths), extras)


@operator("Col2Im", passes=[Windows])
def col_to_im(columns: Tensor, image_shape: Read, block_shape: Read, **windows: Any) -> Tensor:
    at = Windows.of(windows, block_shape)
    pool = Pool.parse(
        "Col2Im", len(image_shape), block_shape, at.strides, at.dilations, _from_last_axis(at.widths(image_shape))
    )
    image: Tensor = pool.folded(columns, image_shape)
    return image


@operator("AveragePool", passes=[Windows])
def average_pool(x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **windows: Any) -> Tensor:
    return x.avg_pool2d(*Windows.of(windows).for_pool(x), bool(ceil_mode), bool(count_include_pad))


@operator("LpPool", passes=[Windows])
def lp_pool(x: Tensor, *, p: int = 2, ceil_mode: int = 0, **windows: Any) -> Tensor:
    pool = Pool.parse("LpPool", x.ndim, *Windows.of(windows).for_pool(x))
    powers = (x._widened().abs() ** p)._pad_last(pool.padding)._pad_last(pool.overhang(x.shape, bool(ceil_mode)))
    totals: Tensor = pool.windows(powers).sum(range(-len(pool.kernel), 0))
    return (totals ** (1 / p))._to(x.dtype)


@operator("MaxPool", passes=[Windows])
def max_pool(x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, call: Call, **windows: Any) -> Any:
    pooled = x.max_pool2d(*Windows.of(windows).for_pool(x), bool(ceil_mode), wants_output(call, 1))
    if not wants_output(call, 1):
        return pooled
    peaks, places, space = pooled[0], pooled[1]._to(dtypes.int64), x.shape[2:]
    if storage_order:
        column_major = Tensor.arange(math.prod(space)).reshape(space[::-1]).permute(*reversed(range(len(space))))
        places = column_major.flatten()[places]
    planes = Tensor.arange(math.prod(x.shape[:2]), dtype=dtypes.int64).reshape(*x.shape[:2], *[1] * len(space))
    return peaks, places + planes * math.prod(space)


@operator("MaxUnpool", passes=[Windows])
def max_unpool(x: Tensor, indices: Tensor, output_shape: Read = None, **windows: Any) -> Tensor:
    at = Windows.of(windows)
    sides = zip(x.shape[2:], at.strides, at.reaches, at.widths(x.shape[2:]))
    space = [(size - 1) * step + reach - sum(pair) for size, step, reach, pair in sides]
    return x.const(0, x.dtype)._expand(output_shape or (*x.shape[:2], *space))._scatter_flat(None, indices, x)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(range(2, x.ndim), True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(range(2, x.ndim), True)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return ((x._widened().abs() ** p).sum(range(2, x.ndim), True) ** (1 / p))._to(x.dtype)
