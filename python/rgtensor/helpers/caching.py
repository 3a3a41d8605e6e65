"""The user's cache folder, and results kept there between runs."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def cache_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("RGTENSOR_CACHE") or platformdirs.user_cache_dir("rgtensor"))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A new file to fill, which then takes the path's place. So the path holds its old file or the whole new one."""
    path = path.resolve()
    draft = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        draft.touch(exist_ok=False)
        mode = (path if path.exists() else draft).stat().st_mode
        yield draft
        with open(draft, "r+b") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def temp(x: str, append_user: bool = False) -> str:
    """The path for this name in the system's temporary folder."""
    import getpass
    import tempfile

    suffix = "." + getpass.getuser() if append_user else ""
    return Path(tempfile.gettempdir(), x + suffix).as_posix()


def _entry(table: str, key: object) -> Path:
    import hashlib

    identity = (table, sorted(key.items()) if isinstance(key, dict) else key)
    return cache_folder() / "results" / hashlib.sha256(repr(identity).encode()).hexdigest()


def diskcache_get(table: str, key: dict[str, Any] | str | int) -> Any:
    """What `diskcache_put` stored, or `None`."""
    try:
        return pickle.loads(_entry(table, key).read_bytes())
    except FileNotFoundError:
        return None


def diskcache_put(table: str, key: dict[str, Any] | str | int, val: Any, prepickled: bool = False) -> Any:
    """Pickles a value into the cache folder, and returns it."""
    path = _entry(table, key)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(val if prepickled else pickle.dumps(val))
    return val


def diskcache_clear() -> None:
    """Forgets all stored values. Downloads stay."""
    import shutil

    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(cache_folder() / "results")


def diskcache(func: Callable[P, R]) -> Callable[P, R]:
    """Keeps a function's results between runs, by its file, name and pickled arguments."""
    table = f"{getattr(getattr(func, '__code__', None), 'co_filename', func.__module__)}:{func.__qualname__}"

    @functools.wraps(func)
    def cached(*args: P.args, **kwargs: P.kwargs) -> R:
        key = pickle.dumps((args, kwargs)).hex()
        # In a tuple, so that a result of `None` is kept too.
        boxed: tuple[R] = diskcache_get(table, key) or diskcache_put(table, key, (func(*args, **kwargs),))
        return boxed[0]

    return cached
