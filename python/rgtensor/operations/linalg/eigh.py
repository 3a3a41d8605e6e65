"""Eigenvalues of Hermitian matrices: reflections make the matrix tridiagonal, and Cuppen's divide and conquer solves
that, with all the merges of one size at once."""

from typing import Any

from ...dtype import dtypes, of_kind
from ..loops import loop
from . import library
from .matrices import (
    adjoint,
    as_column,
    as_row,
    columns,
    diagonal,
    epsilon,
    hermitian,
    on_diagonal,
    phase,
    picked,
    row_at,
    rows,
    scale_of,
    transposed,
)
from .qr import normal_for
from .ties import marked, over_gaps, with_spare_row
from .triangular import solve_upper

# A loop cannot shrink its matrix, so each takes a quarter of the columns that are left, or this many.
_MIN_STEPS = 48


def _reflect_both_sides(a: Any, normals: Any, at: Any) -> list[Any]:
    normal = normal_for(adjoint(row_at(a, at)), at + 1)
    image = (a * transposed(normal)).sum(-1, True)
    partner = image - (normal.conj() * image).real.sum(-2, True) / 2 * normal
    kept = normals._apply("scatter", None, at._reshape([1]), normal._reshape((1, *normals.shape[1:])))
    return [a - normal * adjoint(partner) - partner * adjoint(normal), kept, at + 1]


