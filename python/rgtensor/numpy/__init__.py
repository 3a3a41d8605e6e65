"""Arrays with NumPy's names, defaults and promotion. Small work runs at once, and large work is fused. They live on the
CPU unless told otherwise.

>>> import rgtensor.numpy as rnp
>>> x = rnp.arange(5) - 2
>>> x[x > 0]
array([1, 2])
"""

# The names are laid out densely, since there are hundreds.
# ruff: noqa: I001, F401
# fmt: off
import importlib as _importlib
from typing import Any as _Any

from numpy import (
    ScalarType, base_repr, binary_repr, bool, bool_, broadcast, broadcast_shapes, byte, cdouble, complex64, complex128,
    complexfloating, csingle, double, dtype, dtypes, e, euler_gamma, exceptions, float16, float32, float64, floating,
    format_float_positional, format_float_scientific, generic, get_printoptions, geterr, geterrcall, half, index_exp,
    inexact, inf, int8, int16, int32, int64, int_, intc, integer, intp, isdtype, issubdtype, iterable, little_endian,
    long, longlong, mintypecode, nan, ndindex, nditer, newaxis, number, pi, printoptions, promote_types, s_, sctypeDict,
    set_printoptions, seterrcall, short, signedinteger, single, typecodes, typename, ubyte, uint, uint8, uint16, uint32,
    uint64, uintc, uintp, ulong, ulonglong, unsignedinteger, ushort, __version__,
)

from . import emath, fft, lib, linalg, random, scalars as _scalars
from .absent import ABSENT as _ABSENT
from .applying import apply_along_axis, apply_over_axes, ndenumerate, piecewise, vectorize
from .arrays import API_VERSIONS as _API_VERSIONS, bind_methods as _bind_methods, ndarray
from .attributes import flatiter
from .calculus import bartlett, blackman, ediff1d, gradient, hamming, hanning, interp, kaiser, trapezoid, unwrap
from .composed import (
    divmod, fix, frexp, i0, iscomplex, isneginf, isposinf, isreal, modf, packbits, real_if_close, sinc, unpackbits,
)
from .creation import (
    arange, array, asanyarray, asarray, asarray_chkfinite, ascontiguousarray, asfortranarray, copy, diag, diagflat,
    empty, empty_like, eye, from_dlpack, full, full_like, geomspace, identity, linspace, logspace, meshgrid, ones,
    ones_like, require, tri, tril, triu, vander, zeros, zeros_like,
)
from .delegated import (
    array2string, array_repr, array_str, einsum_path, errstate, frombuffer, fromfile, fromiter, fromstring, genfromtxt,
    load, loadtxt, min_scalar_type, save, savetxt, savez, savez_compressed, seterr,
)
from .elementwise import (
    abs, absolute, acos, acosh, add, allclose, angle, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh,
    around, array_equal, array_equiv, asin, asinh, atan, atan2, atanh, bitwise_and, bitwise_count, bitwise_invert,
    bitwise_left_shift, bitwise_not, bitwise_or, bitwise_right_shift, bitwise_xor, cbrt, ceil, clip, conj, conjugate,
    copysign, cos, cosh, deg2rad, degrees, divide, equal, exp, exp2, expm1, fabs, float_power, floor, floor_divide,
    fmax, fmin, fmod, gcd, greater, greater_equal, heaviside, hypot, imag, invert, isclose, isfinite, isinf, isnan, lcm,
    ldexp, left_shift, less, less_equal, log, log10, log1p, log2, logaddexp, logaddexp2, logical_and, logical_not,
    logical_or, logical_xor, maximum, minimum, mod, multiply, nan_to_num, negative, nextafter, not_equal, positive, pow,
    power, rad2deg, radians, real, reciprocal, remainder, right_shift, rint, round, sign, signbit, sin, sinh, spacing,
    sqrt, square, subtract, tan, tanh, true_divide, trunc,
)
from .grids import (
    c_, diag_indices, diag_indices_from, fromfunction, indices, ix_, mask_indices, mgrid, ogrid, r_, ravel_multi_index,
    tril_indices, tril_indices_from, triu_indices, triu_indices_from, unravel_index,
)
from .histograms import bincount, digitize, histogram, histogram2d, histogram_bin_edges, histogramdd
from .inspection import (
    __array_namespace_info__, astype, can_cast, common_type, finfo, iinfo, iscomplexobj, isfortran, isrealobj, isscalar,
    may_share_memory, ndim, result_type, shape, shares_memory, size,
)
from .joining import (
    append, block, column_stack, concat, concatenate, dstack, hstack, repeat, resize, roll, row_stack, stack, tile,
    vstack,
)
from .padding import pad
from .picking import (
    choose, compress, copyto, delete, extract, fill_diagonal, insert, place, put, put_along_axis, putmask, select, take,
    take_along_axis, trim_zeros,
)
from .polynomials import poly, poly1d, polyadd, polyder, polydiv, polyfit, polyint, polymul, polysub, polyval, roots
from .products import (
    convolve, correlate, cross, dot, einsum, inner, kron, matmul, matvec, outer, tensordot, trace, vdot, vecdot, vecmat,
)
from .quantiles import median, nanmedian, nanpercentile, nanquantile, percentile, quantile
from .reductions import (
    all, amax, amin, any, argmax, argmin, count_nonzero, cumprod, cumsum, cumulative_prod, cumulative_sum, diff, max,
    mean, min, nanargmax, nanargmin, nancumprod, nancumsum, nanmax, nanmean, nanmin, nanprod, nanstd, nansum, nanvar,
    prod, ptp, std, sum, var,
)
from .searching import (
    argpartition, argsort, argwhere, flatnonzero, lexsort, nonzero, partition, searchsorted, sort, sort_complex, where,
)
from .sets import (
    intersect1d, isin, setdiff1d, setxor1d, union1d, unique, unique_all, unique_counts, unique_inverse, unique_values,
)
from .statistics import average, corrcoef, cov
from .ufuncs import ufunc
from .views import (
    array_split, atleast_1d, atleast_2d, atleast_3d, broadcast_arrays, broadcast_to, diagonal, dsplit, expand_dims,
    flip, fliplr, flipud, hsplit, matrix_transpose, moveaxis, permute_dims, ravel, reshape, rollaxis, rot90, split,
    squeeze, swapaxes, transpose, unstack, vsplit,
)

__array_api_version__ = _API_VERSIONS[-1]
_bind_methods(ndarray)
False_, True_ = asarray([False, True])

# These modules are NumPy's own, and take a while to import.
_NUMPYS = ("polynomial", "testing", "typing")
_PUBLIC_MODULES = ("dtypes", "emath", "exceptions", "fft", "lib", "linalg", "random")

__all__ = sorted([
    "__array_api_version__", "__array_namespace_info__", *_PUBLIC_MODULES,
    *(name for name, value in vars().items() if name[0] != "_" and not isinstance(value, type(_importlib))),
])


def __getattr__(name: str) -> _Any:
    if name in _NUMPYS:
        return _importlib.import_module(f"numpy.{name}")
    raise AttributeError(f"rgtensor.numpy has no {name}" + (f": {_ABSENT[name]}" if name in _ABSENT else ""))
