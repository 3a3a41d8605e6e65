"""RNN, GRU and LSTM. Each is a `scan` over time, after one large product for the inputs' share of its gates."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...tensor import Tensor
from ...transforms.control import scan
from .elementwise import ACTIVATIONS, activated
from .quantised import Quantised, dynamic_quantize, quantised_product
from .table import MICROSOFT, Call, Fixed, operator, supported

Activation = Callable[[Tensor], Tensor]
# From a direction's number, the inputs' share of the gates and the state, to the next state.
Step = Callable[[int, Tensor, list[Tensor]], list[Tensor]]
# From a direction's number and some rows, to their product with its weights.
Product = Callable[[int, Tensor], Tensor]


@dataclass(kw_only=True)
class Layer:
    """The attributes that the three share."""

    hidden_size: int = 0
    direction: str = "forward"
    layout: int = 0
    clip: float | None = None
    activations: Sequence[str] = ()
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()

    @property
    def reversals(self) -> list[bool]:
        choices = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
        return choices[supported("direction", self.direction, *choices)]

    def functions(self, *defaults: str) -> list[list[Activation]]:
        """For each direction. Each activation that has parameters takes the next of those given."""
        given, functions = (iter(self.activation_alpha), iter(self.activation_beta)), list[Activation]()
        for name in self.activations or defaults * 2:
            own = ACTIVATIONS[supported("activation", name.lower(), *ACTIVATIONS)][1]
            functions.append(functools.partial(activated, name=name, parameters=list(map(next, given, own))))
        return [functions[at : at + len(defaults)] for at in range(0, len(functions), len(defaults))]

    def clipped(self, x: Tensor) -> Tensor:
        return x if self.clip is None else x.clip(-self.clip, self.clip)

    def run(
        self,
        x: Tensor,
        project: Product,
        step: Step,
        width: int,
        starts: Sequence[Tensor | None],
        lengths: Tensor | None,
    ) -> tuple[Tensor, ...]:
        """The outputs, and each part of the last state."""
        dtype, x = x.dtype, (x.transpose(0, 1) if self.layout else x)._widened()
        zeros = x.const(0, x.dtype)._expand((len(self.reversals), x.shape[1], width))
        firsts = [
            zeros if each is None else (each.transpose(0, 1) if self.layout else each)._widened() for each in starts
        ]
        is_real = None if lengths is None else x._positions_along(0) < lengths.unsqueeze(-1)

        def trip(way: int, old: list[Tensor], row: tuple[Tensor, Tensor | None]) -> tuple[list[Tensor], Tensor]:
            new, counts = step(way, row[0], old), row[1]
            if counts is None:
                return new, new[0]
            return [counts.where(*pair) for pair in zip(new, old)], counts.where(new[0], 0)

        ways = [
            scan(
                functools.partial(trip, way),
                [each[way] for each in firsts],
                (project(way, x), is_real),
                reverse=is_reversed,
            )
            for way, is_reversed in enumerate(self.reversals)
        ]
        outputs = Tensor.stack(*(each for _, each in ways), dim=1)
        lasts = [Tensor.stack(*each) for each in zip(*(state for state, _ in ways))]
        if lengths is not None:
            lasts = [(lengths.unsqueeze(-1) > 0).where(each, 0) for each in lasts]
        if self.layout:
            outputs, lasts = outputs._move_axis(2, 0), [each.transpose(0, 1) for each in lasts]
        return tuple(each._to(dtype) for each in (outputs, *lasts))


def _by(weights: Tensor) -> Product:
    return lambda way, x: x @ weights[way].T


def _with_both_biases(product: Product, biases: Tensor | None) -> Product:
    return product if biases is None else lambda way, x: product(way, x) + biases[way].reshape(2, -1).sum(0)


@operator("RNN", passes=[Layer])
def rnn(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    layer = Layer(**attributes)
    functions = layer.functions("Tanh")

    def step(way: int, from_input: Tensor, state: list[Tensor]) -> list[Tensor]:
        return [functions[way][0](layer.clipped(from_input + state[0] @ recurrence[way].T))]

    return layer.run(x, _with_both_biases(_by(weights), biases), step, recurrence.shape[2], [hidden], lengths)


@operator("GRU", passes=[Layer])
def gru(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    layer, width = Layer(**attributes), recurrence.shape[2]
    functions = layer.functions("Sigmoid", "Tanh")
    biases = x.const(0, x.dtype)._expand((2, 6 * width)) if biases is None else biases
    input_biases, hidden_biases = biases.chunk(2, 1)

    def step(way: int, from_input: Tensor, state: list[Tensor]) -> list[Tensor]:
        (gate, squash), old = functions[way], state[0]

        def recalled(rows: Tensor, part: slice) -> Tensor:
            return rows @ recurrence[way, part].T + hidden_biases[way, part]

        gates, candidates = slice(2 * width), slice(2 * width, None)
        from_hidden = recalled(old, slice(None) if linear_before_reset else gates)
        keep, reset = gate(layer.clipped(from_input[:, gates] + from_hidden[:, gates])).chunk(2, -1)
        memory = reset * from_hidden[:, candidates] if linear_before_reset else recalled(reset * old, candidates)
        new = squash(layer.clipped(from_input[:, candidates] + memory))
        return [new + keep * (old - new)]

    return layer.run(x, lambda way, rows: rows @ weights[way].T + input_biases[way], step, width, [hidden], lengths)


def _lstm(
    x: Tensor,
    project: Product,
    recall: Product,
    width: int,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    layer = Layer(**attributes)
    functions = layer.functions("Sigmoid", "Tanh", "Tanh")

    def step(way: int, from_input: Tensor, state: list[Tensor]) -> list[Tensor]:
        gate, squash, show = functions[way]
        *gates, candidate = (from_input + recall(way, state[0])).chunk(4, -1)

        def opened(which: int, seen: Tensor) -> Tensor:
            """The input, output or forget gate."""
            peep = 0 if peepholes is None else peepholes[way].chunk(3)[which] * seen
            return gate(layer.clipped(gates[which] + peep))

        admitted = opened(0, state[1])
        kept = 1 - admitted if input_forget else opened(2, state[1])
        new = kept * state[1] + admitted * squash(layer.clipped(candidate))
        return [opened(1, new) * show(new), new]

    return layer.run(x, _with_both_biases(project, biases), step, width, [hidden, cell], lengths)


@operator("LSTM", passes=[_lstm, Layer])
def lstm(x: Tensor, weights: Tensor, recurrence: Tensor, *rest: Tensor, **attributes: Any) -> tuple[Tensor, ...]:
    return _lstm(x, _by(weights), _by(recurrence), recurrence.shape[2], *rest, **attributes)


@operator(MICROSOFT + "DynamicQuantizeLSTM", passes=[_lstm, Layer])
def dynamic_quantize_lstm(x: Tensor, *inputs: Fixed, call: Call, **attributes: Any) -> tuple[Tensor, ...]:
    weights, recurrence, *rest = map(call.tensor, inputs)

    def by(*matrix: Tensor) -> Product:
        return lambda way, rows: quantised_product(
            call, dynamic_quantize(rows, call=call), Quantised(*(each[way] for each in matrix))
        )

    return _lstm(x, by(weights, *rest[5:7]), by(recurrence, *rest[7:9]), recurrence.shape[1], *rest[:5], **attributes)
