"""Sums of products."""

from __future__ import annotations

import string
from typing import Any

import numpy as np

from .. import _native
from ..operations.arguments import one_of
from ..tensor import Tensor
from .arrays import ArrayLike, ndarray
from .operands import arrays_of, as_tensor, axes_of, axis_of, delivered, promoted, result, tensors
from .planning import planned
from .reductions import sum as total
from .views import diagonal, ravel


def _factors(*values: ArrayLike) -> list[Tensor]:
    """A Python number is an array like any other here."""
    return promoted(*tensors(*values))


def matmul(x1: ArrayLike, x2: ArrayLike, /, out: ndarray | None = None) -> ndarray:
    """The matrix product, batched over leading axes."""
    return delivered(_product(x1, x2) if (done := _native.multiplied(x1, x2)) is None else done, out)


@planned(2)
def _product(x1: ArrayLike, x2: ArrayLike) -> Any:
    a, b = _factors(x1, x2)
    return result((a @ b)._to(a.dtype))


def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Any:
    """Each matrix times its vector."""
    a, b = arrays_of(x1, x2)
    return matmul(a, b[..., None])[..., 0]


def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Any:
    """Each conjugated vector times its matrix."""
    a, b = arrays_of(x1, x2)
    return matmul(a.conj()[..., None, :], b)[..., 0, :]


@planned(2)
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> ndarray:
    """Sums over pairs of axes: those listed, or the last so many of `a` with the first of `b`."""
    x, y = _factors(a, b)
    first, second = axes if np.iterable(axes) else (range(x.ndim - axes, x.ndim), range(axes))
    own, other = axes_of(x, first), axes_of(y, second)
    if [x.shape[at] for at in own] != [y.shape[at] for at in other]:
        raise ValueError(f"tensordot: the axes {axes} of {x.shape} and {y.shape} do not match")
    left = x._permute([at for at in range(x.ndim) if at not in own] + list(own))
    right = y._permute([at for at in range(y.ndim) if at not in other] + list(other))
    left = left._insert_axes([x.ndim - len(own)] * (y.ndim - len(own)))
    terms = (left._widened() if x.is_floating_point() else left) * right
    return result(terms.sum(range(left.ndim - len(own), left.ndim))._to(x.dtype))


def dot(a: ArrayLike, b: ArrayLike, out: ndarray | None = None) -> ndarray:
    """Sums over the last axis of `a` and the last but one of `b`, or its only one."""
    if type(b) is ndarray and b.ndim <= 2 and (done := _native.multiplied(a, b)) is not None:
        return done if out is None else delivered(done, out)
    x, y = arrays_of(a, b)
    if not (x.ndim and y.ndim):
        return delivered(x * y, out)
    return matmul(x, y, out) if y.ndim <= 2 else delivered(tensordot(x, y, (-1, -2)), out)


def inner(a: ArrayLike, b: ArrayLike, /) -> ndarray:
    """Sums over the last axis of each."""
    x, y = arrays_of(a, b)
    return dot(x, y.swapaxes(-1, -2) if x.ndim and y.ndim > 1 else y)


def outer(a: ArrayLike, b: ArrayLike, out: ndarray | None = None) -> ndarray:
    """Each element of `a` times each of `b`, as a matrix."""
    x, y = arrays_of(a, b)
    product = (x if x.ndim == 1 else ravel(x))[:, None] * (y if y.ndim == 1 else ravel(y))
    return product if out is None else delivered(product, out)


