"""GGUF files that the `gguf` package has written, against its own decoding."""

import struct

import numpy as np
import pytest
from rgtensor import Context, GlobalCounters, Tensor
from rgtensor.llm.gguf import gguf_load
from rgtensor.nn import state

from tests.checks import assert_close, assert_rounded_product, assert_same, import_optional
from tests.processes import isolated, run_python

gguf = import_optional("gguf")
KINDS = gguf.GGMLQuantizationType
FORMATS = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]


def random_blocks(rng, kind, *shape):
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    return rng.integers(256, size=(*shape[:-1], shape[-1] // weights * size), dtype=np.uint8)


def write(path, tensors, fill=lambda _: None, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    fill(writer)
    for name, (array, kind) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_decodes_exactly(device, tmp_path, rng, name):
    """Random bytes, so the scales include subnormal numbers, infinities and NaNs."""
    shapes = {"vector": (256,), "matrix": (300, 768), "experts": (2, 3, 512)}
    stored = {key: (random_blocks(rng, KINDS[name], *shape), KINDS[name]) for key, shape in shapes.items()}
    tensors = gguf_load(write(tmp_path / "model.gguf", stored))[1]
    for key, pair in stored.items():
        assert tensors[key].device == device
        assert_same(tensors[key], gguf.dequantize(*pair))


@pytest.mark.parametrize("name", FORMATS)
def test_products_with_each_format(device, tmp_path, rng, name):
    kind = KINDS[name]
    group = gguf.GGML_QUANT_SIZES[kind][0]
    blocks, width = random_blocks(rng, kind, 4000, group), 768 if group == 256 else 19 * 32
    peaks = np.abs(gguf.dequantize(blocks, kind)).max(1)
    blocks = rng.choice(blocks[(peaks > 0.1) & (peaks < 1000)], 101 * width // group).reshape(101, -1)
    path, values = write(tmp_path / "model.gguf", {"w": (blocks, kind)}), gguf.dequantize(blocks, kind)
    exact, rounding = (gguf_load(path, activations=each)[1]["w"] for each in ("float32", "int8"))
    for count in (1, 3, 37):
        x, g = (rng.normal(size=(count, size)).astype(np.float32) for size in (width, 101))
        assert_close(Tensor(x) @ exact.T / 3000, x @ values.T.astype(np.float64) / 3000)
        assert_close(Tensor(g) @ rounding / 3000, g @ values.astype(np.float64) / 3000)
        assert_rounded_product(rounding, values, x)


def test_weights_are_decoded_when_they_are_used(tmp_path, rng):
    blocks = gguf.quantize(rng.normal(size=(512, 256)).astype(np.float32), KINDS.Q4_0)
    path, before = write(tmp_path / "model.gguf", {"w": (blocks, KINDS.Q4_0)}), GlobalCounters.mem_used
    with Context(DEFAULT_FLOAT="float16"):
        weight = gguf_load(path)[1]["w"]
    assert GlobalCounters.mem_used - before <= blocks.nbytes
    path.write_bytes(b"")
    x, expected = Tensor.randn(3, 256), gguf.dequantize(blocks, KINDS.Q4_0)
    assert_same(weight[Tensor([7, 500])], expected[[7, 500]])
    assert_close((x @ weight.T).sum().gradient(x)[0], np.tile(expected.sum(0), (3, 1)), 1e-4)


SETTINGS = {"count": 7, "rate": 0.5, "flag": True, "text": "né", "words": ["a", "", "世界"], "rows": [[1, 2], [3]]}


def small_file(path):
    def fill(writer):
        writer.add_custom_alignment(64)
        for key, value in SETTINGS.items():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    plain = {
        name: (np.arange(6).reshape(2, 3).astype(name), None) for name in ["f2", "f4", "f8", "i1", "i2", "i4", "i8"]
    }
    others = {kind.name: (gguf.quantize(np.ones((1, 32), np.float32), kind), kind) for kind in (KINDS.BF16, KINDS.Q8_0)}
    return write(path, plain | others, fill), plain


@pytest.mark.parametrize("form", [lambda path: path, str, Tensor, lambda path: Tensor(path.read_bytes())])
def test_settings_and_plain_tensors(tmp_path, form):
    path, plain = small_file(tmp_path / "model.gguf")
    settings, tensors = state.gguf_load(form(path))
    assert settings == {"general.architecture": "test", "general.alignment": 64, **SETTINGS}
    for name, (array, _) in plain.items():
        assert_same(tensors[name], array)
    assert (tensors["BF16"].dtype.name, tensors["BF16"].tolist()) == ("bfloat16", [[1] * 32])


def test_a_model_in_several_files(tmp_path):
    stored = {f"w{number}": (np.full(3, number, np.float32), None) for number in range(5)}
    write(tmp_path / "model.gguf", stored, split_max_tensors=2)
    first, second, third = sorted(tmp_path.iterdir())
    assert {name: each.tolist() for name, each in gguf_load(first)[1].items()} == {f"w{n}": [n] * 3 for n in range(5)}
    with pytest.raises(ValueError, match="one of 3 parts"):
        gguf_load(second)
    third.unlink()
    with pytest.raises(FileNotFoundError, match=third.name):
        gguf_load(first)


def test_a_file_that_cannot_be_loaded_is_named(tmp_path, rng):
    path, vector = tmp_path / "model.gguf", {"w": (np.ones(8, np.float32), None)}
    whole = write(path, vector).read_bytes()
    for content, message in [
        (write(path, {"up": (random_blocks(rng, KINDS.IQ2_XS, 256), KINDS.IQ2_XS)}).read_bytes(), "up .* IQ2_XS"),
        (write(path, vector, endianess=gguf.GGUFEndian.BIG).read_bytes(), "big-endian"),
        (whole[:4] + struct.pack("<I", 9) + whole[8:], "version 9"),
        (b"<html>", "a web page"),
        *((whole[:length], "truncated") for length in range(4, len(whole))),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"model.gguf.*{message}"):
            gguf_load(path)


@isolated()
def test_a_damaged_header_loads_or_is_refused():
    import pathlib
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        path = small_file(pathlib.Path(folder, "model.gguf"))[0]
        whole, refusals = path.read_bytes(), []
        for at in range(gguf.GGUFReader(path).data_offset):
            for byte in (0, 0x7F, 0xFF):
                path.write_bytes(whole[:at] + bytes([byte]) + whole[at + 1 :])
                try:
                    gguf_load(path)
                except ValueError as error:
                    refusals.append(str(error))
        assert refusals
        assert all(message.startswith(str(path)) for message in refusals)


def test_without_the_package_the_error_names_the_extra():
    script = "import sys, pytest; sys.modules['gguf'] = None; from rgtensor import nn\n"
    assert "rgtensor[gguf]" in run_python("-c", script + "print(pytest.raises(ImportError, nn.state.gguf_load, 'x'))")
