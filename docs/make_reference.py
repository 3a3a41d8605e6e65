"""Writes reference.md from the signatures and the first paragraphs of the docstrings."""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MODULES = [
    "",
    ".nn",
    ".nn.optim",
    ".nn.state",
    ".numpy",
    ".numpy.linalg",
    ".numpy.fft",
    ".numpy.random",
    ".distributed",
    ".webgpu",
]
PAGE = Path(__file__).with_name("reference.md")


def is_ours(item: Any) -> bool:
    own = getattr(item, "fget", item)
    return callable(own) and getattr(own, "__module__", "").startswith("rgtensor")


def entry(name: str, item: Any) -> str:
    arguments = ""
    if callable(item):
        found = [each.replace(annotation=each.empty) for each in inspect.signature(item).parameters.values()]
        arguments = f"({', '.join(str(each) for each in found if each.name != 'self')})"
    summary = " ".join(inspect.cleandoc(item.__doc__ or "").split("\n\n")[0].split())
    return f"- `{name}{arguments}` {summary}".rstrip()


def lines() -> Iterator[str]:
    yield "# API reference\n\n`make reference` writes this page from the docstrings. `help()` shows their examples."
    for suffix in MODULES:
        module = importlib.import_module(f"rgtensor{suffix}")
        own = [name for name, item in vars(module).items() if getattr(item, "__module__", "") == module.__name__]
        items = {name: getattr(module, name) for name in sorted(getattr(module, "__all__", own)) if name[0] != "_"}
        yield f"\n## {module.__name__}\n"
        for name, item in items.items():
            if is_ours(item):
                yield entry(name, item)
                # A UOp has a tensor's operations, and an optimiser its base's.
                members = (dir if name == "Tensor" else vars)(item) if inspect.isclass(item) else []
                public = {member: getattr(item, member) for member in sorted(members) if member[0] != "_"}
                yield from (f"  {entry(key, each)}" for key, each in public.items() if is_ours(each) and each.__doc__)


def text() -> str:
    return "\n".join(lines()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text(), "utf-8")
