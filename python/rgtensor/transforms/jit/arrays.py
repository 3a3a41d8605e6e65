"""NumPy arrays as arguments. They keep NumPy's meanings, so what the function does with them is recorded as a script,
which NumPy runs again on each call. The arrays that become tensors are then further inputs of the plan."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ... import _native
from ...dtype import DType
from ...host import Array, TracedData
from ...numpy.arrays import ndarray
from ...operations.core import Core
from ...tensor import Tensor
from ...uop.node import UOp
from .. import trees
from .fingerprints import Opaque, fingerprint


def _is_data(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def form_of(array: Any) -> tuple[Any, ...]:
    return type(array), array.dtype, array.shape


def _read_only(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


class _Step(NamedTuple):
    function: Callable[..., Any]
    arguments: trees.Structure
    # The number of each operand among the script's values, or a constant array.
    operands: list[Any]
    # Whether Python sees the elements of the result, so that a replay needs the same ones.
    is_read: bool = False
    outcome: Any = None

    def run(self, values: list[Any]) -> tuple[Any, trees.Structure, list[Any]]:
        """What must be the same on a replay; and the result, taken apart."""
        given = (values[operand] if type(operand) is int else operand for operand in self.operands)
        args, kwargs = trees.rebuild(self.arguments, given)
        result, arrays = self.function(*args, **kwargs), list[Any]()
        structure = trees.take_apart(result, arrays, lambda part: not self.is_read and _is_data(part))
        plain = trees.rebuild(structure, map(form_of, arrays))
        return None if isinstance(result, UOp) else fingerprint(plain), structure, arrays


class Script:
    def __init__(self, arrays: list[Array], names: list[str], first_input: int) -> None:
        self._steps: list[_Step] = []
        self._values: list[Any] | None = [_read_only(array) for array in arrays]
        self._next_input = first_input
        self.stand_ins = [
            StandIn(self, number, value, name) for number, (value, name) in enumerate(zip(self._values, names))
        ]

    def close(self) -> None:
        self._values, self.stand_ins = None, []

    def is_open(self) -> bool:
        return self._values is not None

    def record(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any, is_read: bool = False) -> Any:
        leaves: list[Any] = []
        structure = trees.take_apart((args, kwargs), leaves, _is_data)
        plain = [leaf._value if type(leaf) is StandIn else leaf for leaf in leaves]
        if self._values is None:
            args, kwargs = trees.rebuild(structure, iter(plain))
            return function(*args, **kwargs)
        operands = [
            leaf._number if type(leaf) is StandIn and leaf._script is self else _read_only(value.copy(order="K"))
            for leaf, value in zip(leaves, plain)
        ]
        step = _Step(function, structure, operands, is_read)
        try:
            outcome, structure, arrays = step.run(self._values)
        except ValueError as error:
            if "read-only" not in str(error):
                raise
            raise _write_error(name) from None
        except Opaque as opaque:
            raise TypeError(f"jit: cannot replay a {opaque.kind.__name__} of the NumPy array {name}") from None
        self._steps.append(step._replace(outcome=outcome))
        stand_ins = [StandIn(self, number, array, name) for number, array in enumerate(arrays, len(self._values))]
        self._values += arrays
        return trees.rebuild(structure, iter(stand_ins))

    def add_input(self, data: UOp) -> UOp:
        self._next_input += 1
        return _native.Trace.add_argument(self._next_input - 1, data)

    def replay(self, arrays: list[Array]) -> tuple[list[Tensor], list[Any]] | None:
        """The further inputs and all the values, unless the function would have done otherwise with these arrays."""
        inputs, values = [], [_read_only(array) for array in arrays]
        for step in self._steps:
            try:
                outcome, structure, made = step.run(values)
            except (ArithmeticError, IndexError, ValueError):
                # The function may catch it. If not, it is raised from the function's own line.
                return None
            if outcome != step.outcome:
                return None
            inputs += [Tensor(trees.rebuild(structure, iter(made)))] if outcome is None else []
            values += made
        return inputs, [*arrays, *values[len(arrays) :]]


def _write_error(name: str) -> RuntimeError:
    return RuntimeError(f"jit: the function writes to the NumPy array {name}, or from it into another; pass a Tensor")


def _operator(name: str) -> Callable[..., Any]:
    def method(self: StandIn, *others: Any) -> Any:
        if any(isinstance(other, Core | ndarray) for other in others) and "item" not in name:
            return NotImplemented
        return self._call(functools.partial(_call_method, name), self, *others)

    return method


def _call_method(name: str, value: Any, *args: Any, **kwargs: Any) -> Any:
    # NumPy's scalars have no in-place operators.
    return getattr(value, name)(*args, **kwargs) if hasattr(value, name) else NotImplemented


class StandIn(TracedData):
    """Acts as one of the script's arrays or scalars."""

    def __init__(self, script: Script, number: int, value: Any, name: str) -> None:
        vars(self).update(_script=script, _number=number, _value=value, _name=name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._value)

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self._script.record(self._name, function, args, kwargs)

    def traced(self, dtype: DType | None, device: Any) -> UOp:
        data: UOp = self._call(functools.partial(UOp._from_data, dtype=dtype, device=device), self)
        return self._script.add_input(data)._apply("detach") if self._script.is_open() else data

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes"):
            return getattr(self._value, name)
        if name in ("assign", "replace"):
            raise _write_error(self._name)
        if name.startswith("__") or not hasattr(self._value, name):
            # A function that is only ever jitted may take its arrays for tensors.
            if name[0] == "_" or not hasattr(Tensor, name):
                raise AttributeError(f"{type(self._value).__name__!r} object has no attribute {name!r}")
            return getattr(Tensor(self), name)
        if callable(getattr(self._value, name)):
            return functools.partial(self._call, functools.partial(_call_method, name), self)
        return self._call(operator.attrgetter(name), self)

    def __setattr__(self, name: str, value: Any) -> None:
        self._call(setattr, self, name, value)

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Any]:
        return (self._call(operator.getitem, self, row) for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = self._script.record(self._name, np.asarray, (self,), {}, is_read=True)
        return np.asarray(_read_only(array), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if any(isinstance(operand, ndarray) for operand in inputs):
            return NotImplemented
        return self._call(getattr(ufunc, method), *inputs, **keywords)

    def __array_function__(self, function: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
        return self._call(function, *args, **kwargs)

    def __repr__(self) -> str:
        return str(self._call(repr, self))


_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift divmod"
_OTHERS = """
    lt le gt ge eq ne neg pos abs invert getitem setitem contains
    bool int float complex index round hash str format copy deepcopy
"""
for _name in [side + name for name in _ARITHMETIC.split() for side in ("", "r", "i")] + _OTHERS.split():
    setattr(StandIn, f"__{_name}__", _operator(f"__{_name}__"))
