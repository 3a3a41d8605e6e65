"""A slice of the random programs, and of the senseless calls."""

import pytest
from rgtensor import Tensor

from tests.fuzz import judging
from tests.fuzz.generating import generate
from tests.fuzz.program import run
from tests.fuzz.shrinking import shrunk
from tests.processes import run_python


def check(seeds, device, under=()):
    for seed in seeds:
        if judging.fault(program := generate(seed, under), device):
            pytest.fail("\n".join(map(str, shrunk(program, lambda smaller: judging.fault(smaller, device)))))


@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_random_programs_agree_with_numpy(device, first):
    check(range(first, first + (250 if device == "CPU" else 10)), device)


@pytest.mark.parametrize("transform", ["scan", "variable", "shard", "checkpoint", "cond"])
def test_random_programs_under_a_transform(transform):
    check(range(1000, 1100), "CPU", [transform])


def test_few_programs_refuse_a_size_that_varies():
    """A refusal is no fault, so the test above would pass if all did."""
    refused = 0
    for seed in range(1000, 1100):
        try:
            run(generate(seed, ["variable"]), "CPU")
        except NotImplementedError:
            refused += 1
    assert refused < 10


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    monkeypatch.setattr(Tensor, "cumsum", lambda x, axis, cumsum=Tensor.cumsum: cumsum(x.flip(axis), axis))
    program = next(program for program in map(generate, range(500)) if judging.fault(program, "CPU"))
    smallest, _ = shrunk(program, lambda smaller: judging.fault(smaller, "CPU"))
    (step,) = smallest.steps
    assert "cumsum" in step.ours


def test_misuse_never_reaches_a_panic():
    outcomes = run_python("-m", "tests.fuzz.misuse", "CPU", "0", "3000").splitlines()
    assert outcomes.count("accepted") > 600
