"""Totals, extremes and moments. `axis` is one axis, several, or `None` for all."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from .. import _native
from ..dtype import dtypes, index_dtype
from ..tensor import Tensor
from .arrays import PACKAGE, ArrayLike, ndarray
from .operands import along, array_of, as_tensor, axes_of, axis_of, delivered, inexact, positions, result
from .planning import planned

Out = ndarray | None


def _at_once(
    name: str,
    a: ArrayLike,
    axis: Any,
    keepdims: bool,
    out: Out,
    where: Any = True,
    initial: Any = None,
    dtype: Any = None,
) -> ndarray | None:
    """`None` if it needs a graph, as it does with any of the last three arguments."""
    if where is not True or initial is not None or dtype is not None:
        return None
    done = _native.reduced(name, a, axis, bool(keepdims))
    return done if out is None or done is None else delivered(done, out)


def _is_plain(a: ArrayLike, dtype: Any, where: Any) -> bool:
    """Whether it is an array whose moments can be made of its own sums and products."""
    return dtype is None and where is True and _native.is_hosted(a) and a.size > 0 and a.dtype.char not in "eE"


def summable(x: Tensor, dtype: Any = None) -> Tensor:
    """In the dtype of its sum or product."""
    if dtype is None and not x._is_inexact():
        dtype = np.uint64 if dtypes.is_unsigned(x.dtype) else np.int64
    return as_tensor(x, dtype)


def _masked(x: Tensor, where: Any, otherwise: Any) -> Tensor:
    return x if where is True else as_tensor(where, bool, x.device)._expand(x.shape).where(x, otherwise)


def sum(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Out = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> ndarray:
    """The sum. Integers add up in 64 bits."""
    if (done := _at_once("sum", a, axis, keepdims, out, where, initial, dtype)) is not None:
        return done
    x = summable(as_tensor(a), dtype)
    total = _masked(x, where, False).sum(axes_of(x, axis), keepdims)._to(x.dtype)
    return result(total if initial is None else total + as_tensor(initial, x.dtype, x.device), out)


def prod(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Out = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> ndarray:
    """The product. Integers multiply in 64 bits."""
    if (done := _at_once("prod", a, axis, keepdims, out, where, initial, dtype)) is not None:
        return done
    x = summable(as_tensor(a), dtype)
    total = _masked(x, where, True).prod(axes_of(x, axis), keepdims)
    return result(total if initial is None else total * as_tensor(initial, x.dtype, x.device), out)


def _extreme(name: str, x: Tensor, axis: Any, keepdims: bool, initial: Any, where: Any) -> Tensor:
    axes = axes_of(x, axis)
    if initial is None:
        if where is not True:
            raise ValueError(f"{name}: where needs an initial value")
        return x._reduce(name, name, axes, keepdims)
    start = as_tensor(initial, x.dtype, x.device)
    if not x.numel():
        return start._expand(x.sum(axes, keepdims).shape)
    return _masked(x, where, start)._reduce(name, name, axes, keepdims)._binary(name, start)


def max(
    a: ArrayLike, axis: Any = None, out: Out = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> ndarray:
    """The greatest element, or NaN if there is one."""
    if (done := _at_once("max", a, axis, keepdims, out, where, initial)) is not None:
        return done
    return result(_extreme("max", as_tensor(a), axis, keepdims, initial, where), out)


def min(
    a: ArrayLike, axis: Any = None, out: Out = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> ndarray:
    """The least element, or NaN if there is one."""
    if (done := _at_once("min", a, axis, keepdims, out, where, initial)) is not None:
        return done
    return result(_extreme("min", as_tensor(a), axis, keepdims, initial, where), out)


amax, amin = max, min


def ptp(a: ArrayLike, axis: Any = None, *, keepdims: bool = False) -> ndarray:
    """The greatest element less the least."""
    x = array_of(a)
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


def all(a: ArrayLike, axis: Any = None, out: Out = None, keepdims: bool = False, *, where: Any = True) -> ndarray:
    """Whether no element is zero."""
    if (done := _at_once("all", a, axis, keepdims, out, where)) is not None:
        return done
    x = as_tensor(a, bool)
    return result(_masked(x, where, True).all(axes_of(x, axis), keepdims), out)


def any(a: ArrayLike, axis: Any = None, out: Out = None, keepdims: bool = False, *, where: Any = True) -> ndarray:
    """Whether some element is not zero."""
    if (done := _at_once("any", a, axis, keepdims, out, where)) is not None:
        return done
    x = as_tensor(a, bool)
    return result(_masked(x, where, False).any(axes_of(x, axis), keepdims), out)


def count_nonzero(a: ArrayLike, axis: Any = None, *, keepdims: bool = False) -> ndarray:
    """How many elements are not zero."""
    return sum(array_of(a).astype(bool, copy=False), axis, keepdims=keepdims)


def _searched_axis(x: Tensor, axis: int | None) -> int | None:
    return None if axis is None else next(iter(axes_of(x, operator.index(axis))), None)


def argmax(a: ArrayLike, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> ndarray:
    """Where the first greatest element is."""
    if (done := _at_once("argmax", a, axis, keepdims, out)) is not None:
        return done
    x = as_tensor(a)
    return positions(x.argmax(_searched_axis(x, axis), keepdims), out)


def argmin(a: ArrayLike, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> ndarray:
    """Where the first least element is."""
    if (done := _at_once("argmin", a, axis, keepdims, out)) is not None:
        return done
    x = as_tensor(a)
    return positions(x.argmin(_searched_axis(x, axis), keepdims), out)


def _count(x: Tensor, axes: tuple[int, ...], keepdims: bool, where: Any) -> Tensor:
    count, dtype = x._count("mean", axes), x._widened().real.dtype
    if where is True:
        return x.const(0, dtype) + count
    return _masked(x.const_like(1, index_dtype(count)), where, 0).sum(axes, keepdims)._to(dtype)


def _mean(x: Tensor, axes: tuple[int, ...], keepdims: bool, where: Any) -> Tensor:
    return _masked(x, where, 0)._widened().sum(axes, keepdims) / _count(x, axes, keepdims, where)


def mean(
    a: ArrayLike, axis: Any = None, dtype: Any = None, out: Out = None, keepdims: bool = False, *, where: Any = True
) -> ndarray:
    """The mean. That of integers is a float64."""
    if _is_plain(a := array_of(a), dtype, where):
        total = sum(a.astype(float) if a.dtype.kind in "iu" else a, axis, keepdims=keepdims)
        return delivered(total / (a.size // total.size), out)
    x = as_tensor(a, dtype)
    value = _mean(inexact(x), axes_of(x, axis), keepdims, where)
    return result(value._to((x if dtype is not None else inexact(x)).dtype), out)


def _plain_variance(x: ndarray, axis: Any, ddof: Any, keepdims: bool) -> Any:
    deviation = x - mean(x, axis, keepdims=axis is not None)
    squares = (deviation * deviation.conj()).real if x.dtype.kind == "c" else deviation * deviation
    total = sum(squares, axis, keepdims=keepdims)
    freedom = x.size // total.size - float(ddof)
    return total / (freedom if freedom > 0 else 0.0)


def _variance(x: Tensor, axis: Any, ddof: Any, keepdims: bool, where: Any, correction: Any) -> Tensor:
    """In float32 for half types."""
    if correction is not None and ddof != 0:
        raise ValueError("give ddof or correction, not both")
    axes = axes_of(x, axis)
    deviation = x._widened() - _mean(x, axes, True, where)
    squares = _masked((deviation * deviation.conj()).real, where, 0).sum(axes, keepdims)
    freedom: Tensor = _count(x, axes, keepdims, where) - (correction or ddof)
    return squares / freedom.relu()


def var(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Out = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: float | None = None,
) -> ndarray:
    """The squared deviations' sum, over their number less `ddof` or `correction`."""
    if _is_plain(a := array_of(a), dtype, where) and correction is None:
        return delivered(_plain_variance(a, axis, ddof, keepdims), out)
    x = inexact(as_tensor(a, dtype))
    return result(_variance(x, axis, ddof, keepdims, where, correction)._to(x.real.dtype), out)


