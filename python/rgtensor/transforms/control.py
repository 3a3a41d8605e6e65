"""Loops whose body is traced and planned once, however many times it runs."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from .. import _native
from ..dtype import dtypes, index_dtype, least_upper_dtype
from ..tensor import Tensor
from ..uop.node import UOp
from . import trees
from .bodies import trace_body

_UNBOUNDED = 1 << 62


class _Loop:
    """`step(carry, row)` gives the next carry, what to stack, and whether to go on or `None`."""

    def __init__(self, name: str, step: Callable[[Any, Any], tuple[Any, Any, Any]], init: Any, xs: Any) -> None:
        self.name, self.step = name, step
        leaves: list[Any] = []
        self.carry_structure = trees.take_apart(init, leaves, trees.is_numeric)
        self.starts = [trees.as_tensor(leaf).uop for leaf in leaves]
        self.numbers = [leaf if type(leaf) in (bool, int, float, complex) else None for leaf in leaves]
        arrays, self.row_structure = trees.flatten(xs)
        self.arrays = [array.uop for array in arrays]
        if not all(array.ndim for array in self.arrays):
            raise ValueError(f"{name}: each array in xs needs an axis to loop over")
        self.rows = [_native.placeholder(array, 1) for array in self.arrays]

    def _trip(self) -> list[UOp]:
        self.carries = [_native.placeholder(start, 0) for start in self.starts]
        carry, row = (
            trees.rebuild(structure, map(Tensor, leaves))
            for structure, leaves in ((self.carry_structure, self.carries), (self.row_structure, self.rows))
        )
        carry, output, proceed = self.step(carry, row)
        outputs, self.output_structure = trees.flatten(output)
        self.has_condition = proceed is not None
        carried = trees.leaves_like(self.carry_structure, carry, f"{self.name}'s carry")
        return [tensor.uop for tensor in carried + outputs + [proceed] * self.has_condition]

    def _widen_numbers(self, carried: list[UOp]) -> bool:
        """A Python number in `init` takes the dtype that the body gives it. Returns whether any has changed."""
        before = self.starts
        self.starts = [
            UOp.const(number, value.dtype).to(start.device)
            if number is not None and _can_become(start, value)
            else start
            for start, value, number in zip(before, carried, self.numbers)
        ]
        return self.starts != before

    def run(self, trips: int, reverse: bool = False) -> tuple[Any, Any]:
        body = trace_body(self._trip)
        for _ in self.starts:
            if not self._widen_numbers(body.roots):
                break
            body = trace_body(self._trip)
        carried, stacked = body.roots[: len(self.starts)], body.roots[len(self.starts) :]
        proceed = stacked.pop() if self.has_condition else None
        for start, value in zip(self.starts, carried):
            if (start.shape, start.dtype) != (value.shape, value.dtype):
                raise TypeError(
                    f"{self.name}: a carry goes in as {start.dtype.name} {start.shape} and comes out as "
                    f"{value.dtype.name} {value.shape}; make init match what the body returns"
                )
        bindings = list(zip(self.carries, self.starts))
        if body.counter is not None:
            bindings.append((body.counter, body.counter.const_like(0)))
            carried.append(body.counter + body.draws)
        form = (carried, stacked, len(self.rows), reverse, proceed, trips)
        results = _native.looped(form, [*bindings, *zip(self.rows, self.arrays)]) if carried or stacked else []
        return (
            trees.rebuild(self.carry_structure, map(Tensor, results)),
            trees.rebuild(self.output_structure, map(Tensor, results[len(carried) :])),
        )


def _can_become(number: UOp, value: UOp) -> bool:
    is_wider = number.dtype.kind == value.dtype.kind or least_upper_dtype(number.dtype, value.dtype) is value.dtype
    return is_wider and number.dtype is not value.dtype


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any = None, length: Any = None, reverse: bool = False
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each row `x` of `xs`, and returns the last carry and the stacked `y`s.

    >>> total, running = scan(lambda total, x: (total + x, total + x), 0, Tensor([1, 2, 3]))
    >>> total.item(), running.tolist()
    (6, [1, 3, 6])
    """

    def step(carry: Any, row: Any) -> tuple[Any, Any, None]:
        if not isinstance(result := f(carry, row), tuple | list) or len(result) != 2:
            raise TypeError("scan: the function must return a pair (carry, y)")
        return result[0], result[1], None

    loop = _Loop("scan", step, init, xs)
    lengths = {int(array.shape[0]) for array in loop.arrays} | ({int(length)} if length is not None else set())
    if len(lengths) != 1 or min(lengths) < 0:
        raise ValueError(f"scan: xs and length must give one number of trips, not {sorted(lengths)}")
    (trips,) = lengths
    loop.arrays = [array._narrow(0, 0, trips) for array in loop.arrays]
    return loop.run(trips, reverse)


def _bound(bound: Any) -> Any:
    """An int, or a tensor if its value is not known yet."""
    if isinstance(bound, (*trees.ARRAYS, UOp)):
        tensor = trees.as_tensor(bound)
        if tensor.ndim or not dtypes.is_int(tensor.dtype):
            raise TypeError(f"fori_loop: a bound must be an integer with no axes, not {tensor!r}")
        return tensor if _native.is_traced(tensor) or (isinstance(bound, UOp) and _native.is_tracing()) else int(tensor)
    return operator.index(bound)


def fori_loop(lower: Any, upper: Any, body: Callable[[Tensor, Any], Any], init: Any) -> Any:
    """Runs `value = body(i, value)` for each `i` from `lower` up to `upper`, and returns the last value.

    A bound may be traced, but such a loop has no gradient.

    >>> fori_loop(1, 5, lambda i, product: product * i, 1).item()
    24
    """
    bounds = _bound(lower), _bound(upper)
    dtype = least_upper_dtype(*(index_dtype(abs(end)) if isinstance(end, int) else end.dtype for end in bounds))
    first, last = (Tensor(end, dtype=least_upper_dtype(dtype, dtypes.int32)) for end in bounds)

    def step(carry: Any, _: None) -> tuple[Any, None, None]:
        return (carry[0] + 1, body(carry[0]._new(), carry[1])), None, None

    def guarded_step(carry: Any, _: None) -> tuple[Any, None, Tensor]:
        # The first trip always runs, and under vmap so does every trip that any example needs.
        is_due, (before, structure) = carry[0] < last, trees.flatten(carry)
        before = [tensor._new() for tensor in before]
        after = trees.leaves_like(structure, step(carry, None)[0], "fori_loop's carry")
        kept = [
            is_due.where(new, old) if (new.shape, new.dtype) == (old.shape, old.dtype) else new
            for new, old in zip(after, before)
        ]
        return trees.rebuild(structure, iter(kept)), None, kept[0] < last

    if all(isinstance(end, int) for end in bounds):
        return _Loop("fori_loop", step, (first, init), None).run(max(bounds[1] - bounds[0], 0))[0][1]
    return _Loop("fori_loop", guarded_step, (first, init), None).run(_UNBOUNDED)[0][1]
