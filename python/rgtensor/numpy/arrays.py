"""The array type: a tensor, with NumPy's rules where those differ from tinygrad's."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..dtype import dtypes, to_numpy_dtype
from ..host import Array
from ..operations.arguments import spread
from ..tensor import Tensor


def as_tensor(value: Any, device: Any, dtype: Any = None) -> Tensor:
    """`device` is for a value that has none."""
    tensor = value.tensor if isinstance(value, ndarray) else value
    if not isinstance(tensor, Tensor):
        return Tensor(np.asanyarray(value, dtype), device)
    tensor = tensor if tensor.device else tensor.to(device)
    return tensor if dtype is None else tensor.cast(np.dtype(dtype))


def _elementwise(ufunc: np.ufunc, operation: Callable[..., Tensor], reverse: bool = False) -> Callable[..., ndarray]:
    """NumPy chooses the dtypes, and the tensor computes."""

    def method(self: ndarray, *others: Any) -> ndarray:
        operands = [x if type(x) in (int, float, complex) else as_tensor(x, self.device) for x in (self, *others)]
        operands = operands[::-1] if reverse else operands
        kinds = [to_numpy_dtype(x.dtype) if isinstance(x, Tensor) else type(x) for x in operands]
        *inputs, output = ufunc.resolve_dtypes((*kinds, None))
        converted = (x.cast(dtype) if isinstance(x, Tensor) else x for x, dtype in zip(operands, inputs))
        return ndarray(operation(*converted).cast(output))

    return method


def _arithmetic(ufunc: np.ufunc, operation: Callable[..., Tensor]) -> tuple[Callable[..., ndarray], ...]:
    """The operator, its reflection and its in-place form."""
    forward = _elementwise(ufunc, operation)

    def in_place(self: ndarray, other: Any) -> ndarray:
        result = forward(self, other)
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise TypeError(f"cannot keep the {result.dtype} result of {ufunc.__name__} in an array of {self.dtype}")
        self.tensor.assign(result.tensor)
        return self

    return forward, _elementwise(ufunc, operation, reverse=True), in_place


class ndarray:
    """A lazy array. Reading one computes it and drops its history."""

    __slots__ = ("tensor",)
    __array_priority__ = 2000
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def size(self) -> int:
        return self.tensor.numel()

    @property
    def dtype(self) -> np.dtype[Any]:
        return to_numpy_dtype(self.tensor.dtype)

    @property
    def device(self) -> Any:
        return self.tensor.device

    @property
    def T(self) -> ndarray:
        return ndarray(self.tensor.permute(range(self.ndim)[::-1]))

    def reshape(self, *shape: Any) -> ndarray:
        return ndarray(self.tensor.reshape(spread(shape)))

    def copy(self) -> ndarray:
        return ndarray(self.tensor.clone())

    def astype(self, dtype: Any) -> ndarray:
        return ndarray(self.tensor.cast(np.dtype(dtype))).copy()

    def _index(self, index: Any, reads: bool) -> tuple[Any, ...]:
        """For the tensor. Masks are computed where it would need them to be."""
        items = index if isinstance(index, tuple) else (index,)
        items = tuple(item.tensor if isinstance(item, ndarray) else item for item in items)
        for item in items if reads or len(items) > 1 else ():
            if isinstance(item, Tensor) and item.dtype is dtypes.bool:
                item.realize()
        return items

    def __getitem__(self, index: Any) -> ndarray:
        items = self._index(index, True)
        picked = self.tensor[items]
        is_scalar = not picked.ndim and not any(item is Ellipsis for item in items)
        has_array = any(isinstance(item, Tensor | np.ndarray) for item in items)
        return ndarray(picked._new() if is_scalar or has_array else picked)

    def __setitem__(self, index: Any, value: Any) -> None:
        values = value.tensor if isinstance(value, ndarray) else value
        self.tensor[self._index(index, np.ndim(value) > 0)] = values

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator[ndarray]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.tensor.realize().__array__(dtype, copy)

    def item(self) -> Any:
        return self.tensor.realize().item()

    def tolist(self) -> Any:
        return self.__array__().tolist()

    def __bool__(self) -> bool:
        return bool(self.tensor.realize())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        return operator.index(self.tensor)

    def __repr__(self) -> str:
        return repr(self.__array__())

    def __str__(self) -> str:
        return str(self.__array__())

    __add__, __radd__, __iadd__ = _arithmetic(np.add, operator.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract, operator.sub)
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply, operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.divide, operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide, operator.floordiv)
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder, operator.mod)
    __pow__, __rpow__, __ipow__ = _arithmetic(np.power, operator.pow)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(np.matmul, operator.matmul)
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and, operator.and_)
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or, operator.or_)
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor, operator.xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(np.left_shift, operator.lshift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(np.right_shift, operator.rshift)
    __lt__, __le__ = _elementwise(np.less, operator.lt), _elementwise(np.less_equal, operator.le)
    __gt__, __ge__ = _elementwise(np.greater, operator.gt), _elementwise(np.greater_equal, operator.ge)
    __eq__: Any = _elementwise(np.equal, operator.eq)
    __ne__: Any = _elementwise(np.not_equal, operator.ne)
    __neg__, __pos__ = _elementwise(np.negative, operator.neg), _elementwise(np.positive, operator.pos)
    __abs__, __invert__ = _elementwise(np.absolute, operator.abs), _elementwise(np.invert, operator.invert)
