"""Loaded tensors are parts of their files, yet nothing done to a file reaches them."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import rgtensor.numpy as rnp
import safetensors.numpy
from rgtensor import Context, Tensor, jit, nn
from rgtensor.nn.state import safe_load, safe_save

from tests.checks import assert_same
from tests.processes import isolated, on_linux, resident_bytes

VALUES = np.arange(1 << 16, dtype=np.float32)
MEGABYTE = 1 << 20


@pytest.fixture
def path(tmp_path):
    safetensors.numpy.save_file({"w": VALUES, "x": -VALUES}, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


CHANGES = {
    "overwritten": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "truncated": lambda path: os.truncate(path, 0),
    "emptied by another process": lambda path: subprocess.run(
        [sys.executable, "-c", f"open({str(path)!r}, 'w')"], check=True
    ),
    "saved again": lambda path: safe_save({"w": Tensor([0])}, path),
    "removed": Path.unlink,
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_file_may_change_afterwards(path, change):
    loaded = safe_load(path)
    doubled = loaded.pop("x") * 2
    CHANGES[change](path)
    assert_same(loaded["w"], VALUES)
    assert_same(doubled, -2 * VALUES)


def test_a_file_that_is_open_for_writing_is_read(path):
    with open(path, "r+b") as file:
        loaded = safe_load(path)
        file.truncate(0)
    assert_same(loaded["w"], VALUES)


@on_linux
@isolated()
def test_a_forked_child_keeps_its_values_too():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bytes")
        path.write_bytes(VALUES.tobytes())
        tensor, (wait, proceed) = Tensor(path, dtype="float32"), os.pipe()
        if not (child := os.fork()):
            os.read(wait, 1)
            os._exit(int((tensor.numpy() != VALUES).any()))
        del tensor
        path.write_bytes(b"")
        os.write(proceed, b"!")
        assert os.waitpid(child, 0)[1] == 0


def first_element(tensor):
    tensor[0] = 7


def through_dlpack(tensor):
    np.from_dlpack(tensor)[0] = 7


def in_a_trace(tensor):
    jit(first_element)(tensor)


@pytest.mark.parametrize("write", [first_element, through_dlpack, in_a_trace])
def test_writes_reach_the_tensor_and_not_the_file(path, write):
    tensor = safe_load(path)["w"]
    write(tensor)
    assert (tensor[:2].tolist(), safe_load(path)["w"][:2].tolist()) == ([7, 1], [0, 1])


def test_an_array_made_from_a_file_can_be_written(path):
    array = rnp.asarray(safe_load(path)["w"])
    array[0] = 7
    array += 1
    np.asarray(array)[1] = 9
    assert array[:3].tolist() == [8, 9, 3]


@Context(TRAINING=1)
def test_loaded_weights_train(path):
    weight = safe_load(path)["w"]
    optimizer = nn.optim.SGD([weight], lr=1)
    weight.sum().backward()
    optimizer.step()
    assert_same(weight, VALUES - 1)


def test_more_files_than_a_process_may_keep_open(tmp_path):
    (tmp_path / "bytes").write_bytes(bytes([1]) * (1 << 16))
    tensors = [Tensor(tmp_path / "bytes") for _ in range(1100)]
    assert len(os.listdir("/dev/fd")) < 300
    assert {tensor[-1].item() for tensor in tensors} == {1}


def test_tinygrads_disk_device_can_be_read(tmp_path):
    (tmp_path / "Bytes").write_bytes(bytes(range(6)))
    tensor = Tensor.empty(2, 2, dtype="uint8", device=f"disk:{tmp_path / 'Bytes'}")
    assert tensor.tolist() == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match="read-only"):
        tensor.assign(0)
    with pytest.raises(ValueError, match="Bytes has 6 bytes, which is no whole number of int32"):
        Tensor(tmp_path / "Bytes", dtype="int32")


@on_linux
@isolated()
def test_a_file_takes_memory_only_for_the_tensors_in_use():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        safetensors.numpy.save_file({str(at): np.ones(4 * MEGABYTE, np.float32) for at in range(16)}, path)
        Tensor.ones(4 * MEGABYTE).contiguous().sum().item()
        before, loaded = resident_bytes(), safe_load(path)
        assert resident_bytes() - before < 8 * MEGABYTE
        assert all(tensor.sum().item() == 4 * MEGABYTE for tensor in loaded.values())
        kept = loaded["3"]
        loaded.clear()
        assert resident_bytes() - before < kept.nbytes() + 16 * MEGABYTE
