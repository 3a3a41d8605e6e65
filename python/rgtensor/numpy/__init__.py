"""Arrays with NumPy's names, defaults and promotion, computed lazily and fused: the Python Array API standard, and the
everyday NumPy beyond it. They live on the CPU unless told otherwise.

>>> import rgtensor.numpy as rnp
>>> x = rnp.arange(5) - 2
>>> x[x > 0]
array([1, 2])
"""

# The names are laid out densely, since there are hundreds.
# ruff: noqa: I001, RUF022
# fmt: off
from numpy import (
    bool, bool_, broadcast_shapes, complex64, complex128, complexfloating, dtype, e, float16, float32, float64,
    floating, inf, int8, int16, int32, int64, integer, intp, isdtype, issubdtype, nan, newaxis, number, pi, uint8,
    uint16, uint32, uint64,
)

from . import fft, linalg, random
from .arrays import API_VERSIONS, ndarray
from .creation import (
    arange, array, asanyarray, asarray, ascontiguousarray, copy, diag, empty, empty_like, eye, from_dlpack, full,
    full_like, identity, linspace, logspace, meshgrid, ones, ones_like, tril, triu, zeros, zeros_like,
)
from .elementwise import (
    abs, absolute, acos, acosh, add, allclose, angle, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh,
    around, array_equal, asin, asinh, atan, atan2, atanh, bitwise_and, bitwise_invert, bitwise_left_shift, bitwise_not,
    bitwise_or, bitwise_right_shift, bitwise_xor, cbrt, ceil, clip, conj, conjugate, copysign, cos, cosh, deg2rad,
    degrees, divide, equal, exp, exp2, expm1, fabs, floor, floor_divide, fmax, fmin, fmod, greater, greater_equal,
    hypot, imag, invert, isclose, isfinite, isinf, isnan, left_shift, less, less_equal, log, log10, log1p, log2,
    logaddexp, logical_and, logical_not, logical_or, logical_xor, maximum, minimum, mod, multiply, nan_to_num, negative,
    nextafter, not_equal, positive, pow, power, rad2deg, radians, real, reciprocal, remainder, right_shift, rint, round,
    sign, signbit, sin, sinh, sqrt, square, subtract, tan, tanh, true_divide, trunc,
)
from .inspection import (
    __array_namespace_info__, astype, can_cast, finfo, iinfo, iscomplexobj, ndim, result_type, shape, size,
)
from .manipulation import (
    append, array_split, atleast_1d, atleast_2d, broadcast_arrays, broadcast_to, column_stack, concat, concatenate,
    diagonal, expand_dims, flip, hstack, matrix_transpose, moveaxis, pad, permute_dims, ravel, repeat, reshape, roll,
    split, squeeze, stack, swapaxes, take, take_along_axis, tile, transpose, unstack, vstack,
)
from .products import (
    convolve, cross, dot, einsum, inner, kron, matmul, outer, polyval, tensordot, trace, vdot, vecdot,
)
from .reductions import (
    all, amax, amin, any, argmax, argmin, count_nonzero, cumprod, cumsum, cumulative_prod, cumulative_sum, diff, max,
    mean, min, nanmax, nanmean, nanmin, nanprod, nanstd, nansum, nanvar, prod, ptp, std, sum, var,
)
from .searching import (
    argpartition, argsort, argwhere, flatnonzero, isin, nonzero, partition, searchsorted, sort, unique, unique_all,
    unique_counts, unique_inverse, unique_values, where,
)
from .statistics import (
    average, bincount, corrcoef, cov, digitize, histogram, interp, median, percentile, quantile,
)

__array_api_version__ = API_VERSIONS[-1]

__all__ = [
    "__array_api_version__", "__array_namespace_info__", "abs", "absolute", "acos", "acosh", "add", "all", "allclose",
    "amax", "amin", "angle", "any", "append", "arange", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "argmax", "argmin", "argpartition", "argsort", "argwhere", "around", "array", "array_equal",
    "array_split", "asanyarray", "asarray", "ascontiguousarray", "asin", "asinh", "astype", "atan", "atan2", "atanh",
    "atleast_1d", "atleast_2d", "average", "bincount", "bitwise_and", "bitwise_invert", "bitwise_left_shift",
    "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "bool", "bool_", "broadcast_arrays",
    "broadcast_shapes", "broadcast_to", "can_cast", "cbrt", "ceil", "clip", "column_stack", "complex128", "complex64",
    "complexfloating", "concat", "concatenate", "conj", "conjugate", "convolve", "copy", "copysign", "corrcoef", "cos",
    "cosh", "count_nonzero", "cov", "cross", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "deg2rad",
    "degrees", "diag", "diagonal", "diff", "digitize", "divide", "dot", "dtype", "e", "einsum", "empty", "empty_like",
    "equal", "exp", "exp2", "expand_dims", "expm1", "eye", "fabs", "fft", "finfo", "flatnonzero", "flip", "float16",
    "float32", "float64", "floating", "floor", "floor_divide", "fmax", "fmin", "fmod", "from_dlpack", "full",
    "full_like", "greater", "greater_equal", "histogram", "hstack", "hypot", "identity", "iinfo", "imag", "inf",
    "inner", "int16", "int32", "int64", "int8", "integer", "interp", "intp", "invert", "isclose", "iscomplexobj",
    "isdtype", "isfinite", "isin", "isinf", "isnan", "issubdtype", "kron", "left_shift", "less", "less_equal", "linalg",
    "linspace", "log", "log10", "log1p", "log2", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor",
    "logspace", "matmul", "matrix_transpose", "max", "maximum", "mean", "median", "meshgrid", "min", "minimum", "mod",
    "moveaxis", "multiply", "nan", "nan_to_num", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd", "nansum", "nanvar",
    "ndarray", "ndim", "negative", "newaxis", "nextafter", "nonzero", "not_equal", "number", "ones", "ones_like",
    "outer", "pad", "partition", "percentile", "permute_dims", "pi", "polyval", "positive", "pow", "power", "prod",
    "ptp", "quantile", "rad2deg", "radians", "random", "ravel", "real", "reciprocal", "remainder", "repeat", "reshape",
    "result_type", "right_shift", "rint", "roll", "round", "searchsorted", "shape", "sign", "signbit", "sin", "sinh",
    "size", "sort", "split", "sqrt", "square", "squeeze", "stack", "std", "subtract", "sum", "swapaxes", "take",
    "take_along_axis", "tan", "tanh", "tensordot", "tile", "trace", "transpose", "tril", "triu", "true_divide", "trunc",
    "uint16", "uint32", "uint64", "uint8", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values",
    "unstack", "var", "vdot", "vecdot", "vstack", "where", "zeros", "zeros_like",
]
