"""A slice of the fuzzer of files, and the smallest case of each kind of fault that it has found."""

import gzip
import json
import pickle
import struct
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rgtensor
from rgtensor import nn
from rgtensor.nn.state import gguf_load, safe_load, tar_extract, torch_load, zip_extract
from rgtensor.webgpu.tuning import TuningCache

from tests.checks import import_optional
from tests.fuzz.damage import tarred, zipped
from tests.fuzz.file_formats import FORMATS
from tests.processes import isolated, run_python


@pytest.mark.parametrize("package", [None, "torch", "gguf", "onnx"])
def test_a_slice_of_the_fuzzer(package):
    chosen = [name for name, form in FORMATS.items() if next(iter(form.needs), None) == package]
    for each in FORMATS[chosen[0]].needs:
        import_optional(each)
    for line in run_python("-m", "tests.fuzz.files", ",".join(chosen), "30", "55").splitlines():
        assert '"equal"' in line
        assert '"refused"' in line


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.bin"


def assert_refused(load, path, data, message):
    path.write_bytes(data)
    with pytest.raises(ValueError, match=f"{path.name}.*{message}"):
        load(path)


def patched(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def safetensors_of(dtype, shape, data):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    return struct.pack("<Q", len(header)) + header + data


@pytest.mark.parametrize(("shape", "data"), [([0, 2**55, 2**55], b""), ([1] * 65, b"1")])
def test_an_impossible_shape(path, shape, data):
    assert_refused(safe_load, path, safetensors_of("U8", shape, data), "no tensor can have the shape")


def test_any_byte_but_zero_is_true(path):
    path.write_bytes(safetensors_of("BOOL", [4], bytes([0, 1, 2, 255])))
    flags = safe_load(path)["w"]
    assert (flags.sum().item(), (~flags).tolist()) == (3, [True, False, False, False])


def test_a_shard_whose_name_is_too_long(tmp_path):
    (index := tmp_path / "index.json").write_text(json.dumps({"weight_map": {"w": "n" * 5000}}))
    with pytest.raises(FileNotFoundError, match=r"index\.json lists"):
        safe_load(index)


def tar_header(name, size, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo(name)
    info.size, info.type = size, kind
    return info.tobuf(tarfile.GNU_FORMAT)


@isolated(gibibytes=1, seconds=20)
def test_a_wrong_length_takes_neither_memory_nor_time():
    mark = pickle.dumps(0x1950A86A20F9469CFC6C, 2)
    whole = zipped({"a": b"hello"}, zipfile.ZIP_DEFLATED)
    long_name = tar_header("a", 0) + tar_header("name", 1 << 40, tarfile.GNUTYPE_LONGNAME)
    with tempfile.TemporaryDirectory() as folder:
        for load, data, message in [
            (torch_load, mark + pickle.BINUNICODE + b"\xff" * 4, "ends early"),
            (torch_load, mark + pickle.BYTEARRAY8 + struct.pack("<Q", 1 << 32), "ends early"),
            (zip_extract, patched(whole, whole.index(b"PK\1\2") + 24, b"\0\0\0\xf0"), "has 5 of its"),
            (tar_extract, long_name, "impossible size"),
            (tar_extract, gzip.compress(long_name), "impossible size"),
            (tar_extract, tar_header("a", 0) + tar_header("b", -512) + bytes(1024), "damaged"),
        ]:
            assert_refused(load, Path(folder, "file.bin"), data, message)


@pytest.mark.parametrize(
    ("at", "new", "message"), [(24, bytes(4), "CRC"), (32, b"\xff", "1 of 2 members")], ids=["size", "comment's length"]
)
def test_a_wrong_number_in_a_zip_archives_list_loses_no_data(path, at, new, message):
    whole = zipped({"a": b"hello", "b": b""}, zipfile.ZIP_DEFLATED)
    assert_refused(zip_extract, path, patched(whole, whole.index(b"PK\1\2") + at, new), message)


def test_a_hard_link_means_the_member_before_it(path):
    path.write_bytes(tarred({"a": b"first", "link": "./a"})[:-1024] + tarred({"a": b"2"}))
    assert {name: bytes(each.data()) for name, each in tar_extract(path).items()} == {"a": b"2", "link": b"first"}
    assert_refused(tar_extract, path, tarred({"link": "a"}), "a link to a, which is not before it")


def test_a_member_of_an_unknown_type_is_a_file(path):
    path.write_bytes(tar_header("a", 1, b"Z") + b"1".ljust(2048, b"\0"))
    assert bytes(tar_extract(path)["a"].data()) == b"1"


def test_a_later_symbolic_link_replaces_a_file(path):
    path.write_bytes(tar_header("a", 0) + tar_header("a", 0, tarfile.SYMTYPE) + bytes(1024))
    assert tar_extract(path) == {}


def test_a_wrong_device_is_not_blamed_on_the_file(path):
    path.write_bytes(zipped({"a": b"hello"}))
    with pytest.raises(ValueError, match=r"^(?!.*damaged).*NOWHERE"):
        zip_extract(path, "NOWHERE")


def test_a_storage_that_is_not_as_the_pickle_says(path):
    torch = import_optional("torch")
    torch.save(torch.ones(2, dtype=torch.int32), path)
    with zipfile.ZipFile(path) as archive:
        main, data = archive.read("file/data.pkl"), archive.read("file/data/0")
    halves = {"file/data.pkl": main.replace(b"IntStorage", b"HalfStorage"), "file/data/0": data}
    assert_refused(torch_load, path, zipped(halves), "8 bytes for 2 elements of float16")
    assert_refused(torch_load, path, zipped({"file/data.pkl": main}), "the storage 0 is missing")


def gguf_of(offsets, **settings):
    """With a vector of 16 floats at each offset."""

    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    header = b"GGUF" + struct.pack("<IQQ", 3, len(offsets), len(settings))
    header += b"".join(text(key.replace("_", ".")) + struct.pack("<II", 4, value) for key, value in settings.items())
    header += b"".join(text(name) + struct.pack("<IQIQ", 1, 16, 0, offset) for name, offset in offsets.items())
    return header + bytes(-len(header) % 32 + 256)


@pytest.mark.parametrize("offset", [32, 68, 2**64 - 64])
def test_a_gguf_tensor_in_a_wrong_place(path, offset):
    import_optional("gguf")
    assert_refused(gguf_load, path, gguf_of({"a": 0, "b": offset}), "the tensor b is not aligned, or starts within")


def test_gguf_parts_that_do_not_make_a_whole(tmp_path):
    import_optional("gguf")
    first, second = (tmp_path / f"m-0000{number}-of-00002.gguf" for number in (1, 2))
    second.write_bytes(gguf_of({"b": 0}))
    assert_refused(gguf_load, first, gguf_of({"a": 0}), "split.count is 1")
    assert_refused(gguf_load, first, gguf_of({"a": 0}, split_count=2, split_tensors_count=3), "2 of 3 tensors")
    first.write_bytes(gguf_of({"b": 0}, split_count=2))
    with pytest.raises(ValueError, match=f"{second.name} has the tensor b, and so does an earlier part"):
        gguf_load(first)


@pytest.mark.parametrize(("count", "labels", "message"), [(1, 2, "8 bytes for the shape"), (2, 1, "2 images and 1")])
def test_mnist_with_a_wrong_count(tmp_path, count, labels, message):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(struct.pack(">4I", 2051, count, 2, 2) + bytes(8))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(struct.pack(">2I", 2049, labels) + bytes(labels))
    with pytest.raises(ValueError, match=f"{tmp_path.name}.*{message}"):
        nn.datasets.mnist(url=str(tmp_path))


def test_cifar_with_an_empty_batch(path):
    batches = dict.fromkeys(FORMATS["cifar"].names, bytes(3073)) | {"cifar/data_batch_2.bin": b""}
    assert_refused(lambda path: nn.datasets.cifar(url=str(path)), path, tarred(batches), "data_batch_2.bin")


@pytest.fixture
def onnx():
    return import_optional("onnx")


def constant_model(onnx, *attributes, **value):
    node = onnx.helper.make_node("Constant", [], ["y"], **value)
    node.attribute.extend(attributes)
    graph = onnx.helper.make_graph([node], "g", [], [onnx.ValueInfoProto(name="y")])
    return onnx.helper.make_model(graph).SerializeToString()


@pytest.mark.parametrize(("indices", "shape"), [([4], [4]), ([-1], [4]), ([0, 1], [4]), ([0], [-4]), ([0.0], [4])])
def test_a_wrong_sparse_onnx_tensor(onnx, path, indices, shape):
    parts = (onnx.numpy_helper.from_array(np.array(each)) for each in ([1.0], indices))
    model = constant_model(onnx, sparse_value=onnx.helper.make_sparse_tensor(*parts, shape))
    assert_refused(rgtensor.onnx.load, path, model, "the sparse tensor")


def test_wrong_onnx_attributes(onnx, path):
    for model, message in [
        (constant_model(onnx, value_ints="text"), "is not a INTS"),
        (constant_model(onnx, other_ints="text"), "does not have one value"),
        (constant_model(onnx, onnx.helper.make_attribute("value_int", 1), value_int=2), "an attribute twice"),
        (constant_model(onnx, onnx.AttributeProto(name="value_int", type="INT", ref_attr_name="a")), "of its own"),
    ]:
        assert_refused(rgtensor.onnx.load, path, model, message)


@pytest.mark.parametrize("location", [b"n" * 5000, b"a\0", b"\xff"], ids=["long", "null", "not text"])
def test_onnx_weights_in_a_file_that_cannot_exist(onnx, path, location):
    stand_in = "?" * len(location)
    tensor = onnx.TensorProto(data_type=1, data_location=1, external_data=[{"key": "location", "value": stand_in}])
    path.write_bytes(constant_model(onnx, value=tensor).replace(stand_in.encode(), location))
    with pytest.raises((ValueError, FileNotFoundError), match=path.name):
        rgtensor.onnx.load(path)


@pytest.mark.parametrize("data", [{"raw_data": bytes([0, 2, 255])}, {"int32_data": [0, 2, 256]}])
def test_any_onnx_number_but_zero_is_true(onnx, data):
    model = constant_model(onnx, value=onnx.TensorProto(data_type=9, dims=[3], **data))
    assert rgtensor.onnx.load(model)()["y"].sum().item() == 2


@pytest.mark.parametrize("inputs", [["", "x"], []])
def test_an_onnx_node_that_lacks_one_of_many_inputs(onnx, path, inputs):
    x, y = (onnx.ValueInfoProto(name=name) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Concat", inputs, ["y"], axis=0)], "g", [x], [y])
    assert_refused(rgtensor.onnx.load, path, onnx.helper.make_model(graph).SerializeToString(), "one of its inputs")


@pytest.mark.parametrize("text", ["[" * 100_000, '{"product": {"tile": 1' + "0" * 400 + "}}"], ids=["deep", "huge"])
def test_a_tuners_cache_that_is_json_and_no_timings(path, text):
    cache = TuningCache(dict.fromkeys(["vendor", "device", "description", "backend_type"]))
    cache.path = path
    assert_refused(lambda _: cache.read(), path, text.encode(), "is damaged")
