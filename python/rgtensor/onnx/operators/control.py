"""Branches and loops. Those that are short and settled by shapes become part of the trace. The others run between
stages, with their bodies jitted."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...dtype import dtypes
from ...tensor import Tensor
from ..graph import Graph
from .table import Call, Either, operator

_MAX_UNROLLED = 16


@operator("If")
def if_(condition: Either, *, then_branch: Graph, else_branch: Graph, call: Call) -> tuple[Any, ...]:
    return tuple(call.run(then_branch if call.read(condition).item() else else_branch, []))


def _stacked(call: Call, body: Graph, position: int, rows: Sequence[Any], axis: int = 0) -> Tensor:
    if rows:
        return Tensor.stack(*map(call.tensor, rows), dim=axis)
    # Only its declaration can tell the shape of what no trip has made.
    sizes, dtype = body.declared[position]
    return Tensor.const(0, dtype or dtypes.float32)._expand((0, *sizes))._move_axis(0, axis % (1 + len(sizes)))


@operator("Loop")
def loop(limit: Either = None, condition: Either = None, *carried: Either, body: Graph, call: Call) -> tuple[Any, ...]:
    trips = None if limit is None else call.read(limit).item()
    is_short = trips is not None and trips <= _MAX_UNROLLED
    if not is_short:
        call.leave_trace()
    flag, state = np.array(True) if condition is None else condition, list(carried)
    rows: list[list[Any]] = [[] for _ in body.outputs[1 + len(state) :]]
    for trip in itertools.count() if trips is None else range(trips):
        if not call.read(flag).item():
            break
        # A body that is jitted would be traced again for each number that it knew.
        count = Tensor(np.int64(trip), call.device) if call.is_between_stages else np.array(trip, np.int64)
        flag, *results = call.run(body, [count, np.ones(flag.shape, bool), *state])
        state = results[: len(state)]
        for own, row in zip(rows, results[len(state) :]):
            own.append(row)
    return *state, *(_stacked(call, body, at, own) for at, own in enumerate(rows, 1 + len(state)))


@operator("Scan")
def scan(
    *inputs: Tensor,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    call: Call,
) -> tuple[Any, ...]:
    if call.node.version < 9:
        raise NotImplementedError("the Scan of opset 8 is not supported")
    state: list[Any] = list(inputs[:-num_scan_inputs])
    zeros, arrays = [0] * (len(inputs) + len(body.outputs)), list[Tensor]()
    scanned = inputs[-num_scan_inputs:]
    for x, axis, is_reversed in zip(scanned, scan_input_axes or zeros, scan_input_directions or zeros):
        arrays.append((x.flip(axis) if is_reversed else x)._move_axis(axis % x.ndim, 0))
    if len(arrays[0]) > _MAX_UNROLLED:
        call.leave_trace()
    rows: list[list[Any]] = [[] for _ in body.outputs[len(state) :]]
    for slices in zip(*arrays, strict=True):
        results = call.run(body, [*state, *slices])
        state = results[: len(state)]
        for own, row in zip(rows, results[len(state) :]):
            own.append(row)
    outputs = enumerate(zip(rows, scan_output_axes or zeros, scan_output_directions or zeros), len(state))
    return *state, *(_stacked(call, body, at, own[:: -1 if back else 1], axis) for at, (own, axis, back) in outputs)


@operator("SequenceMap")
def sequence_map(*inputs: Either, body: Graph, call: Call) -> tuple[list[Tensor], ...]:
    trips = [call.run(body, [x[at] if isinstance(x, list) else x for x in inputs]) for at in range(len(inputs[0]))]
    return tuple([call.tensor(results[at]) for results in trips] for at in range(len(body.outputs)))
