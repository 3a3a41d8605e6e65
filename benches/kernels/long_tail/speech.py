"""From Whisper, wav2vec 2.0, Conformer, HiFi-GAN and recurrent models."""

import torch
import torch.nn.functional as F

from .vision import convolution
from .workload import Workload, normal, uniform, weight


def lstm_cell(x, hidden, cell, w, u):
    keep, forget, new, show = (x @ w.T + hidden @ u.T).chunk(4, 1)
    cell = forget.sigmoid() * cell + keep.sigmoid() * new.tanh()
    return [show.sigmoid() * cell.tanh(), cell]


def log_mel(power, filters):
    decibels = (filters @ power).clamp(1e-10).log10()
    return (decibels.maximum(decibels.max() - 8) + 4) / 4


def gated(x):
    value, gate = x.chunk(2, 1)
    return value * gate.sigmoid()


ALL = {
    "conv1d on mel frames": convolution(normal(1, 80, 3000), weight(384, 80, 3), padding=1),
    "conv1d on samples": convolution(normal(2, 1, 48_000), weight(256, 1, 10), stride=5),
    "conv1d, dilated": convolution(normal(1, 64, 8192), weight(64, 64, 7), padding=9, dilation=3),
    "depthwise conv1d, 31 taps": convolution(normal(4, 256, 500), weight(256, 1, 31), groups=256, padding=15),
    "transposed conv1d": Workload(
        [normal(1, 256, 400), weight(256, 128, 16)],
        lambda x, w: x.conv_transpose2d(w, stride=8, padding=4),
        lambda x, w: F.conv_transpose1d(x, w, stride=8, padding=4),
    ),
    "LSTM cell": Workload(
        [normal(16, 256), normal(16, 512), normal(16, 512), weight(2048, 256), weight(2048, 512)], lstm_cell
    ),
    "windowed frames": Workload([normal(8, 160_000), uniform(0, 1, 400)], lambda x, w: x.unfold(1, 400, 160) * w),
    "log mel": Workload([uniform(0, 9, 201, 3000), uniform(0, 1, 80, 201)], log_mel),
    "gated linear unit": Workload([normal(8, 512, 500)], gated, lambda x: F.glu(x, 1)),
    "snake activation": Workload(
        [normal(1, 128, 16_000), uniform(0.5, 2, 128, 1)], lambda x, a: x + (a * x).sin() ** 2 / a
    ),
    "power-law compression": Workload([uniform(0, 50, 8, 257, 1000)], lambda x: x**0.3),
    "mu-law to integers": Workload(
        [uniform(-1, 1, 2_000_000)], lambda x: (x.sign() * (255 * x.abs()).log1p() * 22.99 + 128).int()
    ),
    "log softmax of 29 letters": Workload([normal(16, 2000, 29)], lambda x: x.log_softmax(-1)),
    "nearest code": Workload(
        [normal(1500, 128), normal(1024, 128)], lambda x, codes: ((codes * codes).sum(1) - 2 * x @ codes.T).argmin(1)
    ),
    "overlap-add": Workload(
        [normal(4, 512, 600), normal(512, 1, 512)],
        lambda x, w: x.conv_transpose2d(w, stride=128),
        lambda x, w: torch.conv_transpose1d(x, w, stride=128),
    ),
}
