"""What every value has: a size, a place, a way to be read, and gradients."""

from __future__ import annotations

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from .. import _native
from ..device import default_device
from ..dtype import (
    DType,
    DTypeLike,
    Number,
    default_for,
    dtypes,
    least_upper_float,
    sum_acc_dtype,
    to_dtype,
    to_numpy_dtype,
    upper_bound,
)
from ..host import Array, TracedData, as_bytes, to_array
from .arguments import Devices, resolve_axis

Operand: TypeAlias = "Core | Number | Array | np.generic | Sequence[Any]"


_has_libraries = contextvars.ContextVar("has_libraries", default=True)


@contextlib.contextmanager
def without_libraries() -> Iterator[None]:
    """The CPU's factorisations and transforms are then composed, as a GPU's are."""
    token = _has_libraries.set(False)
    try:
        yield
    finally:
        _has_libraries.reset(token)


class Core(_native.Value):
    # Makes NumPy leave `array + tensor` to the tensor.
    __array_priority__ = 1000

    @classmethod
    def _from_data(cls, data: object, dtype: DType | None, device: Devices) -> Self:
        if isinstance(data, TracedData):
            traced = cls.const(0)._value(data.traced(dtype, device))
            return traced._identified(traced.device, None)
        array = to_array(data, dtype)
        return cls._from_bytes(as_bytes(array), array.shape, to_dtype(array.dtype), device)

    @classmethod
    def _from_bytes(cls, data: Array, shape: Sequence[int], dtype: DType, device: Devices) -> Self:
        first = device if isinstance(device, str) else default_device() if device is None else device[0]
        value = cls._upload(data, shape, dtype, first)
        return value if device is None or isinstance(device, str) else value._apply("copy", (device, None)).clone()

    def _lift(self, operand: Any) -> Any:
        """An operand that is not a value or a Python number, as one of those."""
        if isinstance(operand, np.generic) and isinstance(number := operand.item(), int | float | complex):
            return number
        if isinstance(operand, np.ndarray | list | tuple | range):
            return self._from_data(operand, None, self.device)
        name, module = type(operand).__name__, type(operand).__module__
        if module.startswith("rgtensor.numpy"):
            name += ": use its .tensor"
        elif hasattr(operand, "__array__"):
            name = f"{module.partition('.')[0]}.{name}: make an rgtensor.Tensor of it"
        raise TypeError(f"cannot compute with an operand of type {name}")

    def _value_or_none(self, operand: Operand | None) -> Self | None:
        return None if operand is None else self._value(operand)

    def _evaluation_device(self) -> str:
        return device if isinstance(device := self.device, str) else default_device()

    def _is_on_cpu(self) -> bool:
        return isinstance(device := self.device, str) and device.startswith("CPU")

    def _may_use_libraries(self) -> bool:
        return self._is_on_cpu() and _has_libraries.get()

    def _new(self) -> Self:
        """The same value in a tensor that shares no writes with this one."""
        return self._apply("cast", self.dtype)

    def _to(self, dtype: DType) -> Self:
        return self._apply("cast", dtype)

    def _widened(self) -> Self:
        """In the float dtype that composed functions work in, so that half types are rounded only once."""
        return self._apply("cast", sum_acc_dtype(least_upper_float(self.dtype)))

    def _in_own_precision(self, result: Any) -> Self:
        """What was computed from `_widened`, rounded to this value's dtype if that is a real float."""
        rounded: Self = result._to(self.dtype) if self.is_floating_point() else result
        return rounded

    def _with_gradient(self, rule: Callable[..., Sequence[Any]], *inputs: Core) -> Self:
        """This value, with `rule(gradient, value, *inputs)` giving the inputs' gradients.

        Nodes are shared only if their rules are the same object, so a rule must not be made anew for each call.
        """
        return self._apply("custom_gradient", rule, *inputs)

    @classmethod
    def const(cls, b: Number | np.generic, dtype: DTypeLike | None = None) -> Self:
        """A constant with no axes and no device.

        >>> Tensor.const(2.5).item()
        2.5
        """
        number = b.item() if isinstance(b, np.generic) else b
        if not isinstance(number, int | float | complex):
            raise TypeError(f"const: expected a number, not {type(b).__name__}")
        if dtype is None:
            return cls._build("const", number, None if isinstance(number, int) else default_for(number))
        return cls._build("const", number, to_dtype(dtype))

    def const_like(self, b: Number, dtype: DTypeLike | None = None) -> Self:
        """A constant of this shape, and of this dtype unless another is given.

        >>> Tensor([1.0, 2.0]).const_like(7).tolist()
        [7.0, 7.0]
        """
        return self.const(b, dtype or self.dtype)._apply("expand", self.shape)

    def numel(self) -> int:
        """The number of elements.

        >>> Tensor.ones(2, 3).numel()
        6
        """
        return math.prod(self.shape)

    @property
    def max_shape(self) -> tuple[int, ...]:
        """The shape, with each size that varies at its bound.

        >>> Tensor.ones(4)[: Variable("n", 1, 3).bind(2)].max_shape
        (3,)
        """
        return tuple(map(upper_bound, self.shape))

    def max_numel(self) -> int:
        """The number of elements in `max_shape`.

        >>> Tensor.ones(2, 3).max_numel()
        6
        """
        return math.prod(self.max_shape)

    def size(self, dim: int | None = None) -> Any:
        """The shape, or the size of one axis.

        >>> Tensor.ones(2, 3).size(-1)
        3
        """
        return self.shape if dim is None else self.shape[resolve_axis("size", dim, self.shape)]

    def element_size(self) -> int:
        """The bytes in one element.

        >>> Tensor([1.0]).element_size()
        4
        """
        return self.dtype.itemsize

    def nbytes(self) -> int:
        """The bytes in all elements.

        >>> Tensor.ones(2, 3).nbytes()
        24
        """
        return self.numel() * self.dtype.itemsize

    def is_floating_point(self) -> bool:
        """Whether the dtype is a real float type.

        >>> Tensor([1]).is_floating_point()
        False
        """
        return dtypes.is_float(self.dtype)

    def cast(self, dtype: DTypeLike) -> Self:
        """Converts the elements. Floats truncate towards zero to become integers, and NaN is true.

        >>> Tensor([1.9, -1.9]).cast("int32").tolist()
        [1, -1]
        """
        return self if (dtype := to_dtype(dtype)) is self.dtype else self._apply("cast", dtype)

    def contiguous(self) -> Self:
        """The same value, which is stored in row-major order and not fused into its users. It is a view if the
        elements are in that order already.

        >>> Tensor([[1, 2], [3, 4]]).T.contiguous().tolist()
        [[1, 3], [2, 4]]
        """
        return self._view(lambda: self._apply("contiguous"))

    def contiguous_backward(self) -> Self:
        """The same value, whose gradient is stored and not fused into its users.

        >>> x = Tensor([3.0])
        >>> (x * x).contiguous_backward().gradient(x)[0].tolist()
        [6.0]
        """
        return self._with_gradient(_stored_gradient, self)

    def detach(self) -> Self:
        """A view through which no gradient flows.

        >>> x = Tensor([3.0])
        >>> (x * x.detach()).gradient(x)[0].tolist()
        [3.0]
        """
        return self._view(lambda: self._apply("detach"))

    def clone(self, device: Devices = None) -> Self:
        """A copy with an identity of its own. Gradients flow through it.

        >>> x = Tensor([1, 2])
        >>> y = x.clone()
        >>> y += 1
        >>> x.tolist(), y.tolist()
        ([1, 2], [2, 3])
        """
        moved = self.to(device)
        return moved._identified(moved.device or default_device(), moved.axis)

    def to(self, device: Devices) -> Self:
        """The value on another device, or replicated on several.

        >>> Tensor([1]).to("cpu").device
        'CPU'
        """
        if device is None or _native.canonical_device(device) == self.device:
            return self
        return self._apply("copy", (device, None))

    def shard(self, devices: Sequence[str], axis: int | None = None) -> Self:
        """The value split along an axis over several devices, or replicated. The parts need not be of one size.

        >>> x = Tensor.ones(4, 2).shard(("NULL:0", "NULL:1"), axis=0)
        >>> x.device, x.axis
        (('NULL', 'NULL:1'), 0)
        """
        return self._apply("copy", (tuple(devices), None if axis is None else resolve_axis("shard", axis, self.shape)))

    def shard_like(self, y: Core) -> Self:
        """The value placed as `y` is.

        >>> Tensor.ones(2).shard_like(Tensor.ones(2, device="NULL")).device
        'NULL'
        """
        return self.shard(y.device, y.axis) if isinstance(y.device, tuple) else self.to(y.device)

    def gradient(self, *targets: Core, gradient: Core | None = None) -> list[Self]:
        """The gradient at each target, seeded with ones unless `gradient` is given. It can be differentiated again.

        >>> x = Tensor([1.0, 2.0])
        >>> (x * x).sum().gradient(x)[0].tolist()
        [2.0, 4.0]
        """
        return _native.gradients(self, targets, gradient)

    def sequential(self, ll: Sequence[Callable[[Any], Any]]) -> Any:
        """Applies the functions one after another.

        >>> Tensor([-1, 2]).sequential([Tensor.relu, Tensor.square]).tolist()
        [0, 4]
        """
        value = self
        for function in ll:
            value = function(value)
        return value

    def numpy(self) -> Array:
        """Computes the value, and copies it into a new array.

        >>> Tensor([1, 2]).numpy()
        array([1, 2], dtype=int32)
        """
        array = np.empty([int(size) for size in self.shape], to_numpy_dtype(self.dtype))
        _native.read_into(self, as_bytes(array), self._evaluation_device())
        return array

    def item(self) -> Any:
        """Computes a value of one element, as a Python number.

        >>> Tensor([1, 2]).sum().item()
        3
        """
        return _native.item(self, self._evaluation_device())

    def tolist(self) -> Any:
        """Computes the value, as nested lists.

        >>> Tensor([[1, 2]]).tolist()
        [[1, 2]]
        """
        return self.numpy().tolist()

    def data(self) -> memoryview:
        """Computes the value, as a buffer of its own.

        >>> Tensor(b"hi").data().hex()
        '6869'
        """
        array = self.numpy()
        return (array.view(np.uint16) if self.dtype is dtypes.bfloat16 else array).data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a tensor can become an array only by being copied")
        return np.asarray(self.numpy(), dtype)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of a value with no axes")
        return int(self.shape[0])

    def __bool__(self) -> bool:
        if self.numel() != 1:
            raise ValueError(f"the truth of a value of shape {self.shape} is ambiguous: use any() or all()")
        return bool(self._to(dtypes.bool).item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())


def _stored_gradient(gradient: Core, *_: Core) -> tuple[Core]:
    return (gradient.contiguous(),)
