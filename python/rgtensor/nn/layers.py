"""Layers that mix their inputs by learned weights."""

from __future__ import annotations

import math

from ..dtype import dtypes, least_upper_dtype, sum_acc_dtype
from ..operations.arguments import Sizes, kernel_sizes, per_axis
from ..tensor import Tensor


def initial_weight(fan_in: int, *shape: int) -> Tensor:
    bound = 1 / math.sqrt(max(fan_in, 1))
    return Tensor.uniform(shape, low=-bound, high=bound)


class Linear:
    """`x @ weight.T + bias`.

    >>> nn.Linear(3, 5)(Tensor.ones(2, 3)).shape
    (2, 5)
    """

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.weight = initial_weight(in_features, out_features, in_features)
        self.bias = initial_weight(in_features, out_features) if bias else None

    def __call__(self, x: Tensor) -> Tensor:
        return x.linear(self.weight._permute((1, 0)), self.bias)


class _Convolution:
    def __init__(
        self, kernel_size: Sizes, stride: Sizes, padding: Sizes | str, dilation: Sizes, groups: int, *channels: int
    ) -> None:
        if groups < 1 or any(count % groups for count in channels):
            raise ValueError(f"{type(self).__name__}: {channels} channels do not divide into {groups} groups")
        self.kernel_size = kernel_sizes(kernel_size)
        self.stride, self.dilation, self.groups = stride, dilation, groups
        self.padding = self._named_padding(padding) if isinstance(padding, str) else padding

    def _named_padding(self, name: str) -> tuple[int, ...]:
        rank = len(self.kernel_size)
        if name.lower() != "same" or set(per_axis("stride", self.stride, rank)) != {1}:
            raise ValueError(
                f"padding must be numbers, or 'same' with stride 1; not {name!r} with stride {self.stride}"
            )
        totals = [(size - 1) * step for size, step in zip(self.kernel_size, per_axis("dilation", self.dilation, rank))]
        return tuple(width for total in reversed(totals) for width in (total // 2, total - total // 2))


class Conv2d(_Convolution):
    """`Tensor.conv2d` with a learned weight and bias. The kernel's length sets the number of spatial axes.

    >>> nn.Conv2d(1, 4, 3, padding="same")(Tensor.ones(2, 1, 8, 8)).shape
    (2, 4, 8, 8)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, groups, in_channels, out_channels)
        fan_in = in_channels * math.prod(self.kernel_size)
        self.weight = initial_weight(fan_in, out_channels, in_channels // groups, *self.kernel_size)
        self.bias = initial_weight(fan_in, out_channels) if bias else None

    def __call__(self, x: Tensor) -> Tensor:
        return x.conv2d(self.weight, self.bias, self.groups, self.stride, self.dilation, self.padding)


class ConvTranspose2d(_Convolution):
    """`Tensor.conv_transpose2d` with a learned weight and bias.

    >>> nn.ConvTranspose2d(4, 1, 2, stride=2)(Tensor.ones(2, 4, 8, 8)).shape
    (2, 1, 16, 16)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, groups, in_channels, out_channels)
        fan_in = in_channels * math.prod(self.kernel_size)
        self.weight = initial_weight(fan_in, in_channels, out_channels // groups, *self.kernel_size)
        self.bias = initial_weight(fan_in, out_channels) if bias else None
        self.output_padding = output_padding

    def __call__(self, x: Tensor) -> Tensor:
        return x.conv_transpose2d(
            self.weight, self.bias, self.groups, self.stride, self.dilation, self.padding, self.output_padding
        )


def Conv1d(
    in_channels: int,
    out_channels: int,
    kernel_size: int,
    stride: int = 1,
    padding: Sizes | str = 0,
    dilation: int = 1,
    groups: int = 1,
    bias: bool = True,
) -> Conv2d:
    """`Conv2d` over one spatial axis.

    >>> nn.Conv1d(1, 4, 3)(Tensor.ones(2, 1, 8)).shape
    (2, 4, 6)
    """
    return Conv2d(in_channels, out_channels, (kernel_size,), stride, padding, dilation, groups, bias)


def ConvTranspose1d(
    in_channels: int,
    out_channels: int,
    kernel_size: int,
    stride: int = 1,
    padding: Sizes = 0,
    output_padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
    bias: bool = True,
) -> ConvTranspose2d:
    """`ConvTranspose2d` over one spatial axis.

    >>> nn.ConvTranspose1d(4, 1, 3)(Tensor.ones(2, 4, 6)).shape
    (2, 1, 8)
    """
    kernel = (kernel_size,)
    return ConvTranspose2d(in_channels, out_channels, kernel, stride, padding, output_padding, dilation, groups, bias)


class Embedding:
    """A learned row for each integer. One that is negative or beyond the table gives zeros.

    >>> nn.Embedding(10, 4)(Tensor([[1, 2, 3]])).shape
    (1, 3, 4)
    """

    def __init__(self, vocab_size: int, embed_size: int) -> None:
        self.weight = Tensor.glorot_uniform(vocab_size, embed_size)

    def __call__(self, idx: Tensor) -> Tensor:
        if not dtypes.is_int(idx.dtype):
            raise TypeError(f"Embedding: indices must be integers, not {idx.dtype.name}")
        return self.weight._apply("gather", None, idx)


class LSTMCell:
    """One step of a long short-term memory, from an input and the last `(hidden, cell)` state to the next.

    >>> [state.shape for state in nn.LSTMCell(3, 5)(Tensor.ones(2, 3))]
    [(2, 5), (2, 5)]
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        self.weight_ih = initial_weight(hidden_size, 4 * hidden_size, input_size)
        self.weight_hh = initial_weight(hidden_size, 4 * hidden_size, hidden_size)
        self.bias_ih = Tensor.zeros(4 * hidden_size) if bias else None
        self.bias_hh = Tensor.zeros(4 * hidden_size) if bias else None

    def __call__(self, x: Tensor, hc: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        if x.shape[-1:] != self.weight_ih.shape[1:] or (hc and hc[1].shape[-1:] != (self.weight_hh.shape[0] // 4,)):
            shapes = ", ".join(str(each.shape) for each in (x, *(hc or ()), self.weight_ih, self.weight_hh))
            raise ValueError(f"LSTMCell: the input, the state and the weights, of shapes {shapes}, do not agree")
        zeros = x.const(0, x.dtype)._expand((*x.shape[:-1], self.weight_hh.shape[1]))
        hidden, cell = hc or (zeros, zeros)
        biases = [bias for bias in (self.bias_ih, self.bias_hh) if bias is not None]
        dtype = least_upper_dtype(*(each.dtype for each in (x, hidden, cell, self.weight_ih, self.weight_hh, *biases)))
        wide = sum_acc_dtype(dtype)
        gates = x.linear(self.weight_ih.T, self.bias_ih, wide) + hidden.linear(self.weight_hh.T, self.bias_hh, wide)
        hidden, cell = lstm_state(gates, cell)
        return hidden._to(dtype), cell._to(dtype)


def lstm_state(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    admit, keep, candidate, reveal = gates.chunk(4, -1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return reveal.sigmoid() * cell.tanh(), cell
