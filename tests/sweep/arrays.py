"""The functions of `rgtensor.numpy`. Each call is text, which runs on NumPy too, with `f` as each function in turn."""

import functools
import inspect

import numpy as np
import rgtensor.numpy as rnp

from tests.catalogue.case import Case, floats, ints

INPUTS = {"a": floats(4, 6), "b": floats(4, 6), "v": floats(6), "w": floats(6), "i": ints(6, low=0, high=4)}
UFUNCS = [name for name in rnp.__all__ if isinstance(getattr(rnp, name), rnp.ufuncs.ufunc)]

CALLS = {
    "f(a)": " ".join(name for name in UFUNCS if getattr(rnp, name).nin == 1)
    + """
        angle real imag nan_to_num round copy array asarray asanyarray ascontiguousarray from_dlpack ravel flip
        squeeze transpose permute_dims matrix_transpose atleast_1d atleast_2d tril triu diag diagonal trace sort
        nonzero argwhere flatnonzero diff unstack unique unique_counts unique_inverse unique_all zeros_like
        ones_like cov corrcoef linalg.diagonal linalg.trace linalg.matrix_transpose linalg.matrix_norm
        linalg.vector_norm linalg.norm linalg.svdvals linalg.pinv linalg.matrix_rank fft.fft fft.ifft fft.rfft
        fft.irfft fft.hfft fft.ihfft fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2 fft.fftn fft.ifftn fft.rfftn fft.irfftn
        fft.fftshift fft.ifftshift
    """,
    "f(a, b)": " ".join(name for name in UFUNCS if getattr(rnp, name).nin == 2)
    + """
        isclose allclose array_equal isin append kron inner vdot vecdot tensordot broadcast_arrays linalg.vecdot
        linalg.tensordot
    """,
    "f(a, axis=1)": """
        sum prod max min amax amin ptp all any count_nonzero argmax argmin mean var std nansum nanprod nanmean
        nanvar nanstd nanmax nanmin cumsum cumprod cumulative_sum cumulative_prod median average expand_dims
    """,
    "f(a, 1)": "around roll pad full_like",
    "f(a, 2)": "repeat tile split array_split",
    "f(a, 0, 1)": "swapaxes moveaxis clip",
    "f(a, b.T)": "matmul dot linalg.matmul",
    "f(v, w)": "outer convolve polyval meshgrid linalg.outer",
    "f([a, b])": "concat concatenate stack vstack hstack column_stack",
    "f(a[:, :3], b[:, :3])": "cross linalg.cross",
    "f(a, stable=True)": "argsort",
    "f(a, 1)[:, 1], np.sort(f(a, [0, 2])[:, 2:])": "partition",
    "np.take_along_axis(a, f(a, -2), 1)[:, -2]": "argpartition",
    "np.sort(f(a))": "unique_values",
    "f(a, 0.3, 1), f(a, [0, 0.7, 1])": "quantile percentile",
    "f(a, 1, v)": "average",
    "f(a, ord=1), f(a, ord=np.inf), f(v, ord=3)": "linalg.norm",
    "f('ij,kj->ik', a, b)": "einsum",
    "f(a > b, a, b)": "where",
    "f(a, i)": "take",
    "f(a, i[None], 0)": "take_along_axis",
    "f(i, v)": "bincount",
    "f(a, [-1, 0, 0.5, 3])": "histogram digitize",
    "f(np.sort(v), a)": "searchsorted",
    "f(a, [-1, 0, 0.5, 1, 2, 3], v)": "interp",
    "f(v, w, 5)": "linspace logspace",
    "f(a, np.float32)": "astype",
    "f(a, (3, 8))": "reshape",
    "f(v, (2, 6))": "broadcast_to",
    "f((2, 6), v)": "full",
    "f(a[:, :4])": "linalg.det linalg.slogdet linalg.inv linalg.eigvalsh",
    "f(a[:, :4], b)": "linalg.solve",
    "f(a[:, :4], 3)": "linalg.matrix_power",
    "f(a.T, v)[0]": "linalg.lstsq",
    "f(a, compute_uv=False)": "linalg.svd",
    "abs(f(a).R)": "linalg.qr",
    "f(a[:, :4]).eigenvalues": "linalg.eigh",
    "np.sort(abs(f(a[:, :4])))": "linalg.eigvals",
    "np.sort(abs(f(a[:, :4]).eigenvalues))": "linalg.eig",
    "f(np.diag(abs(v)))": "linalg.cholesky",
    "f(a.T)": """
        asfortranarray atleast_3d diagflat ediff1d fix fliplr flipud frexp modf gradient i0 iscomplex isreal isneginf
        isposinf real_if_close require rot90 sinc lexsort trapezoid nanmedian nancumsum nancumprod
    """,
    "f(v)": "sort_complex trim_zeros vander polyder polyint poly unwrap",
    "f(w, v)": "divmod array_equiv correlate intersect1d union1d setdiff1d setxor1d polyadd polysub polymul",
    "f([b, a])": "block dstack",
    "f(a[:, :, None] + b[:, None], 2)": "dsplit hsplit vsplit rollaxis",
    "f(a, [1, 3], 1)": "delete",
    "f(a, 2, v, 0)": "insert",
    "f(a, (5, 7))": "resize",
    "f(v > w, a, 1)": "compress",
    "f(a > b, a)": "extract",
    "f(i, a)": "choose",
    "f([a > b, a < 0], [a, b])": "select",
    "f(a, [a < 0, a > 1], [np.negative, 2, abs])": "piecewise",
    "f(np.max, 1, a)": "apply_along_axis",
    "f(np.max, a, [0, 1])": "apply_over_axes",
    "f(np.where(i == i[0], w, v) if not np.isnan(v).all() else i)": "nanargmax nanargmin",
    "f(a, 0.3, 1)": "nanquantile nanpercentile",
    "f(a, v)": "matvec",
    "f(v, a.T)": "vecmat",
    "f([a, b.T, a])": "linalg.multi_dot",
    "f(a[:, :4].reshape(4, 2, 2), 1)": "linalg.tensorinv",
    "f(a[:, :4].reshape(4, 2, 2), v[:4])": "linalg.tensorsolve",
    "f(a.T, 2)": "linalg.cond",
    "f(np.arange(6), v, 2)": "polyfit",
    "f(v, [1, 2])": "polydiv",
    "np.sort(abs(f(v)))": "roots",
    "f(v, w, [[-1, 0, 3], [-2, 0.5, 1]])": "histogram2d",
    "f(a.T[:, :2], [[-1, 0, 3], [-2, 0.5, 1]])[0]": "histogramdd",
    "f(i, 3)": "histogram_bin_edges",
    "f(i + 1, 9, 4)": "geomspace",
    "f(i, (2, 2))": "unravel_index",
    "f((i, i), (4, 5))": "ravel_multi_index",
    "f(i, i[:2])": "ix_",
    "f(a > b, 1)": "packbits",
    "f(i.astype(np.uint8))": "unpackbits",
    # These write their first argument.
    "(f(c := a.copy(), v, where=a > b), c)[1]": "copyto",
    "(f(c := a.copy(), v[0]), c)[1]": "fill_diagonal",
    "(f(c := a.copy(), a > b, v), c)[1]": "place putmask",
    "(f(c := a.copy(), [7, 0, -1], v[:3]), c)[1]": "put",
    "(f(c := a.copy(), i[None], v, 0), c)[1]": "put_along_axis",
}

