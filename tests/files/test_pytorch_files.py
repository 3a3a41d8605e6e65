"""`torch_load` on what `torch.save` writes, and safetensors files that go both ways."""

import argparse
import collections
import datetime
import enum
import io
import json
import os
import pickle
import struct
import tarfile
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
from rgtensor import Tensor, dtypes, nn
from rgtensor.nn.state import load_state_dict, safe_save, torch_load

from tests.checks import import_optional
from tests.processes import isolated, run_python

torch = import_optional("torch")
pytestmark = pytest.mark.filterwarnings("ignore")

FORMATS = {
    "zip": {},
    "zip, protocol 5": {"pickle_protocol": 5},
    "legacy": {"_use_new_zipfile_serialization": False},
    "legacy, protocol 4": {"_use_new_zipfile_serialization": False, "pickle_protocol": 4},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mödel 1.pt"


@pytest.fixture(params=FORMATS)
def saved(request, path):
    def save(value):
        torch.save(value, path, **FORMATS[request.param])
        return path

    return save


def assert_equal(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, value in theirs.items():
        value = value.detach().resolve_conj().resolve_neg()
        assert (f"torch.{ours[name].dtype.name}", ours[name].shape) == (str(value.dtype), value.shape), name
        assert ours[name].tolist() == value.tolist(), name


def test_every_dtype_and_view(device, saved):
    tensors = {each.name: torch.tensor([[0, 1.5, 100]]).to(getattr(torch, each.name)) for each in dtypes.all}
    base, pairs = torch.randn(40, 30, 20), torch.randn(3, dtype=torch.complex64)
    tensors |= {"base": base, "permuted": base.permute(2, 0, 1), "part": base[3:], "steps": base[1::3, 2, ::7]}
    tensors |= {"element": base[1, 2, 3], "empty": base[40:], "none": torch.empty(2, 0), "diagonal": base.diagonal()}
    tensors |= {"expanded": base[0, 0].expand(3, 20), "windows": base[0, 0].unfold(0, 3, 1)}
    tensors |= {"conjugate": pairs.conj(), "parameter": torch.nn.Parameter(base[0])}
    tensors |= {"negated": torch.randn(3, dtype=torch.complex64).conj().imag, "noted": torch.ones(2)}
    tensors["channels last"] = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    tensors["noted"].note = "an attribute"
    assert_equal(torch_load(saved(tensors)), tensors)


@pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"])
def test_every_float8_value(saved, name):
    codes = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{name}")).reshape(16, 16).T
    np.testing.assert_array_equal(torch_load(saved(codes)).float().numpy(), codes.float().numpy())


class Phase(enum.Enum):
    TRAIN = 1


class Callback:
    def __init__(self):
        self.best = torch.tensor(0.25)


Pair = collections.namedtuple("Pair", "a b")


def test_a_training_checkpoint(saved):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 5])
    model(torch.randn(4, 3)).sum().backward()
    optimizer.step()
    plain = {
        "schedule": schedule.state_dict(),
        "args": argparse.Namespace(rate=0.1, out=Path("runs/1")),
        "others": [{1, 2}, frozenset("é"), 1j, b"\xff", b"", bytearray(b"ab"), range(3), None, (1,), slice(2)],
        "numpy": [np.float64(0.5), np.int32(3), np.bool_(True), np.dtype("<f2")],
        "containers": [collections.deque([1], 5), collections.defaultdict(list, a=[1]), Pair(1, 2)],
        "date": datetime.datetime(2020, 1, 2, 3),
    }
    array = np.arange(6.0).reshape(2, 3).T
    stored = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "array": array, **plain}
    stored |= {"torch": [torch.Size([2]), torch.float16, torch.device("cuda", 1)], "random": np.random.get_state()}
    loaded = torch_load(saved(stored | {"callbacks": {Callback: Callback()}, "phase": Phase.TRAIN}))
    assert {key: loaded[key] for key in plain} == plain
    assert_equal(loaded["model"], stored["model"])
    assert_equal(loaded["optimizer"]["state"][0], stored["optimizer"]["state"][0])
    assert loaded["optimizer"]["param_groups"] == stored["optimizer"]["param_groups"]
    assert loaded["torch"] == [(2,), dtypes.float16, "cuda:1"]
    np.testing.assert_equal([loaded["array"], loaded["random"]], [array, stored["random"]])
    assert [callback.best.item() for callback in loaded["callbacks"].values()] == [0.25]
    assert repr(loaded["phase"]) == f"<Unloaded {__name__}.Phase>"


