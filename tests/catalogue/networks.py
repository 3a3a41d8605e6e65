import numpy as np
from rgtensor import Context

from tests.references import attention

from .case import N, bools, case, floats, functional, ints, method, positive
from .elementwise import sigmoid
from .reductions import softmax


def taps(shape, kernel, stride, dilation):
    """For each offset within a window, the slices that hold that element of every window."""
    counts = [(size - (k - 1) * dilation - 1) // stride + 1 for size, k in zip(shape, kernel)]
    for offset in np.ndindex(*kernel):
        yield (
            offset,
            tuple(slice(at * dilation, at * dilation + (n - 1) * stride + 1, stride) for at, n in zip(offset, counts)),
        )


def convolution(x, w, b, groups=1, stride=1, dilation=1, padding=0):
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * (x.ndim - 2))
    parts = [
        sum(
            np.einsum("bc...,oc->bo...", xs[:, :, *at], ws[:, :, *k])
            for k, at in taps(x.shape[2:], w.shape[2:], stride, dilation)
        )
        for xs, ws in zip(np.split(x, groups, 1), np.split(w, groups))
    ]
    return np.concatenate(parts, 1) + b.reshape(-1, *[1] * (x.ndim - 2))


def transposed_convolution(x, w, b, groups=1, stride=1, dilation=1, padding=0, output_padding=0):
    space = [(n - 1) * stride + (k - 1) * dilation + 1 for n, k in zip(x.shape[2:], w.shape[2:])]
    y = np.zeros((len(x), len(b), *(size + output_padding for size in space)))
    for xs, ws, ys in zip(np.split(x, groups, 1), np.split(w, groups), np.split(y, groups, 1)):
        for k, at in taps(space, w.shape[2:], stride, dilation):
            ys[:, :, *at] += np.einsum("bc...,co->bo...", xs, ws[:, :, *k])
    return y[:, :, *(slice(padding, size - padding) for size in y.shape[2:])] + b.reshape(-1, *[1] * (x.ndim - 2))


for x, w, options in [
    ((N, 2, 6, 5), (4, 2, 3, 3), {"padding": 1}),
    ((2, 4, 7, 6), (6, 2, 2, 3), {"groups": 2, "stride": 2, "padding": 2}),
    ((1, 3, 7, 7), (3, 1, 3, 3), {"groups": 3, "dilation": 2}),
    ((2, 5, 9), (2, 5, 3), {}),
    ((1, 2, 3, 4, 5), (2, 2, 3, 3, 3), {}),
    ((2, 6, 3, 3), (5, 6, 1, 1), {}),
]:
    for setting in ({}, {"WINO": 1}, {"IMAGE": 1}):
        case(
            f"conv2d {x} {options} {setting}",
            Context(**setting)(lambda x, w, b, options=options: x.conv2d(w, b, **options)),
            lambda x, w, b, options=options: convolution(x, w, b, **options),
            *(floats(*x), floats(*w), floats(w[0])),
            torch=functional(f"conv{len(x) - 2}d", **options),
        )
method("image_conv2d", convolution, floats(N, 5, 4, 4), floats(2, 5, 2, 2), floats(2), torch=functional("conv2d"))
for x, w, options in [
    ((N, 2, 3, 4), (2, 3, 3, 2), {}),
    ((2, 4, 3, 3), (4, 2, 3, 3), {"groups": 2, "stride": 2, "padding": 1, "output_padding": 1}),
    ((2, 2, 4), (2, 3, 2), {"stride": 3, "dilation": 2}),
]:
    case(
        f"conv_transpose2d {x} {options}",
        lambda x, w, b, options=options: x.conv_transpose2d(w, b, **options),
        lambda x, w, b, options=options: transposed_convolution(x, w, b, **options),
        *(floats(*x), floats(*w), floats(w[1] * options.get("groups", 1))),
        torch=functional(f"conv_transpose{len(x) - 2}d", **options),
    )


def windows(x, kernel_size=(2, 2), stride=2, dilation=1, padding=0, ceil_mode=False, fill=np.nan):
    """Each window's elements on a first axis, with NaN past the padding. `ceil_mode` adds one window an axis here."""
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2, constant_values=fill)
    x = np.pad(x, [(0, 0)] * 2 + [(0, (stride - 1) * ceil_mode)] * 2, constant_values=np.nan)
    return np.stack([x[:, :, *at] for _, at in taps(x.shape[2:], kernel_size, stride, dilation)])


def peak_indices(x):
    winner = windows(x).argmax(0)
    return np.take_along_axis(windows(np.broadcast_to(np.arange(48.0).reshape(6, 8), x.shape)), winner[None], 0)[0]


