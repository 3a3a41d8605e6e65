"""explain, profile and draw."""

import itertools
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from rgtensor import GlobalCounters, Tensor, Variable, draw, explain, jit, profile


def layer():
    return (Tensor(np.ones((32, 16), np.float32)) @ Tensor(np.ones((16, 8), np.float32))).relu().cumsum(1)


def test_explain_runs_nothing_and_lists_what_then_runs(device):
    y = layer()
    GlobalCounters.reset()
    product, scan = kernels = explain(y)
    assert GlobalCounters.kernel_count == 0
    assert (product.operations, scan.operations, scan.device) == (["product", "relu"], ["scan_add"], device)
    assert (product.flops, product.bytes) == (2 * 32 * 16 * 8 + 32 * 8, 4 * (32 * 16 + 16 * 8 + 32 * 8))
    assert ("@compute" if device == "WEBGPU" else "relu(v0)") in repr(kernels)
    y.realize()
    assert (GlobalCounters.kernel_count, explain(y)) == (2, [])


def test_explain_passes_through_copies_loops_and_shards():
    x = Tensor(np.eye(4, dtype=np.float32))
    GlobalCounters.reset()
    steps = [(kernel.device, *kernel.operations) for kernel in explain(x.exp().to("CPU:1").sin())]
    assert steps == [("CPU", "exp"), ("CPU:1", "copy"), ("CPU:1", "sin")]
    assert ["loop"] in [kernel.operations for kernel in explain(x.bitcast("uint8").keccak())]
    assert ["determinant"] in [kernel.operations for kernel in explain(x.det())]
    assert {kernel.device for kernel in explain(x.shard(("CPU", "CPU:1"), 0).exp())} == {"CPU", "CPU:1"}
    assert GlobalCounters.kernel_count == GlobalCounters.transfer_count == 0


def test_a_profile_has_a_table_and_a_trace(device, tmp_path):
    step = jit(lambda x: x.exp())
    with profile() as p:
        assert layer().numpy()[0].tolist() == [16 * n for n in range(1, 9)]
        assert [step(Tensor([0.0, 0.0])).tolist() for _ in range(3)] == [[1, 1]] * 3
        with pytest.raises(RuntimeError, match="already"), profile():
            pass
    layer().realize()
    assert len(p.events) == 5
    assert re.search(rf" 3 .* {device}: exp \(2\)", p.table())
    p.save_trace(tmp_path / "trace.json")
    track, *slices = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (track["args"]["name"], slices[1]["name"]) == (device, "scan_add (32, 8)")
    assert all(a["dur"] > 0 and a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(slices))


def test_names_stay_text_in_drawings(tmp_path):
    name = '"] x -> y <script>&amp; \\N\x00é\n'
    x = Tensor([1.0, 2.0])
    drawing = draw(x[: Variable(name, 1, 2).bind(1)].sum() * Variable(name, 1, 2), **{name: x})
    drawing.save(tmp_path / "a.svg")
    picture = ElementTree.parse(tmp_path / "a.svg")
    assert {element.tag.split("}")[1] for element in picture.iter()} == {"svg", "rect", "path", "text"}
    assert '"] x -> y <script>&amp; \\N\\x00é\\n' in [element.text for element in picture.iter()]
    statement = r'  \d+ (-> \d+|\[label="([^"\\<&]|\\[n\\]|&[#\w]+;)*"\])'
    assert all(re.fullmatch(statement, line) for line in drawing.dot().splitlines()[2:-1])
    with pytest.raises(ValueError, match="svg"):
        drawing.save(tmp_path / "a.png")
