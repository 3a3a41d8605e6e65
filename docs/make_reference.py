"""Writes reference.md from the signatures and the first paragraphs of the docstrings."""

import enum
import importlib
import inspect
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import rgtensor


def is_public(module: ModuleType) -> bool:
    return hasattr(module, "__all__")


_FOUND = [module.name for module in pkgutil.walk_packages(rgtensor.__path__, "rgtensor.") if "._" not in module.name]
PUBLIC_MODULES = [module for module in map(importlib.import_module, ["rgtensor", *_FOUND]) if is_public(module)]
PAGE = Path(__file__).with_name("reference.md")


def is_ours(item: Any) -> bool:
    own = getattr(item, "fget", item)
    return callable(own) and (getattr(own, "__module__", None) or "").startswith("rgtensor")


def entry(name: str, item: Any) -> str:
    arguments = ""
    if callable(item) and not isinstance(item, enum.EnumType):
        found = [each.replace(annotation=each.empty) for each in inspect.signature(item).parameters.values()]
        arguments = f"({', '.join(str(each) for each in found if each.name != 'self')})"
    summary = " ".join(inspect.cleandoc(item.__doc__ or "").split("\n\n")[0].split())
    return f"- `{name}{arguments}` {summary}".rstrip()


def lines() -> Iterator[str]:
    yield "# API reference\n\n`make reference` writes this page from the docstrings. `help()` shows their examples."
    yield "\nThe names in each `__all__` are supported, with their classes' members. Other modules are internal."
    homes: dict[tuple[str, int], str] = {}
    for module in PUBLIC_MODULES:
        yield f"\n## {module.__name__}\n"
        for name, item in ((name, getattr(module, name)) for name in sorted(module.__all__) if name[0] != "_"):
            if not (is_ours(item) or is_ours(type(item))):
                continue
            if (home := homes.setdefault((name, id(item)), module.__name__)) != module.__name__:
                yield f"- `{name}` As in `{home}`."
            else:
                yield entry(name, item)
                # A UOp has a tensor's operations, and an optimiser its base's.
                members = (dir if name == "Tensor" else vars)(item) if inspect.isclass(item) else []
                public = {member: getattr(item, member) for member in sorted(members) if member[0] != "_"}
                yield from (f"  {entry(key, each)}" for key, each in public.items() if is_ours(each) and each.__doc__)


def text() -> str:
    return "\n".join(lines()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text(), "utf-8")
