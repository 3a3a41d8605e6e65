"""What several folders of tests compute with NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def attention(queries, keys, values, mask=True):
    """In float64. The mask is of bools, or is added. A query that sees no key gives zeros."""
    if queries.ndim == keys.ndim == 4:
        keys, values = (np.repeat(x, max(queries.shape[1] // x.shape[1], 1), 1) for x in (keys, values))
    scores, mask = queries.astype(np.float64) @ keys.mT / np.sqrt(queries.shape[-1]), np.asarray(mask)
    scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    weights = np.nan_to_num(np.exp(scores - scores.max(-1, keepdims=True)))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1) @ values


def convolved(images, filters, stride=1, padding=0, dilation=1, groups=1):
    images = np.pad(images.astype(np.float64), [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
    reach = [(side - 1) * dilation + 1 for side in filters.shape[2:]]
    windows = sliding_window_view(images, reach, (2, 3))[:, :, ::stride, ::stride, ::dilation, ::dilation]
    parts = zip(np.split(windows, groups, 1), np.split(filters.astype(np.float64), groups))
    with np.errstate(invalid="ignore"):
        return np.concatenate([np.einsum("nchwij,fcij->nfhw", *part, optimize=True) for part in parts], 1)


def hard_to_sort(rng, shape, dtype, kind):
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        array = rng.integers(*((0, 7) if kind == "ties" else (limits.min, limits.max)), shape, dtype)
        specials = np.array([limits.min, limits.max], dtype)
    else:
        array = (rng.normal(size=shape).round(1) if kind == "ties" else rng.normal(size=shape)).astype(dtype)
        specials = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-7], dtype)
    return array if kind == "spread" else np.where(rng.random(shape) < 0.05, rng.choice(specials, shape), array)
