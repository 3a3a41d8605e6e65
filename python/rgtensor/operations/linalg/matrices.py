"""Small steps on the last two axes, which the factorisations share."""

from typing import Any

from ...dtype import dtypes


def transposed(x: Any) -> Any:
    return x._move_axis(x.ndim - 1, x.ndim - 2)


def adjoint(x: Any) -> Any:
    return transposed(x).conj()


def rows(x: Any, start: int, end: int | None = None) -> Any:
    return x._narrow(x.ndim - 2, start, x.shape[-2] if end is None else end)


def columns(x: Any, start: int, end: int | None = None) -> Any:
    return x._narrow(x.ndim - 1, start, x.shape[-1] if end is None else end)


def as_row(vector: Any) -> Any:
    return vector._insert_axes([vector.ndim - 1])


def as_column(vector: Any) -> Any:
    return vector._insert_axes([vector.ndim])


def row_at(x: Any, index: Any) -> Any:
    return x._take(x.ndim - 2, index._reshape([1]))


def column_at(x: Any, index: Any) -> Any:
    return x._take(x.ndim - 1, index._reshape([1]))


def picked(x: Any, order: Any) -> Any:
    """`x[..., order[i]]`, with an order for each matrix or vector, along the axis that is `order`'s last."""
    return x._apply("gather", None, *order._coordinates(order.ndim - 1))


def diagonal(x: Any, offset: int = 0) -> Any:
    return x.diagonal(offset, -2, -1)


def on_diagonal(x: Any) -> Any:
    return x.eye(*x.shape[-2:], dtype=dtypes.bool)


def identity_like(x: Any, width: int | None = None) -> Any:
    shape = (*x.shape[:-1], x.shape[-2] if width is None else width)
    return x.eye(*shape[-2:], x.dtype)._expand(shape)


def hermitian(x: Any) -> Any:
    """The matrix that the lower triangle stands for."""
    below = x._diagonal_numbers("hermitian") < 0
    return below.where(x, on_diagonal(x).where(x.real, adjoint(x)))


def squared_size(x: Any) -> Any:
    return x._squared_size()


def phase(x: Any) -> Any:
    """`x / |x|`, and for zero its sign."""
    return x.eq(0).where(1, x.sign()) if dtypes.is_complex(x.dtype) else x.const_like(1).copysign(x)


def scale_of(x: Any, axes: Any) -> Any:
    """What to divide by so that squares neither overflow nor vanish."""
    largest = x.abs().max(axes, True)
    return largest.eq(0).where(1, largest)


def epsilon(x: Any) -> float:
    return 2.0 ** -dtypes.finfo(x.real.dtype)[1]


def quotient(top: Any, bottom: Any) -> Any:
    """0 / 0 is 0."""
    return top / (top.eq(0) & bottom.eq(0)).where(1, bottom)
