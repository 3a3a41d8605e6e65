"""Draws from distributions that take a varying number of tries. All elements try together, until the last succeeds.

Each sampler has a key of its own, from which `uniform` makes every try's numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..dtype import dtypes
from ..operations.loops import loop
from ..operations.random import to_normal
from ..tensor import Tensor

# Each try succeeds more than half of the time, so no array is large enough to need this many.
_MAX_TRIES = 200
# From this mean up, Hörmann's rejection methods hold. Below it, the probabilities are added up one by one.
_LARGE_MEAN = 10


def uniform(key: Any, shape: tuple[int, ...], stream: Any = 0, dtype: Any = dtypes.float64) -> Any:
    """Numbers in `[0, 1)`, which differ for each stream."""
    count = math.prod(shape)
    return Tensor._blocks(key, stream * count, count)._bits_to_rand(shape, dtype)


def normal(key: Any, shape: tuple[int, ...], stream: Any = 0, dtype: Any = dtypes.float64) -> Any:
    """It takes two streams."""
    return to_normal(uniform(key, shape, stream, dtype), uniform(key, shape, stream + 1, dtype))


def _by_rejection(attempt: Callable[..., tuple[Any, Any]], key: Any, is_wanted: Any, *parameters: Any) -> Any:
    """`attempt(key, stream, *parameters)` gives candidates and which to accept. It may use four streams."""

    def body(values: Any, is_open: Any, stream: Any, *fixed: Any) -> list[Any]:
        candidates, is_accepted = attempt(fixed[0], stream, *fixed[1:])
        is_still_open = is_open & ~is_accepted
        return [is_open.where(candidates, values), is_still_open, stream + 4, is_still_open.any()]

    start = [parameters[0].const_like(math.nan), is_wanted, Tensor.const(4, dtypes.uint64)]
    return loop(body, _MAX_TRIES, start, [key, *parameters])[0]


def _try_gamma(key: Any, stream: Any, d: Any) -> tuple[Any, Any]:
    x = normal(key, d.shape, stream)
    cube = (1 + x / (9 * d).sqrt()) ** 3
    return d * cube, uniform(key, d.shape, stream + 2).log() < x * x / 2 + d - d * cube + d * cube.log()


def gamma(key: Any, shape: Any) -> Any:
    """Marsaglia and Tsang, "A simple method for generating gamma variables", 2000."""
    is_small = shape < 1
    draws = _by_rejection(_try_gamma, key, shape.isfinite(), is_small.where(shape + 1, shape) - 1 / 3)
    return is_small.where(draws * uniform(key, shape.shape) ** (1 / shape), draws)


def _log_factorial(k: Any) -> Any:
    """Stirling's series, eight places further on where it is accurate."""
    x = k + 9
    series = (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * x * x)) / (x * x)) / (x * x)) / x
    overshoot = math.prod((k + n for n in range(2, 9)), start=k + 1).log()
    return (x - 0.5) * x.log() - x + math.log(2 * math.pi) / 2 + series - overshoot


def _under_hat(key: Any, stream: Any, a: Any, b: Any, centre: Any) -> tuple[Any, Any]:
    """A candidate of Hörmann's transformed rejection, and a height under the hat there."""
    u = uniform(key, a.shape, stream) - 0.5
    edge = 0.5 - u.abs()
    return ((2 * a / edge + b) * u + centre).floor(), uniform(key, a.shape, stream + 1) / (a / (edge * edge) + b)


def _try_poisson(key: Any, stream: Any, mean: Any) -> tuple[Any, Any]:
    b = 0.931 + 2.53 * mean.sqrt()
    k, height = _under_hat(key, stream, 0.02483 * b - 0.059, b, mean + 0.43)
    return k, (k >= 0) & ((height * (1.1239 + 1.1328 / (b - 3.4))).log() <= k * mean.log() - mean - _log_factorial(k))


def _try_binomial(key: Any, stream: Any, n: Any, p: Any) -> tuple[Any, Any]:
    spread, mode = (n * p * (1 - p)).sqrt(), ((n + 1) * p).floor()
    b = 1.15 + 2.53 * spread
    k, height = _under_hat(key, stream, 0.0248 * b + 0.01 * p - 0.0873, b, n * p + 0.5)
    ways = _log_factorial(mode) + _log_factorial(n - mode) - _log_factorial(k) - _log_factorial(n - k)
    is_under = (height * (2.83 + 5.1 / b) * spread).log() <= ways + (k - mode) * (p / (1 - p)).log()
    return k, (k >= 0) & (k <= n) & is_under


def _count_on(k: Any, chance: Any, left: Any, first: Any, fall: Any) -> list[Any]:
    """The chance of `k + 1` is that of `k`, times `(first - fall * k) / (k + 1)`."""
    following = chance * (first - fall * k) / (k + 1)
    goes_on = (left >= chance) & (following > 0)
    return [k + goes_on, following, goes_on.where(left - chance, -1), goes_on.any()]


def _by_counting(key: Any, is_wanted: Any, chance_of_none: Any, first: Any, fall: Any) -> Any:
    left = is_wanted.where(uniform(key, first.shape), -1)
    return loop(_count_on, _MAX_TRIES, [first.const_like(0), chance_of_none, left], [first, fall])[0]


def poisson(key: Any, mean: Any) -> Any:
    is_large = mean >= _LARGE_MEAN
    small = _by_counting(key, ~is_large, (-mean).exp(), mean, mean.const_like(0))
    return is_large.where(_by_rejection(_try_poisson, key, is_large, mean), small)


def binomial(key: Any, n: Any, p: Any) -> Any:
    rarer = p.minimum(1 - p)
    is_large, odds = n * rarer >= _LARGE_MEAN, rarer / (1 - rarer)
    small = _by_counting(key, ~is_large, (n * (-rarer).log1p()).exp(), n * odds, odds)
    count = is_large.where(_by_rejection(_try_binomial, key, is_large, n, rarer), small)
    return (p > 0.5).where(n - count, count)
