"""`default_rng` draws from Threefry, on any device and under `jit`. It follows NumPy's distributions, and does not give
NumPy's numbers for the same seed. The legacy functions, such as `seed` and `rand`, are NumPy's own."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _native
from ..dtype import dtypes
from ..operations.random import to_normal
from ..tensor import Tensor
from . import legacy_random, linalg, sampling
from .arrays import ArrayLike, ndarray
from .creation import arange, asarray, zeros
from .elementwise import exp, expm1, floor, log, log1p, maximum, minimum, sqrt, tan
from .legacy_random import RandomState
from .operands import array_of, as_tensor, axis_of, checked, result
from .picking import take, take_along_axis
from .searching import argsort, searchsorted, where
from .ufuncs import Elementwise, common_dtype

__all__ = ["Generator", "RandomState", "default_rng", *legacy_random.FUNCTIONS]

Size = int | tuple[int, ...] | None

# What a parameter must be, in words and as a test.
_Rule = tuple[str, Callable[[Any], Any]]
_ANY: _Rule = ("a number", lambda x: x == x)
_NOT_NEGATIVE: _Rule = ("0 or more", lambda x: x >= 0)
_POSITIVE: _Rule = ("above 0", lambda x: x > 0)
_CHANCE: _Rule = ("from 0 to 1", lambda x: (x >= 0) & (x <= 1))
_COUNT: _Rule = ("from 0 to 1e12", lambda x: (x >= 0) & (x <= 1e12))
_SOME_CHANCE: _Rule = ("above 0, and at most 1", lambda x: (x > 0) & (x <= 1))

_NUMBERS = {int, float}


def __getattr__(name: str) -> Any:
    """NumPy's module takes a while to import."""
    if name in legacy_random.FUNCTIONS:
        return globals().setdefault(name, legacy_random.wrapped(np.random, name))
    # A generator takes only the seed from one of these.
    if name in ("SeedSequence", "BitGenerator", "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"):
        return getattr(np.random, name)
    raise AttributeError(f"rgtensor.numpy.random has no {name}")


def _shape(size: Size) -> tuple[int, ...]:
    return () if size is None else tuple(map(operator.index, size if np.iterable(size) else [size]))


def _is_known(x: ndarray) -> bool:
    return _native.is_hosted(x) or not _native.is_traced(x.tensor)


def _below(key: Tensor, index: Tensor, count: Tensor, start: Tensor, span: Tensor) -> Tensor:
    """The top 64 bits of `span` times 96 random ones, so that no span has a bias. A span of 0 stands for 2⁶⁴."""
    bits, more, half, total = index.threefry(key), (index + count).threefry(key), (1 << 32) - 1, span.const_like(0)
    for digit in (more >> 32, bits & half, bits >> 32):
        total = (span >> 32) * digit + (total >> 32) + ((span & half) * digit + (total & half) >> 32)
    return start + span.eq(0).where(bits, total)


def _between(start: Tensor, end: Tensor, share: Tensor) -> Tensor:
    """Rounding can reach the end."""
    return (draws := start.lerp(end, share)).eq(end).where(start, draws)


_integers = Elementwise(5, _below, lambda _: [dtypes.uint64] * 6)
_words = Elementwise(2, lambda key, index: index.threefry(key), lambda _: [dtypes.uint64] * 3)
_uniforms_between = Elementwise(3, _between, lambda _: [dtypes.float64] * 4)
_whole = Elementwise(1, lambda x: x, lambda _: [dtypes.int64] * 2)
_sigmoid = Elementwise(1, Tensor.sigmoid, lambda _: [dtypes.float64] * 2)
_normals = Elementwise(2, to_normal, lambda kinds: [common_dtype(*kinds)] * 3)


