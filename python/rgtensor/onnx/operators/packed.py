"""Weights of a few bits each, in blocks. Those in a form that kernels decode stay packed."""

from __future__ import annotations

import math

from ...dtype import dtypes
from ...nn.files.gguf import QUANTIZED
from ...tensor import Tensor
from ..values import dtype_of, is_known
from .indexing import gathered
from .quantised import broadcastable
from .table import MICROSOFT, Call, Fixed, operator, supported

# The weights that kernels unpack together.
_UNIT = 32
# `accuracy_level` at which ONNX Runtime may round activations to 8 bits.
_INT8_LEVEL = 4


def _codes(packed: Tensor, bits: int) -> Tensor:
    """Each byte's fields along the last axis, from the lowest."""
    shifts = (Tensor.arange(8 // bits) * bits)._to(dtypes.uint8)
    return (packed.unsqueeze(-1) >> shifts & (1 << bits) - 1).flatten(-2)


def _zeros(zeros: Tensor | None, scales: Tensor, bits: int) -> Tensor:
    """One for each scale. They are stored as floats, or packed as codes are, or left out to mean the middle."""
    if zeros is None:
        return scales.const_like(1 << bits - 1, dtypes.float32)
    rows = zeros.reshape(*scales.shape[:-1], -1)
    return (rows if rows.is_floating_point() else _codes(rows, bits))[..., : scales.shape[-1]].float()


def _nibble_matrix(codes: Tensor, scales: Tensor, zeros: Tensor, width: int, rounds: bool = False) -> Tensor:
    """The matrix with these `(rows, blocks, block)` codes below 16, in the "int4" format of `nn.quantize`."""
    low, high = codes.unflatten(-1, (-1, _UNIT)).chunk(2, -1)
    head = scales.float().stack(-zeros * scales.float(), dim=-1).bitcast(dtypes.uint8)
    rows = head.cat((low | high << 4).flatten(-2), dim=-1).flatten(1)
    return rows._apply("dequantize", ("int4", codes.shape[-1], width, rounds))


@operator(MICROSOFT + "MatMulNBits")
def mat_mul_n_bits(
    x: Tensor,
    packed: Fixed,
    scales: Fixed,
    zeros: Fixed = None,
    block_numbers: Fixed = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    call: Call,
) -> Tensor:
    def matrix() -> Tensor:
        codes = _codes(call.tensor(packed).reshape(N, -1), supported("bits", bits, 2, 4, 8))
        factors = call.tensor(scales).reshape(N, -1)
        middles, rounds = _zeros(call.tensor(zeros), factors, bits), accuracy_level == _INT8_LEVEL
        if block_numbers is None and block_size % _UNIT == 0:
            blocks = codes.reshape(N, -1, block_size)
            if bits <= 4:
                return _nibble_matrix(blocks, factors, middles, K, rounds)
            if zeros is None:
                rows = factors.float().unsqueeze(-1).bitcast(dtypes.uint8).cat(blocks ^ 128, dim=-1).flatten(1)
                return rows._apply("dequantize", ("int8", block_size, K, rounds))
        owners = Tensor.arange(K) // block_size if block_numbers is None else call.tensor(block_numbers)[:K]
        return (codes[:, :K].float() - gathered(middles, 1, owners)) * gathered(factors.float(), 1, owners)

    y = x.float() @ call.prepared(matrix, packed, scales, zeros, block_numbers).T
    return (y if bias is None else y + bias)._to(x.dtype)


@operator(MICROSOFT + "GatherBlockQuantized")
def gather_block_quantized(
    table: Fixed,
    indices: Tensor,
    scales: Fixed,
    zeros: Fixed = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    call: Call,
) -> Tensor:
    """A table of bytes has its codes packed along the last axis. One of ONNX's 4-bit types has arrived unpacked."""
    codes, factors, middles = call.tensor(table), call.tensor(scales), call.tensor(zeros)
    if codes.dtype is dtypes.uint8 and not (is_known(table) and table.dtype.name == "uint4"):
        codes, middles = _codes(codes, supported("bits", bits, 2, 4, 8)), _zeros(middles, factors, bits)
    levels = codes.float()
    if middles is not None:
        levels = levels - broadcastable(middles, codes.shape, quantize_axis, block_size)
    values = levels * broadcastable(factors, codes.shape, quantize_axis, block_size)
    return gathered(values, gather_axis, call.within(indices, values.shape[gather_axis]))._to(factors.dtype)


@operator("DequantizePacked")
def dequantize_packed(packed: Fixed, *, format: str, shape: list[int], output_dtype: int = 1, call: Call) -> Tensor:
    kind = supported("format", format, *(f"gguf:{each.lower()}" for each in QUANTIZED)).removeprefix("gguf:").upper()
    if not math.prod(shape):
        return Tensor.const(0, dtype_of(output_dtype))._expand(shape)
    rows = call.tensor(packed).reshape(*shape[:-1], -1)
    return rows._apply("dequantize", (kind, QUANTIZED[kind], shape[-1], False))._to(dtype_of(output_dtype))
