"""Lists, tuples, dicts, and objects reached by name."""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Sized
from typing import Any, TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def dedup(x: Iterable[K]) -> list[K]:
    """The first of each item, in order."""
    return [*dict.fromkeys(x)]


def flatten(l: Iterable[Iterable[T]]) -> list[T]:  # noqa: E741
    """The items of the items."""
    return [*itertools.chain.from_iterable(l)]


def _is_nested(x: Any) -> bool:
    return isinstance(x, Sized) and not isinstance(x, str) and getattr(x, "ndim", 1) > 0


def fully_flatten(l: Any) -> list[Any]:  # noqa: E741
    """The leaves of nested sequences and arrays."""
    return flatten(map(fully_flatten, l)) if _is_nested(l) else [l]


def get_shape(x: Any) -> tuple[int, ...]:
    """The shape of nested sequences."""
    if not _is_nested(x):
        return ()
    inner = set(map(get_shape, x))
    if len(inner) > 1:
        raise ValueError(f"get_shape: the items have the shapes {sorted(inner)}")
    return (len(x), *flatten(inner))


def partition(itr: Iterable[T], fxn: Callable[[T], object]) -> tuple[list[T], list[T]]:
    """The items that pass the test, and those that fail it."""
    judged = [(bool(fxn(item)), item) for item in itr]
    return [item for passes, item in judged if passes], [item for passes, item in judged if not passes]


def all_same(items: Sequence[Any]) -> bool:
    """Whether no two items differ."""
    return all(a == b for a, b in itertools.pairwise(items))


def all_int(t: Iterable[Any]) -> bool:
    """Whether each is an `int`, as the sizes of a shape without `Variable`s are."""
    return all(map(isinstance, t, itertools.repeat(int)))


def argsort(x: Sequence[Any]) -> Sequence[int]:
    """The positions that put a list or a tuple in order."""
    order = [position for position, _ in sorted(enumerate(x), key=lambda pair: pair[1])]
    return tuple(order) if isinstance(x, tuple) else order


def argfix(*x: Any) -> tuple[Any, ...]:
    """The arguments, which may also come as one list or tuple."""
    match x:
        case [list() | tuple() as together]:
            return tuple(together)
        case [list() | tuple(), *_]:
            raise ValueError(f"expected one sequence or separate values, not {x}")
    return x


def make_tuple(x: int | Iterable[int], cnt: int) -> tuple[int, ...]:
    """A sequence as a tuple, or a number `cnt` times."""
    return tuple(x if isinstance(x, Iterable) else itertools.repeat(x, cnt))


def to_tuple(x: T | tuple[T, ...]) -> tuple[T, ...]:
    """A tuple as it is, and anything else in a tuple of one."""
    return (x,) if not isinstance(x, tuple) else x


def merge_dicts(ds: Iterable[Mapping[K, T]]) -> dict[K, T]:
    """All the entries. Those that share a key must be equal."""
    merged: dict[K, T] = {}
    for key, value in flatten(each.items() for each in ds):
        if (first := merged.setdefault(key, value)) is not value and first != value:
            raise RuntimeError(f"merge_dicts: {key!r} is both {first!r} and {value!r}")
    return merged


def unwrap(x: T | None) -> T:
    """The value, which must not be `None`."""
    if x is None:
        raise AssertionError("unwrap: the value is None")
    return x


def get_single_element(x: Sequence[T]) -> T:
    """The item of a sequence that must have just one."""
    if len(x) != 1:
        raise AssertionError(f"expected one item, not {len(x)}")
    return x[0]


def get_child(obj: Any, key: str) -> Any:
    """What a dotted path of `get_state_dict` leads to.

    >>> get_child({"layers": [nn.Linear(2, 3)]}, "layers.0.bias").shape
    (3,)
    """
    for step in key.split("."):
        if isinstance(obj, Mapping):
            obj = obj[int(step) if step.isdecimal() and step not in obj else step]
        else:
            obj = obj[int(step)] if step.isdecimal() and not hasattr(obj, step) else getattr(obj, step)
    return obj


def fromimport(mod: str, frm: str) -> Any:
    """`from mod import frm`, as an expression."""
    module = importlib.import_module(mod)
    return getattr(module, frm) if hasattr(module, frm) else importlib.import_module(f"{mod}.{frm}")
