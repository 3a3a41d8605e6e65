"""Each of tinygrad's public names is here with its arguments, or is listed in docs/tinygrad.md with the reason."""

import ast
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest
import rgtensor
import tinygrad

from tests import ROOT

DOCS = ROOT / "docs"
PAGE = (DOCS / "tinygrad.md").read_text("utf-8")
MODULES = ["tinygrad", *(found.name for found in pkgutil.iter_modules(tinygrad.__path__, "tinygrad."))]
MODULES += [f"tinygrad.{name}" for name in ("engine.jit", "engine.realize", "uop.ops")]
MODULES += [found.name for found in pkgutil.iter_modules(tinygrad.nn.__path__, "tinygrad.nn.")]
MODULES += [f"tinygrad.llm.{name}" for name in ("cli", "gguf", "model", "serve")]
OBJECTS = {
    "Tensor": lambda library: library.Tensor,
    "UOp": lambda library: library.UOp,
    "dtypes": lambda library: library.dtypes,
    "DType": lambda library: library.dtypes.float32,
    "Device": lambda library: library.Device,
    "GlobalCounters": lambda library: library.GlobalCounters,
    "ContextVar": lambda library: library.helpers.DEBUG,
    "TinyJit": lambda library: library.TinyJit(print),
    "Adam": lambda library: library.nn.optim.Adam([library.Tensor([1.0], "NULL")]),
    "SGD": lambda library: library.nn.optim.SGD([library.Tensor([1.0], "NULL")]),
}


@pytest.fixture(autouse=True)
def without_a_compiler():
    """Some of its names choose a device when they are looked at."""
    with tinygrad.Context(DEV="NULL"):
        yield


def listed_as_absent(place):
    rows = re.findall(r"^\| (.+?) \| (.+?) \| \S.* \|$", PAGE.partition("## What is left out")[2], re.MULTILINE)
    return {name for places, names in rows if f"`{place}`" in places for name in re.findall(r"`([\w.]+)`", names)}


def defined_names(module):
    """Not those that it only imports, unless it is the package's front."""
    nodes = ast.walk(ast.parse(Path(module.__file__).read_bytes()))
    imported = {each.asname or each.name for node in nodes if isinstance(node, ast.ImportFrom) for each in node.names}
    names = vars(module).keys() - (set() if module is tinygrad else imported)
    return {name for name in names if name[0] != "_" and not inspect.ismodule(getattr(module, name))}


def defaults(function):
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}


def check(place, ours, theirs, names):
    missing = {name for name in names if not hasattr(ours, name)}
    differing = set()
    for name in names - missing:
        mine, other = getattr(ours, name), getattr(theirs, name)
        try:
            offered, wanted = defaults(mine), defaults(other)
        except (TypeError, ValueError):
            continue
        is_plain = {key: isinstance(value, int | float | str | tuple) for key, value in wanted.items()}
        in_order = [key for key in offered if key in wanted] == list(wanted)
        if not in_order or any(is_plain[key] and offered[key] != value for key, value in wanted.items()):
            differing.add(name)
    assert missing == listed_as_absent(place)
    assert differing == set(re.findall(rf"`{re.escape(place)}\.(\w+)\(", PAGE.partition("## Other arguments")[2]))


@pytest.mark.parametrize("name", MODULES)
def test_modules(name):
    place = name.removeprefix("tinygrad.")
    try:
        ours = importlib.import_module("rgtensor" + name.removeprefix("tinygrad"))
    except ModuleNotFoundError:
        assert place in listed_as_absent("import")
        return
    assert place not in listed_as_absent("import")
    theirs = importlib.import_module(name)
    check(place, ours, theirs, defined_names(theirs))


@pytest.mark.parametrize("place", OBJECTS)
def test_members(place):
    ours, theirs = OBJECTS[place](rgtensor), OBJECTS[place](tinygrad)
    check(place, ours, theirs, {name for name in dir(theirs) if name[0] != "_"})


def test_every_setting_is_accepted():
    with rgtensor.Context(
        **{key: each.value for key, each in tinygrad.helpers.ContextVar._cache.items() if key != "DEV"}
    ):
        assert (rgtensor.Tensor([1.0]) + 1).item() == 2
    pages = PAGE + (DOCS / "operations.md").read_text("utf-8")
    assert [key for key in tinygrad.helpers.ContextVar._cache if not re.search(f"`{key}[`=]", pages)] == []
