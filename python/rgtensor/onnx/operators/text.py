"""Counts of n-grams, among tokens that are integers."""

from __future__ import annotations

import math

from ...dtype import dtypes
from ...tensor import Tensor
from .table import operator


@operator("TfIdfVectorizer")
def tf_idf(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int],
    weights: list[float] | None = None,
) -> Tensor:
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    found = []
    for length, (start, end) in enumerate(zip(ngram_counts, [*ngram_counts[1:], len(pool_int64s)]), 1):
        grams = Tensor(pool_int64s[start:end], x.device, x.dtype).reshape(-1, 1, length)
        counts = rows.const(0.0, dtypes.float32)._expand((len(rows), len(grams)))
        for gap in range(1, 2 + max_skip_count * (length > 1)):
            if min_gram_length <= length <= max_gram_length and (length - 1) * gap < rows.shape[1]:
                windows = rows._apply("window", [(1, length, 1, gap)])
                counts = counts + windows.unsqueeze(1).eq(grams).all(-1).sum(-1)
        found.append(counts)
    counts = Tensor.cat(*found, dim=1)
    counts = counts.minimum(1) if mode == "IDF" else counts
    counts = counts * weights if weights and mode != "TF" else counts
    result = counts.const(0, counts.dtype)._expand((len(rows), max(ngram_indexes) + 1))
    return result.at[:, ngram_indexes].add(counts).reshape(*x.shape[:-1], -1)
