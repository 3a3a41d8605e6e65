"""The functions of `rgtensor.numpy`. Each call is text, which runs on NumPy too, with `f` as each function in turn."""

import functools
import inspect

import numpy as np
import rgtensor.numpy as rnp
from catalogue.case import Case, floats, ints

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


def public_functions():
    modules = {"": rnp, "linalg.": rnp.linalg, "fft.": rnp.fft}
    found = {prefix + name: getattr(module, name) for prefix, module in modules.items() for name in module.__all__}
    return {name for name, value in found.items() if callable(value) and not inspect.isclass(value)}
