"""Schedules, clipping, loss scaling and the sequence layers, against PyTorch's."""

import math

import numpy as np
import pytest
from rgtensor import Context, Tensor, autocast, nn
from rgtensor.nn import lr_scheduler

from tests.checks import assert_close, eager_and_jitted, import_optional, outputs

torch = import_optional("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler")


def assert_same_gradients(loss, tensors, peer_loss, peers, tolerance=1e-4):
    for ours, theirs in zip(loss.gradient(*tensors), torch.autograd.grad(peer_loss, peers), strict=True):
        assert_close(ours, theirs, tolerance)


def optimizers(lr=0.5):
    return nn.optim.SGD([Tensor([0.0])], lr), torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr)


@eager_and_jitted
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("StepLR", (3, 0.5)),
        ("ExponentialLR", (0.9,)),
        ("MultiStepLR", ([2, 5, 5, 9], 0.3)),
        ("LinearLR", (0.1, 0.8, 7)),
        ("CosineAnnealingLR", (8, 0.01)),
        ("LambdaLR", (lambda steps: 1 / (1 + steps),)),
    ],
)
def test_schedules(name, arguments, wrap):
    optimizer, peer = optimizers()
    ours = getattr(lr_scheduler, name)(optimizer, *arguments)
    theirs, step = getattr(torch.optim.lr_scheduler, name)(peer, *arguments), wrap(ours.step)
    for _ in range(12):
        assert [optimizer.lr.item()] == ours.get_last_lr() == pytest.approx(theirs.get_last_lr(), rel=1e-5)
        step()
        theirs.step()


@eager_and_jitted
def test_schedules_combine_with_each_other_and_with_a_rate_that_is_set(wrap):
    optimizer, peer = optimizers()
    ours, theirs = (
        [module.LinearLR(each, 0.5, 1, 4), module.ExponentialLR(each, 0.9)]
        for module, each in [(lr_scheduler, optimizer), (torch.optim.lr_scheduler, peer)]
    )
    step = wrap(lambda: [each.step() for each in ours])
    for number in range(8):
        if number in (2, 5):
            optimizer.lr, peer.param_groups[0]["lr"] = Tensor([3.0]) if number == 2 else 3.0, 3.0
        step()
        for each in theirs:
            each.step()
        assert optimizer.lr.item() == pytest.approx(peer.param_groups[0]["lr"], rel=1e-5)
    assert list(nn.state.get_state_dict(ours[0])) == ["rates.0", "first_rates.0", "planned_rates.0", "steps"]


@pytest.mark.parametrize("first", [0.0, 0.5])
@pytest.mark.parametrize("decays", [False, True])
def test_a_warm_up_from_zero(first, decays):
    optimizer = optimizers(first)[0]
    schedules = [lr_scheduler.LambdaLR(optimizer, lambda steps: steps / 4)]
    schedules += [lr_scheduler.ExponentialLR(optimizer, 0.5)] if decays else []
    for steps in range(4):
        assert optimizer.lr.item() == pytest.approx(first * steps / 4 * 0.5 ** (steps * decays))
        for schedule in schedules:
            schedule.step()


def test_a_warm_up_that_is_saved_half_way():
    rates, saved = [], None
    for _ in range(2):
        optimizer = optimizers(1.0)[0]
        schedule = lr_scheduler.WarmupCosineLR(optimizer, 2, 6, eta_min=0.2)
        if saved:
            nn.state.load_state_dict(schedule, saved)
        for _ in range(4):
            rates.append(optimizer.lr.item())
            schedule.step()
        saved = nn.state.get_state_dict(schedule)
    falling = [0.6 + 0.4 * math.cos(math.pi * step / 4) for step in range(5)]
    assert rates == pytest.approx([0.5, 1, *falling, 0.2])


@eager_and_jitted
@pytest.mark.parametrize("mode", ["min", "max"])
def test_a_plateau_lowers_the_rate(mode, wrap, rng):
    (optimizer, peer), options = optimizers(), {"factor": 0.5, "patience": 2, "threshold": 0.05, "min_lr": 0.02}
    step = wrap(lr_scheduler.ReduceLROnPlateau(optimizer, mode, **options).step)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(peer, mode, **options)
    for metric in rng.random(30).tolist():
        step(Tensor(metric))
        theirs.step(metric)
        assert optimizer.lr.item() == pytest.approx(peer.param_groups[0]["lr"])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("clip_grad_norm_", pair) for pair in [(1.0,), (100.0,), (2.0, 1), (0.5, 3), (0.5, math.inf)]]
    + [("clip_grad_value_", (0.3,))],
)
def test_clipping(device, rng, name, arguments):
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in [(3, 4), (), (5,)]]
    tensors, peers = [Tensor(each) for each in arrays], [torch.tensor(each) for each in arrays]
    for tensor, peer in list(zip(tensors, peers))[:2]:
        tensor.grad, peer.grad = tensor * 2, peer * 2
    norm, expected = getattr(nn.utils, name)(tensors, *arguments), getattr(torch.nn.utils, name)(peers, *arguments)
    assert norm is expected is None or norm.item() == pytest.approx(expected.item(), rel=1e-5)
    assert tensors[2].grad is None
    for tensor, peer in list(zip(tensors, peers))[:2]:
        assert_close(tensor.grad, peer.grad)


