"""safetensors files. test_against_transformers.py exchanges them with PyTorch."""

import dataclasses
import json
import struct
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from checks import assert_same
from rgtensor import Context, Tensor, dtypes, jit, nn
from rgtensor.dtype import to_numpy_dtype
from rgtensor.nn.state import get_parameters, get_state_dict, load_state_dict, safe_load, safe_load_metadata, safe_save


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
        (handmade("F8_E4M3", bytes(2)), "tensor w has the unsupported dtype F8_E4M3"),
        (b"", "not a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not a safetensors file"),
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


def test_layers_in_slots_are_saved_and_trained():
    @dataclasses.dataclass(slots=True)
    class Inner:
        layer: nn.Linear

    class Outer:
        __slots__ = ("__hidden", "inner", "unset")

        def __init__(self):
            self.inner, self.__hidden = Inner(nn.Linear(1, 1, False)), Tensor([1.0])

    class Mixed(Outer):
        def __init__(self):
            super().__init__()
            self.extra = Tensor([2.0])

    assert set(get_state_dict(Mixed())) == {"inner.layer.weight", "_Outer__hidden", "extra"}