@planned(2)
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> ndarray:
    """The dot products along an axis, with the first factor conjugated."""
    a, b = (x._move_axis(axis_of(x, axis), x.ndim - 1) for x in _factors(x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: the lengths {a.shape[-1]} and {b.shape[-1]} differ")
    return result(((a._widened() if a.is_floating_point() else a).conj() * b).sum(-1)._to(a.dtype))


def vdot(a: ArrayLike, b: ArrayLike, /) -> ndarray:
    """`vecdot` of the flattened arrays."""
    x, y = map(ravel, arrays_of(a, b))
    return matmul(x.conj() if x.dtype.kind == "c" else x, y)


@planned(2)
def cross(a: ArrayLike, b: ArrayLike, *, axis: int = -1) -> ndarray:
    """The cross products of vectors of three elements. For those of two, it is the one part that is not zero."""
    x, y = (x._move_axis(axis_of(x, axis), x.ndim - 1) for x in _factors(a, b))
    if x.shape[-1] == y.shape[-1] == 2:
        return result(x[..., 0] * y[..., 1] - x[..., 1] * y[..., 0])
    if not x.shape[-1] == y.shape[-1] == 3:
        raise ValueError(f"cross: the lengths {x.shape[-1]} and {y.shape[-1]} are not both 3")
    crossed = x.roll(-1, -1) * y.roll(1, -1) - x.roll(1, -1) * y.roll(-1, -1)
    return ndarray(crossed._move_axis(crossed.ndim - 1, axis_of(crossed, axis)))


@planned(2)
def kron(a: ArrayLike, b: ArrayLike) -> ndarray:
    """A block for each element of `a`, which is that element times `b`."""
    x, y = _factors(a, b)
    pairs = list(zip((1,) * (y.ndim - x.ndim) + x.shape, (1,) * (x.ndim - y.ndim) + y.shape))
    across = x._reshape([n for size, _ in pairs for n in (size, 1)])
    within = y._reshape([n for _, size in pairs for n in (1, size)])
    return result((across * within)._reshape([first * second for first, second in pairs]))


def trace(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> ndarray:
    """The sum of a diagonal."""
    return total(diagonal(a, offset, axis1, axis2), -1, dtype)


def _lettered(axes: Any) -> str:
    return "".join(
        "..." if axis is Ellipsis else (string.ascii_uppercase + string.ascii_lowercase)[axis] for axis in axes
    )


def einsum(
    subscripts: str, *operands: ArrayLike, out: ndarray | None = None, dtype: Any = None, optimize: Any = False
) -> ndarray:
    """Einstein's summation. The operands are always joined in a cheap order, as `optimize` would ask."""
    one_of("einsum: optimize", isinstance(optimize, list) or optimize, (False, True, "greedy", "optimal"))
    if not isinstance(subscripts, str):
        *pairs, last = (subscripts, *operands) if len(operands) % 2 == 0 else (subscripts, *operands, None)
        subscripts = ",".join(map(_lettered, pairs[1::2])) + ("" if last is None else f"->{_lettered(last)}")
        operands = tuple(pairs[::2])
    return delivered(_einsum(subscripts, dtype, *operands), out)


@planned(None, 2)
def _einsum(subscripts: str, dtype: Any, *operands: ArrayLike) -> Any:
    return result(Tensor.einsum(subscripts, *(as_tensor(x, dtype) for x in _factors(*operands)))._new())


@planned(2)
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> ndarray:
    """The convolution of two vectors: wherever they overlap, for the longer's length, or where they overlap wholly."""
    one_of("convolve: mode", mode, ("full", "same", "valid"))
    short, long = sorted((x.reshape(1) if not x.ndim else x for x in _factors(a, v)), key=Tensor.numel)
    if short.ndim != 1 or long.ndim != 1 or not len(short):
        raise ValueError(f"convolve: the shapes {np.shape(a)} and {np.shape(v)} are not those of two vectors")
    spare = len(short) - 1
    padding = {"full": (spare, spare), "same": (spare - spare // 2, spare // 2), "valid": (0, 0)}[mode]
    return matmul(long.pad(padding).contiguous().unfold(0, len(short), 1), short.flip(0))


def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> ndarray:
    """`convolve`, with the second vector reversed and conjugated."""
    x, y = arrays_of(a, v)
    return convolve(x, y[::-1].conj(), mode) if len(x) >= len(y) else convolve(y.conj(), x[::-1], mode)[::-1]
