"""Lists all that users can name, in Python and in Rust. The lists beside this file are the pinned ones."""

import argparse
import difflib
import enum
import importlib
import inspect
import json
import pkgutil
import re
import subprocess
from pathlib import Path

import rgtensor

HERE = Path(__file__).parent


def described(name, item):
    if not callable(item) or isinstance(item, enum.EnumType):
        return name
    if not (getattr(item, "__module__", None) or "rgtensor").startswith("rgtensor"):
        return name
    try:
        parameters = inspect.signature(item).parameters.values()
    except ValueError:
        return name
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return name + re.sub(r"<(\w+).*?>", r"<\1>", str(plain))


def members(kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("rgtensor")]
    return sorted({name for base in own for name in vars(base) if not name.startswith("_")})


def python():
    modules, classes = [module.name for module in pkgutil.walk_packages(rgtensor.__path__, "rgtensor.")], set()
    for module in map(importlib.import_module, ["rgtensor", *(name for name in modules if "._" not in name)]):
        for name in sorted(getattr(module, "__all__", ())):
            yield described(f"{module.__name__}.{name}", item := getattr(module, name))
            kind = item if inspect.isclass(item) else type(item)
            if kind not in classes:
                classes.add(kind)
                # A UOp has a tensor's operations.
                own = [member for member in members(kind) if name != "UOp" or not hasattr(rgtensor.Tensor, member)]
                yield from (f"  {described(member, getattr(kind, member))}" for member in own)


def rust():
    """From rustdoc's pages, which leave out what is private or hidden."""
    command = [
        "cargo",
        "doc",
        "--quiet",
        "--no-deps",
        "--workspace",
        "--lib",
        "--all-features",
        "--message-format=json",
    ]
    output = subprocess.run(command, cwd=HERE, capture_output=True, text=True, check=True).stdout
    files = (name for line in output.splitlines() for name in json.loads(line).get("filenames", ()))
    folder = next(Path(name).parent for name in files if name.endswith("index.html"))
    for page in sorted(set(re.findall(r'href="([\w/]*\w+\.\w+\.html)"', (folder / "all.html").read_text("utf-8")))):
        yield re.sub(r"(\w+)\.(\w+)\.html", r"\2 (\1)", page).replace("/", "::")
        text = (folder / page).read_text("utf-8")
        # What follows these headings comes from traits.
        own, *_ = re.split(r'id="(?:\w+-implementations|foreign-impls|implementors)"', text)
        if not page.rpartition("/")[2].startswith("type."):
            names = re.findall(r'<\w+ id="(?:method|tymethod|variant|structfield|associatedconstant)\.(\w+)', own)
            yield from (f"  {name}" for name in sorted(set(names)))


def differences(listing):
    pinned = (HERE / f"{listing.__name__}.txt").read_text("utf-8").splitlines()
    return list(difflib.unified_diff(pinned, list(listing()), "pinned, and may not go", "to pin: make surface", n=0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["check", "pin"])
    action = parser.parse_args().action
    for listing in (python, rust):
        if action == "pin":
            (HERE / f"{listing.__name__}.txt").write_text("\n".join(listing()) + "\n", "utf-8")
        elif found := differences(listing):
            raise SystemExit("\n".join(found))
