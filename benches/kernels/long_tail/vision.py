"""From ResNet, MobileNet, ConvNeXt, ResNeXt, U-Net, ViT and the code that feeds them."""

import torch
import torch.nn.functional as F

from .workload import Workload, backward, normal, pixels, uniform, weight


def convolution(images, filters, **options):
    return Workload(
        [images, filters, normal(filters.shape[0]).of(filters.dtype)],
        lambda x, w, b: x.conv2d(w, b, **options),
        lambda x, w, b: getattr(F, f"conv{x.ndim - 2}d")(x, w, b, **options),
    )


def depthwise(images, side, **options):
    channels = images.shape[1]
    return convolution(images, weight(channels, 1, side, side), groups=channels, padding=side // 2, **options)


def resize(images, size, mode):
    return Workload(
        [images],
        lambda x: x.interpolate(size, {"bilinear": "linear"}.get(mode, mode)),
        lambda x: F.interpolate(x, size, mode=mode),
    )


def pad(images, width, mode):
    return Workload([images], lambda x: x.pad((width,) * 4, mode), lambda x: F.pad(x, (width,) * 4, mode))


def pool(kind, images, side, stride, padding):
    return Workload(
        [images],
        lambda x: getattr(x, kind)(side, stride, padding=padding),
        lambda x: getattr(F, kind)(x, side, stride, padding),
    )


def batch_norm(x, scale, shift):
    variance, mean = x.var_mean((0, 2, 3), correction=0)
    return x.batchnorm(scale, shift, mean, (variance + 1e-5).rsqrt()).relu()


def group_norm(x, scale, shift):
    return (x.reshape(len(x), 32, -1).layernorm().reshape(x.shape) * scale[:, None, None] + shift[:, None, None]).silu()


def overlaps(a, b):
    low, high = a[:, None, :2].maximum(b[:, :2]), (a[:, None, :2] + a[:, None, 2:]).minimum(b[:, :2] + b[:, 2:])
    sides = (high - low).relu()
    common = sides[..., 0] * sides[..., 1]
    return common / ((a[:, 2] * a[:, 3])[:, None] + b[:, 2] * b[:, 3] - common)


BATCH_NORM = Workload(
    [normal(16, 64, 56, 56), normal(64), normal(64)],
    batch_norm,
    lambda x, scale, shift: F.batch_norm(x, None, None, scale, shift, True).relu(),
)
BILINEAR = resize(normal(4, 32, 64, 64), (128, 128), "bilinear")
MAX_POOL = pool("max_pool2d", normal(8, 64, 112, 112), 3, 2, 1)

ALL = {
    "stem 7x7, stride 2": convolution(normal(4, 3, 224, 224), weight(64, 3, 7, 7), stride=2, padding=3),
    "conv 3x3, 256 channels": convolution(normal(8, 256, 14, 14), weight(256, 256, 3, 3), padding=1),
    "conv 3x3, one image": convolution(normal(1, 128, 60, 80), weight(128, 128, 3, 3), padding=1),
    "conv 3x3, channels last": convolution(
        normal(8, 128, 28, 28).channels_last(), weight(128, 128, 3, 3).channels_last(), padding=1
    ),
    "conv 3x3, dilated": convolution(normal(2, 96, 33, 33), weight(96, 96, 3, 3), padding=4, dilation=4),
    "conv 3x3, gradient": backward(
        convolution(normal(8, 64, 32, 32), weight(64, 64, 3, 3), padding=1), normal(8, 64, 32, 32)
    ),
    "conv 3x3, bfloat16": convolution(
        normal(8, 64, 32, 32).of("bfloat16"), weight(128, 64, 3, 3).of("bfloat16"), padding=1
    ),
    "conv 1x1": convolution(normal(8, 144, 28, 28), weight(32, 144, 1, 1)),
    "conv 3x3x3": convolution(normal(1, 16, 16, 48, 48), weight(32, 16, 3, 3, 3), padding=1),
    "conv in 32 groups": convolution(normal(4, 128, 56, 56), weight(128, 4, 3, 3), groups=32, padding=1),
    "patch embedding": convolution(normal(4, 3, 224, 224), weight(384, 3, 16, 16), stride=16),
    "depthwise 3x3": depthwise(normal(8, 144, 56, 56), 3),
    "depthwise 3x3, stride 2": depthwise(normal(8, 96, 112, 112), 3, stride=2),
    "depthwise 5x5, small maps": depthwise(normal(8, 672, 14, 14), 5),
    "depthwise 7x7": depthwise(normal(4, 96, 56, 56), 7),
    "depthwise 7x7, channels last": depthwise(normal(4, 192, 28, 28).channels_last(), 7),
    "depthwise 3x3, gradient": backward(depthwise(normal(8, 192, 28, 28), 3), normal(8, 192, 28, 28)),
    "transposed conv": Workload(
        [normal(4, 128, 32, 32), weight(128, 64, 4, 4)],
        lambda x, w: x.conv_transpose2d(w, stride=2, padding=1),
        lambda x, w: F.conv_transpose2d(x, w, stride=2, padding=1),
    ),
    "max pool 3x3": MAX_POOL,
    "max pool 3x3, gradient": backward(MAX_POOL, normal(8, 64, 56, 56)),
    "max pool 2x2, gradient": backward(pool("max_pool2d", normal(32, 32, 48, 48), 2, 2, 0), normal(32, 32, 24, 24)),
    "max pool, channels last": pool("max_pool2d", normal(8, 64, 56, 56).channels_last(), 3, 2, 1),
    "average pool": pool("avg_pool2d", normal(8, 192, 35, 35), 3, 1, 1),
    "global average pool": Workload([normal(32, 1280, 7, 7)], lambda x: x.mean((2, 3))),
    "bilinear resize": BILINEAR,
    "bilinear resize, down": resize(normal(4, 3, 720, 1280), (224, 398), "bilinear"),
    "bilinear resize, gradient": backward(BILINEAR, normal(4, 32, 128, 128)),
    "nearest resize": resize(normal(2, 128, 40, 40), (80, 80), "nearest"),
    "reflect pad": pad(normal(4, 64, 128, 128), 3, "reflect"),
    "replicate pad": pad(normal(8, 128, 30, 30), 1, "replicate"),
    "batch norm": BATCH_NORM,
    "batch norm, gradient": backward(BATCH_NORM, normal(16, 64, 56, 56)),
    "group norm and SiLU": Workload(
        [normal(2, 320, 64, 64), normal(320), normal(320)],
        group_norm,
        lambda x, scale, shift: F.silu(F.group_norm(x, 32, scale, shift)),
    ),
    "squeeze and excite": Workload(
        [normal(8, 240, 28, 28), weight(240, 240)],
        lambda x, w: x * (x.mean((2, 3)) @ w.T).sigmoid()[:, :, None, None],
    ),
    "pixel shuffle": Workload(
        [normal(2, 64, 128, 128)],
        lambda x: x.reshape(2, 16, 2, 2, 128, 128).permute(0, 1, 4, 2, 5, 3).reshape(2, 16, 256, 256),
        lambda x: F.pixel_shuffle(x, 2),
    ),
    "shifted windows": Workload(
        [normal(8, 56, 56, 96)],
        lambda x: x.roll((-3, -3), (1, 2)).reshape(8, 8, 7, 8, 7, 96).transpose(2, 3).reshape(-1, 49, 96),
    ),
    "bytes to normalised planes": Workload(
        [pixels(16, 224, 224, 3), uniform(0.4, 0.5, 3, 1, 1)],
        lambda x, mean: ((x.permute(0, 3, 1, 2).float() / 255 - mean) / 0.25).contiguous(),
    ),
    "mirror, uint8": Workload([pixels(16, 3, 256, 256)], lambda x: x.flip(3).contiguous()),
    "class of each pixel": Workload([normal(2, 21, 256, 256)], lambda x: x.argmax(1)),
    "box overlaps": Workload([uniform(0.1, 1, 2000, 4), uniform(0.1, 1, 500, 4)], overlaps),
    "skip connection": Workload(
        [normal(4, 64, 96, 96), normal(4, 32, 96, 96)], lambda a, b: a.cat(b, dim=1), lambda a, b: torch.cat([a, b], 1)
    ),
}
