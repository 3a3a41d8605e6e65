"""safetensors files. test_pytorch_files.py exchanges them with PyTorch."""

import json
import struct
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from rgtensor import Context, Tensor, dtypes, jit, nn
from rgtensor.dtype import to_numpy_dtype
from rgtensor.nn.state import get_parameters, get_state_dict, load_state_dict, safe_load, safe_load_metadata, safe_save

from tests.checks import assert_close, assert_same
from tests.stored import training


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mödel 1.safetensors"


def test_every_dtype_and_layout_comes_back(device, path):
    kinds = [to_numpy_dtype(dtype) for dtype in dtypes.all if dtype is not dtypes.complex128]
    arrays = {kind.name: np.arange(6).reshape(2, 3).astype(kind) for kind in kinds}
    arrays |= {"scalar": np.array(2.5, np.float32), "empty": np.zeros((0, 2), np.int8)}
    tensors = {name: Tensor(array.T).T if array.ndim else Tensor(array) for name, array in arrays.items()}
    safe_save(tensors, path, {"step": 3, "note": "é"})
    loaded = safe_load(path)
    assert safe_load_metadata(path)[2]["__metadata__"] == {"step": "3", "note": "é"}
    path.unlink()
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_same(loaded[name], array)


def handmade(dtype, data):
    header = json.dumps({"w": {"dtype": dtype, "shape": [2], "data_offsets": [0, len(data)]}}).encode()
    return struct.pack("<Q", len(header)) + header + data


def test_bfloat16_is_the_top_half_of_a_float32(path):
    path.write_bytes(handmade("BF16", bytes.fromhex("803f20c0")))
    # In a new process, where nothing has used the dtype yet.
    script = "import sys; from rgtensor import nn; print(nn.state.safe_load(sys.argv[1], 'CPU')['w'].tolist())"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == "[1.0, -2.5]"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (handmade("F32", bytes(8))[:-1], "truncated.*tensor w"),
        (handmade("F32", bytes(8))[:20], "truncated within its header"),
        (handmade("F32", bytes(4)), "not a valid"),
        (handmade("F4", bytes(1)), "tensor w has the unsupported dtype F4"),
        (handmade("F32", bytes(8)) + b"\n", "1 bytes follow its last tensor"),
        (handmade("F32", bytes(8)).replace(b"[2]", b"2.0"), "tensor w lacks"),
        (b"<!DOCTYPE html>", "a web page"),
        (b"GGUF\3\0\0\0", "a GGUF file"),
        (b"", "not a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not a safetensors file.*git lfs pull"),
    ],
)
def test_a_bad_file_is_named(path, content, message):
    path.write_bytes(content)
    with pytest.raises((ValueError, TypeError), match=f"{path.name}.*{message}"):
        safe_load(path)


@pytest.mark.parametrize("bias", [{}, {"bias": Tensor.ones(3, device="CPU")}], ids=["missing", "wrong shape"])
def test_a_file_that_does_not_fit_leaves_the_model_as_it_was(path, bias):
    model = nn.Linear(2, 2)
    before = model.weight.numpy()
    safe_save({"weight": Tensor.ones(2, 2), **bias}, path)
    with pytest.raises((KeyError, ValueError), match=f"bias in .*{path.name}"):
        load_state_dict(model, safe_load(path))
    assert_same(model.weight, before)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def fill_the_disk(arrays, partial, metadata):
        partial.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    safe_save({"w": Tensor([1])}, path)
    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with pytest.raises(OSError, match=f"No space.*{path.name}"):
        safe_save({"w": Tensor([2])}, path)
    assert (safe_load(path)["w"].item(), list(path.parent.iterdir())) == (1, [path])


def test_a_checkpoint_resumes_to_the_same_losses(device, path):
    def trainer():
        layers = [nn.Linear(4, 8), nn.BatchNorm(8), Tensor.tanh, nn.Linear(8, 1)]
        optimizer = nn.optim.AdamW(get_parameters(layers), 0.05)

        @jit
        @Context(TRAINING=1)
        def step(x):
            optimizer.zero_grad()
            loss = (x.sequential(layers) - x[:, :1]).square().mean().backward()
            optimizer.step()
            return loss

        return {"model": layers, "optimizer": optimizer}, step

    x, (state, step), (other_state, other_step) = Tensor.randn(16, 4), trainer(), trainer()
    for _ in range(3):
        step(x)
    safe_save(get_state_dict(state), path)
    other_step(x)
    load_state_dict(other_state, safe_load(path))
    assert [other_step(x).item() for _ in range(3)] == [step(x).item() for _ in range(3)]