def test_a_whole_module_gives_its_state_dict(saved):
    model = torch.nn.Transformer(4, 2, 1, 1, 8)
    model.register_buffer("kept", torch.ones(2))
    model.register_buffer("transient", torch.ones(2), persistent=False)
    assert_equal(torch_load(saved({"model": model}))["model"], model.state_dict())


def test_tied_weights_are_one_tensor_and_can_be_trained(saved):
    theirs = torch.nn.ModuleDict({"embed": torch.nn.Embedding(5, 3), "head": torch.nn.Linear(3, 5, bias=False)})
    theirs["head"].weight = theirs["embed"].weight
    loaded = torch_load(saved(theirs.state_dict()))
    assert loaded["head.weight"] is loaded["embed.weight"]
    ours = {"embed": nn.Embedding(5, 3), "head": nn.Linear(3, 5, bias=False)}
    load_state_dict(ours, loaded)
    ours["head"](ours["embed"](Tensor([1]))).sum().backward()
    expected = theirs["head"].weight[1].detach().expand(5, 3)
    assert ours["head"].weight.grad.tolist() == expected.tolist()


def test_shards(tmp_path):
    tensors = {"a": torch.ones(1), "b": torch.zeros(2)}
    for name, tensor in tensors.items():
        torch.save({name: tensor}, tmp_path / f"{name}.bin")
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": {"a": "a.bin", "b": "b.bin"}}))
    assert_equal(torch_load(tmp_path), tensors)


def test_a_tensor_of_bytes_loads_as_its_file_does(saved):
    tensors = {"w": torch.randn(300, 300)}
    assert_equal(torch_load(Tensor(saved(tensors))), tensors)


def rewritten(path, compression=zipfile.ZIP_STORED, **members):
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, members.get(name.partition("/")[2], old.read(name)))
    return path


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_file_that_was_zipped_again(path, compression):
    torch.save(tensors := {"w": torch.randn(300, 300), "x": torch.randn(200, 200, dtype=torch.float64)[5:]}, path)
    assert_equal(torch_load(rewritten(path, compression)), tensors)


def test_a_file_from_a_big_endian_machine(path):
    torch.save(torch.zeros(2), path)
    assert torch_load(rewritten(path, byteorder="big", **{"data/0": struct.pack(">2f", 1, -2)})).tolist() == [1, -2]