# For those whose gradient no operation of `Tensor` checks.
COUNTERPARTS = {
    "arctan2 f(a, b)": lambda t, a, b: t.atan2(a, b),
    "hypot f(a, b)": lambda t, a, b: t.hypot(a, b),
    "deg2rad f(a)": lambda t, a: t.deg2rad(a),
    "var f(a, axis=1)": lambda t, a: a.var(1, correction=0),
    "std f(a, axis=1)": lambda t, a: a.std(1, correction=0),
    "nansum f(a, axis=1)": lambda t, a: a.nansum(1),
    "nanmean f(a, axis=1)": lambda t, a: a.nanmean(1),
    "median f(a, axis=1)": lambda t, a: a.sort(stable=True)[0][:, 2:4].mean(1),
    "linalg.norm f(a)": lambda t, a: t.linalg.norm(a),
    "linalg.pinv f(a)": lambda t, a: t.linalg.pinv(a),
    "linalg.lstsq f(a.T, v)[0]": lambda t, a, v: t.linalg.pinv(a.T) @ v,
}


def _tensors(result):
    parts = result if isinstance(result, tuple | list) else None
    return [rnp.asarray(result).tensor] if parts is None else [x for part in parts for x in _tensors(part)]


def _arrays(result):
    return [x for part in result for x in _arrays(part)] if isinstance(result, tuple | list) else [np.asarray(result)]


def _case(name, call):
    code = compile(call, name, "eval")
    used = [letter for letter in INPUTS if letter in code.co_names]

    def run(library, *inputs):
        function = functools.reduce(getattr, name.split("."), library)
        return eval(code, {"np": library, "f": function, **dict(zip(used, map(library.asarray, inputs)))})

    return Case(
        f"{name} {call}",
        lambda *inputs: _tensors(run(rnp, *inputs)),
        lambda *inputs: _arrays(run(np, *inputs)),
        [INPUTS[letter] for letter in used],
        COUNTERPARTS.get(f"{name} {call}"),
    )


FUNCTIONS = [_case(name, call) for call, names in CALLS.items() for name in names.split()]


def at_once(case):
    """The sweep's tensors ask for gradients, which keeps arrays of them in the graph."""
    return Case(case.name, lambda *inputs: case.ours(*(x.numpy() for x in inputs)), case.numpy, case.inputs)


def public_functions():
    modules = {"": rnp, "linalg.": rnp.linalg, "fft.": rnp.fft}
    found = {prefix + name: getattr(module, name) for prefix, module in modules.items() for name in module.__all__}
    return {name for name, value in found.items() if callable(value) and not inspect.isclass(value)}
