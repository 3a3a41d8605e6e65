"""The file that a program is saved in: old ones open, damaged ones say so, and a failed save loses nothing."""

import json
import os
import re
import resource
import signal
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from rgtensor import Program, Tensor, export, fori_loop, nn

from tests import ROOT
from tests.checks import assert_close, widened
from tests.exporting import runtimes
from tests.fuzz.program_files import read, rewrite, write
from tests.processes import isolated, run_python
from tests.stored import every_operation


@pytest.fixture
def path(tmp_path):
    weight, flags = Tensor([1.0, 2.0]), Tensor([True, False])
    export(lambda x: flags.where(x * weight, 0), Tensor([0.0, 0.0])).save(tmp_path / "program.safetensors")
    return tmp_path / "program.safetensors"


def test_the_file_of_version_1_opens(device):
    program = Program.load(every_operation.FIRST_VERSION)
    for call, found in enumerate(runtimes.in_python(program, every_operation.CALLS)):
        for ours, expected in zip(found, every_operation.expected(call), strict=True):
            assert_close(widened(ours), expected, 1e-4)


def test_that_file_and_the_formats_page_have_every_operation():
    source = (ROOT / "rust/src/program/format.rs").read_text("utf-8")
    variants = re.findall(r"^    (\w+)", source.partition("pub enum Operation {")[2].partition("\n}")[0], re.MULTILINE)
    names = {re.sub("(?<=.)([A-Z])", r"_\1", variant).lower() for variant in variants}
    graphs = json.loads(read(every_operation.FIRST_VERSION)[0]["__metadata__"]["program"])["graphs"]
    assert names == {op if isinstance(op, str) else next(iter(op)) for graph in graphs for op, _ in graph["nodes"]}
    page = (ROOT / "docs/format.md").read_text("utf-8")
    assert not {name for name in names if f"`{name}`" not in page}


def test_other_tools_read_the_file_as_its_page_says(path):
    tensors, metadata = safetensors.numpy.load_file(path), read(path)[0]["__metadata__"]
    assert tensors["weight"].tolist() == [1, 2]
    data = b"".join(tensors[each["name"]].tobytes() for each in json.loads(metadata["program"])["tensors"])
    assert metadata["tensors_crc32"] == f"{zlib.crc32(data):08x}"
    safetensors.numpy.save_file(tensors, path, metadata | {"author": "someone"})
    assert Program.load(path)([3, 3]).tolist() == [3, 0]


def test_every_truncation_and_every_changed_byte_is_noticed(path):
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"program\.safetensors.* (truncated|damaged)"):
                Program.load(path)


def test_a_newer_file_asks_for_an_upgrade(path):
    header, data = read(path)
    header["__metadata__"] |= {"version": "2", "program": "in another form"}
    write(path, header, data)
    with pytest.raises(ValueError, match=r"version 2 .* newer .* upgrade"):
        Program.load(path)


def test_other_files_are_told_apart(path):
    nn.state.safe_save({"weight": Tensor([1.0])}, path)
    with pytest.raises(ValueError, match="no program in it"):
        Program.load(path)
    path.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ValueError, match="not a safetensors file"):
        Program.load(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        Program.load(path.with_name("absent"))
    with pytest.raises(IsADirectoryError):
        Program.load(path.parent)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ([{"reshape": [3]}, [0]], r"cannot reshape \(2,\) to \(3,\)"),
        ([{"view": {"shape": [2], "strides": [9], "offset": 0, "mask": None}}, [0]], "reads outside"),
        ([{"unary": "neg"}, [99]], "no earlier node 99"),
        ([{"unary": "system"}, [0]], '"system" is unknown'),
        ([{"param": [0, "float32", [2]]}, []], "used outside"),
        ([{"const": ["bool", 2]}, []], "no bool has the bits 2"),
    ],
)
def test_each_node_is_checked(path, node, message):
    rewrite(path, lambda program: program["graphs"][0]["nodes"].__setitem__(-1, node))
    with pytest.raises(ValueError, match=f"damaged: .*{message}"):
        Program.load(path)


@pytest.mark.parametrize("uses", [1, 2])
def test_loops_that_nest_without_end_are_refused(path, uses):
    export(lambda x: fori_loop(0, 2, lambda _, x: x * 2, x), Tensor(1.0)).save(path)

    def nest(program):
        nodes = program["graphs"][0]["nodes"]
        loop = {"stacked": [], "proceed": None, "sliced": 0, "reverse": False, "guarded": False, "trips": 1}
        nodes.append([{"param": [0, "float32", []]}, []])
        param = body = len(nodes) - 1
        for _ in range(10_000 if uses == 1 else 30):
            start, inner = param, body
            for _ in range(uses):
                nodes += [[{"loop": loop | {"carried": [inner]}}, [start]], [{"result": 0}, [len(nodes)]]]
                start = body = len(nodes) - 1

    rewrite(path, nest)
    with pytest.raises(ValueError, match="nest too deeply"):
        Program.load(path)


def test_random_damage():
    counts = json.loads(run_python("-m", "tests.fuzz.program_files", "0", "50"))
    assert min(counts.values()) > 50


def test_saving_keeps_links_and_permissions(path):
    (link := path.with_name("latest")).symlink_to(path)
    path.chmod(0o640)
    export(lambda: Tensor(7)).save(link)
    assert Program.load(path)().item() == 7
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640


@isolated()
def test_a_save_that_fails_leaves_the_old_program():
    with tempfile.TemporaryDirectory() as folder:
        path, large = Path(folder, "program"), Tensor(np.ones(1 << 20, "f"))
        old, new = export(lambda: Tensor(7)), export(lambda: large + 1)
        old.save(path)
        old.save_for_web(Path(folder, "web"))
        manifest = Path(folder, "web/program.json").read_bytes()
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        for save, target in (new.save, path), (new.save_for_web, Path(folder, "web")):
            with pytest.raises(OSError, match="too large"):
                save(target)
        assert Program.load(path)().item() == 7
        assert sorted(os.listdir(folder)) == ["program", "web"]
        assert Path(folder, "web/program.json").read_bytes() == manifest


def test_a_loaded_program_outlives_its_file(path):
    total = Tensor.ones(1 << 16).realize()
    export(lambda: total.assign(total * 2).sum()).save(path)
    program = Program.load(path)
    program.save(path)
    path.write_bytes(b"")
    assert [program().item() for _ in range(2)] == [1 << 17, 1 << 18]