class Generator:
    """A stream of random arrays on one device. Its state is an array, so a jitted function that uses it draws anew."""

    def __init__(self, seed: Any = None, *, device: str = "CPU") -> None:
        seed = seed.seed_seq if isinstance(seed, np.random.BitGenerator) else seed
        self._sequence = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
        self._number = int(self._sequence.generate_state(1, np.uint64)[0])
        self._seed = Tensor(np.uint64(self._number), device)
        self._draws = ndarray(Tensor(np.uint64(0), device))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An older pickle has only the tensors."""
        number = state["_seed"].item()
        vars(self).update({"_number": number, "_sequence": np.random.SeedSequence(number), **state})

    def spawn(self, n_children: int) -> list[Generator]:
        """Generators whose streams are apart from this one's, and from each other's."""
        return [Generator(seed, device=self._draws.device) for seed in self._sequence.spawn(n_children)]

    def _key(self) -> Any:
        """An int if it is known here, and else a tensor."""
        if (known := _native.next_key(self._draws, self._number)) is not None:
            return known
        draws = self._draws._bounded()
        key = draws.threefry(self._seed)
        draws.assign(draws + 1)
        return key

    def _key_array(self) -> Any:
        return np.uint64(key) if type(key := self._key()) is int else ndarray(key)

    def _checked(self, name: str, value: ArrayLike, rule: _Rule) -> Any:
        """As a number, or as an array of float64. One that is traced goes unchecked."""
        if isinstance(value, (int, float)):
            holds = rule[1](value)
        else:
            value = asarray(value, np.float64, device=self._draws.device)
            holds = not _is_known(value) or rule[1](value).all()
        if not holds:
            raise ValueError(f"{name} must be {rule[0]}")
        return value

    @staticmethod
    def _size(size: Size, *parameters: Any) -> Size:
        """That of the result, which is `None` for a scalar."""
        if _NUMBERS.issuperset(map(type, parameters)):
            return size
        if not (shapes := [x.shape for x in parameters if isinstance(x, ndarray)]):
            return size
        if size is None:
            return np.broadcast_shapes(*shapes) or None
        if np.broadcast_shapes(_shape(size), *shapes) != _shape(size):
            raise ValueError(f"parameters of the shapes {shapes} do not suit the size {size}")
        return size

    def _uniform(self, key: Any, size: Size, stream: int = 0, dtype: Any = None) -> Any:
        if dtype is not None and checked(dtype) not in (dtypes.float32, dtypes.float64):
            raise TypeError(f"random numbers are float32 or float64, not {checked(dtype).name}")
        if type(key) is int:
            is_double = dtype is None or checked(dtype) is dtypes.float64
            if is_double and (done := _native.uniforms(key, stream, size)) is not None:
                return done
            key = Tensor.const(key, dtypes.uint64)
        return result(sampling.uniform(key, _shape(size), stream, checked(dtype)).to(self._draws.device))

    def _sampled(self, name: str, size: Size, *parameters: Any) -> Any:
        """From one of the distributions that take a varying number of tries."""
        key, shape = self._key(), _shape(self._size(size, *parameters))
        if type(key) is int:
            if (done := _native.sampled(name, key, shape, parameters)) is not None:
                return done
            key = Tensor.const(key, dtypes.uint64)
        given = (as_tensor(x, np.float64, self._draws.device)._expand(shape) for x in parameters)
        return result(getattr(sampling, name)(key, *given))

    def random(self, size: Size = None, dtype: Any = None) -> Any:
        """Uniform in `[0, 1)`."""
        if dtype is None and type(key := self._key()) is int and (done := _native.uniforms(key, 0, size)) is not None:
            return done
        return self._uniform(key if dtype is None else self._key(), size, 0, dtype)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None) -> Any:
        """Uniform from `low` up to `high`."""
        low, high = self._checked("low", low, _ANY), self._checked("high", high, _ANY)
        return _uniforms_between(low, high, self.random(self._size(size, low, high)))

    def integers(
        self, low: ArrayLike, high: ArrayLike = None, size: Size = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        """Uniform from `low` up to `high`, or from 0 up to `low`."""
        low, high = (0, low) if high is None else (low, high)
        if (kind := checked(dtype)).kind not in ("bool", "int", "uint"):
            raise TypeError(f"integers: cannot draw {kind.name}")
        first, last = (
            int(end) if isinstance(end, int | np.integer) else np.asarray(end).astype(object) for end in (low, high)
        )
        last = last - (not endpoint)
        fits = (kind.min <= first) & (first <= last) & (last <= kind.max)
        if fits is not True and not np.all(fits):
            raise ValueError(f"integers: cannot draw {kind.name} from {low} up to {high}")
        if size is None and fits is True and _native.is_hosted(self._draws) and not _native.is_tracing():
            # As `_below` draws it, in Python's integers.
            bits = int(_words(key := self._key_array(), 0)) << 32 | int(_words(key, 1)) >> 32
            drawn = first + (bits * (last - first + 1) >> 96)
            return _whole(drawn) if kind is dtypes.int64 else asarray(drawn, kind)[()]
        start, span = np.uint64(first % (1 << 64)), np.uint64((last - first + 1) % (1 << 64))
        if span.ndim:
            size = self._size(size, span := asarray(span, device=self._draws.device))
        if size is None:
            return _integers(self._key_array(), 0, 1, start, span).astype(kind)
        index = arange(math.prod(shape := _shape(size)), device=self._draws.device).reshape(shape)
        return _integers(self._key_array(), index, index.size, start, span).astype(kind)

    def standard_normal(self, size: Size = None, dtype: Any = None) -> Any:
        """Normal, with mean 0 and variance 1."""
        draws = self._normal(size, dtype)
        # A seed's numbers stay the same in every release, and they pass over a key here.
        self._key()
        return draws

    def _normal(self, size: Size, dtype: Any = None) -> Any:
        key = self._key()
        if size is None and dtype is None and type(key) is int:
            radius, turn = _native.uniforms(key, 0, None), _native.uniforms(key, 1, None)
            assert radius is not None and turn is not None
            return (-2 * log(1 - radius)) ** 0.5 * math.cos(math.tau * turn)
        return _normals(self._uniform(key, size, 0, dtype), self._uniform(key, size, 1, dtype))

    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Any:
        """Normal, with this mean and standard deviation."""
        if type(loc) in (float, int) and type(scale) in (float, int) and scale >= 0 and loc == loc:
            return loc + scale * self._normal(size)
        return self._placed(loc, scale, size, self._normal)

    def lognormal(self, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Size = None) -> Any:
        """The exponential of a normal."""
        return exp(self.normal(mean, sigma, size))

    def multivariate_normal(self, mean: ArrayLike, cov: ArrayLike, size: Size = None) -> Any:
        """Normal vectors, along a last axis."""
        centre, covariance = (asarray(x, np.float64, device=self._draws.device) for x in (mean, cov))
        if centre.ndim != 1 or covariance.shape != centre.shape * 2:
            raise ValueError(f"a mean of shape {centre.shape} does not suit a covariance of shape {covariance.shape}")
        values, vectors = linalg.eigh(covariance)
        if _is_known(values) and not values[0] >= -1e-8 * abs(values[-1]):
            raise ValueError("cov must be positive semidefinite")
        return centre + self._normal(_shape(size) + centre.shape) @ (vectors * sqrt(maximum(values, 0))).T

    def standard_exponential(self, size: Size = None, dtype: Any = None) -> Any:
        """Exponential, with mean 1."""
        return 0 - log1p(-self.random(size, dtype))

    def exponential(self, scale: ArrayLike = 1.0, size: Size = None) -> Any:
        """Exponential, with this mean."""
        scale = self._checked("scale", scale, _NOT_NEGATIVE)
        return scale * self.standard_exponential(self._size(size, scale))

    def _placed(self, loc: ArrayLike, scale: ArrayLike, size: Size, draw: Callable[[Size], Any]) -> Any:
        loc, scale = self._checked("loc", loc, _ANY), self._checked("scale", scale, _NOT_NEGATIVE)
        return loc + scale * draw(self._size(size, loc, scale))

    def laplace(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Any:
        """The difference of two exponentials."""
        return self._placed(
            loc, scale, size, lambda own: self.standard_exponential(own) - self.standard_exponential(own)
        )

    def gumbel(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Any:
        """Minus the logarithm of an exponential."""
        return self._placed(loc, scale, size, lambda own: -log(self.standard_exponential(own)))

    def logistic(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Any:
        """The logarithm of a uniform number's odds."""
        return self._placed(loc, scale, size, lambda own: log(expm1(self.standard_exponential(own))))

    def rayleigh(self, scale: ArrayLike = 1.0, size: Size = None) -> Any:
        """The length of a pair of normals."""
        return self._placed(0.0, scale, size, lambda own: sqrt(2 * self.standard_exponential(own)))

    def standard_cauchy(self, size: Size = None) -> Any:
        """The tangent of a uniform angle."""
        return tan(math.pi * (self.random(size) - 0.5))

    def pareto(self, a: ArrayLike, size: Size = None) -> Any:
        """Lomax's form, which starts at 0."""
        return expm1(self.exponential(1 / self._checked("a", a, _POSITIVE), size))

    def power(self, a: ArrayLike, size: Size = None) -> Any:
        """With the density `a * x ** (a - 1)`, from 0 to 1."""
        return exp(-self.exponential(1 / self._checked("a", a, _POSITIVE), size))

    def weibull(self, a: ArrayLike, size: Size = None) -> Any:
        """An exponential's root `a`."""
        a = self._checked("a", a, _POSITIVE)
        return self.standard_exponential(self._size(size, a)) ** (1 / a)

    def triangular(self, left: ArrayLike, mode: ArrayLike, right: ArrayLike, size: Size = None) -> Any:
        """With a density that rises from `left` to `mode`, and falls to `right`."""
        rise = self._checked("mode - left", array_of(mode) - left, _NOT_NEGATIVE)
        fall = self._checked("right - mode", array_of(right) - mode, _NOT_NEGATIVE)
        width = rise + fall
        area = width * self.random(self._size(size, rise, fall))
        return where(area < rise, left + sqrt(area * rise), right - sqrt((width - area) * fall))

    def wald(self, mean: ArrayLike, scale: ArrayLike, size: Size = None) -> Any:
        """The inverse Gaussian: Michael, Schucany and Haas, 1976."""
        mean, scale = self._checked("mean", mean, _POSITIVE), self._checked("scale", scale, _POSITIVE)
        pull = mean * self._normal(size := self._size(size, mean, scale)) ** 2 / (2 * scale)
        ratio = 1 + pull + sqrt(pull * (pull + 2))
        return mean * where(self.random(size) * (1 + ratio) <= ratio, 1 / ratio, ratio)

    def standard_gamma(self, shape: ArrayLike, size: Size = None) -> Any:
        """Gamma, with mean `shape`."""
        return self._sampled("gamma", size, self._checked("shape", shape, _NOT_NEGATIVE))

    def gamma(self, shape: ArrayLike, scale: ArrayLike = 1.0, size: Size = None) -> Any:
        """Gamma, with mean `shape * scale`."""
        shape, scale = self._checked("shape", shape, _NOT_NEGATIVE), self._checked("scale", scale, _NOT_NEGATIVE)
        return scale * self._sampled("gamma", self._size(size, shape, scale), shape)

    def _log_gamma(self, shape: Any, size: Size) -> Any:
        """For a small shape, the draws themselves would underflow."""
        return log(self._sampled("gamma", size, shape + 1)) - self.standard_exponential(size) / shape

    def beta(self, a: ArrayLike, b: ArrayLike, size: Size = None) -> Any:
        """Beta, with mean `a / (a + b)`."""
        a, b = self._checked("a", a, _POSITIVE), self._checked("b", b, _POSITIVE)
        return _sigmoid(self._log_gamma(a, size := self._size(size, a, b)) - self._log_gamma(b, size))

    def dirichlet(self, alpha: ArrayLike, size: Size = None) -> Any:
        """Shares that add up to 1, along a last axis."""
        logs = self._log_gamma(self._checked("alpha", alpha, _POSITIVE), _shape(size) + np.shape(alpha)[-1:])
        return (weights := exp(logs - logs.max(-1, keepdims=True))) / weights.sum(-1, keepdims=True)

    def chisquare(self, df: ArrayLike, size: Size = None) -> Any:
        """The sum of `df` squared normals."""
        return 2 * self._sampled("gamma", size, self._checked("df", df, _POSITIVE) / 2)

    def noncentral_chisquare(self, df: ArrayLike, nonc: ArrayLike, size: Size = None) -> Any:
        """As `chisquare`, where the normals' squared means add up to `nonc`."""
        df, nonc = self._checked("df", df, _POSITIVE), self._checked("nonc", nonc, _COUNT)
        return self.chisquare(df + 2.0 * self.poisson(nonc / 2, self._size(size, df, nonc)))

    def f(self, dfnum: ArrayLike, dfden: ArrayLike, size: Size = None) -> Any:
        """The ratio of two mean squares."""
        dfnum, dfden = self._checked("dfnum", dfnum, _POSITIVE), self._checked("dfden", dfden, _POSITIVE)
        size = self._size(size, dfnum, dfden)
        return self.chisquare(dfnum, size) * dfden / (self.chisquare(dfden, size) * dfnum)

    def standard_t(self, df: ArrayLike, size: Size = None) -> Any:
        """Student's t."""
        squares = self.chisquare(df, size) / self._checked("df", df, _POSITIVE)
        return self._normal(squares.shape) / sqrt(squares)

    def poisson(self, lam: ArrayLike = 1.0, size: Size = None) -> Any:
        """Poisson, with this mean."""
        return _whole(self._sampled("poisson", size, self._checked("lam", lam, _COUNT)))

    def binomial(self, n: ArrayLike, p: ArrayLike, size: Size = None) -> Any:
        """The successes in `n` trials."""
        n, p = self._checked("n", int(n) if isinstance(n, np.integer) else n, _COUNT), self._checked("p", p, _CHANCE)
        return _whole(self._sampled("binomial", size, n // 1, p))

    def negative_binomial(self, n: ArrayLike, p: ArrayLike, size: Size = None) -> Any:
        """The failures before `n` successes."""
        n, p = self._checked("n", n, _POSITIVE), self._checked("p", p, _SOME_CHANCE)
        return self.poisson(self.gamma(n, (1 - p) / p, size))

    def multinomial(self, n: ArrayLike, pvals: ArrayLike, size: Size = None) -> Any:
        """How often each outcome comes in `n` trials, along a last axis. The last takes what chance is left."""
        chances = self._checked("pvals", pvals, _CHANCE)
        self._checked("the chance that pvals leaves for the last", 1 + 1e-12 - chances[..., :-1].sum(-1), _NOT_NEGATIVE)
        shape = np.broadcast_shapes(np.shape(n), chances.shape[:-1]) if size is None else _shape(size)
        counts, left, rest = zeros((*shape, chances.shape[-1]), np.int64, device=chances.device), array_of(n), 1.0
        for at in range(chances.shape[-1] - 1):
            share = minimum(chances[..., at] / maximum(rest, 1e-300), 1)
            counts[..., at] = drawn = self.binomial(left, share, shape)
            left, rest = left - drawn, rest - chances[..., at]
        counts[..., -1] = left
        return counts

    def geometric(self, p: ArrayLike, size: Size = None) -> Any:
        """The trials up to the first success."""
        p = self._checked("p", p, _SOME_CHANCE)
        return _whole(floor(self.standard_exponential(self._size(size, p)) / -log1p(-1.0 * p))) + 1

    def _population(self, a: ArrayLike, axis: int) -> tuple[Any, int]:
        device = self._draws.device
        is_count = isinstance(a, int) or not np.ndim(a)
        x = arange(operator.index(a), device=device) if is_count else asarray(a, device=device)
        return x, axis_of(x, axis)

    def _order(self, count: int) -> Any:
        return argsort(_words(self._key_array(), arange(count, device=self._draws.device)))

    def permutation(self, x: ArrayLike, axis: int = 0) -> Any:
        """An array, or `arange(x)`, in a random order."""
        items, axis = self._population(x, axis)
        return take(items, self._order(items.shape[axis]), axis)

    def permuted(self, x: ArrayLike, *, axis: int | None = None) -> Any:
        """With each line along an axis, or all elements, in an order of its own."""
        items = asarray(x, device=self._draws.device)
        return take_along_axis(items, argsort(self.random(items.shape), axis), axis).reshape(items.shape)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Puts an array, or a list, in a random order."""
        x[:] = [x[at] for at in self._order(len(x)).tolist()] if isinstance(x, list) else self.permutation(x, axis)

    def choice(
        self,
        a: ArrayLike,
        size: Size = None,
        replace: bool = True,
        p: ArrayLike = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        """A sample of an array, or of `arange(a)`, with the chances `p` or equal ones. Strings stay NumPy's."""
        if isinstance(a, list | tuple | np.ndarray) and (labels := np.asarray(a)).dtype.kind in "OSUMm":
            return labels.take(np.asarray(self.choice(labels.shape[axis], size, replace, p)), axis)
        (items, axis), shape = self._population(a, axis), _shape(size)
        available, count = items.shape[axis], math.prod(shape)
        if count > (available if not replace or not available else count):
            raise ValueError(f"choice: cannot take {count} of {available} items")
        if p is None:
            index = self.integers(max(available, 1), size=count) if replace else self._order(available)[:count]
        else:
            index = self._weighted(self._checked("p", p, _CHANCE), available, count, replace)
        return take(items, index[0] if size is None else index.reshape(shape), axis)

    def _weighted(self, chances: Any, available: int, count: int, replace: bool) -> Any:
        is_known = np.ndim(chances) and _is_known(chances)
        if np.shape(chances) != (available,) or (is_known and abs(chances.sum() - 1) > 1e-6):
            raise ValueError(f"choice: p must be {available} chances that add up to 1")
        if replace:
            totals = chances.cumsum()
            return searchsorted(totals / totals[-1], self.random(count), "right")
        if is_known and (chances > 0).sum() < count:
            raise ValueError(f"choice: fewer than {count} items have a chance")
        return argsort(self.standard_exponential(available) / chances)[:count]


def default_rng(seed: Any = None, *, device: str = "CPU") -> Generator:
    """A generator from a seed, or from the system's entropy.

    >>> default_rng(0).integers(10, size=3).shape
    (3,)
    """
    return seed if isinstance(seed, Generator) else Generator(seed, device=device)
