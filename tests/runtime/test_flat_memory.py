"""Loops of the common shapes, whose memory stays flat. Each function sets one up, and returns its step."""

import gc
import os
import time
from collections import deque

import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor import Context, GlobalCounters, Tensor, fori_loop, grad, jit, nn, no_grad, value_and_grad, vmap

from tests.processes import isolated, on_linux, resident_bytes

STEPS = int(os.environ.get("LOOP_STEPS", "300"))
WIDTH = 128
MATRIX_BYTES = 4 * WIDTH * WIDTH
MEGABYTE = 1 << 20


def trainer():
    model, x = nn.Linear(WIDTH, WIDTH), Tensor.randn(WIDTH, WIDTH).realize()
    optimizer = nn.optim.Adam(nn.state.get_parameters(model))

    def train():
        optimizer.zero_grad()
        loss = model(x).tanh().square().mean().backward()
        optimizer.step()
        return loss

    return model, x, train


def logging(form):
    def loop():
        log, train = [], trainer()[2]
        return lambda: log.append(form(train()))

    return loop


def averaging(update):
    def loop():
        model, _, train = trainer()
        box = [model.weight.detach().clone()]

        def step():
            train()
            box[0] = update(box[0], model.weight)

        return step

    return loop


def iterating(update, start=lambda x: x):
    def loop():
        weight = Tensor.randn(WIDTH, WIDTH, requires_grad=True)
        box = [start(Tensor.randn(WIDTH, WIDTH))]

        def step():
            box[0] = update(box[0], weight)

        return step

    return loop


def read(x):
    x.sum().item()
    return x


def running_total():
    box, train = [0], trainer()[2]

    def step():
        box[0] = box[0] + train().detach()

    return step


def accumulated_gradients():
    model, x, _ = trainer()
    return lambda: model(x).sum().backward()


def truncated_recurrence():
    cell, x, state = nn.LSTMCell(WIDTH, WIDTH), Tensor.randn(WIDTH, WIDTH).realize(), [None]
    optimizer = nn.optim.SGD(nn.state.get_parameters(cell))

    def step():
        optimizer.zero_grad()
        hidden, memory = cell(x, state[0])
        hidden.sum().backward()
        optimizer.step()
        state[0] = hidden.detach(), memory.detach()

    return step


def recurrence_that_keeps_its_last_results():
    (model, x, _), last = trainer(), {"hidden": Tensor.zeros(WIDTH, WIDTH)}
    optimizer = nn.optim.SGD(nn.state.get_parameters(model))

    def step():
        last["hidden"] = model(x + last["hidden"].detach()).tanh()
        last["loss"] = last["hidden"].square().mean()
        optimizer.zero_grad()
        last["loss"].backward()
        optimizer.step()

    return step


def persistent_chain():
    model, x, _ = trainer()
    optimizer, box = nn.optim.SGD(nn.state.get_parameters(model)), [x]

    def step():
        with no_grad():
            box[0] = model(box[0]).tanh()
        optimizer.zero_grad()
        model(box[0]).sum().backward()
        optimizer.step()

    return step


def batch_statistics():
    norm, (model, x, train) = nn.BatchNorm(WIDTH), trainer()
    return lambda: (train(), norm(model(x)).sum().item())


def replay_buffer():
    (model, x, train), kept = trainer(), deque(maxlen=3)
    return lambda: (train(), kept.append(model(x).detach()))


def jitted_training():
    log, train = [], jit(trainer()[2])
    return lambda: log.append(train())


def written_rows():
    (model, x, train), table = trainer(), Tensor.zeros(7, WIDTH)

    def step():
        train()
        with no_grad():
            table[Tensor.randint(1, high=7)] = model(x)[:1]

    return step


LOOPS = {
    "detached losses": logging(lambda loss: loss.detach()),
    "realized losses": logging(lambda loss: loss.detach().realize()),
    "read losses": logging(lambda loss: read(loss).detach()),
    "losses as numbers": logging(Tensor.item),
    "average by assign": averaging(no_grad()(lambda mean, w: mean.assign(0.9 * mean + 0.1 * w))),
    "average by operators": averaging(no_grad()(lambda mean, w: mean.__imul__(0.9).__iadd__(0.1 * w))),
    "average by rebinding": averaging(lambda mean, w: mean.lerp(w.detach(), 0.1)),
    "average that is realized": averaging(lambda mean, w: mean.assign(0.9 * mean + 0.1 * w.detach()).realize()),
    "iterate that is read": iterating(no_grad()(lambda x, w: read((x @ w).tanh()))),
    "iterate that is detached": iterating(lambda x, w: read((x @ w).tanh()).detach()),
    "iterate that is realized": iterating(lambda x, w: (x @ w.detach()).tanh().realize()),
    "iterate under jit": iterating(no_grad()(jit(lambda x, w: (x @ w).tanh()))),
    "iterate under vmap": iterating(no_grad()(lambda x, w: read(vmap(lambda row: (row @ w).tanh())(x)))),
    "iterate through a loop": iterating(no_grad()(lambda x, w: read(fori_loop(0, 2, lambda _, y: (y * w).tanh(), x)))),
    "descent by grad": iterating(lambda x, _: (x - 0.1 * grad(lambda y: y.sin().sum())(x)).realize()),
    "descent that is read": iterating(lambda x, _: read(x - value_and_grad(lambda y: y.sin().sum())(x)[1]).detach()),
    "array iterate": iterating(lambda x, _: rnp.tanh(x + np.ones((WIDTH, WIDTH), np.float32)), rnp.asarray),
    "descent on a copy": iterating(lambda x, w: read((x.clone().requires_grad_() @ w).tanh()).detach()),
    "running total": running_total,
    "accumulated gradients": accumulated_gradients,
    "truncated recurrence": truncated_recurrence,
    "recurrence that keeps its last results": recurrence_that_keeps_its_last_results,
    "persistent chain": persistent_chain,
    "batch statistics": batch_statistics,
    "replay buffer": replay_buffer,
    "jitted training": jitted_training,
    "written rows": written_rows,
}


@pytest.mark.parametrize("name", LOOPS)
@isolated(seconds=600)
def test_memory_stays_flat(name):
    gc.disable()
    step, used = LOOPS[name](), []
    with Context(TRAINING=1):
        for _ in range(3 * STEPS):
            step()
            used.append((GlobalCounters.mem_used, GlobalCounters.node_count))
    (early_bytes, early_nodes), (late_bytes, late_nodes) = (np.max(part, 0) for part in (used[:STEPS], used[-STEPS:]))
    # A log grows by a number and its few nodes at each step, and never by a matrix.
    assert late_bytes - early_bytes < 2 * STEPS * 256 + 4 * MATRIX_BYTES
    assert late_nodes - early_nodes < 2 * STEPS * (4 if "losses" in name or "training" in name else 0.2)


@on_linux
@pytest.mark.parametrize("size", [MEGABYTE // 8, MEGABYTE, 16 * MEGABYTE])
@isolated()
def test_freed_memory_goes_back_to_the_system(size):
    def make():
        return [(Tensor.arange(size) + at).clone().realize() for at in range(64 * MEGABYTE // size)]

    Tensor.arange(MEGABYTE).clone().realize()
    before, tensors = resident_bytes(), make()
    assert resident_bytes() - before > 200 * MEGABYTE
    tensors.clear()
    assert resident_bytes() - before < 64 * MEGABYTE

    # A loop's memory is kept, until it has lain unused for a while.
    make(), make()
    deadline = time.monotonic() + 60
    while resident_bytes() - before > 64 * MEGABYTE:
        assert time.monotonic() < deadline
        time.sleep(0.1)
