"""NumPy's legacy random functions. Each is one call to NumPy, so a seed gives NumPy's stream."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _native
from .arrays import ndarray
from .delegated import imported

_SAMPLERS = """
    beta binomial bytes chisquare choice dirichlet exponential f gamma geometric get_state gumbel hypergeometric laplace
    logistic lognormal logseries multinomial multivariate_normal negative_binomial noncentral_chisquare noncentral_f
    normal pareto permutation poisson power rand randint randn random random_integers random_sample rayleigh seed
    set_state shuffle standard_cauchy standard_exponential standard_gamma standard_normal standard_t triangular uniform
    vonmises wald weibull zipf
"""
METHODS = _SAMPLERS.split()
FUNCTIONS = [*METHODS, "ranf", "sample"]


def wrapped(owner: Any, name: str) -> Callable[..., Any]:
    function, is_tracing = getattr(owner, name), _native.is_tracing

    def draw(*arguments: Any, **keywords: Any) -> Any:
        if is_tracing():
            raise RuntimeError(f"random.{name} would draw only once in a traced function: use random.default_rng")
        made = function(*arguments, **keywords)
        return made if type(made) is float or type(made) is int else imported(made)

    def shuffle(x: Any) -> None:
        draw(shared := np.asarray(x) if isinstance(x, ndarray) else x)
        if shared is not x and not _native.is_hosted(x):
            x[...] = shared

    call: Any = shuffle if name == "shuffle" else function if name in ("get_state", "set_state") else draw
    if call is not function:
        call.__name__, call.__doc__ = name, f"One call to `numpy.random.{name}`."
    return call  # type: ignore[no-any-return]


class RandomState:
    """A stream of NumPy's, whose methods give this library's arrays."""

    def __init__(self, seed: Any = None) -> None:
        self._stream = np.random.RandomState(seed)

    def __getattr__(self, name: str) -> Any:
        if name not in METHODS:
            raise AttributeError(f"RandomState has no method {name!r}")
        return vars(self).setdefault(name, wrapped(self._stream, name))

    def __getstate__(self) -> dict[str, Any]:
        return {"_stream": self._stream}
