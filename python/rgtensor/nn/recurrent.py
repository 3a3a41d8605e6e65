"""Recurrent layers over whole sequences. Their weights have PyTorch's names, order and shapes."""

from __future__ import annotations

from typing import Any, ClassVar

from ..dtype import least_upper_dtype
from ..operations.arguments import require_fixed
from ..tensor import Tensor
from ..transforms.control import scan
from .layers import initial_weight, lstm_state
from .state import get_parameters


class _Recurrent:
    _GATES: ClassVar[int]
    _STATES: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        if min(hidden_size, num_layers) < 1:
            raise ValueError(f"{type(self).__name__}: cannot have {num_layers} layers of size {hidden_size}")
        self.input_size, self.hidden_size, self.num_layers, self.bias = input_size, hidden_size, num_layers, bias
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        for layer in range(num_layers):
            inputs = hidden_size * (1 + bidirectional) if layer else input_size
            row_shapes: dict[str, list[int]] = {"weight_ih": [inputs], "weight_hh": [hidden_size]}
            if bias:
                row_shapes |= {"bias_ih": [], "bias_hh": []}
            for suffix in self._suffixes(layer):
                for name, shape in row_shapes.items():
                    setattr(self, name + suffix, initial_weight(hidden_size, self._GATES * hidden_size, *shape))

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _next(self, from_input: Tensor, from_hidden: Tensor, state: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError

    def _projected(self, x: Tensor, name: str) -> Tensor:
        return x.linear(getattr(self, f"weight_{name}").T, getattr(self, f"bias_{name}", None))._to(x.dtype)

    def _direction(self, x: Tensor, state: list[Tensor], suffix: str, is_real: Tensor | None) -> tuple[Any, Tensor]:
        def step(old: list[Tensor], row: tuple[Tensor, Tensor | None]) -> tuple[list[Tensor], Tensor]:
            from_input, is_real_step = row
            new = self._next(from_input, self._projected(old[0], f"hh{suffix}"), old)
            if is_real_step is None:
                return new, new[0]
            return [is_real_step.where(*pair) for pair in zip(new, old)], is_real_step.where(new[0], 0)

        # The inputs' share of the gates is one large product, outside the loop.
        return scan(step, state, (self._projected(x, f"ih{suffix}"), is_real), reverse=suffix.endswith("reverse"))

    def _run(self, x: Tensor, state: list[Tensor] | None, lengths: Any) -> tuple[Tensor, list[Tensor]]:
        name, count = type(self).__name__, self.num_layers * (1 + self.bidirectional)
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size:
            raise ValueError(f"{name}: expected sequences of {self.input_size} features, not the shape {x.shape}")
        require_fixed(name, "a weight's shape", [size for each in get_parameters(self) for size in each.shape])
        is_transposed = self.batch_first and x.ndim == 3
        # A half type is rounded to once, at the end.
        dtype = least_upper_dtype(x.dtype, vars(self)["weight_ih_l0"].dtype)
        x = (x.transpose(0, 1) if is_transposed else x).cast(dtype)._widened()
        shape = (count, *x.shape[1:-1], self.hidden_size)
        state = [x.const(0, x.dtype)._expand(shape)] * self._STATES if state is None else state
        if [each.shape for each in state] != [shape] * self._STATES:
            raise ValueError(f"{name}: expected a state of shape {shape}, not {[each.shape for each in state]}")
        if lengths is not None and (lengths := x._value(lengths)).shape != x.shape[1:-1]:
            raise ValueError(f"{name}: expected a length for each sequence, not the shape {lengths.shape}")
        is_real = None if lengths is None else x._positions_along(0) < lengths.unsqueeze(-1)
        finals: list[list[Tensor]] = []
        for layer in range(self.num_layers):
            x, outputs = x.dropout(self.dropout) if layer else x, []
            for suffix in self._suffixes(layer):
                final, output = self._direction(x, [each[len(finals)]._to(x.dtype) for each in state], suffix, is_real)
                finals.append(final)
                outputs.append(output)
            x = Tensor.cat(*outputs, dim=-1)
        x = x.transpose(0, 1) if is_transposed else x
        return x._to(dtype), [Tensor.stack(*each)._to(dtype) for each in zip(*finals)]


class LSTM(_Recurrent):
    """Long short-term memory over `(length, batch, input_size)`. Gives the outputs, and the last `(hidden, cell)` of
    each layer and direction. With `lengths`, each sequence ends there, and its later outputs are zeros.

    >>> outputs, (hidden, cell) = nn.LSTM(3, 5, num_layers=2)(Tensor.ones(7, 4, 3))
    >>> outputs.shape, hidden.shape
    ((7, 4, 5), (2, 4, 5))
    """

    _GATES, _STATES = 4, 2

    def _next(self, from_input: Tensor, from_hidden: Tensor, state: list[Tensor]) -> list[Tensor]:
        return list(lstm_state(from_input + from_hidden, state[1]))

    def __call__(
        self, x: Tensor, hx: tuple[Tensor, Tensor] | None = None, lengths: Any = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        outputs, (hidden, cell) = self._run(x, None if hx is None else list(hx), lengths)
        return outputs, (hidden, cell)


class GRU(_Recurrent):
    """Gated recurrent units, called as `LSTM` is. The state is one tensor.

    >>> [each.shape for each in nn.GRU(3, 5, bidirectional=True)(Tensor.ones(7, 4, 3))]
    [(7, 4, 10), (2, 4, 5)]
    """

    _GATES, _STATES = 3, 1

    def _next(self, from_input: Tensor, from_hidden: Tensor, state: list[Tensor]) -> list[Tensor]:
        (reset, keep, candidate), recalled = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
        new = (candidate + (reset + recalled[0]).sigmoid() * recalled[2]).tanh()
        return [new + (keep + recalled[1]).sigmoid() * (state[0] - new)]

    def __call__(self, x: Tensor, hx: Tensor | None = None, lengths: Any = None) -> tuple[Tensor, Tensor]:
        outputs, (hidden,) = self._run(x, None if hx is None else [hx], lengths)
        return outputs, hidden
