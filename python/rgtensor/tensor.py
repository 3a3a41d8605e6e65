"""The mutable, lazy array."""

from __future__ import annotations

import builtins
import contextlib
import copy
import operator
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any, Self

from . import _native, sharing
from .device import default_device
from .dtype import DType, DTypeLike, default_for, dtypes, to_dtype
from .helpers import fetch
from .host import Array
from .objects import attributes
from .operations import Operations
from .operations.arguments import Devices
from .operations.core import Core, Operand
from .operations.selection import select
from .stored import Source
from .uop.node import UOp

__all__ = ["Tensor"]


def _in_place(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, x: self._rewrite(lambda: operation(self, x))


def _file_contents(path: PurePath, dtype: DType, device: Devices) -> UOp:
    with Source.of_file(path) as source:
        if source.size % dtype.itemsize:
            raise ValueError(f"{path} has {source.size} bytes, which is no whole number of {dtype.name} elements")
        return source.tensor(UOp, 0, [source.size // dtype.itemsize], dtype, device)


class Tensor(Operations):
    """An array whose operations build a graph, which is computed when it is read or realized.

    `data` is a number, nested lists, an array, bytes, a file's `Path`, or another tensor or a `UOp`. It is copied.

    >>> x = Tensor([[1.0, 2.0], [3.0, 4.0]])
    >>> (x @ x).relu().sum().backward().item()
    54.0
    >>> x.grad.tolist()
    [[7.0, 11.0], [9.0, 13.0]]
    """

    # Whether an optimiser that is given this tensor trains it.
    is_param = True
    # The file that it was read from, for errors to name.
    _file = ""
    # What it is filled with on loading a checkpoint from a release that lacked it.
    _when_absent: builtins.float | None = None

    def __init__(
        self,
        data: object,
        device: Devices = None,
        dtype: DTypeLike | None = None,
        requires_grad: builtins.bool | None = None,
    ) -> None:
        dtype = None if dtype is None else to_dtype(dtype)
        if isinstance(data, Core):
            self._start(data.cast(dtype or data.dtype).to(device), False)
        elif type(data) in (bool, int, float, complex):
            # A number has no device unless it is given one, so that it can meet a tensor on any.
            self._start(UOp.const(data, dtype or default_for(data))._identified(device, None), True)  # type: ignore[arg-type]
        elif isinstance(data, PurePath):
            self._start(_file_contents(data, dtype or dtypes.uint8, device), True)
            self._file = str(data)
        else:
            self._start(UOp._from_data(data, dtype, device), True)
        self._requiring(requires_grad)

    @classmethod
    def from_url(cls, url: str, gunzip: builtins.bool = False, **kwargs: Any) -> Self:
        """The bytes of the file that `fetch` gives. The keywords are those of `Tensor`.

        >>> Tensor.from_url("https://example.com/data.gz", gunzip=True)  # doctest: +SKIP
        <Tensor uint8 (1024,) on CPU>
        """
        return cls(fetch(url, gunzip=gunzip), **kwargs)

    @classmethod
    def _allocate(cls, shape: Any, dtype: DType, device: Any, axis: builtins.int | None) -> Self:
        """tinygrad's programs read a file as an empty tensor on `disk:path`. Writes would miss it, so are refused."""
        if not (isinstance(device, str) and device.upper().startswith("DISK:")):
            return super()._allocate(shape, dtype, device, axis)
        with Source.of_file(device.partition(":")[2]) as source:
            contents = source.tensor(cls, 0, shape, dtype, None)
        view = contents._view(lambda: contents._reshape(shape), writable=False)
        view._file = source.name
        return view

    @property
    def uop(self) -> UOp:
        """The node that is its present value.

        >>> (Tensor.arange(3) + 1).uop is UOp.arange(3) + 1
        True
        """
        return self._uop

    def realize(self, *lst: Tensor, do_update_stats: builtins.bool = True) -> Self:
        """Computes this tensor and the others together. Each forgets how it was computed, unless it depends on a
        tensor with `requires_grad`. The work is counted, whatever `do_update_stats` is.

        >>> (Tensor([1, 2]) + 1).realize().uop.op
        Ops.BUFFER
        """
        tensors: tuple[Tensor, ...] = (self, *lst)
        _native.realize(tensors, "CPU" if all(tensor.device for tensor in tensors) else default_device())
        return self

    def _identified(self, device: Any, axis: builtins.int | None) -> Self:
        # A copy of what another library can write must be taken now.
        twin = super()._identified(device, axis)
        return twin.realize() if _native.is_shared(self) else twin

    def assign(self, x: Operand) -> Self:
        """Writes a value, cast and broadcast to suit. Views see it; what was computed before keeps the old data.

        >>> x = Tensor([1, 2, 3])
        >>> doubled = x * 2
        >>> _ = x[1:].assign(0)
        >>> x.tolist(), doubled.tolist()
        ([1, 0, 0], [2, 4, 6])
        """
        _native.assign(self, self._as_update(x), None, self._evaluation_device())
        return self

    def _rewrite(self, updated: Callable[[], Self]) -> Self:
        """Assigns a value that is computed from this tensor. If another thread writes first, it starts again."""
        while True:
            write_count = _native.write_count(self)
            if _native.assign(self, self._as_update(updated()), write_count, self._evaluation_device()):
                return self

    def __setitem__(self, index: Any, value: Operand) -> None:
        selection = select(self, index)
        if selection.arrays or selection.mask is not None:
            self._rewrite(lambda: self._updated(selection, None, value))
        else:
            self._view(lambda: selection.basic(self)).assign(value)

    def replace(self, x: Tensor) -> Self:
        """Takes the value, dtype and device of another tensor of the same shape.

        >>> Tensor([1, 2]).replace(Tensor([0.5, 1.5])).tolist()
        [0.5, 1.5]
        """
        _native.replace(self, x)
        return self

    def to_(self, device: Devices) -> Self:
        """Moves this tensor, and its gradient, to another device.

        >>> Tensor([1]).to_("NULL").device
        'NULL'
        """
        return self._move(self.to(device))

    def shard_(self, devices: Sequence[str], axis: builtins.int | None = None) -> Self:
        """`shard`, in place.

        >>> Tensor.ones(4).shard_(("NULL:0", "NULL:1"), 0).axis
        0
        """
        return self._move(self.shard(devices, axis))

    def _move(self, placed: Tensor) -> Self:
        self.replace(placed)
        # Setting a gradient puts it where its tensor is.
        self.grad = self.grad
        return self

    def backward(self, gradient: Tensor | None = None) -> Self:
        """Adds this tensor's gradient to `grad` on each tensor with an identity that it was computed from.

        >>> x = Tensor([1.0, 2.0])
        >>> _ = (x * x).sum().backward()
        >>> x.grad.tolist()
        [2.0, 4.0]
        """
        _native.backward(self, gradient, self._evaluation_device())
        return self

    @property
    def grad(self) -> Self | None:
        """What `backward` has added up. Set it to `None` to start again.

        >>> Tensor([1.0]).grad is None
        True
        """
        return _native.grad(self)

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        _native.set_grad(self, gradient)

    @property
    def requires_grad(self) -> builtins.bool:
        """Whether it is, or depends on, a tensor that was asked to take gradients. Setting it to `False` keeps
        `backward` and optimisers away from this tensor.

        >>> (Tensor([1.0], requires_grad=True) * 2).requires_grad
        True
        """
        return _native.requires_grad(self)

    @requires_grad.setter
    def requires_grad(self, requires_grad: builtins.bool) -> None:
        _native.set_requires_grad(self, bool(requires_grad), self._evaluation_device())
        self.is_param = bool(requires_grad)

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        """Sets `requires_grad`.

        >>> Tensor.arange(3.0).requires_grad_().requires_grad
        True
        """
        self.requires_grad = requires_grad
        return self

    def _requiring(self, requires_grad: builtins.bool | None) -> Self:
        return self if requires_grad is None else self.requires_grad_(requires_grad)

    def is_param_(self, is_param: builtins.bool = True) -> Self:
        """Sets `is_param`.

        >>> Tensor([1.0]).is_param_(False).is_param
        False
        """
        self.is_param = is_param
        return self

    def __itruediv__(self, x: Operand) -> Self:
        if not self._is_inexact():
            raise TypeError(f"/= cannot keep a quotient in {self.dtype.name}: use //=, or x = x / y")
        return self._rewrite(lambda: self / x)

    __iadd__, __isub__, __imul__ = _in_place(operator.add), _in_place(operator.sub), _in_place(operator.mul)
    __ifloordiv__, __imod__, __ipow__ = _in_place(operator.floordiv), _in_place(operator.mod), _in_place(operator.pow)
    __iand__, __ior__, __ixor__ = _in_place(operator.and_), _in_place(operator.or_), _in_place(operator.xor)
    __ilshift__, __irshift__ = _in_place(operator.lshift), _in_place(operator.rshift)
    __imatmul__ = _in_place(operator.matmul)

    def __eq__(self, x: Any) -> Any:
        return NotImplemented if x is None or isinstance(x, str) else self.eq(x)

    def __ne__(self, x: Any) -> Any:
        return NotImplemented if x is None or isinstance(x, str) else self.ne(x)

    __hash__ = object.__hash__

    def __index__(self) -> builtins.int:
        if self.ndim or not dtypes.is_int(self.dtype):
            raise TypeError(f"only an integer tensor with no axes can be an index, not {self!r}")
        return int(self)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: builtins.bool | None = None,
    ) -> Any:
        """Shares the present value's host memory, until this tensor is next written."""
        return sharing.to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]:
        return sharing.dlpack_device(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (type(self), self.numpy(), self.device, self.axis, self._grad_setting()), self._state()

    def __deepcopy__(self, memo: dict[builtins.int, Any]) -> Self:
        twin = memo[id(self)] = type(self)(self._apply("detach"))._identified(self.device, self.axis)
        twin = twin if twin.device is None else twin.realize()
        twin._requiring(self._grad_setting()).__setstate__(copy.deepcopy(self._state(), memo))
        return twin

    def _grad_setting(self) -> builtins.bool | None:
        """What a copy's `requires_grad` is to be set to, if anything."""
        return self.requires_grad or _native.asked_for_grad(self)

    def _state(self) -> dict[str, Any]:
        state = attributes(self) | {"is_param": self.is_param}
        # jit may have left out a gradient that nobody asked for.
        with contextlib.suppress(RuntimeError):
            state |= {} if self.grad is None else {"grad": self.grad}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        return f"<Tensor {self.dtype.name} {self.shape}" + (f" on {self.device}>" if self.device else ">")


def _restored(kind: type[Tensor], data: Array, device: Devices, axis: int | None, requires_grad: bool | None) -> Tensor:
    """Pickles name this function, so its name and parameters must stay."""
    if device is None and not data.ndim:
        value = UOp.const(data.item(), data.dtype)
    else:
        value = UOp._from_data(data, None, device if axis is None or device is None else device[0])
        value = value if axis is None or device is None else value.shard(device, axis)
    tensor = kind.__new__(kind)
    tensor._start(value._identified(value.device, axis), True)
    return (tensor.realize() if tensor.device else tensor)._requiring(requires_grad)