def _tridiagonal(a: Any) -> tuple[Any, Any, list[Any]]:
    """The diagonal, the one below it, and each loop's normals as columns."""
    middles, belows, stages = [], [], []
    while (size := a.shape[-1]) > 2:
        steps = min(max(size // 4, _MIN_STEPS), size - 2)
        blank = a.const(0, a.dtype)._expand((steps, *a.shape[:-1]))
        a, normals, _ = loop(_reflect_both_sides, steps, [a, blank, a.const(0)])
        middles.append(columns(diagonal(a), 0, steps))
        belows.append(columns(diagonal(a, -1), 0, steps))
        stages.append(normals._move_axis(0, a.ndim - 1))
        a = rows(columns(a, steps), steps)
    return type(a).cat(*middles, diagonal(a), dim=-1).real, type(a).cat(*belows, diagonal(a, -1), dim=-1), stages


def _reflected_by_all(x: Any, normals: Any) -> Any:
    """On the last rows. The product is `I - N T Nᴴ`, where `T⁻¹` is the unit upper triangle of `NᴴN`."""
    untouched, gram = x.shape[-2] - normals.shape[-2], adjoint(normals) @ normals
    weights = solve_upper(on_diagonal(gram).where(1, gram.triu()), adjoint(normals) @ rows(x, untouched))
    return rows(x, 0, untouched).cat(rows(x, untouched) - normals @ weights, dim=-2)


def _secular(weights: Any, gaps: Any) -> Any:
    """Rises from one pole to the next, and is zero at an eigenvalue. `gaps` has a row of poles less each argument."""
    return 1 + (weights / gaps).sum(-1, True)


def _bisect(low: Any, high: Any, weights: Any, gaps: Any, direction: Any) -> list[Any]:
    """On the bits of the distance from a pole, so that it ends with all its digits however small it is."""
    middle = low + (high - low >> 1)
    is_past = direction * _secular(weights, gaps - direction * middle.bitcast(gaps.dtype)) > 0
    return [is_past.where(low, middle), is_past.where(middle, high)]


def _rank_one_update(poles: Any, z: Any, spacing: float) -> tuple[Any, Any]:
    """The eigenvalues of `diag(poles) + z zᵀ`, for rising poles, and a row for each one's vector.

    LAPACK takes equal poles and tiny weights out of the problem. Here shapes are fixed, so poles are spaced and weights
    raised instead, by less than a rounding error. Gu and Eisenstat's recomputed `z` keeps the vectors orthogonal.
    """
    size, is_double = poles.shape[-1], poles.dtype is dtypes.float64
    own, other = poles._positions(size, 1), poles._positions(size)
    weights, is_last = as_row(z.abs().maximum(epsilon(z) / 8).square()), own.eq(size - 1)
    here, beyond = as_column(poles), as_column(columns(poles, 1).pad_to(*poles.shape))

    def gaps_from(pole: Any, number: Any) -> Any:
        return (as_row(poles) - pole).contiguous() + (other - number)._to(poles.dtype) * spacing

    from_here, from_beyond = gaps_from(here, own), gaps_from(beyond, own + 1)
    reach = is_last.where(1.1 * weights.sum(-1, True), (beyond - here + spacing) / 2)
    is_near = is_last | (_secular(weights, from_here - reach) > 0)
    gaps, direction = is_near.where(from_here, from_beyond), is_near.where(reach.const_like(1), -1)
    bits = of_kind("int", poles.dtype.itemsize)
    ends = [reach.const_like(1e-120 if is_double else 1e-35).bitcast(bits), reach.bitcast(bits)]
    shift = direction * loop(_bisect, 61 if is_double else 30, ends, [weights, gaps, direction])[1].bitcast(z.dtype)

    gaps = gaps - shift
    ratios = is_last.where(-gaps, gaps / (own < other).where(from_here, from_beyond))
    vectors = ratios.prod(-2, True).sqrt().copysign(as_row(z)) / gaps
    vectors = vectors / scale_of(vectors, -1)
    return (is_near.where(here, beyond) + shift)._reshape(poles.shape), vectors / vectors.square().sum(-1, True).sqrt()


def _tridiagonal_eigh(middle: Any, beside: Any) -> tuple[Any, Any]:
    """The eigenvalues, and a row for each one's vector. No element is above 2 in size, and `beside` is not negative."""
    *batch, size = middle.shape
    whole, last = 1 << (size - 1).bit_length(), middle.ndim - 1
    beside = beside.pad_to(*batch, whole)
    # The padding's eigenvalues are the greatest. Tearing the matrix at an element takes that from its neighbours.
    values = middle.pad_to(*batch, whole, value=8) - beside - beside.roll(1, -1)
    values, vectors = as_column(values), values.const_like(1)._reshape((*batch, whole, 1, 1))
    while (half := values.shape[-1]) < whole:
        pairs = (*batch, whole // (2 * half))
        first, second = (vectors._reshape((*pairs, 2, half, half))._pick(last + 1, at) for at in (0, 1))
        torn = columns(beside._reshape((*pairs, 2 * half)), half - 1, half)
        z = first._pick(last + 2, half - 1).cat(second._pick(last + 2, 0), dim=-1) * torn.sqrt()
        order = (values := values._reshape(z.shape)).argsort()
        values, mixing = _rank_one_update(picked(values, order), picked(z, order), epsilon(z) / whole)
        apart = first._pad_axis(last + 2, 0, half).cat(second._pad_axis(last + 2, half, 0), dim=-2)
        vectors = mixing @ picked(apart, order)
    order = columns((values := values._reshape((*batch, whole))).argsort(), 0, size)
    return picked(values, order), columns(picked(vectors._reshape((*batch, whole, whole)), order), 0, size)


def _power_of_two_below(x: Any) -> Any:
    return x.eq(0).where(1, x.log2().floor().exp2())


def _composed(a: Any) -> tuple[Any, Any]:
    full = hermitian(a)
    middle, below, stages = _tridiagonal(full)
    largest = middle.cat(below.abs(), dim=-1).abs().max(-1, True)
    scale = _power_of_two_below(largest)
    values, vectors = _tridiagonal_eigh(middle / scale, below.abs() / scale)
    # These turns are what made the elements beside the diagonal real and positive.
    turns = phase(below).cumprod(-1).sign()._pad_last([(1, 0)], 1)
    vectors = transposed(vectors) * as_column(turns)
    for normals in reversed(stages):
        vectors = _reflected_by_all(vectors, normals)
    return largest.isfinite().where(largest.eq(0).where(0, values * scale), largest - largest), vectors


def eigenvalues(a: Any) -> Any:
    if library.serves(a):
        return library.call("eigh_values", 1, a)[0]._with_gradient(_values_gradient, a)
    return eigh(a)[0]


def _values_gradient(gradient: Any, _: Any, a: Any) -> tuple[Any]:
    vectors = eigh(a)[1]
    return (vectors * as_row(gradient) @ adjoint(vectors),)


def eigh(a: Any) -> tuple[Any, Any]:
    if not a.numel():
        return diagonal(a).real, a
    values, vectors = library.call("eigh", 2, a) if library.serves(a) else _composed(a)
    packed = with_spare_row(vectors.cat(as_row(values), dim=-2))._with_gradient(_eigh_gradient, a)
    return marked(packed, packed._pick(a.ndim - 2, a.shape[-1]).real, rows(packed, 0, a.shape[-1]))


def _eigh_gradient(gradient: Any, packed: Any, a: Any) -> tuple[Any]:
    size = a.shape[-1]
    vectors, values = rows(packed, 0, size), rows(packed, size, size + 1).real
    along = adjoint(vectors) @ rows(gradient, 0, size)
    pulls = along.abs() + transposed(along).abs()
    twist = over_gaps((along - adjoint(along)) / 2, values - transposed(values), values, pulls, gradient)
    middle = on_diagonal(a).where(rows(gradient, size, size + 1).real, twist)
    return (vectors @ middle @ adjoint(vectors),)
