"""What Python objects hold."""

import functools
import types
from typing import Any


class Sealed:
    """Holds no tensor that can change, so searches for a model's state leave it out, however large it is."""


@functools.lru_cache(maxsize=256)
def _slots(kind: type) -> list[tuple[str, Any]]:
    members = [entry for base in reversed(kind.__mro__) if "__slots__" in vars(base) for entry in vars(base).items()]
    return [(name, member) for name, member in members if isinstance(member, types.MemberDescriptorType)]


def attributes(value: object) -> dict[str, Any]:
    """An object's own, whether they are in its `__slots__` or its `__dict__`."""
    found: dict[str, Any] = {}
    if isinstance(value, Sealed):
        return found
    for name, slot in _slots(type(value)):  # type: ignore[arg-type]
        try:
            found[name] = slot.__get__(value)
        except AttributeError:
            continue
    return {**found, **getattr(value, "__dict__", {})}
