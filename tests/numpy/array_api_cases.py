"""For each function of the Array API standard, how to draw its arguments. Arrays and dtypes are NumPy's here."""

import math

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp


def named(names):
    return [np.dtype(name) for name in names.split()]


BOOL, SIGNED, UNSIGNED = named("bool"), named("int8 int16 int32 int64"), named("uint8 uint16 uint32 uint64")
FLOAT, COMPLEX = named("float32 float64"), named("complex64 complex128")
INTEGER, INEXACT = SIGNED + UNSIGNED, FLOAT + COMPLEX
REAL, NUMERIC, ALL = INTEGER + FLOAT, INTEGER + INEXACT, BOOL + INTEGER + INEXACT
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -3.0, 2.5, math.inf, -math.inf, math.nan]


class Draws:
    """Hypothesis's choices, in the terms that the cases need."""

    def __init__(self, data):
        self.draw = data.draw

    def one(self, *choices):
        return self.draw(st.sampled_from(choices))

    def int(self, low, high):
        return self.draw(st.integers(low, high))

    def shape(self, rank=0, side=0):
        return self.draw(hnp.array_shapes(min_dims=rank, max_dims=max(rank, 3), min_side=side, max_side=4))

    def array(self, dtypes=ALL, shape=None, rank=0, side=0, tame=False):
        """Tame numbers are small multiples of a quarter, so that sums and products are nearly exact in any order."""
        dtype, shape = self.one(*dtypes), self.shape(rank, side) if shape is None else shape
        if dtype.kind in "fc":
            moderate = st.floats(2**-10, 64, width=32)
            parts = (
                st.integers(-8, 8).map(lambda n: n / 4)
                if tame
                else st.sampled_from(SPECIAL) | moderate | moderate.map(float.__neg__)
            )
            return self.draw(
                hnp.arrays(dtype, shape, elements=st.builds(complex, parts, parts) if dtype.kind == "c" else parts)
            )
        return self.draw(hnp.arrays(dtype, shape))

    def partner(self, x, dtypes):
        """The dtypes that the standard promotes with this array's."""
        kinds = next(group for group in ("b", "iu", "fc") if x.dtype.kind in group)
        return [dtype for dtype in dtypes if dtype.kind in kinds and np.result_type(dtype, x.dtype).kind in kinds]

    def pair(self, dtypes, scalars=True, **options):
        shapes = self.draw(
            hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=3)
        ).input_shapes
        x = self.array(dtypes, shapes[0], **options)
        if scalars and self.int(0, 3) == 0:
            return (x, self.array([x.dtype], (), **options).item())[:: self.one(1, -1)]
        return x, self.array(self.partner(x, dtypes), shapes[1], **options)

    def axis(self, x, added=0):
        return self.int(-x.ndim - added, x.ndim + added - 1)

    def axes(self, x):
        return self.draw(
            st.none() | hnp.valid_tuple_axes(x.ndim) | (st.integers(-x.ndim, x.ndim - 1) if x.ndim else st.none())
        )

    def indices(self, size, shape):
        return self.draw(hnp.arrays(self.one(*SIGNED), shape, elements=st.integers(-size, size - 1)))

    def matrices(self, square=True, kind="any", side=1):
        """With singular values from 1 to 3, so that every factorisation is well conditioned."""
        dtype, batch, rows = self.one(*INEXACT), self.one((), (2,), (1, 3), (0,)), self.int(side, 5)
        shape, rng = (*batch, rows, rows if square else self.int(side, 5)), np.random.default_rng(self.int(0, 999))
        u, s, vh = np.linalg.svd(
            rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0), False
        )
        s = np.linspace(1, 3, s.shape[-1]) * (rng.choice([-1, 1], s.shape[-1]) if kind == "hermitian" else 1)
        return (u * s @ (vh if kind == "any" else u.conj().mT)).astype(dtype)


def call(*args, **kwargs):
    return args, kwargs


CASES = {}


def case(names):
    def register(draw):
        CASES.update(dict.fromkeys(names.split(), draw))

    return register


UNARY = {
    "acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh": INEXACT,
    "exp expm1 log log1p log2 log10 sqrt reciprocal": INEXACT,
    "abs conj isfinite isinf isnan negative positive real round sign square": NUMERIC,
    "ceil floor trunc": REAL,
    "bitwise_invert": BOOL + INTEGER,
    "imag": COMPLEX,
    "logical_not": BOOL,
    "signbit": FLOAT,
}
BINARY = {
    "add subtract": NUMERIC,
    "floor_divide greater greater_equal less less_equal maximum minimum remainder": REAL,
    "atan2 copysign hypot logaddexp nextafter": FLOAT,
    "bitwise_and bitwise_or bitwise_xor": BOOL + INTEGER,
    "equal not_equal": ALL,
    "logical_and logical_or logical_xor": BOOL,
}
for names, dtypes in UNARY.items():
    case(names)(lambda d, dtypes=dtypes: call(d.array(dtypes)))
