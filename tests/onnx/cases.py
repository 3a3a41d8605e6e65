"""The `onnx` package's own operator cases. `python -m tests.onnx.cases DEVICE [WORD...]` counts those that pass."""

import functools
import sys
import warnings

import numpy as np
import onnx
import rgtensor
from onnx.backend.test.case.node import collect_testcases
from rgtensor.onnx.values import has_dtype

RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


def element_type(declared):
    form = declared.WhichOneof("value")
    return declared.tensor_type.elem_type if form == "tensor_type" else element_type(getattr(declared, form).elem_type)


def is_counted(case):
    """Whether it is in the standard domain, has only our dtypes, and is not random."""
    graph = case.model.graph
    drops = "training_dropout" in case.name and "zero_ratio" not in case.name
    is_random = drops or any(node.op_type in RANDOM for node in graph.node)
    is_standard = all(node.domain in ("", "ai.onnx") for node in graph.node)
    has_our_types = all(has_dtype(element_type(each.type)) for each in (*graph.input, *graph.output))
    return is_standard and has_our_types and not is_random


@functools.cache
def cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return {case.name: case for case in collect_testcases(None) if is_counted(case)}


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return [plain(each) for each in value] if isinstance(value, list) else None if value is None else np.asarray(value)


def compare(found, expected, case):
    """With the tolerances of `onnx`'s own runner."""
    if expected is None or isinstance(expected, list):
        assert type(found) is type(expected)
        for own, other in zip(found or [], expected or [], strict=True):
            compare(own, other, case)
        return
    found = found.numpy()
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected)
    elif expected.dtype.name == "bfloat16":
        np.testing.assert_allclose(found.astype("f"), expected.astype("f"), max(case.rtol, 2**-6), case.atol)
    else:
        np.testing.assert_allclose(found, expected, case.rtol, case.atol)


def check(case, device):
    model = rgtensor.onnx.load(case.model, device)
    for inputs, expected in case.data_sets:
        found = model(**dict(zip(model.inputs, map(plain, inputs))))
        for own, other in zip(found.values(), expected, strict=True):
            compare(own, plain(other), case)


def failures(device, chosen):
    found = {}
    for name in chosen:
        try:
            check(cases()[name], device)
        except Exception as error:
            found[name] = f"{type(error).__name__}: {' '.join(str(error).split())}"
    return found


if __name__ == "__main__":
    names = [name for name in cases() if any(part in name for part in sys.argv[2:] or [""])]
    failed = failures(sys.argv[1], names)
    for name, why in failed.items():
        print(name, why[:250])
    print(f"{len(names) - len(failed)} of {len(names)} pass: {1 - len(failed) / len(names):.1%}")
