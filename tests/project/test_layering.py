"""Each layer of the source uses only those beneath it."""

import ast
import graphlib
import re

import pytest

from tests import ROOT

PYTHON_LAYERS = (
    "_native objects plain_data helpers dtype primitives host webgpu device shape operations uop sharing stored tensor "
    "random_state numpy transforms nn llm index_checks resampling running exporting onnx torch engine function "
    " shaders inspecting drawing world "
    "distributed checking __init__ __main__"
)


def test_python_imports_run_one_way():
    package, layers = ROOT / "python/rgtensor", PYTHON_LAYERS.split()
    for path in package.rglob("*.py"):
        parts = path.relative_to(package).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                used = [node.module.partition(".")[0]] if node.module else [each.name for each in node.names]
                assert max(map(layers.index, used)) <= layers.index(parts[0]), f"{path} imports {used}"


def test_rust_modules_run_one_way():
    source = ROOT / "rust/src"
    layers = re.findall(r"^(?:pub )?mod (\w+);", (source / "lib.rs").read_text("utf-8"), re.MULTILINE)
    for at, layer in enumerate(layers):
        for path in [*source.glob(f"{layer}.rs"), *(source / layer).rglob("*.rs")]:
            used = set(re.findall(r"\bcrate::([a-z]\w+)", path.read_text("utf-8")))
            assert used <= set(layers[: at + 1]), path


@pytest.mark.parametrize("folder", ["python", "function", "schedule", "runtime", "gpu", "gpu/paging"])
def test_the_files_in_a_folder_use_each_other_one_way(folder):
    files = {
        path.stem: path.read_text("utf-8").partition("#[cfg(test)]")[0]
        for path in (ROOT / "rust/src" / folder).glob("*.rs")
    }
    own = {*files, *(path.name for path in (ROOT / "rust/src" / folder).iterdir())}
    uses = {}
    for name, text in files.items():
        names = {word for found in re.findall(r"\bsuper::(\w+|\{[^;]*\})", text) for word in re.findall(r"\w+", found)}
        # What a file takes from `super` itself is defined in, or passed on by, `mod.rs`.
        uses[name] = set(files) - {"mod"} if name == "mod" else {word if word in own else "mod" for word in names}
    graphlib.TopologicalSorter(uses).prepare()