for names, dtypes in BINARY.items():
    case(names)(lambda d, dtypes=dtypes: call(*d.pair(dtypes)))


def without_complex_specials(d, dtypes):
    """The standard leaves those to the implementation."""
    return d.pair(dtypes, tame=True) if d.int(0, 1) else d.pair([dtype for dtype in dtypes if dtype.kind != "c"])


def not_negative(x):
    return np.asarray(np.maximum(x, 0) % 70) if isinstance(x, np.ndarray) else max(x, 0) % 70


case("multiply")(lambda d: call(*without_complex_specials(d, NUMERIC)))
case("divide")(lambda d: call(*without_complex_specials(d, INEXACT)))
case("bitwise_left_shift bitwise_right_shift")(lambda d: call((pair := d.pair(INTEGER))[0], not_negative(pair[1])))


@case("pow")
def _(d):
    base, exponent = without_complex_specials(d, NUMERIC)
    return call(base, not_negative(exponent) if np.asarray(exponent).dtype.kind in "iu" else exponent)


@case("clip")
def _(d):
    x = d.array(REAL)
    low, high = np.sort(d.array([x.dtype], (2, *x.shape[1:])), 0)
    return call(x, min=d.one(None, np.asarray(low)), max=d.one(None, np.asarray(high)))


case("asarray")(
    lambda d: call(
        x if (x := d.array(tame=True)).dtype == "u8" or d.int(0, 1) else x.tolist(),
        dtype=d.one(None, x.dtype),
        copy=d.one(None, True),
    )
)
case("from_dlpack")(lambda d: call(d.array(), copy=d.one(None, True)))
case("arange")(lambda d: call(d.int(-9, 9), d.one(None, 7, -3, 4.5), d.one(1, 3, -2, 0.25), dtype=d.one(None, *FLOAT)))
case("linspace")(
    lambda d: call(
        d.one(0, -1.5, 2j), d.one(7, 0.25), d.int(0, 9), dtype=d.one(None, *COMPLEX), endpoint=d.one(True, False)
    )
)
case("empty ones zeros")(lambda d: call(d.one(3, d.shape()), dtype=d.one(None, *ALL)))
case("empty_like ones_like zeros_like")(lambda d: call(d.array(), dtype=d.one(None, *ALL)))
case("full")(lambda d: call(d.shape(), (x := d.array(shape=(), tame=True)).item(), dtype=d.one(None, x.dtype)))
case("full_like")(lambda d: call(x := d.array(), d.array([x.dtype], ()).item(), dtype=d.one(None, x.dtype)))
case("eye")(lambda d: call(d.int(0, 4), d.one(None, 0, 3), k=d.int(-5, 5), dtype=d.one(None, *ALL)))
case("tril triu")(lambda d: call(d.array(rank=2), k=d.int(-5, 5)))


@case("meshgrid")
def _(d):
    dtype = d.one(*NUMERIC)
    return call(*(d.array([dtype], (d.int(0, 3),)) for _ in range(d.int(1, 3))), indexing=d.one("xy", "ij"))


case("astype")(
    lambda d: call(
        x := d.array(tame=True),
        d.one(*(COMPLEX + (BOOL + FLOAT + SIGNED) * (x.dtype.kind != "c"))),
        copy=d.one(True, False),
    )
)
case("can_cast")(lambda d: call(d.one(x := d.array(), x.dtype), d.one(*d.partner(x, ALL))))
case("result_type")(
    lambda d: call(x := d.array(), d.one(*d.partner(x, ALL)), *d.one((), (True if x.dtype == bool else 1,)))
)
case("finfo")(lambda d: call(d.one(x := d.array(INEXACT), x.dtype)))
case("iinfo")(lambda d: call(d.one(x := d.array(INTEGER), x.dtype)))
KINDS = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating", "numeric"]
case("isdtype")(lambda d: call(d.one(*ALL), d.one(*KINDS, *ALL, (d.one(*KINDS), d.one(*ALL)))))

