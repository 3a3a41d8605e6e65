"""Random numbers from Threefry. They follow NumPy's distributions, and are not NumPy's numbers for the same seed."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _native
from ..dtype import dtypes
from ..tensor import Tensor
from . import sampling
from .arrays import ArrayLike, ndarray
from .creation import arange
from .operands import as_tensor, axis_of, checked, result
from .searching import count_below

__all__ = ["Generator", "default_rng"]

Size = int | tuple[int, ...] | None

# What a parameter must be, in words and as a test.
_Rule = tuple[str, Callable[[Any], Any]]
_ANY: _Rule = ("a number", lambda x: x == x)
_NOT_NEGATIVE: _Rule = ("0 or more", lambda x: x >= 0)
_POSITIVE: _Rule = ("above 0", lambda x: x > 0)
_CHANCE: _Rule = ("from 0 to 1", lambda x: (x >= 0) & (x <= 1))


def _shape(size: Size) -> tuple[int, ...]:
    return () if size is None else tuple(map(operator.index, size if np.iterable(size) else [size]))


class Generator:
    """A stream of random arrays on one device. Its state is a tensor, so a jitted function that uses it draws anew."""

    def __init__(self, seed: Any = None, *, device: str = "CPU") -> None:
        sequence = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
        self._seed = Tensor(sequence.generate_state(1, np.uint64)[0], device)
        self._draws = ndarray(Tensor(np.uint64(0), device))

    def _key(self) -> Tensor:
        draws = self._draws._bounded()
        key = draws.threefry(self._seed)
        draws.assign(draws + 1)
        return key

    def _parameters(self, size: Size, **given: tuple[ArrayLike, _Rule]) -> list[Tensor]:
        """As float64 in the shape of the result. Those that are not traced are checked."""
        found = []
        for name, (value, (wording, holds)) in given.items():
            found.append(x := as_tensor(value, np.float64, self._seed.device))
            if not (holds(value) if isinstance(value, int | float) else _native.is_traced(x) or holds(x).all()):
                raise ValueError(f"{name} must be {wording}")
        shape = np.broadcast_shapes(*(x.shape for x in found)) if size is None else _shape(size)
        return [x._expand(shape) for x in found]

    def _uniform(self, shape: tuple[int, ...], dtype: Any = None) -> Tensor:
        if checked(dtype) not in (dtypes.float32, dtypes.float64):
            raise TypeError(f"random numbers are float32 or float64, not {checked(dtype).name}")
        draws: Tensor = sampling.uniform(self._key(), shape, dtype=checked(dtype))
        return draws

    def _exponential(self, shape: tuple[int, ...], dtype: Any = None) -> Tensor:
        return 0 - (-self._uniform(shape, dtype)).log1p()

    def random(self, size: Size = None, dtype: Any = None) -> ndarray:
        """Uniform in `[0, 1)`."""
        return result(self._uniform(_shape(size), dtype))

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None) -> ndarray:
        """Uniform from `low` up to `high`."""
        start, end = self._parameters(size, low=(low, _ANY), high=(high, _ANY))
        draws = start.lerp(end, self._uniform(start.shape))
        # Rounding can reach the end.
        return result(draws.eq(end).where(start, draws))

    def integers(
        self, low: ArrayLike, high: ArrayLike = None, size: Size = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> ndarray:
        """Uniform from `low` up to `high`, or from 0 up to `low`."""
        low, high = (0, low) if high is None else (low, high)
        if (kind := checked(dtype)).kind not in ("bool", "int", "uint"):
            raise TypeError(f"integers: cannot draw {kind.name}")
        first, last = (end if isinstance(end, int) else np.asarray(end).astype(object) for end in (low, high))
        last = last - (not endpoint)
        if not np.all((kind.min <= first) & (first <= last) & (last <= kind.max)):
            raise ValueError(f"integers: cannot draw {kind.name} from {low} up to {high}")
        start, span = (
            as_tensor(np.array(x % (1 << 64), np.uint64), None, self._seed.device) for x in (first, last - first + 1)
        )
        shape = span.shape if size is None else _shape(size)
        return result((start + _below(self._key(), span._expand(shape))).cast(kind))

    def standard_normal(self, size: Size = None, dtype: Any = None) -> ndarray:
        """Normal, with mean 0 and variance 1."""
        return result(sampling.normal(self._key(), _shape(size), dtype=self._uniform((), dtype).dtype))

    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> ndarray:
        """Normal, with this mean and standard deviation."""
        centre, spread = self._parameters(size, loc=(loc, _ANY), scale=(scale, _NOT_NEGATIVE))
        return result(centre + spread * sampling.normal(self._key(), centre.shape))

    def lognormal(self, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Size = None) -> ndarray:
        """The exponential of a normal."""
        return result(self.normal(mean, sigma, size).tensor.exp())

    def multivariate_normal(self, mean: ArrayLike, cov: ArrayLike, size: Size = None) -> ndarray:
        """Normal vectors, along a last axis."""
        centre, covariance = (as_tensor(x, np.float64, self._seed.device) for x in (mean, cov))
        if centre.ndim != 1 or covariance.shape != centre.shape * 2:
            raise ValueError(f"a mean of shape {centre.shape} does not suit a covariance of shape {covariance.shape}")
        values, vectors = covariance.eigh()
        if not _native.is_traced(values) and not values[0] >= -1e-8 * values[-1].abs():
            raise ValueError("cov must be positive semidefinite")
        draws = sampling.normal(self._key(), _shape(size) + centre.shape)
        return ndarray(centre + draws @ (vectors * values.relu().sqrt()).T)

    def standard_exponential(self, size: Size = None, dtype: Any = None) -> ndarray:
        """Exponential, with mean 1."""
        return result(self._exponential(_shape(size), dtype))

    def exponential(self, scale: ArrayLike = 1.0, size: Size = None) -> ndarray:
        """Exponential, with this mean."""
        (mean,) = self._parameters(size, scale=(scale, _NOT_NEGATIVE))
        return result(mean * self._exponential(mean.shape))

    def laplace(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> ndarray:
        """The difference of two exponentials."""
        centre, spread = self._parameters(size, loc=(loc, _ANY), scale=(scale, _NOT_NEGATIVE))
        return result(centre + spread * (self._exponential(centre.shape) - self._exponential(centre.shape)))

    def gamma(self, shape: ArrayLike, scale: ArrayLike = 1.0, size: Size = None) -> ndarray:
        """Gamma, with mean `shape * scale`."""
        form, spread = self._parameters(size, shape=(shape, _NOT_NEGATIVE), scale=(scale, _NOT_NEGATIVE))
        return result(spread * sampling.gamma(self._key(), form))

    def _log_gamma(self, shape: Tensor) -> Tensor:
        """For a small shape, the draws themselves would underflow."""
        logs: Tensor = sampling.gamma(self._key(), shape + 1).log() - self._exponential(shape.shape) / shape
        return logs

    def beta(self, a: ArrayLike, b: ArrayLike, size: Size = None) -> ndarray:
        """Beta, with mean `a / (a + b)`."""
        first, second = self._parameters(size, a=(a, _POSITIVE), b=(b, _POSITIVE))
        return result((self._log_gamma(first) - self._log_gamma(second)).sigmoid())

    def dirichlet(self, alpha: ArrayLike, size: Size = None) -> ndarray:
        """Shares that add up to 1, along a last axis."""
        (weights,) = self._parameters(_shape(size) + np.shape(alpha)[-1:], alpha=(alpha, _POSITIVE))
        return ndarray(self._log_gamma(weights).softmax())

    def chisquare(self, df: ArrayLike, size: Size = None) -> ndarray:
        """The sum of `df` squared normals."""
        (freedom,) = self._parameters(size, df=(df, _POSITIVE))
        return result(2 * sampling.gamma(self._key(), freedom / 2))

    def standard_t(self, df: ArrayLike, size: Size = None) -> ndarray:
        """Student's t."""
        squares = self.chisquare(df, size).tensor / as_tensor(df, np.float64, self._seed.device)
        return result(sampling.normal(self._key(), squares.shape) / squares.sqrt())

    def poisson(self, lam: ArrayLike = 1.0, size: Size = None) -> ndarray:
        """Poisson, with this mean."""
        (mean,) = self._parameters(size, lam=(lam, ("from 0 to 1e12", lambda x: (x >= 0) & (x <= 1e12))))
        return result(sampling.poisson(self._key(), mean).cast("int64"))

    def binomial(self, n: ArrayLike, p: ArrayLike, size: Size = None) -> ndarray:
        """The successes in `n` trials."""
        trials, chance = self._parameters(
            size, n=(n, ("from 0 to 1e12", lambda x: (x >= 0) & (x <= 1e12))), p=(p, _CHANCE)
        )
        return result(sampling.binomial(self._key(), trials.floor(), chance).cast("int64"))

    def geometric(self, p: ArrayLike, size: Size = None) -> ndarray:
        """The trials up to the first success."""
        (chance,) = self._parameters(size, p=(p, ("above 0, and at most 1", lambda x: (x > 0) & (x <= 1))))
        return result((self._exponential(chance.shape) / -(-chance).log1p()).floor().cast("int64") + 1)

    def _population(self, a: ArrayLike, axis: int) -> tuple[Tensor, int]:
        device = self._seed._evaluation_device()
        x = as_tensor(a, None, device) if np.ndim(a) else arange(operator.index(a), device=device).tensor
        return x, axis_of(x, axis)

    def permutation(self, x: ArrayLike, axis: int = 0) -> ndarray:
        """An array, or `arange(x)`, in a random order."""
        items, axis = self._population(x, axis)
        return ndarray(items._take(axis, sampling.words(self._key(), 0, items.shape[axis]).argsort()))

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Puts an array, or a list, in a random order."""
        x[:] = [x[at] for at in self.permutation(len(x)).tolist()] if isinstance(x, list) else self.permutation(x, axis)

    def choice(
        self, a: ArrayLike, size: Size = None, replace: bool = True, p: ArrayLike = None, axis: int = 0
    ) -> ndarray:
        """A sample of an array, or of `arange(a)`, with the chances `p` or equal ones."""
        (items, axis), shape = self._population(a, axis), _shape(size)
        available, count = items.shape[axis], math.prod(shape)
        if count > (available if not replace or not available else count):
            raise ValueError(f"choice: cannot take {count} of {available} items")
        if p is None:
            index = (
                self.integers(max(available, 1), size=count) if replace else self.permutation(available)[:count]
            ).tensor
        else:
            index = self._weighted(self._parameters(None, p=(p, _CHANCE))[0], available, count, replace)
        return result(items[(slice(None),) * axis + (index._reshape(shape),)]._new())

    def _weighted(self, chances: Tensor, available: int, count: int, replace: bool) -> Tensor:
        is_known = not _native.is_traced(chances)
        if chances.shape != (available,) or (is_known and (chances.sum() - 1).abs() > 1e-6):
            raise ValueError(f"choice: p must be {available} chances that add up to 1")
        if replace:
            totals = chances.cumsum()
            return count_below(totals / totals[-1], self._uniform((count,)), inclusive=True)
        if is_known and (chances > 0).sum() < count:
            raise ValueError(f"choice: fewer than {count} items have a chance")
        return (self._exponential((available,)) / chances).argsort()[:count]


def _below(key: Tensor, span: Tensor) -> Tensor:
    """The top 64 bits of `span` times 96 random ones, so that no span has a bias. A span of 0 stands for 2⁶⁴."""
    count, half = span.numel(), (1 << 32) - 1
    bits, more = (sampling.words(key, start, count)._reshape(span.shape) for start in (0, count))
    total = span.const_like(0)
    for digit in (more >> 32, bits & half, bits >> 32):
        total = (span >> 32) * digit + (total >> 32) + ((span & half) * digit + (total & half) >> 32)
    return span.eq(0).where(bits, total)


def default_rng(seed: Any = None, *, device: str = "CPU") -> Generator:
    """A generator from a seed, or from the system's entropy.

    >>> default_rng(0).integers(10, size=3).shape
    (3,)
    """
    return seed if isinstance(seed, Generator) else Generator(seed, device=device)
