"""Random Python programs, with closures, attributes, containers, arrays and writes, called plain and jitted.

A jitted call gives what the plain one does, and leaves the same state, or it raises. A program that only assigns into
its state must not raise.
"""

import collections
import dataclasses
import os
import random
import types

import numpy as np
import pytest
from rgtensor import Tensor, jit

PROGRAMS = int(os.environ.get("JIT_PROGRAMS", "300")) * 2
CALLS = 7


@dataclasses.dataclass(slots=True)
class Slotted:
    t: Tensor


@dataclasses.dataclass
class Record:
    t: Tensor
    k: float


class Settings:
    """An argument that is known only by its attributes."""

    def __init__(self, t):
        self.t, self.k, self.part, self.queue = t, 1.5, slice(2), collections.deque([1.0])
        self.table, self.inner = np.float32([1, 2, 3]), types.SimpleNamespace(names={"k": 2.0}, flags={1})


# Where the function finds tensors, and of those, the places that it may rebind.
STATE = [
    "closed",
    "GLOBAL",
    "self.t",
    "self.slotted.t",
    "self.items[0]",
    "self.items[1]",
    "self.table['t']",
    "Model.shared",
]
PLACES = [*STATE, "settings.t", "pair[0]", "record.t", "named['t']"]
VALUES = """
{p} + {q}; ({p} * {q}).tanh(); {p}.flip(0); {p} - {q}.mean(); {p} * number; {p} * record.k; {p} + Tensor.rand(3)
{p} * settings.k; {p} + {q}[settings.part].sum(); {p} * settings.queue[0]
{p} + settings.table; {p} * len(settings.inner.flags)
{p} * settings.inner.names['k']; {p} + array; array * {p}; {p} * float(array.std()); {p} + array.repeat(2)[:3]
{p} + (array - array.mean()) / (array.var() + 1); {p} + Tensor(array).std()
{p}[array.argsort()]; {p} + np.cumsum(array)
({p} if array[0] > 0 else {q} * 2); {p} * array[array > 0].sum(); {p} + Tensor(np.float32(array.tolist())); helper({p})
"""
WRITES = """
{p}.assign({v}); {p}.assign({v}).realize(); {p}[1:] = ({v})[:2]; {p}[array.argmax()] = 0.5; x = {v}; x = {v}; x = {v}
self.cache = self.cache.assign({v}) if self.cache is not None else ({v}).clone().realize()
x = x + self.table.setdefault('late', Tensor.ones(3)).assign({v})
"""
# A replay cannot repeat these.
HAZARDS = """
{p} = {v}; {p}, {q} = {q}, {p}; {p} += {v}; self.items.reverse()
self.items.append(self.items.pop(0) + x); array[0] += 1
pair.append(x); named['new'] = x; self.flag = not self.flag
x = x + 1 if self.flag else x; settings.k += 1; record.k += 1
settings.queue.rotate(); settings.table[0] += 1; x = x * settings.k
"""
# What the caller does between calls.
CHANGES = """
{s} = fresh(); {s}, {r} = {r}, {s}; {s} = {r}; {p}.assign(fresh()); {p} = fresh(); self.items = [fresh(), fresh()]
self.slotted = Slotted(fresh()); self.cache = None; settings.k += 1
settings.part = slice(1, None); settings.queue.appendleft(number)
settings.table[1] += 1; settings.inner.names['k'] *= -1; settings.inner.flags.add(number); settings = Settings(fresh())
record.k = number; number += 1; array *= -1; array = fresh().numpy()
array = fresh().numpy()[::-1]; x = fresh(); x = {p}; pass
"""
RESULTS = (
    "x; (x, {p} + 1); {{'x': x, 'k': number}}; (x, array * 2); [x, array]; Record(x, 1.0); (x, settings.k); Slotted(x)"
)

PROGRAM = """
GLOBAL = fresh()

class Model:
    shared = fresh()

    def __init__(self):
        self.t, self.slotted, self.items, self.table = fresh(), Slotted(fresh()), [fresh(), fresh()], {{"t": fresh()}}
        self.cache, self.flag = None, False

def main():
    global GLOBAL
    self, closed = Model(), fresh()
    settings, pair, record, named = Settings(fresh()), [fresh(), 1], Record(fresh(), 0.5), {{"t": fresh()}}
    x, array, number = fresh(), fresh().numpy(), 2.0

    def helper(y):
        return y * 0.5 + closed.cos()

    @wrap
    def function(x, array, number, settings, pair, record, *, named):
        global GLOBAL
        nonlocal closed
        {body}
        return {result}

    for call in range({calls}):
        result = function(x, array, number, settings, pair, record, named=named)
        plain = settings.k, record.k, len(pair), len(named)
        yield result, {places}, x, array, self.cache, self.table.get("late"), plain
        {changes}
"""


def options(text):
    return [option.strip() for line in text.strip().splitlines() for option in line.split(";")]


def written(seed):
    """The program's text, and whether jit must accept it."""
    choices = random.Random(seed)

    def filled(text):
        places = {name: choices.choice([*PLACES, "x"]) for name in "pq"} | {
            name: choices.choice(STATE) for name in "sr"
        }
        option = choices.choice(options(text))
        return option.format(**places, v=filled(VALUES) if "{v}" in option else None)

    is_tame = seed % 2 == 0
    body = [filled(WRITES if is_tame or choices.random() < 0.6 else HAZARDS) for _ in range(choices.randint(1, 4))]
    changes = [f"if call == {choices.randrange(CALLS)}: {filled(CHANGES)}" for _ in range(choices.randint(1, 6))]
    parts = {"body": "\n        ".join(body), "changes": "\n        ".join(changes), "result": filled(RESULTS)}
    return PROGRAM.format(**parts, calls=CALLS, places=", ".join(PLACES)), is_tame


def flattened(value):
    if isinstance(value, Record | Slotted):
        return flattened(value.t)
    if isinstance(value, tuple | list | dict):
        return [part for item in (value.values() if isinstance(value, dict) else value) for part in flattened(item)]
    return [(type(value), np.array(np.nan if value is None else value, np.float64))]


def observed(text, seed, wrap):
    """After each call, its result and the state."""
    rng = np.random.default_rng(seed)
    Tensor.manual_seed(seed)
    names = {"wrap": wrap, "fresh": lambda: Tensor(rng.normal(size=3).astype(np.float32)), "__name__": __name__}
    exec(text, names := {**globals(), **names})
    return map(flattened, names["main"]())


def is_accepted(seed):
    text, is_tame = written(seed)
    expected = list(observed(text, seed, lambda function: function))
    try:
        for call, (ours, plain) in enumerate(zip(observed(text, seed, jit), expected, strict=True)):
            where = f"seed {seed}, call {call}\n{text}"
            forms, plain_forms = ([(kind, value.shape) for kind, value in items] for items in (ours, plain))
            assert forms == plain_forms, where
            # One comparison for all, since each takes longer than a call.
            values, plain_values = (np.concatenate([value for _, value in items], None) for items in (ours, plain))
            np.testing.assert_allclose(values, plain_values, 1e-3, 1e-3, err_msg=where)
    except (RuntimeError, TypeError) as error:
        assert str(error).startswith("jit: ") and not is_tame, f"seed {seed}: {error}\n{text}"
        return False
    return True


@pytest.mark.parametrize("part", range(4))
def test_a_jitted_program_gives_the_plain_answer_or_raises(part):
    accepted = [is_accepted(seed) for seed in range(part * PROGRAMS // 4, (part + 1) * PROGRAMS // 4)]
    # Some of the hazards must have been met.
    assert not all(accepted)