case("broadcast_arrays")(lambda d: call(*d.pair(ALL, False)))
case("broadcast_shapes")(lambda d: call(*(x.shape for x in d.pair(BOOL, False))))
case("broadcast_to")(lambda d: call((pair := d.pair(ALL, False))[0], np.broadcast(*pair).shape))
case("concat")(lambda d: call([x := d.array(rank=1), d.array(d.partner(x, ALL), x.shape)], axis=d.one(None, d.axis(x))))
case("stack")(lambda d: call([x := d.array(), d.array(d.partner(x, ALL), x.shape)], axis=d.axis(x, 1)))
case("unstack")(lambda d: call(x := d.array(rank=1), axis=d.axis(x)))
case("expand_dims")(lambda d: call(x := d.array(), d.one(d.axis(x, 1), (0, -1))))
case("squeeze")(lambda d: call(np.expand_dims(x := d.array(), axis := d.one(d.axis(x, 1), (0, -1))), axis))
case("flip")(lambda d: call(x := d.array(), axis=d.axes(x)))
case("moveaxis")(lambda d: call(x := d.array(rank=2), *d.one((d.axis(x), d.axis(x)), ((0, -1), (1, 0)))))
case("permute_dims")(lambda d: call(x := d.array(), tuple(d.draw(st.permutations(range(x.ndim))))))
case("matrix_transpose linalg.matrix_transpose")(lambda d: call(d.array(rank=2)))
case("reshape")(
    lambda d: call(x := d.array(side=1), d.one((-1,), x.shape[::-1], (1, -1, 1)), copy=d.one(None, True, False))
)
case("roll")(
    lambda d: call(
        x := d.array(rank=1),
        **d.one({"shift": d.int(-5, 5), "axis": d.one(None, d.axis(x))}, {"shift": (1, -2), "axis": (0, -1)}),
    )
)
case("tile")(lambda d: call(d.array(), d.shape()))


@case("repeat")
def _(d):
    x = d.array(rank=1)
    axis = d.one(None, d.axis(x))
    counts = d.indices(3, (d.one(1, x.size if axis is None else x.shape[axis]),))
    return call(x, d.one(d.int(0, 3), abs(counts)), axis=axis)


@case("take")
def _(d):
    axis = d.axis(x := d.array(rank=1, side=1))
    return call(x, d.indices(x.shape[axis], (d.int(0, 5),)), axis=axis)


@case("take_along_axis")
def _(d):
    axis = d.axis(x := d.array(rank=1, side=1))
    shape = [d.int(0, 3) if at == axis % x.ndim else d.one(1, size) for at, size in enumerate(x.shape)]
    return call(x, d.indices(x.shape[axis], tuple(shape)), axis=axis)


def reduction(d, x, **keywords):
    return call(x, axis=d.axes(x), keepdims=d.one(True, False), **keywords)


def wider(d, x):
    return d.one(None, *(dtype for dtype in d.partner(x, NUMERIC) if np.can_cast(x.dtype, dtype)))


case("all any count_nonzero")(lambda d: reduction(d, d.array()))
case("max min")(lambda d: reduction(d, d.array(REAL, side=1)))
case("mean")(lambda d: reduction(d, d.array(INEXACT, tame=True)))
case("sum prod")(lambda d: reduction(d, x := d.array(NUMERIC, tame=True), dtype=wider(d, x)))
case("std var")(lambda d: reduction(d, d.array(FLOAT, tame=True), correction=d.one(0.0, 1, 0.5, 9)))
case("argmax argmin")(
    lambda d: call(x := d.array(REAL, rank=1, side=1), axis=d.one(None, d.axis(x)), keepdims=d.one(True, False))
)
case("sort argsort")(
    lambda d: call(x := d.array(REAL, rank=1), axis=d.axis(x), descending=d.one(True, False), stable=True)
)
case("nonzero")(lambda d: call(d.array(rank=1)))
case("unique_all unique_counts unique_inverse unique_values")(
    lambda d: call(d.array(BOOL + REAL) if d.int(0, 2) else d.array(COMPLEX, tame=True))
)
case("isin")(lambda d: call(x := d.array(INTEGER), d.array(d.partner(x, INTEGER)), invert=d.one(True, False)))
case("where")(lambda d: call(d.array(BOOL, np.broadcast(*(pair := d.pair(ALL))).shape[-1:]), *pair))


@case("cumulative_sum cumulative_prod")
def _(d):
    x = d.array(NUMERIC, rank=1, tame=True)
    return call(
        x, axis=d.axis(x) if x.ndim > 1 else d.one(None, 0), dtype=wider(d, x), include_initial=d.one(True, False)
    )


@case("diff")
def _(d):
    x = d.array(NUMERIC, rank=1, tame=True)
    return call(x, axis=d.axis(x), n=d.int(0, 3), prepend=d.one(None, x), append=d.one(None, x))


