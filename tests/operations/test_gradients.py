"""Which tensors get gradients, and what keeps or cuts history."""

import numpy as np
import pytest
from rgtensor import GlobalCounters, Tensor


@pytest.mark.parametrize(
    "make",
    [
        lambda: Tensor([1.0, 1.0]),
        lambda: Tensor.ones(2),
        lambda: Tensor.empty(2),
        lambda: Tensor.randn(2),
        lambda: Tensor.arange(2.0).clone(),
        lambda: Tensor.arange(2.0).requires_grad_(),
    ],
)
def test_tensors_built_alike_have_gradients_of_their_own(device, make):
    a, b = make(), make()
    (a * 2 + b * 3).backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([2, 2], [3, 3])


def test_backward_accumulates_and_takes_a_seed(device):
    x = Tensor([1.0, 2.0])
    (x * x).sum().backward()
    (x * 10).backward(Tensor([1.0, 2.0]))
    assert x.grad.tolist() == [12, 24]
    x.grad = None
    x.backward()
    assert x.grad.tolist() == [1, 1]


def test_which_dtypes_get_a_gradient():
    flag, count, asked, real, frozen = (
        Tensor([True]),
        Tensor([2]),
        Tensor([3], requires_grad=True),
        Tensor([4.0]),
        Tensor([5.0], requires_grad=False),
    )
    (real * flag * count * asked * frozen).backward()
    assert (flag.grad, count.grad, frozen.grad, asked.grad.item(), real.grad.item()) == (None, None, None, 40, 30)


def test_backward_that_reaches_nothing_raises():
    for value in (Tensor.arange(3.0) * 2, Tensor([1.0]).detach() + 1, (Tensor([1.0]) * 2).realize()):
        with pytest.raises(RuntimeError, match="requires_grad"):
            value.sum().backward()


def test_a_gradient_by_node_refuses_a_node_that_two_tensors_share():
    first = Tensor.eye(3)
    assert (first * 2).sum().gradient(first)[0].tolist() == [[2] * 3] * 3
    with pytest.raises(RuntimeError, match="two tensors"):
        (first * Tensor.eye(3)).sum().gradient(first)


def test_reading_keeps_history_and_so_does_realize_after_requires_grad(device):
    x, w = Tensor([2.0]), Tensor([3.0], requires_grad=True)
    read, realized = x * x, (w * w).realize()
    read.item(), read.numpy()
    (read + realized).backward()
    assert (x.grad.item(), w.grad.item()) == (4, 6)


def test_realizing_an_input_does_not_disconnect_it(device):
    x = Tensor.ones(1)
    early = x * 2
    (early + x.realize() * 3).backward()
    assert x.grad.item() == 5


def test_gradients_of_gradients(device):
    x = Tensor([2.0])
    (slope,) = (x**4).gradient(x)
    assert [slope.item(), slope.gradient(x)[0].item()] == [32, 48]


def test_reading_the_loss_first_does_not_compute_the_forward_pass_twice():
    def work(reads_first):
        x, w = Tensor.randn(64, 64).realize(), Tensor.randn(64, 64, requires_grad=True).realize()
        GlobalCounters.reset()
        loss = (((x @ w).relu() @ w).relu() @ w).sum()
        if reads_first:
            loss.item()
        Tensor.realize(loss, *loss.gradient(w))
        return GlobalCounters.global_ops

    assert work(True) < 1.05 * work(False)


def test_training_by_hand_holds_constant_memory(device):
    data, w, held = Tensor.randn(32, 8), Tensor.randn(8, requires_grad=True), []
    for _ in range(30):
        w.grad = None
        loss = (data @ w).square().mean().backward()
        w -= 0.1 * w.grad
        loss.item()
        held.append((GlobalCounters.mem_used, GlobalCounters.node_count))
    assert (np.array(held[-1]) <= held[11]).all()


def test_backward_to_tensors_that_have_been_dropped_is_no_error():
    frozen = Tensor([2.0], requires_grad=False)
    assert (frozen * Tensor([3.0], requires_grad=True)).sum().backward().item() == 6
