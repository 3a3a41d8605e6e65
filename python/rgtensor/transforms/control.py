"""Loops and branches, whose bodies are traced and planned once, however many times they run."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from .. import _native
from ..dtype import dtypes, index_dtype, least_upper_dtype
from ..operations.loops import LoopArg
from ..tensor import Tensor
from ..uop.node import UOp
from . import trees
from .bodies import trace_body

_UNBOUNDED = 1 << 62
_NUMBERS = (bool, int, float, complex)


class _Loop:
    """`step(carry, row)` gives the next carry, and what to stack. `guard(carry)` tells whether a trip is to run."""

    def __init__(
        self,
        name: str,
        step: Callable[[Any, Any], tuple[Any, Any]],
        init: Any,
        xs: Any = None,
        guard: Callable[[Any], Any] | None = None,
    ) -> None:
        self.name, self.step, self.guard = name, step, guard
        leaves: list[Any] = []
        self.carry_structure = trees.take_apart(init, leaves, trees.is_numeric)
        self.starts = [trees.as_tensor(leaf).uop for leaf in leaves]
        self.numbers = [leaf if type(leaf) in _NUMBERS else None for leaf in leaves]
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
        carry, output = self.step(carry, row)
        outputs, self.output_structure = trees.flatten(output)
        carried = [tensor.uop for tensor in trees.leaves_like(self.carry_structure, carry, f"{self.name}'s carry")]
        return carried + [tensor.uop for tensor in outputs] + self._flags(carried)

    def _flags(self, carried: list[UOp]) -> list[UOp]:
        """The guard's answer, if there is a guard."""
        if self.guard is None:
            return []
        return [_flag(self.name, self.guard(trees.rebuild(self.carry_structure, map(Tensor, carried))))]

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
        flags = [] if self.guard is None else [stacked.pop()]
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
        bindings = [(_native.placeholder(flag, 0), flag) for flag in self._flags(self.starts)] + bindings
        arg = LoopArg(flags + carried, stacked, len(self.rows), reverse, max_trips=trips, is_guarded=bool(flags))
        results = _native.looped(arg, [*bindings, *zip(self.rows, self.arrays)], None) if carried or stacked else []
        return (
            trees.rebuild(self.carry_structure, map(Tensor, results[len(flags) :])),
            trees.rebuild(self.output_structure, map(Tensor, results[len(flags) + len(carried) :])),
        )


def _flag(name: str, condition: Any) -> UOp:
    if not (trees.is_numeric(condition) or isinstance(condition, UOp)) or (flag := trees.as_tensor(condition).uop).ndim:
        raise TypeError(f"{name}: a condition must be one value with no axes, not {condition!r}; use any() or all()")
    return flag._to(dtypes.bool)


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

    def step(carry: Any, row: Any) -> tuple[Any, Any]:
        if not isinstance(result := f(carry, row), tuple | list) or len(result) != 2:
            raise TypeError("scan: the function must return a pair (carry, y)")
        return result[0], result[1]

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

    def step(carry: Any, _: None) -> tuple[Any, None]:
        return (carry[0] + 1, body(carry[0]._new(), carry[1])), None

    if all(isinstance(end, int) for end in bounds):
        return _Loop("fori_loop", step, (first, init)).run(max(bounds[1] - bounds[0], 0))[0][1]
    return _Loop("fori_loop", step, (first, init), guard=lambda carry: carry[0] < last).run(_UNBOUNDED)[0][1]


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """Runs `value = body_fun(value)` for as long as `cond_fun(value)` holds, and returns the last value. It has no
    gradient.

    >>> while_loop(lambda x: x < 100, lambda x: x * 3, Tensor(1)).item()
    243
    """
    return _Loop("while_loop", lambda value, _: (body_fun(value), None), init_val, guard=cond_fun).run(_UNBOUNDED)[0]


class _Branch:
    def __init__(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> None:
        def apply() -> list[UOp]:
            given, structure = trees.flatten(operands)
            self.leaves: list[Any] = []
            result = function(*trees.rebuild(structure, (tensor._new() for tensor in given)))
            self.structure = trees.take_apart(result, self.leaves, trees.is_numeric)
            return [trees.as_tensor(leaf).uop for leaf in self.leaves]

        body = trace_body(apply)
        first_draw = {} if body.counter is None else {body.counter: body.counter.const_like(0)}
        self.results = list(UOp.sink(*body.roots).substitute(first_draw).src)

    def like(self, other: _Branch) -> list[UOp]:
        """Its results, with each Python number in the dtype of the other's."""
        takes_dtype = (
            type(own) in _NUMBERS and type(theirs) not in _NUMBERS for own, theirs in zip(self.leaves, other.leaves)
        )
        return [
            UOp.const(leaf, theirs.dtype) if is_number and _can_become(own, theirs) else own
            for leaf, own, theirs, is_number in zip(self.leaves, self.results, other.results, takes_dtype)
        ]


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred` holds, and else `false_fun(*operands)`. Both are traced, and only one is run.

    >>> cond(Tensor(-4.0) > 0, Tensor.sqrt, Tensor.neg, Tensor(-4.0)).item()
    4.0
    """
    flag = _flag("cond", pred)
    guard_leaf, first_inside = _native.placeholder(flag, 0), _native.nodes_built()
    yes, no = _Branch(true_fun, operands), _Branch(false_fun, operands)
    if yes.structure != no.structure:
        raise TypeError(
            f"cond: one branch gives {trees.describe(yes.structure)}, and the other {trees.describe(no.structure)}"
        )
    if_true, if_false = yes.like(no), no.like(yes)
    for own, other in zip(if_true, if_false):
        if (own.shape, own.dtype) != (other.shape, other.dtype):
            raise TypeError(
                f"cond: one branch gives {own.dtype.name} {own.shape}, and the other {other.dtype.name} {other.shape}"
            )
    # Each branch is a loop of one trip, which replaces the results if its guard lets it run.
    results = [result.const_like(0) for result in if_true]
    for guard, branch in ((flag, if_true), (~flag, if_false)):
        bindings = [(guard_leaf, guard), *((_native.placeholder(start, 0), start) for start in results)]
        arg = LoopArg([guard_leaf, *branch], max_trips=1, is_guarded=True)
        results = _native.looped(arg, bindings, first_inside)[1:]
    return trees.rebuild(yes.structure, map(Tensor, results))