@case("searchsorted")
def _(d):
    x = d.array(REAL, (d.int(0, 9),))
    order = d.one(None, np.argsort(x))
    return call(
        np.sort(x) if order is None else x, d.array(d.partner(x, REAL)), side=d.one("left", "right"), sorter=order
    )


def factors(d, first, second, dtypes=NUMERIC):
    return (x := d.array(dtypes, first, tame=True)), d.array(d.partner(x, dtypes), second, tame=True)


@case("matmul linalg.matmul")
def _(d):
    k = d.int(0, 4)
    return call(*factors(d, d.one((k,), (2, k), (3, 1, 2, k)), d.one((k,), (k, 3), (2, k, 1))))


@case("tensordot linalg.tensordot")
def _(d):
    shared = d.shape()
    listed = (tuple(range(1, 1 + len(shared))), tuple(range(len(shared))))
    return call(*factors(d, (2, *shared), (*shared, 3)), axes=d.one(len(shared), listed))


case("vecdot linalg.vecdot")(lambda d: call(*factors(d, (2, 3, k := d.int(0, 3)), (3, k)), axis=d.one(-1, -2)))
case("linalg.cross")(lambda d: call(*factors(d, (2, 3, 3), (3, 3)), axis=d.one(-1, -2)))
case("linalg.outer")(lambda d: call(*factors(d, (d.int(0, 3),), (d.int(0, 3),))))
case("linalg.diagonal")(lambda d: call(d.array(rank=2), offset=d.int(-5, 5)))
case("linalg.trace")(lambda d: call(x := d.array(NUMERIC, rank=2, tame=True), offset=d.int(-5, 5), dtype=wider(d, x)))
case("linalg.cholesky")(lambda d: call(d.matrices(kind="positive", side=0), upper=d.one(True, False)))
case("linalg.det linalg.slogdet linalg.inv linalg.eig linalg.eigvals")(lambda d: call(d.matrices(side=0)))
case("linalg.eigh linalg.eigvalsh")(lambda d: call(d.matrices(kind="hermitian", side=0)))
case("linalg.matrix_power")(lambda d: call(d.matrices(), d.int(-3, 5)))
case("linalg.matrix_rank linalg.pinv")(lambda d: call(d.matrices(False), rtol=d.one(None, 0.4)))
case("linalg.qr")(lambda d: call(d.matrices(False), mode=d.one("reduced", "complete")))
case("linalg.svd")(lambda d: call(d.matrices(False), full_matrices=d.one(True, False)))
case("linalg.svdvals")(lambda d: call(d.matrices(False)))
case("linalg.solve")(
    lambda d: call(
        x := d.matrices(),
        d.array(INEXACT, d.one(x.shape[-1:], (*x.shape[:-1], 2), (2, 1, 1, x.shape[-1], 1)), tame=True),
    )
)
NORMS = [1, 2, -1, -2, math.inf, -math.inf]
case("linalg.matrix_norm")(
    lambda d: call(d.matrices(False), keepdims=d.one(True, False), ord=d.one("fro", "nuc", *NORMS))
)
case("linalg.vector_norm")(lambda d: reduction(d, d.array(INEXACT, side=1, tame=True), ord=d.one(0, 3, 0.5, *NORMS)))


def signal(d, dtypes):
    return d.array(dtypes, (*d.one((), (2,), (3, 2)), d.one(2, 3, 8, 35, 66)), tame=True)


def transform(d, dtypes):
    x = signal(d, dtypes)
    return call(x, n=d.one(None, 1, 5, 64, 137), axis=d.axis(x), norm=d.one("backward", "ortho", "forward"))


def transform_many(d, dtypes):
    x = signal(d, dtypes)
    axes = d.draw(st.permutations(range(x.ndim)))[: d.int(1, x.ndim)]
    sizes = d.one(None, [d.one(-1, 2, 7) for _ in axes])
    return call(x, s=sizes, axes=axes if sizes or d.int(0, 1) else None, norm=d.one("backward", "ortho", "forward"))


case("fft.fft fft.ifft fft.irfft fft.hfft")(lambda d: transform(d, COMPLEX))
case("fft.rfft fft.ihfft")(lambda d: transform(d, FLOAT))
case("fft.fftn fft.ifftn fft.irfftn")(lambda d: transform_many(d, COMPLEX))
case("fft.rfftn")(lambda d: transform_many(d, FLOAT))
case("fft.fftfreq fft.rfftfreq")(lambda d: call(d.int(1, 9), d=d.one(1.0, 0.1), dtype=d.one(None, *FLOAT)))
case("fft.fftshift fft.ifftshift")(lambda d: call(x := d.array(INEXACT, rank=1), axes=d.one(None, d.axis(x), (0,))))