def std(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Out = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: float | None = None,
) -> ndarray:
    """The root of `var`."""
    if _is_plain(a := array_of(a), dtype, where) and correction is None:
        return delivered(PACKAGE.sqrt(_plain_variance(a, axis, ddof, keepdims)), out)
    x = inexact(as_tensor(a, dtype))
    return result(_variance(x, axis, ddof, keepdims, where, correction)._norm_root(2)._to(x.real.dtype), out)


def _without_nan(reduction: Any) -> Any:
    def function(a: ArrayLike, axis: Any = None, *others: Any, **keywords: Any) -> Any:
        x = as_tensor(a)
        is_counted = ~x.isnan() & as_tensor(keywords.pop("where", True), bool, x.device)
        ddof = others[2] if len(others) > 2 else keywords.get("correction") or keywords.get("ddof")
        if reduction in (var, std) and ddof:
            # With no degrees of freedom these give NaN, as of nothing, where the plain ones give infinity.
            is_counted = is_counted & (is_counted.sum(axes_of(x, axis), keepdim=True) > ddof)
        return reduction(x, axis, *others, where=is_counted, **keywords)

    function.__name__, function.__doc__ = f"nan{reduction.__name__}", f"`{reduction.__name__}`, leaving NaN out."
    return planned(1)(function)


