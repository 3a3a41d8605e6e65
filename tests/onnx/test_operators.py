"""The `onnx` package's cases for each operator."""

import re

from rgtensor import Context

from tests.checks import import_optional

import_optional("onnx")

from tests.onnx import cases  # noqa: E402

# The cases that need not pass, by the reason.
DIFFERENT = {
    "not implemented": r"image_decoder|dequantizepacked_(iq4_nl|mxfp4|empty)|test_scan_sum$",
    "they want digits that are lost beside the 1 in a softmax's total": r"logsoftmax_small_log_prob|sce_small_loss",
    "they want NumPy's rounding error in place of 0, and only the CPU has that": r"test_dft_inverse",
    "it wants each step rounded to float16 as NumPy rounds it": r"attention_4d_causal_fp16_expanded",
    "it counts the padding that ceil_mode adds, unlike ONNX Runtime": r"3d_dilations_large.*is_1.*True",
}


def test_the_cases_pass(device):
    names = [name for name in cases.cases() if not any(re.search(each, name) for each in DIFFERENT.values())]
    assert len(names) >= 0.96 * len(cases.cases())
    if device == "WEBGPU":
        # Shaders are slow to compile, so it takes one case for each operator. `cases.py` runs them all.
        nodes = {name: cases.cases()[name].model.graph.node for name in names}
        names = list({own[0].op_type: name for name, own in nodes.items() if len(own) == 1}.values())
    with Context(DEV="CPU"):
        assert cases.failures(device, names) == {}
