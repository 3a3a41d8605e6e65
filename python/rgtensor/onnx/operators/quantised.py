"""Linear quantisation: integer codes, each of which stands for `(code - zero) * scale`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...dtype import dtypes, to_numpy_dtype
from ...operations.arguments import resolve_axis
from ...tensor import Tensor
from ..values import dtype_of, holding_dtype, is_known, numpy_dtype
from .attention import ATTENTION_ATTRIBUTES, projected_attention
from .convolution import Windows, average_pool, global_average_pool
from .movement import flatten
from .table import MICROSOFT, Call, Fixed, operator


class Quantised(NamedTuple):
    codes: Any
    scale: Any = None
    zero: Any = None

    @property
    def has_zero(self) -> bool:
        return self.zero is not None and not (is_known(self.zero) and not self.zero.any())


def broadcastable(parameter: Tensor, shape: tuple[int, ...], axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero that broadcasts to the codes: it has one for all, for each along an axis, or for each block."""
    if parameter.numel() == 1:
        return parameter.reshape(())
    axis = resolve_axis("quantisation", axis, shape)
    if block_size:
        return parameter.repeat_interleave(block_size, axis)._narrow(axis, 0, shape[axis])
    return parameter.reshape(-1, *[1] * (len(shape) - 1 - axis))


@operator("DequantizeLinear", MICROSOFT + "DequantizeLinear")
def dequantize(
    codes: Fixed,
    scale: Fixed,
    zero: Fixed = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    call: Call,
) -> Tensor:
    x, scale = call.tensor(codes), call.tensor(scale)
    levels = x._to(dtypes.float32)
    if Quantised(codes, scale, zero).has_zero:
        levels = levels - broadcastable(call.tensor(zero), x.shape, axis, block_size)._to(dtypes.float32)
    values = levels * broadcastable(scale, x.shape, axis, block_size)
    return values._to(dtype_of(output_dtype) if output_dtype else scale.dtype)