image = floats(N, 2, 6, 8)
for options in [
    {"kernel_size": (2, 2)},
    {"kernel_size": (3, 2), "stride": 1, "padding": 1},
    {"kernel_size": (3, 3), "stride": 2, "padding": 1, "ceil_mode": True},
]:
    case(
        f"max_pool2d {options}",
        lambda x, o=options: x.max_pool2d(**o),
        lambda x, o=options: np.nanmax(windows(x, **o), 0),
        image,
        torch=functional("max_pool2d", **options),
    )
    for counts in (True, False):
        case(
            f"avg_pool2d {options} {counts}",
            lambda x, o=options, counts=counts: x.avg_pool2d(**o, count_include_pad=counts),
            lambda x, o=options, counts=counts: np.nanmean(windows(x, **o, fill=0 if counts else np.nan), 0),
            image,
            torch=functional("avg_pool2d", **options, count_include_pad=counts),
        )
case(
    "max_pool2d dilated",
    lambda x: x.max_pool2d(2, 1, 2),
    lambda x: windows(x, stride=1, dilation=2).max(0),
    image,
    torch=functional("max_pool2d", 2, 1, 0, 2),
)
case(
    "max_pool2d indices",
    lambda x: x.max_pool2d(return_indices=True),
    lambda x: (windows(x).max(0), peak_indices(x)),
    image,
    torch=functional("max_pool2d", 2, return_indices=True),
)
case(
    "max_unpool2d",
    lambda x: type(x).max_unpool2d(*x.max_pool2d(return_indices=True)),
    lambda x: np.where(x == windows(x).max(0).repeat(2, 2).repeat(2, 3), x, 0),
    image,
    torch=lambda t, x: t.nn.functional.max_unpool2d(*t.nn.functional.max_pool2d(x, 2, return_indices=True), 2),
)


name, qkv = "scaled_dot_product_attention", (floats(N, 2, 3, 4), floats(N, 2, 5, 4), floats(N, 2, 5, 2))
method(name, attention, *qkv, torch=functional(name))
for variant, options, reference, *inputs in [
    ("with a bias", {}, attention, *qkv, floats(3, 5)),
    ("with a mask", {}, lambda *xs: attention(*xs[:3], np.where(xs[3], 0, -np.inf)), *qkv, bools(2, 3, 1)),
    ("causal", {"is_causal": True}, lambda *xs: attention(*xs, np.triu(np.full((3, 5), -np.inf), 1)), *qkv),
    ("grouped", {"enable_gqa": True}, attention, floats(N, 4, 3, 4), *qkv[1:]),
]:
    ours = lambda q, *rest, options=options: q.scaled_dot_product_attention(*rest, **options)  # noqa: E731
    case(f"{name} {variant}", ours, reference, *inputs, torch=functional(name, **options))


def class_losses(logs, classes, smoothing=0.0):
    return -(1 - smoothing) * np.take_along_axis(logs, classes[:, None], 1)[:, 0] - smoothing * logs.mean(1)


scores, classes, share = floats(N, 4), ints(N, low=0, high=4), floats(N, 4, low=0.1, high=0.9)
method(
    "cross_entropy",
    lambda x, y: class_losses(np.log(softmax(x)), y).mean(),
    scores,
    classes,
    torch=functional("cross_entropy"),
)
case(
    "cross_entropy smoothed",
    lambda x, y: x.cross_entropy(y, "none", 0.2),
    lambda x, y: class_losses(np.log(softmax(x, 1)), y, 0.2),
    *(floats(N, 4, 2), ints(N, 2, low=0, high=4)),
    torch=functional("cross_entropy", reduction="none", label_smoothing=0.2),
)
case(
    "cross_entropy to probabilities",
    lambda x, y: x.cross_entropy(y, "sum", 0.1),
    lambda x, y: -(np.log(softmax(x)) * (0.9 * y + 0.025)).sum(),
    *(scores, share),
    torch=functional("cross_entropy", reduction="sum", label_smoothing=0.1),
)
case(
    "sparse_categorical_crossentropy",
    lambda x, y: x.sparse_categorical_crossentropy(y, 1, 0.1),
    lambda x, y: class_losses(np.log(softmax(x)), y, 0.1)[y != 1].mean(),
    *(floats(9, 4), ints(9, low=0, high=4)),
    torch=functional("cross_entropy", ignore_index=1, label_smoothing=0.1),
)
method("nll_loss", lambda x, y: class_losses(x, y).mean(), scores, classes, torch=functional("nll_loss"))
case(
    "nll_loss weighted",
    lambda x, y, w: x.nll_loss(y, w, 2),
    lambda x, y, w: np.average(class_losses(x, y), weights=w[y] * (y != 2)),
    *(floats(9, 4), ints(9, low=0, high=4), positive(4)),
    torch=lambda _, x, y, w: -(x[range(9), y] * w[y] * (y != 2)).sum() / (w[y] * (y != 2)).sum(),
)
method(
    "binary_crossentropy",
    lambda p, y: -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)),
    share,
    share,
    torch=functional("binary_cross_entropy"),
)
case(
    "binary_crossentropy_logits",
    lambda x, y: x.binary_crossentropy_logits(y, "none", x.const(2.0, x.dtype)),
    lambda x, y: -(2 * y * np.log(sigmoid(x)) + (1 - y) * np.log(sigmoid(-x))),
    *(scores, share),
    torch=lambda t, x, y: t.nn.functional.binary_cross_entropy_with_logits(
        x, y, reduction="none", pos_weight=t.tensor(2.0)
    ),
)
