"""Which cases are tried on which inputs."""

import zlib

import numpy as np

from .inputs import INTEGERS, PALETTES, edge_arrays
from .judging import findings


def words(text):
    return set(text.split())


# These add many products, in an order of their own. So they overflow, and cancel, at other places than a peer.
SUMS = words("""
    sum mean var std var_mean std_mean nansum nanmean nanvar nanstd average cumsum cumulative_sum trace cov corrcoef
    matmul dot image_dot linear einsum inner vdot vecdot tensordot convolve matrix_power bincount fft conv2d
    image_conv2d conv_transpose2d avg_pool2d interpolate layernorm batchnorm scaled_dot_product_attention index_add
    segment_sum at scatter_reduce correlate polymul poly polydiv matvec vecmat multi_dot trapezoid nancumsum
    Linear Conv1d Conv2d ConvTranspose1d ConvTranspose2d LayerNorm LayerNorm2d
    GroupNorm InstanceNorm RMSNorm BatchNorm BatchNorm2d BatchNorm3d LSTMCell LSTM GRU LARS LAMB Muon newton_schulz
""")
# A matrix that is singular, or is not finite, has no one answer for these. `test_singular_points` has those that do.
FACTORISATIONS = words(
    "cholesky solve inverse inv det slogdet eigh eig eigvals eigvalsh qr svd svdvals pinv lstsq matrix_rank cond roots "
    "tensorinv tensorsolve polyfit"
)
# Each of these cases is several operations, with a rounding after each.
CHAINS = words(
    "operators usum uprod cholesky solve inverse eigh eig qr svd cast bitcast logspace lstsq "
    "polyfit cond roots unwrap trapezoid"
)

HALVES = words("float16 bfloat16")
OVERFLOWS = {"greatest", "squares overflow"}
WHOLE = {dtype.name for dtype in INTEGERS}
# Where we differ from the peer on purpose, or it has no one answer: the starts of cases' names, and the palettes and
# dtypes that they leave out.
DIFFERENCES = [
    # A float beyond an integer type saturates, and so does not follow the processor. 1 / 0 in integers is 0.
    (["cast", "int", "short", "long"], {*OVERFLOWS, "tens", "infinite", "nan"}),
    (["reciprocal f(a)"], words("int32 int64")),
    # These cases are written for one width, or for floats, or with negative numbers.
    (["bitcast"], {*WHOLE, "float64"}),
    (["pow", "operators", "angle", "cholesky", "solve", "inverse", "eigh"], WHOLE),
    (["hardtanh", "clamp", "masked_select of"], {"uint8"}),
    # NumPy's differences wrap around in an unsigned type.
    (["unwrap"], {"uint8"}),
    # PyTorch's constants are float32.
    (["hardsigmoid", "binary_crossentropy"], {"float64"}),
    # PyTorch's gradient cancels or overflows, loses a tie's share, or is taken on the other side of a branch cut.
    (["softsign", "logsumexp", "logcumsumexp", "prod"], OVERFLOWS),
    (["scatter_reduce amax False", "scatter_reduce amin False"], HALVES),
    (["logcumsumexp", "LSTMCell"], {"tens"}),
    (
        ["clip tensors", "logcumsumexp", "scatter_reduce amax False", "scatter_reduce amin False"],
        words("kinks zeros equal infinite"),
    ),
    ([f"{name} complex" for name in ("asin", "acos", "asinh", "acosh")], words("kinks zeros")),
    # Of several NaNs we take the first. One that has no weight, or is masked, is left out.
    (
        ["max_pool2d", "max_unpool2d", "unique_inverse", "unique_all", "interpolate", "scaled_dot_product_attention"],
        {"nan"},
    ),
    # An infinity meets a zero or its negative, in Winograd's sums, a transform's or the padding, and gives NaN.
    (["conv2d", "fft.irfftn", "fft.irfft2", "scaled_dot_product_attention"], {"infinite"}),
    (["convolve", "polymul"], {"infinite", "nan"}),
    (["acosh complex", "asinh complex", "asin complex", "acos complex"], {"infinite"}),
    # A term of a gradient overflows, where their sum would not.
    (["cumprod", "mul broadcast", "div broadcast"], {"greatest"}),
    (["fft.irfftn", "fft.irfft2"], {"nan"}),
    (["div broadcast"], HALVES),
    # Winograd's sums cancel, and so does a mean that is taken from equal numbers and then divided by almost nothing.
    (["conv2d"], {"greatest"}),
    (
        [
            "layernorm",
            "LayerNorm",
            "LayerNorm2d",
            "GroupNorm",
            "InstanceNorm",
            "BatchNorm",
            "BatchNorm2d",
            "BatchNorm3d",
        ],
        {"equal"},
    ),
    # PyTorch lacks these, and the formulas that stand in for it are for finite numbers.
    (["LARS", "LAMB", "Muon", "nll_loss weighted"], {"infinite", "nan"}),
    # NumPy goes through a logarithm.
    (["linalg.det"], {"squares overflow", "squares vanish"}),
    # Its scores are float32.
    (["scaled_dot_product_attention"], WHOLE),
    # As in NumPy, squares are summed in float32. PyTorch sums them in float64.
    (["std", "std_mean"], {"squares vanish"}),
    # A target that is no probability, and an exponent that float32 rounds.
    (["binary_crossentropy_logits", "cross_entropy to", "operators"], OVERFLOWS),
    # Both we and the peer go through a logarithm, or a function that overflows.
    (["pow complex"], {"kinks", "squares overflow", "squares vanish"}),
    (["acosh complex", "nll_loss weighted"], {"greatest"}),
]


def _operation(case):
    return case.name.split()[0].removeprefix("linalg.").partition(".")[0]


def is_tried(case, dtype, palette):
    left_out = {
        what
        for starts, some in DIFFERENCES
        for start in starts
        if f"{case.name} ".startswith(f"{start} ")
        for what in some
    }
    if _operation(case) in FACTORISATIONS:
        left_out |= words("kinks zeros equal greatest infinite nan")
    if _operation(case) in SUMS | FACTORISATIONS and dtype.name in ("bfloat16", "float32"):
        left_out |= OVERFLOWS
    if _operation(case) in CHAINS and any(x.dtype.kind == "f" for x in case.arrays("dense")):
        left_out |= HALVES
    return not left_out & {palette, dtype.name}


def sweep(case, peer, dtypes, rounds):
    """How many inputs were judged, and a line for each wrong result."""
    ordinary, judged, lines = case.arrays("dense"), 0, []
    kinds, mixes = {x.dtype.kind for x in ordinary}, _operation(case) in SUMS | FACTORISATIONS
    if "c" in kinds:
        dtypes = [dtype for dtype in dtypes if dtype in (np.float32, np.float64)]
    for dtype in dtypes if kinds & set("fc") else dtypes[:1]:
        for palette in ("ordinary", "zeros", "greatest") if dtype in INTEGERS else PALETTES:
            for turn in range(rounds if is_tried(case, dtype, palette) else 0):
                rng = np.random.default_rng([zlib.crc32(f"{case.name} {dtype} {palette}".encode()), turn])
                found = findings(case, edge_arrays(rng, ordinary, dtype, palette), peer, dtype, mixes)
                judged += found is not None
                lines += [f"{dtype}, {palette}, round {turn}: {line}" for line in found or []]
    return judged, lines
