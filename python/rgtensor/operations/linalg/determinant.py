"""Determinants, from the pivots of an LU factorisation."""

import math
from typing import Any

from ...dtype import dtypes
from . import library
from .lu import factor, inverse
from .matrices import (
    adjoint,
    as_column,
    as_row,
    columns,
    diagonal,
    identity_like,
    on_diagonal,
    picked,
    rows,
)
from .triangular import substituted


def _as_matrix(scalar: Any) -> Any:
    return as_column(as_column(scalar))


def _is_odd(order: Any) -> Any:
    is_later = order._positions(order.shape[-1]) > order._positions(order.shape[-1], 1)
    return (((as_column(order) > as_row(order)) & is_later).sum((-2, -1)) % 2).eq(1)


def _pivots(a: Any) -> Any:
    """U's diagonal, with the first negated if the rows' order is odd. So their product is the determinant."""
    if not a.numel():
        return diagonal(a)
    packed, order, _ = factor(a)
    is_flipped = as_column(_is_odd(order)) & a._positions(a.shape[-1]).eq(0)
    return is_flipped.where(-diagonal(packed), diagonal(packed))


def _times_power_of_two(x: Any, exponent: Any) -> Any:
    """In two steps, each by a finite factor."""
    most = 2 ** dtypes.finfo(exponent.dtype)[0] - 4
    exponent = exponent.clamp(-most, most)
    half = (exponent / 2).trunc()
    return x * half.exp2() * (exponent - half).exp2()


def _product(factors: Any) -> tuple[Any, Any]:
    """As a number and a power of two, which is taken out to keep each partial product near 1."""
    count, last = factors.shape[-1], factors.ndim - 1
    if not count:
        return factors.prod(-1), factors.real.sum(-1)
    sizes = factors.abs().log2()
    taken = sizes.isfinite().where(sizes, 0).cumsum(-1).round()
    scaled = _times_power_of_two(factors, columns(taken._pad_axis(last, 1, 0), 0, count) - taken)
    # Only runs of neighbours stay near 1, and `prod` may group the factors in any order.
    return scaled.cumprod(-1)._pick(last, count - 1), taken._pick(last, count - 1)


def _upper_adjugate(v: Any) -> Any:
    """Of a stack of upper triangular matrices, by halves, with no division."""
    count, size, _ = v.shape
    if size == 1:
        return v.const_like(1)
    half = (size + 1) // 2
    if size % 2:
        v = v.pad_to(count, size + 1, size + 1)
        v = (on_diagonal(v) & v._positions(size + 1).eq(size)).where(1, v)
    blocks = columns(rows(v, 0, half), 0, half).cat(columns(rows(v, half), half))
    first, second = _upper_adjugate(blocks).split([count, count])
    first_det, second_det = _as_matrix(diagonal(blocks).prod(-1)).split([count, count])
    top = (first * second_det).cat(-(first @ columns(rows(v, 0, half), half) @ second), dim=-1)
    return columns(rows(top.cat((first_det * second)._pad_axis(2, half, 0), dim=-2), 0, size), 0, size)


def _adjugate(a: Any) -> Any:
    """`det(a) * inverse(a)`, which a singular matrix has too. U is split into its nonzero pivots and a matrix with
    only 0 and 1 on its diagonal, so that no step overflows or vanishes unless the result does."""
    if not a.numel():
        return a
    packed, order, inverses = factor(a)
    is_zero = diagonal(packed).eq(0)
    scales, size = is_zero.where(1, diagonal(packed)), a.shape[-1]
    v = on_diagonal(a).where(as_row(~is_zero), packed.triu() / as_column(scales))
    whole, exponent = _product(scales)
    own = scales.abs().log2().round()
    others = as_column(_is_odd(order).where(-whole, whole)) / _times_power_of_two(scales, -own)
    others = _times_power_of_two(others, as_column(exponent) - own)
    upper = _upper_adjugate(v._reshape([math.prod(a.shape[:-2]), size, size]))._reshape(a.shape)
    lower = substituted(packed, picked(identity_like(a), order), inverses, refines=False)
    return (upper * as_row(others) @ lower)._with_gradient(_adjugate_gradient, a)


def _adjugate_gradient(gradient: Any, adjugate: Any, a: Any) -> tuple[Any]:
    turned = adjoint(adjugate) @ gradient
    return ((_as_matrix(diagonal(turned).sum(-1)) * identity_like(a) - turned) @ adjoint(inverse(a)),)


def det(a: Any) -> Any:
    """Adding 0 leaves a singular matrix's without a sign."""
    value = library.call("determinant", 1, a)[0] if library.serves(a) else _times_power_of_two(*_product(_pivots(a)))
    return (value + 0.0)._with_gradient(_det_gradient, a)


def _det_gradient(gradient: Any, _: Any, a: Any) -> tuple[Any]:
    return (_as_matrix(gradient) * adjoint(_adjugate(a)),)


def slogdet(a: Any) -> tuple[Any, Any]:
    if library.serves(a):
        _, sign, size = library.call("determinant", 3, a)
    else:
        factors = _pivots(a)
        sign, size = factors.sign().prod(-1) + 0.0, factors.abs().log().sum(-1)
    return sign._with_gradient(_sign_gradient, a), size._with_gradient(_log_gradient, a)


def _sign_gradient(gradient: Any, sign: Any, a: Any) -> tuple[Any]:
    if not dtypes.is_complex(a.dtype):
        return (a.const_like(0),)
    return (_as_matrix(1j * (sign.conj() * gradient).imag) * adjoint(inverse(a)),)


def _log_gradient(gradient: Any, _: Any, a: Any) -> tuple[Any]:
    return (_as_matrix(gradient) * adjoint(inverse(a)),)