@eager_and_jitted
def test_loss_scaling_skips_the_steps_that_overflow(device, wrap):
    weight, peer = Tensor([1.0, -2.0]), torch.tensor([1.0, -2.0], requires_grad=True)
    optimizer, scaler = nn.optim.AdamW([weight], 0.1), nn.GradScaler(8.0, growth_interval=2)
    peer_optimizer, peer_scaler = torch.optim.AdamW([peer], 0.1), torch.amp.GradScaler("cpu", 8.0, growth_interval=2)

    def train(weight, optimizer, scaler, factor):
        optimizer.zero_grad()
        scaler.scale((weight * weight * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()

    step = wrap(Context(TRAINING=1)(lambda factor: train(weight, optimizer, scaler, factor)))
    for factor in [1.0, 1e38, 2.0, 1.0, 3.0, math.nan, 1e37, 1.0, 1.0, 1.0]:
        step(Tensor(factor))
        train(peer, peer_optimizer, peer_scaler, torch.tensor(factor))
        assert scaler.get_scale() == peer_scaler.get_scale()
        assert_close(weight, peer.detach())


@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 4e-2), ("float16", 5e-3)])
def test_autocast_gives_half_products_and_full_gradients(device, rng, dtype, tolerance):
    arrays = [rng.normal(size=shape).astype(np.float32) / 2 for shape in [(6, 2, 5, 5), (4, 2, 3, 3), (36, 7)]]
    x, kernel, matrix = tensors = [Tensor(each) for each in arrays]
    peers, F = [torch.tensor(each, requires_grad=True) for each in arrays], torch.nn.functional
    with autocast(dtype):
        scores = x.conv2d(kernel).tanh().flatten(1).linear(matrix)
        loss = scores.cross_entropy(Tensor.arange(6))
    with torch.autocast("cpu", getattr(torch, dtype)):
        expected = F.cross_entropy(F.conv2d(*peers[:2]).tanh().flatten(1) @ peers[2], torch.arange(6))
    assert [each.dtype.name for each in (scores, loss, *loss.gradient(matrix))] == [dtype, "float32", "float32"]
    assert x.conv2d(kernel).dtype.name == "float32"
    assert_close(loss, expected.detach(), tolerance)
    assert_same_gradients(loss, tensors, expected, peers, tolerance)


def recurrent_pair(name, **options):
    ours, theirs = getattr(nn, name)(3, 5, **options), getattr(torch.nn, name)(3, 5, **options)
    nn.state.load_state_dict(ours, {key: Tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    assert list(nn.state.get_state_dict(ours)) == list(theirs.state_dict())
    return ours, theirs


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((6, 2, 3), {}),
        ((4, 3), {"bias": False}),
        ((2, 7, 3), {"num_layers": 2, "bidirectional": True, "batch_first": True}),
    ],
)
def test_recurrent_layers(device, rng, name, shape, options):
    (ours, theirs), array = recurrent_pair(name, **options), rng.normal(size=shape).astype(np.float32)
    x, peer = Tensor(array), torch.tensor(array, requires_grad=True)
    (y, state), (expected, peer_state) = ours(x, ours(x)[1]), theirs(peer, theirs(peer)[1])
    results, peer_results = [y, *outputs(state)], [expected, *outputs(peer_state)]
    for result, wanted in zip(results, peer_results, strict=True):
        assert_close(result, wanted.detach())
    loss, peer_loss = (sum(each.sin().sum() for each in found) for found in (results, peer_results))
    assert_same_gradients(loss, [x, *nn.state.get_parameters(ours)], peer_loss, [peer, *theirs.parameters()])


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_sequences_of_different_lengths(rng, name):
    ours, theirs = recurrent_pair(name, num_layers=2, bidirectional=True)
    array, lengths, rnn = rng.normal(size=(6, 3, 3)).astype(np.float32), [2, 6, 1], torch.nn.utils.rnn
    y, state = ours(Tensor(array), lengths=lengths)
    packed, peer_state = theirs(rnn.pack_padded_sequence(torch.tensor(array), lengths, enforce_sorted=False))
    for result, wanted in zip([y, *outputs(state)], [rnn.pad_packed_sequence(packed)[0], *outputs(peer_state)]):
        assert_close(result, wanted.detach())


@pytest.mark.parametrize("kind", ["self", "causal", "causal and padded", "memory"])
def test_multihead_attention(device, rng, kind):
    ours, theirs = nn.MultiheadAttention(12, 3), torch.nn.MultiheadAttention(12, 3, batch_first=True)
    for part in ("weight", "bias"):
        joined = Tensor.cat(*(getattr(layer, part) for layer in (ours.q_proj, ours.k_proj, ours.v_proj)))
        getattr(theirs, f"in_proj_{part}").data = torch.tensor(joined.numpy())
        getattr(theirs.out_proj, part).data = torch.tensor(getattr(ours.o_proj, part).numpy())
    array, memory = (rng.normal(size=(2, length, 12)).astype(np.float32) for length in (5, 7))
    x, peer, is_real = Tensor(array), torch.tensor(array, requires_grad=True), np.arange(5) < [[5], [3]]
    y = ours(
        x,
        Tensor(memory) if kind == "memory" else None,
        attn_mask=Tensor(is_real[:, None, None]) if "padded" in kind else None,
        is_causal="causal" in kind,
    )
    source = torch.tensor(memory) if kind == "memory" else peer
    hidden = torch.tensor(~np.tri(5, dtype=bool)) if "causal" in kind else None
    expected, _ = theirs(peer, source, source, torch.tensor(~is_real) if "padded" in kind else None, attn_mask=hidden)
    assert_close(y, expected.detach())
    assert_same_gradients(y.sin().sum(), [x], expected.sin().sum(), [peer])
