"""Settings, counters, downloads and small conveniences, under tinygrad's names."""

import math
import sys
from typing import Any

from . import caching as _caching
from . import settings as _settings
from .caching import diskcache, diskcache_clear, diskcache_get, diskcache_put, temp
from .containers import (
    all_int,
    all_same,
    argfix,
    argsort,
    dedup,
    flatten,
    fromimport,
    fully_flatten,
    get_child,
    get_shape,
    get_single_element,
    make_tuple,
    merge_dicts,
    partition,
    to_tuple,
    unwrap,
)
from .counters import GlobalCounters
from .downloads import fetch
from .numbers import ceildiv, next_power2, polyN, round_down, round_up, strides_for_shape
from .settings import (
    BEAM,
    DEBUG,
    DEFAULT_FLOAT,
    DEFAULT_INT,
    DEV,
    IMAGE,
    JIT,
    NO_COLOR,
    NOOPT,
    TRAINING,
    WINO,
    Context,
    ContextVar,
    getenv,
)
from .text import (
    ansilen,
    ansipad,
    ansistrip,
    colored,
    colorize_float,
    pluralize,
    size_to_str,
    stderr_log,
    time_to_str,
    word_wrap,
)
from .timing import START_TIME, Profiling, Timing, cpu_profile, disable_gc, profile_marker

__all__ = [
    "BEAM",
    "DEBUG",
    "DEFAULT_FLOAT",
    "DEFAULT_INT",
    "DEV",
    "IMAGE",
    "JIT",
    "NOOPT",
    "NO_COLOR",
    "OSX",
    "START_TIME",
    "TRAINING",
    "WIN",
    "WINO",
    "Context",
    "ContextVar",
    "GlobalCounters",
    "Profiling",
    "Timing",
    "all_int",
    "all_same",
    "ansilen",
    "ansipad",
    "ansistrip",
    "argfix",
    "argsort",
    "cache_dir",
    "ceildiv",
    "colored",
    "colorize_float",
    "cpu_profile",
    "dedup",
    "disable_gc",
    "diskcache",
    "diskcache_clear",
    "diskcache_get",
    "diskcache_put",
    "fetch",
    "flatten",
    "fromimport",
    "fully_flatten",
    "get_child",
    "get_shape",
    "get_single_element",
    "getenv",
    "make_tuple",
    "merge_dicts",
    "next_power2",
    "partition",
    "pluralize",
    "polyN",
    "prod",
    "profile_marker",
    "round_down",
    "round_up",
    "size_to_str",
    "stderr_log",
    "strides_for_shape",
    "temp",
    "time_to_str",
    "to_tuple",
    "tqdm",
    "trange",
    "unwrap",
    "word_wrap",
]

OSX = sys.platform == "darwin"
WIN = sys.platform == "win32"
prod = math.prod


def trange(n: int, **kwargs: Any) -> Any:
    """`range(n)` with a progress bar."""
    from .progress import tqdm

    return tqdm(range(n), **kwargs)


def __getattr__(name: str) -> Any:
    # The packages behind the first two would slow every program's start.
    if name == "cache_dir":
        return str(_caching.cache_folder())
    if name == "tqdm":
        from .progress import tqdm

        return tqdm
    if name in _settings.WITHOUT_EFFECT:
        return _settings.WITHOUT_EFFECT[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