@operator("QuantizeLinear", MICROSOFT + "QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Fixed,
    zero: Fixed = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    call: Call,
) -> Tensor:
    """Codes of fewer than 8 bits are held in bytes."""
    if zero is None:
        stored = numpy_dtype(output_dtype) if output_dtype else np.dtype(np.uint8)
    else:
        stored = zero.dtype if is_known(zero) else to_numpy_dtype(zero.dtype)
    if not dtypes.is_int(dtype := holding_dtype(stored) or dtypes.bool):
        raise NotImplementedError(f"tensors cannot have the type {stored.name}")
    divisor = broadcastable(call.tensor(scale), x.shape, axis, block_size)
    working = dtype_of(precision) if precision else divisor.dtype
    levels = (x._to(working) / divisor._to(working))._widened().round()
    if zero is not None:
        levels = levels + broadcastable(call.tensor(zero), x.shape, axis, block_size)._to(levels.dtype)
    # A range is halved by each bit that the stored type lacks.
    lacking = 8 * dtype.itemsize - int(stored.name.removeprefix("u").removeprefix("int"))
    return levels.maximum(int(dtype.min) >> lacking).minimum(int(dtype.max) >> lacking)._to(dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize(x: Tensor, *, call: Call) -> Quantised:
    """The standard's definition divides by zero when all elements are."""
    least, most = (x.min().minimum(0), x.max().maximum(0)) if x.numel() else (x.const(0, x.dtype),) * 2
    scale = most.eq(least).where(1, (most - least) / 255)
    zero = (-least / scale).clip(0, 255).round()._to(dtypes.uint8)
    return Quantised(quantize(x, scale, zero, call=call), scale, zero)


def _sums(call: Call, codes: Any, axes: tuple[int, ...]) -> Tensor:
    return call.prepared(lambda: call.tensor(codes).int().sum(axes, True), codes)


def _for_lines(call: Call, parameter: Any, is_of_rows: bool) -> Tensor:
    """A vector has one for each row of a left operand, or each column of a right one."""
    x = call.tensor(parameter)
    return x.reshape(()) if x.numel() == 1 else x.unsqueeze(-1) if is_of_rows and x.ndim == 1 else x


def _integer_product(call: Call, a: Quantised, b: Quantised, flips_a: bool = False, flips_b: bool = False) -> Tensor:
    """The bytes are multiplied as they are, which processors have instructions for. The zeros come after:
    `(a - p)(b - q) = ab - p Σb - q (Σa - k p)`."""
    left = call.tensor(a.codes).T if flips_a else call.tensor(a.codes)
    if is_known(b.codes) and b.codes.ndim == 2 and not flips_b:
        # Those instructions take neighbours along the summed axis.
        right = call.prepared(lambda: call.tensor(b.codes).T.contiguous(), b.codes).T
    else:
        right = call.tensor(b.codes).T if flips_b else call.tensor(b.codes)
    if min(left.ndim, right.ndim) < 2:
        left, right = (
            x.int() - call.tensor(own.zero).int() if own.has_zero else x.int() for x, own in ((left, a), (right, b))
        )
        return left @ right
    total, row_sums = left.int() @ right.int(), left.int().sum(-1, True)
    if a.has_zero:
        zero = _for_lines(call, a.zero, True).int()
        total = total - zero * (_sums(call, b.codes, (-1,)).T if flips_b else _sums(call, b.codes, (-2,)))
        row_sums = row_sums - zero * left.shape[-1]
    return total - _for_lines(call, b.zero, False).int() * row_sums if b.has_zero else total


def quantised_product(call: Call, a: Quantised, b: Quantised, flips_a: bool = False, flips_b: bool = False) -> Tensor:
    scale = _for_lines(call, a.scale, True).float() * _for_lines(call, b.scale, False).float()
    return _integer_product(call, a, b, flips_a, flips_b).float() * scale


def _integer_convolution(call: Call, x: Quantised, w: Quantised, *, group: int = 1, **windows: Any) -> Tensor:
    """As `_integer_product`. Padding is with the code for zero, and channels are stored last, to be neighbours."""
    image, filters = call.tensor(x.codes), call.tensor(w.codes)
    if is_known(w.codes):
        stored = call.prepared(lambda: call.tensor(w.codes)._move_axis(1, w.codes.ndim - 1).contiguous(), w.codes)
        filters = stored._move_axis(stored.ndim - 1, 1)
    at, trailing = Windows.of(windows, filters.shape[2:]), [1] * (image.ndim - 2)
    zero, widths = call.tensor(x.zero).reshape(()) if x.has_zero else None, at.widths(image.shape[2:])
    padded = image._pad_last(widths)
    if zero is not None and padded.shape != image.shape:
        padded = image.const_like(True, dtypes.bool)._pad_last(widths).where(padded, zero)
    if math.prod(at.kernel_shape) > 1 and filters.shape[1] > 1:
        padded = padded._move_axis(1, image.ndim - 1).contiguous()._move_axis(image.ndim - 1, 1)

    def slid(weight: Tensor) -> Tensor:
        return padded.int().conv2d(weight, None, group, at.strides, at.dilations)

    total = slid(filters.int())
    if zero is not None:
        total = total - zero.int() * _sums(call, w.codes, tuple(range(1, filters.ndim))).reshape(-1, *trailing)
    if w.has_zero:
        sums = slid(total.const(1, total.dtype)._expand((group, *filters.shape[1:])))
        sums = sums if zero is None else sums - zero.int() * math.prod(filters.shape[1:])
        for_each_filter = sums.repeat_interleave(len(filters) // group, 1)
        total = total - call.tensor(w.zero).int().reshape(-1, *trailing) * for_each_filter
    return total


def quantised_convolution(call: Call, x: Quantised, w: Quantised, bias: Any = None, **others: Any) -> Tensor:
    total = _integer_convolution(call, x, w, **others)
    total = total if bias is None else total + broadcastable(call.tensor(bias), total.shape, 1)
    return total.float() * (call.tensor(x.scale).reshape(()) * broadcastable(call.tensor(w.scale), total.shape, 1))


@operator("MatMulInteger")
def mat_mul_integer(a: Fixed, b: Fixed, a_zero: Fixed = None, b_zero: Fixed = None, *, call: Call) -> Tensor:
    return _integer_product(call, Quantised(a, None, a_zero), Quantised(b, None, b_zero))


@operator("ConvInteger", passes=[_integer_convolution, Windows])
def conv_integer(
    x: Fixed, w: Fixed, x_zero: Fixed = None, w_zero: Fixed = None, *, call: Call, **others: Any
) -> Tensor:
    return _integer_convolution(call, Quantised(x, None, x_zero), Quantised(w, None, w_zero), **others)


def _requantised(call: Call, y: Tensor, like: Any, scale: Any, zero: Any = None) -> Tensor:
    """Without a zero, it has the type of the codes `like`."""
    zero = np.zeros((), to_numpy_dtype(call.tensor(like).dtype)) if zero is None else zero
    return quantize(y, call.tensor(scale).float(), zero, call=call)


@operator("QLinearMatMul")
def q_linear_mat_mul(*inputs: Fixed, call: Call) -> Tensor:
    y = quantised_product(call, Quantised(*inputs[:3]), Quantised(*inputs[3:6]))
    return _requantised(call, y, inputs[0], *inputs[6:])


@operator("QLinearConv", passes=[_integer_convolution, Windows])
def q_linear_conv(*inputs: Fixed, call: Call, **others: Any) -> Tensor:
    y = quantised_convolution(call, Quantised(*inputs[:3]), Quantised(*inputs[3:6]), *inputs[8:], **others)
    return _requantised(call, y, inputs[0], *inputs[6:8])


@operator(MICROSOFT + "QGemm")
def q_gemm(*inputs: Fixed, alpha: float = 1.0, transA: int = 0, transB: int = 0, call: Call) -> Tensor:
    a, b, (bias, scale, zero) = Quantised(*inputs[:3]), Quantised(*inputs[3:6]), (*inputs[6:], None, None, None)[:3]
    total = _integer_product(call, a, b, bool(transA), bool(transB))
    total = total if bias is None else total + call.tensor(bias)
    y = total.float() * (call.tensor(a.scale) * call.tensor(b.scale) * alpha)
    return y if scale is None else _requantised(call, y, a.codes, scale, zero)


@operator(MICROSOFT + "MatMulIntegerToFloat")
def mat_mul_integer_to_float(
    a: Fixed,
    b: Fixed,
    a_scale: Fixed,
    b_scale: Fixed,
    a_zero: Fixed = None,
    b_zero: Fixed = None,
    bias: Tensor | None = None,
    *,
    call: Call,
) -> Tensor:
    y = quantised_product(call, Quantised(a, a_scale, a_zero), Quantised(b, b_scale, b_zero))
    return (y if bias is None else y + bias)._to(call.tensor(a_scale).dtype)


@operator(MICROSOFT + "DynamicQuantizeMatMul")
def dynamic_quantize_mat_mul(
    x: Tensor, b: Fixed, scale: Fixed, zero: Fixed = None, bias: Tensor | None = None, *, call: Call
) -> Tensor:
    y = quantised_product(call, dynamic_quantize(x, call=call), Quantised(b, scale, zero))
    return y if bias is None else y + bias


@operator(MICROSOFT + "QAttention", passes=ATTENTION_ATTRIBUTES)
def q_attention(
    x: Fixed,
    weight: Fixed,
    bias: Tensor,
    x_scale: Fixed,
    weight_scale: Fixed,
    mask: Tensor | None = None,
    x_zero: Fixed = None,
    weight_zero: Fixed = None,
    past: Tensor | None = None,
    *,
    call: Call,
    **others: Any,
) -> tuple[Tensor, Tensor]:
    projected = quantised_product(call, Quantised(x, x_scale, x_zero), Quantised(weight, weight_scale, weight_zero))
    return projected_attention(projected + bias, mask, past, None, **others)


@operator(MICROSOFT + "QLinearAdd", MICROSOFT + "QLinearMul")
def q_linear_binary(*inputs: Fixed, call: Call) -> Tensor:
    a, b = dequantize(*inputs[:3], call=call), dequantize(*inputs[3:6], call=call)
    return _requantised(call, a + b if call.node.kind.endswith("Add") else a * b, inputs[0], *inputs[6:])


@operator(MICROSOFT + "QLinearWhere")
def q_linear_where(condition: Tensor, *inputs: Fixed, call: Call) -> Tensor:
    chosen = condition.where(dequantize(*inputs[:3], call=call), dequantize(*inputs[3:6], call=call))
    return _requantised(call, chosen, inputs[0], *inputs[6:])


@operator(MICROSOFT + "QLinearConcat")
def q_linear_concat(scale: Fixed, zero: Fixed, *inputs: Fixed, axis: int, call: Call) -> Tensor:
    parts = [dequantize(*inputs[at : at + 3], call=call) for at in range(0, len(inputs), 3)]
    return _requantised(call, Tensor.cat(*parts, dim=axis), inputs[0], scale, zero)


def _through(
    function: Callable[[Tensor], Tensor], inputs: tuple[Any, ...], call: Call, channels_last: int = 0
) -> Tensor:
    """`inputs` are the codes, their scale and zero, and those of the result."""
    x = dequantize(*inputs[:3], call=call)
    y = function(x._move_axis(x.ndim - 1, 1))._move_axis(1, x.ndim - 1) if channels_last else function(x)
    return _requantised(call, y, inputs[0], *inputs[3:])


@operator(MICROSOFT + "QLinearSigmoid")
def q_linear_sigmoid(*inputs: Fixed, call: Call) -> Tensor:
    return _through(Tensor.sigmoid, inputs, call)


@operator(MICROSOFT + "QLinearLeakyRelu")
def q_linear_leaky_relu(*inputs: Fixed, alpha: float = 0.01, call: Call) -> Tensor:
    return _through(lambda x: x.leaky_relu(alpha), inputs, call)


@operator(MICROSOFT + "QLinearSoftmax")
def q_linear_softmax(*inputs: Fixed, opset: int, axis: int = -1, call: Call) -> Tensor:
    return _through(
        lambda x: flatten(x, axis=axis).softmax().reshape(x.shape) if opset < 13 else x.softmax(axis), inputs, call
    )


@operator(MICROSOFT + "QLinearGlobalAveragePool")
def q_linear_global_average_pool(*inputs: Fixed, channels_last: int = 0, call: Call) -> Tensor:
    return _through(global_average_pool, inputs, call, channels_last)


@operator(MICROSOFT + "QLinearAveragePool", passes=[average_pool, Windows])
def q_linear_average_pool(*inputs: Fixed, channels_last: int = 0, call: Call, **others: Any) -> Tensor:
    return _through(lambda x: average_pool(x, **others), inputs, call, channels_last)
