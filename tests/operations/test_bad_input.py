"""Mistakes raise on the line that makes them, say what is wrong, and leave the library working."""

import os
import subprocess
import sys

import numpy as np
import pytest
from rgtensor import Context, Tensor, UOp, Variable, dtypes, nn

from tests.checks import assert_same

ones = Tensor.ones


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: ones(2, 3) + ones(4), ValueError, r"add: cannot broadcast \(2, 3\) with \(4,\)"),
        (lambda: ones(32, 784) @ ones(512, 10), ValueError, r"matmul: .*\(32, 784\) by \(512, 10\): 784 != 512"),
        (lambda: ones(6).reshape(4, -1), ValueError, r"reshape: cannot reshape \(6,\) to \(4, -1\)"),
        (lambda: ones(2).expand(3), ValueError, "expand"),
        (lambda: ones(2, 3).permute(0, 0), ValueError, "permute"),
        (lambda: ones(2).sum(1), IndexError, r"sum: axis 1 is out of range for the shape \(2,\)"),
        (lambda: ones(2, 3).cat(ones(2, 4)), ValueError, r"cat: cannot join \(2, 3\) and \(2, 4\)"),
        (lambda: ones(2).stack(ones(())), ValueError, "stack"),
        (lambda: ones(1, 2, 5, 5).conv2d(ones(4, 3, 3, 3)), ValueError, r"conv2d: .*\(4, 3, 3, 3\).*\(1, 2, 5, 5\)"),
        (lambda: ones(1, 1, 2, 2).conv2d(ones(1, 1, 3, 3)), ValueError, "conv2d: .* reaches beyond"),
        (lambda: ones(1, 1).max_pool2d(), ValueError, r"max_pool2d: .*\(1, 1\)"),
        (lambda: ones(3).pad((3, 0), "reflect"), ValueError, "too short"),
        (lambda: ones(3).pad((-2, -2)), ValueError, "pad"),
        (lambda: ones(4, 3).cross_entropy(Tensor([0, 1])), ValueError, "cross_entropy: classes of shape"),
        (lambda: Tensor.einsum("ij,jk", ones(2, 3), ones(4, 5)), ValueError, "einsum: .*3 != 4"),
        (lambda: ones(5).rearrange("(a b) -> a b", a=2), ValueError, "rearrange"),
        (lambda: ones(1, 2).cross_entropy(ones(1, 2), label_smoothing=2), ValueError, "label_smoothing must be"),
        (lambda: ones(()).argmax(1), IndexError, "argmax: axis 1 is out of range"),
        (lambda: nn.optim.SGD([ones(1)], lr=np.nan), ValueError, "learning rate nan"),
        (
            lambda: ones(2, 1, 4).scaled_dot_product_attention(ones(0, 1, 4), ones(0, 1, 4), enable_gqa=True),
            ValueError,
            "the heads cannot be grouped",
        ),
        (lambda: ones(3).topk(4), ValueError, "topk"),
        (lambda: ones(3).bitcast("int64"), ValueError, "bitcast"),
        (lambda: ones(2).item(), ValueError, "not one element"),
        (lambda: bool(ones(2)), ValueError, "ambiguous"),
        (lambda: ones(2) & ones(2), TypeError, "and: not defined on float32"),
        (lambda: ones(2) + "a", TypeError, "str"),
        (lambda: ones(2) + ones(2, device="NULL"), ValueError, "move one with to"),
        (lambda: Tensor([[1, 2], [3]]), ValueError, "ragged"),
        (lambda: Tensor(["a"]), TypeError, "cannot make a tensor"),
        (lambda: Tensor(None), TypeError, "cannot make a tensor"),
        (lambda: Tensor(np.ma.masked_array([1, 2], [0, 1])), TypeError, "mask"),
        (lambda: Tensor([2**70]), OverflowError, "too large"),
        (lambda: dtypes.from_py(2**70), OverflowError, "too large"),
        (lambda: Tensor.einsum("i", [1]), TypeError, "einsum: expected tensors"),
        (lambda: Tensor([300], dtype="uint8"), OverflowError, "300"),
        (lambda: Tensor([1], dtype="uint8") + 300, OverflowError, "300"),
        (lambda: Tensor([1], dtype="float33"), TypeError, "unknown dtype 'float33'"),
        (lambda: Tensor([1], device="CUDA"), ValueError, 'unknown device "CUDA"'),
        (lambda: Context(DEV="TPU"), ValueError, "unknown device"),
        (lambda: Context(DEV=0), ValueError, "unknown device"),
        (lambda: Context(TRAINNIG=1), KeyError, "unknown setting"),
        (lambda: ones(-1), ValueError, "negative size"),
        (lambda: ones(2**40, 2**40), ValueError, "too many elements"),
        (lambda: ones(2**44).realize(), MemoryError, "cannot allocate"),
        (lambda: (ones(2**22, 1) + ones(2**22)).numpy(), MemoryError, "allocate"),
        (lambda: ones(2, device="NULL").numpy(), RuntimeError, "no data"),
        (lambda: Variable("n", 1, 4).bind(5), ValueError, "outside"),
        (lambda: (ones(2) * Variable("n", 1, 4)).realize(), ValueError, "bind"),
        (lambda: nn.optim.SGD([ones(1)]).step(), RuntimeError, "TRAINING"),
        (lambda: UOp.arange(2).stack(3), TypeError, "stack"),
    ],
)
def test_mistakes(device, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
    assert (Tensor([1.0, 2.0]) * 2).tolist() == [2, 4]


def test_a_failed_evaluation_changes_nothing(device):
    x = Tensor([1.0, 2.0]) + 1
    with pytest.raises(MemoryError):
        Tensor.realize(x, x.expand(2**44, 2) + 1)
    assert x.tolist() == [2, 3]


def test_arrays_as_users_have_them(device, tmp_path):
    clean = np.arange(24, dtype=np.float32).reshape(4, 6)
    np.save(tmp_path / "saved.npy", clean)
    unaligned = np.frombuffer(b"\0" + clean.tobytes(), np.float32, offset=1).reshape(4, 6)
    mapped = np.load(tmp_path / "saved.npy", mmap_mode="r")
    for array in (
        np.asfortranarray(clean),
        clean.astype(">f4"),
        clean[::-1].copy()[::-1],
        unaligned,
        mapped,
        list(clean),
    ):
        assert_same(Tensor(array), clean)
    assert_same(clean + Tensor(clean), clean * 2)
    assert Tensor([2**63, 1]).tolist() == [2**63, 1]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, given: x.linear(given([[1.0], [2.0]]), given([3.0])),
        lambda x, given: x[None].conv2d(given([[[1.0], [2.0]]]), given([3.0])),
        lambda x, given: x[None].conv_transpose2d(given([[[1.0]], [[2.0]]]), given([3.0])),
        lambda x, given: x.batchnorm(*(given([1.0, last]) for last in (2.0, 3.0, 4.0, 5.0))),
        lambda x, given: x.scaled_dot_product_attention(given([[1.0, 2.0]]), given([[3.0]]), given([[True], [False]])),
        lambda x, given: x.max_unpool2d(given([[0, 2], [9, 15]])),
        lambda x, given: x.cross_entropy(given([1, 0])),
        lambda x, given: x.sparse_categorical_crossentropy(given([1, -1])),
        lambda x, given: x.nll_loss(given([1, 0]), given([1.0, 2.0])),
        lambda x, given: x.binary_crossentropy(given([1.0, 0.0])),
        lambda x, given: x.binary_crossentropy_logits(given([1.0, 0.0]), pos_weight=given([2.0, 3.0])),
        lambda x, given: x.scatter(0, given([[1, 0]]), given([[5.0, 6.0]])),
        lambda x, given: x.scatter_reduce(0, given([[1, 0]]), given([[5.0, 6.0]]), "sum"),
        lambda x, given: x[0].meshgrid(given([5.0, 6.0]))[1],
    ],
)
def test_a_list_or_an_array_stands_for_a_tensor(call):
    x = Tensor([[0.1, 0.2], [0.7, 0.4]])
    for given in (list, np.array):
        assert_same(call(x, given), call(x, lambda data, given=given: Tensor(given(data))).numpy())
    with pytest.raises(TypeError, match="an operand of type str"):
        call(x, str)


@pytest.mark.parametrize(
    "setting", ["DEV=GPU", "RGTENSOR_THREADS=0", "RGTENSOR_SIMD=mmx", "RGTENSOR_MACHINE_CODE=some", "TRAINING=yes"]
)
def test_a_bad_environment_variable_is_named(setting):
    name, value = setting.split("=")
    script = "from rgtensor import Tensor; Tensor([1]).tolist()"
    run = subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, "DEV": "CPU", name: value}, capture_output=True, text=True
    )
    assert run.returncode == 1
    assert "ValueError" in run.stderr
    assert all(part in run.stderr.splitlines()[-1] for part in (name, value))
