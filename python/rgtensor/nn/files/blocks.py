"""GGML's quantised formats, as expressions over their bytes.

Each function takes a row of bytes for each block, and gives that block's weights in float32, in order.
"""

from __future__ import annotations

from collections.abc import Callable

from ...dtype import dtypes
from ...tensor import Tensor


def _fields(blocks: Tensor, *sizes: int) -> tuple[Tensor, ...]:
    return blocks.split(sizes, dim=1)


def _half(two_bytes: Tensor) -> Tensor:
    return two_bytes.bitcast(dtypes.float16).cast(dtypes.float32)


def _codes(packed: Tensor, bits: int, run: int) -> Tensor:
    """Numbers of this many bits. Each `run` of bytes gives the lowest bits of all, then the next lowest, and so on."""
    shifts = (Tensor.arange(8 // bits) * bits).cast(dtypes.uint8).unsqueeze(1)
    return packed.unflatten(1, (-1, 1, run)).rshift(shifts).bitwise_and(2**bits - 1).flatten(1)


def _five_bits(low: Tensor, high: Tensor) -> Tensor:
    return (_codes(low, 4, 16) | _codes(high, 1, 1) << 4).float()


def _q8_0(blocks: Tensor) -> Tensor:
    scale, codes = _fields(blocks, 2, 32)
    return _half(scale) * codes.bitcast(dtypes.int8).float()


def _q4_0(blocks: Tensor) -> Tensor:
    scale, codes = _fields(blocks, 2, 16)
    return _half(scale) * (_codes(codes, 4, 16).float() - 8)


def _q4_1(blocks: Tensor) -> Tensor:
    scale, least, codes = _fields(blocks, 2, 2, 16)
    return _half(scale) * _codes(codes, 4, 16).float() + _half(least)


def _q5_0(blocks: Tensor) -> Tensor:
    scale, high, low = _fields(blocks, 2, 4, 16)
    return _half(scale) * (_five_bits(low, high) - 16)


def _q5_1(blocks: Tensor) -> Tensor:
    scale, least, high, low = _fields(blocks, 2, 2, 4, 16)
    return _half(scale) * _five_bits(low, high) + _half(least)


def _in_eight_groups(head: Tensor, codes: Tensor) -> Tensor:
    """Each group has a scale and an offset of 6 bits. Those of the last four borrow their top bits from the first."""
    scale_unit, offset_unit, scales, offsets, later = _fields(head, 2, 2, 4, 4, 4)
    scales = (scales & 63).cat(later & 15 | scales >> 6 << 4, dim=1).float() * _half(scale_unit)
    offsets = (offsets & 63).cat(later >> 4 | offsets >> 6 << 4, dim=1).float() * _half(offset_unit)
    return scales.unsqueeze(2) * codes.unflatten(1, (8, 32)).float() - offsets.unsqueeze(2)


def _q4_k(blocks: Tensor) -> Tensor:
    head, codes = _fields(blocks, 16, 128)
    return _in_eight_groups(head, _codes(codes, 4, 32))


def _q5_k(blocks: Tensor) -> Tensor:
    head, high, low = _fields(blocks, 16, 32, 128)
    return _in_eight_groups(head, _codes(low, 4, 32) | _codes(high, 1, 32) << 4)


def _q6_k(blocks: Tensor) -> Tensor:
    low, high, scales, unit = _fields(blocks, 128, 64, 16, 2)
    codes = (_codes(low, 4, 64) | _codes(high, 2, 32) << 4).float() - 32
    return (_half(unit) * scales.bitcast(dtypes.int8).float()).unsqueeze(2) * codes.unflatten(1, (16, 16))


# With a block's weights, and its bytes.
DECODERS: dict[str, tuple[int, int, Callable[[Tensor], Tensor]]] = {
    "Q8_0": (32, 34, _q8_0),
    "Q4_0": (32, 18, _q4_0),
    "Q4_1": (32, 20, _q4_1),
    "Q5_0": (32, 22, _q5_0),
    "Q5_1": (32, 24, _q5_1),
    "Q4_K": (256, 144, _q4_k),
    "Q5_K": (256, 176, _q5_k),
    "Q6_K": (256, 210, _q6_k),
}