def test_the_first_format_which_is_a_tar_archive(path):
    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return str(value.key) if isinstance(value, types.SimpleNamespace) else None

    def pickled(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    main = io.BytesIO()
    Pickler(main, 2).dump(collections.OrderedDict(a=types.SimpleNamespace(key=7), b=types.SimpleNamespace(key=8)))
    storages = pickled(1, (5, "cpu", torch.FloatStorage)) + struct.pack("<q6f", 6, *range(6)) + pickled([(6, 5, 2, 4)])
    tensors = pickled(2, (7, 5, torch.FloatTensor)) + struct.pack("<i4x5q", 2, 3, 2, 1, 3, 0)
    tensors += pickled((8, 6, torch.FloatTensor)) + struct.pack("<i4x3q", 1, 2, 1, 1)
    with tarfile.open(path, "w") as archive:
        for name, data in {"pickle": main.getvalue(), "tensors": tensors, "storages": storages}.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    assert {k: v.tolist() for k, v in torch_load(path).items()} == {"a": [[0, 3], [1, 4], [2, 5]], "b": [3, 4]}


def test_pytorch_is_not_imported(saved):
    script = (
        "import sys; from rgtensor import nn; print(nn.state.torch_load(sys.argv[1]).item(), 'torch' in sys.modules)"
    )
    assert run_python("-c", script, saved(torch.tensor(2))).split() == ["2", "False"]


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_no_code_is_run(saved, tmp_path):
    made = tmp_path / "made"
    for function, argument in [(os.mkdir, str(made)), (exec, f"open({str(made)!r}, 'w')")]:
        with pytest.raises(ValueError, match=f"mödel 1.pt cannot be loaded: .*call .*{function.__name__}"):
            torch_load(saved({"w": torch.ones(1), "x": Calls(function, (argument,))}))
    assert "Unloaded" in repr(torch_load(saved(Calls(io.FileIO, (str(made), "w")))))
    assert not made.exists()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.eye(2).to_sparse(), "a sparse tensor"),
        (lambda: torch.empty(2, device="meta"), "meta device"),
        (lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8), "quantised|QInt8"),
        (lambda: np.array([None]), "NumPy array of objects"),
    ],
)
def test_what_cannot_be_loaded_is_named(saved, make, message):
    with pytest.raises(ValueError, match=f"mödel 1.pt cannot be loaded: .*({message})"):
        torch_load(saved({"w": make()}))


def test_a_foreign_file_is_named(path):
    for write, message in [
        (lambda: safe_save({"w": Tensor([1])}, path), "safetensors file: use safe_load"),
        (lambda: path.write_bytes(b""), "empty"),
        (lambda: path.write_bytes(pickle.dumps({})), "a plain pickle"),
        (lambda: zipfile.ZipFile(path, "w").writestr("a", "b"), "zip archive without data.pkl"),
        (lambda: torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save(path), "TorchScript"),
    ]:
        write()
        with pytest.raises(ValueError, match=f"mödel 1.pt .*{message}"):
            torch_load(path)
    torch.save({}, path)
    with pytest.raises(ValueError, match="a PyTorch file: use torch_load"):
        nn.state.safe_load(path)


def test_a_file_cut_anywhere_is_named(saved):
    path = saved({"w": torch.ones(3, 3), "b": torch.ones(2)})
    whole = path.read_bytes()
    for length in range(24, len(whole), 3):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"mödel 1\.pt is truncated"):
            torch_load(path)


@isolated(gibibytes=4)
def test_a_damaged_file_loads_or_is_named():
    rng = np.random.default_rng(0)
    for options in FORMATS.values():
        torch.save(
            {"w": torch.ones(3, 3).T, "n": np.ones(2), "m": torch.nn.Linear(1, 1)}, whole := io.BytesIO(), **options
        )
        refusals = []
        for _ in range(300):
            damaged = np.frombuffer(whole.getvalue(), np.uint8).copy()
            damaged[rng.integers(len(damaged), size=2)] = rng.integers(256, size=2)
            try:
                torch_load(Tensor(damaged))
            except ValueError as error:
                refusals.append(str(error))
        assert refusals and all(text.startswith("the tensor ") for text in refusals)


def test_safetensors_files_go_both_ways(tmp_path):
    from safetensors.torch import load_file, save_file

    names = [dtype.name for dtype in dtypes.all if dtype is not dtypes.complex128]
    tensors = {name: torch.tensor([[0.0, 1.5, 100.0]]).to(getattr(torch, name)) for name in names}
    save_file(tensors, tmp_path / "theirs.safetensors")
    ours = nn.state.safe_load(tmp_path / "theirs.safetensors")
    nn.state.safe_save(ours, tmp_path / "ours.safetensors")
    for name, back in load_file(tmp_path / "ours.safetensors").items():
        assert (ours[name].dtype.name, ours[name].tolist()) == (name, tensors[name].tolist())
        assert (back.dtype, back.tolist()) == (tensors[name].dtype, tensors[name].tolist())