nansum, nanprod, nanmean, nanvar, nanstd = map(_without_nan, (sum, prod, mean, var, std))


def _extreme_number(name: str, x: Tensor, axis: Any, keepdims: bool) -> ndarray:
    axes = axes_of(x, axis)
    if not x.is_floating_point():
        return result(x._reduce(name, name, axes, keepdims))
    extreme = x.isnan().where(-math.inf if name == "max" else math.inf, x)._reduce(name, name, axes, keepdims)
    return result(x.isnan().all(axes, keepdims).where(math.nan, extreme))


@planned(1)
def nanmax(a: ArrayLike, axis: Any = None, *, keepdims: bool = False) -> ndarray:
    """`max`, leaving NaN out."""
    return _extreme_number("max", as_tensor(a), axis, keepdims)


@planned(1)
def nanmin(a: ArrayLike, axis: Any = None, *, keepdims: bool = False) -> ndarray:
    """`min`, leaving NaN out."""
    return _extreme_number("min", as_tensor(a), axis, keepdims)


def _position_of_number(find: Any, a: ArrayLike, filling: float, axis: int | None, keepdims: bool) -> Any:
    x = array_of(a)
    if x.dtype.kind != "f":
        return find(x, axis, keepdims=keepdims)
    is_missing = PACKAGE.isnan(x)
    if _native.is_hosted(x) and is_missing.all(axis).any():
        raise ValueError(f"nan{find.__name__}: a slice is all NaN")
    return find(PACKAGE.where(is_missing, filling, x), axis, keepdims=keepdims)


def nanargmax(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """`argmax`, leaving NaN out."""
    return _position_of_number(argmax, a, -math.inf, axis, keepdims)


def nanargmin(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """`argmin`, leaving NaN out."""
    return _position_of_number(argmin, a, math.inf, axis, keepdims)


def nancumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None) -> Any:
    """`cumsum`, with NaN as 0."""
    return cumsum(PACKAGE.where(PACKAGE.isnan(a), False, a), axis, dtype)


def nancumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None) -> Any:
    """`cumprod`, with NaN as 1."""
    return cumprod(PACKAGE.where(PACKAGE.isnan(a), True, a), axis, dtype)


def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Out = None) -> ndarray:
    """Running sums, of the flattened array unless an axis is given."""
    if dtype is None and (done := _native.scanned("add", a, axis)) is not None:
        return delivered(done, out)
    x, axis = along(summable(as_tensor(a), dtype), axis)
    return result(x.cumsum(axis)._to(x.dtype), out)


def cumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Out = None) -> ndarray:
    """Running products, of the flattened array unless an axis is given."""
    if dtype is None and (done := _native.scanned("mul", a, axis)) is not None:
        return delivered(done, out)
    x, axis = along(summable(as_tensor(a), dtype), axis)
    return result(x.cumprod(axis), out)


def _cumulative(running: Any, start: int, x: Tensor, axis: int | None, dtype: Any, include_initial: bool) -> ndarray:
    if axis is None and x.ndim > 1:
        raise ValueError(f"an array of shape {x.shape} needs an axis to accumulate along")
    totals: Tensor = running(x, axis, dtype).tensor
    at = axis_of(totals, axis or 0)
    return ndarray(totals.pad([(int(include_initial and other == at), 0) for other in range(totals.ndim)], value=start))


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> ndarray:
    """Running sums, from 0 if `include_initial`."""
    return _cumulative(cumsum, 0, as_tensor(x), axis, dtype, include_initial)


def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> ndarray:
    """Running products, from 1 if `include_initial`."""
    return _cumulative(cumprod, 1, as_tensor(x), axis, dtype, include_initial)


def diff(a: ArrayLike, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> ndarray:
    """The differences of neighbours, taken `n` times."""
    if n < 0:
        raise ValueError(f"diff: the order {n} is negative")
    x = array_of(a)
    axis = axis_of(x, axis)
    if n and (prepend is not None or append is not None):
        edge = [1 if at == axis else size for at, size in enumerate(x.shape)]
        pieces = [PACKAGE.asarray(piece, device=x.device) for piece in (prepend, x, append) if piece is not None]
        x = PACKAGE.concatenate([piece if piece.ndim else PACKAGE.broadcast_to(piece, edge) for piece in pieces], axis)
    before = (slice(None),) * axis
    for _ in range(n):
        later, earlier = x[(*before, slice(1, None))], x[(*before, slice(-1))]
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x if n else x.copy()