@Context(TRAINING=1)
def test_adam_resumes_from_a_checkpoint_without_counts_for_each_parameter(path):
    """As format version 1 stores it: two steps, each with the gradient 1, and the rate 0.5."""
    stored = {"lr": 0.5, "b1_t": 0.9**2, "b2_t": 0.999**2, "m.0": 1 - 0.9**2, "v.0": 1 - 0.999**2, "params.0": -1}
    safe_save({name: Tensor([float(value)]) for name, value in stored.items()}, path)
    weight = Tensor([7.0])
    optimizer = nn.optim.Adam([weight])
    # Counts from before the load must not outlive it.
    optimizer.own_powers.assign(0.5)
    load_state_dict(optimizer, safe_load(path))
    weight.sum().backward()
    optimizer.step()
    assert weight.item() == pytest.approx(-1.5, rel=1e-4)


def test_each_optimiser_goes_on_as_the_first_release_did_from_its_checkpoint():
    runs, stored = training.new_runs(), safe_load(training.FIRST_VERSION)
    expected = {name: stored.pop(name).numpy() for name in list(stored) if name.startswith("later.")}
    assert stored.keys() <= get_state_dict(runs).keys()
    load_state_dict(runs, stored)
    found = training.after_three_steps(runs)
    assert found.keys() == expected.keys()
    for name, weight in found.items():
        assert_close(weight, expected[name])


FLOAT8_CODES = bytes([0x38, 0xC4])


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("F8_E4M3", [1, -3]),
        ("F8_E5M2", [0.5, -4]),
        ("F8_E4M3FNUZ", [0.5, -1.5]),
        ("F8_E5M2FNUZ", [0.25, -2]),
        ("F8_E8M0", [2.0**-71, 2.0**69]),
    ],
)
def test_float8_is_widened(path, kind, values):
    path.write_bytes(handmade(kind, FLOAT8_CODES))
    assert (safe_load(path)["w"].dtype, safe_load(path)["w"].tolist()) == (dtypes.bfloat16, values)


def test_a_tensor_of_bytes_loads_as_its_file_does(device, path):
    safe_save({"a": Tensor([1, 2], dtype="int8"), "b": Tensor([0.5])}, path, {"k": "v"})
    contents = Tensor(path)
    assert {name: value.tolist() for name, value in safe_load(contents).items()} == {"a": [1, 2], "b": [0.5]}
    assert safe_load_metadata(contents)[2]["__metadata__"] == {"k": "v"}


@pytest.fixture
def index(tmp_path):
    safetensors.numpy.save_file({"a": np.ones(1), "unlisted": np.ones(3)}, tmp_path / "1.safetensors")
    safetensors.numpy.save_file({"b": np.ones(2), "a": np.zeros(1)}, tmp_path / "2.safetensors")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}), "utf-8-sig")
    return index


def test_shards_load_from_their_index_or_their_folder(index):
    for place in (index, str(index.parent)):
        loaded = {name: tensor.tolist() for name, tensor in safe_load(place).items()}
        assert loaded == {"a": [1], "b": [1, 1], "unlisted": [1, 1, 1]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"weight_map": {"a": "3.safetensors"}}', "3.safetensors, which is missing"),
        ('{"weight_map": {"b": "1.safetensors"}}', "the tensor b in 1.safetensors, which does not have it"),
        ('{"weight_map": {"a": "../1.safetensors"}}', "outside its folder"),
        ('{"weight_map": {"a": "1.safe', "is truncated, or is not JSON"),
        ('{"vocab_size": 5}', "not an index"),
    ],
)
def test_a_bad_index_is_named(index, text, message):
    index.write_text(text)
    with pytest.raises((ValueError, FileNotFoundError), match=f"{index.name}.*{message}"):
        safe_load(index)
