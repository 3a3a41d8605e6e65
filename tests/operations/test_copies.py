"""Copies and pickles keep all that a tensor or a jitted function is."""

import copy
import pickle

import pytest
from rgtensor import Tensor, jit

COPIERS = pytest.mark.parametrize(
    "copier", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"]
)


@jit
def tripled(x):
    return x * 3


@COPIERS
def test_flags_placement_and_gradients_are_kept(copier):
    frozen, buffer = Tensor([2.0], requires_grad=False), Tensor([1.0]).is_param_(False)
    trained, split = Tensor([3.0], requires_grad=True), Tensor.arange(4.0).shard(("CPU:0", "CPU:1"), 0)
    (trained * 5).backward()
    frozen, buffer, trained, split, same = copier([frozen, buffer, trained, split, trained])
    assert same is trained and trained.requires_grad and not buffer.is_param
    assert (split.device, split.axis, split.tolist()) == (("CPU", "CPU:1"), 0, [0, 1, 2, 3])
    (frozen * trained).backward()
    assert (frozen.grad, trained.grad.item()) == (None, 7)


@COPIERS
def test_a_copy_shares_no_writes_or_gradients(copier):
    original = Tensor([1.0], requires_grad=True)
    made = copier(original)
    (made * 2).backward()
    made.assign(5.0)
    assert (original.item(), original.grad, made.grad.item()) == (1, None, 2)


@COPIERS
def test_jitted_functions_are_copied(copier):
    assert copier(tripled) is tripled
    assert copier(jit(Tensor.neg))(Tensor([2.0])).item() == -2
