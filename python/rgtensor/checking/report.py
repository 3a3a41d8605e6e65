"""Runs the cases on a device, measures its speed, and prints what a report of a fault needs."""

import time
from collections.abc import Callable

import numpy as np

from ..helpers import Context
from ..tensor import Tensor
from ..transforms.jit.calls import jit
from .cases import CASES, Case

# About how long one timed round of calls takes. Sizes double until one call is a quarter of it.
_ROUND_SECONDS = 0.1


def fault(case: Case) -> str | None:
    """The first thing that is wrong in it."""
    number = 0
    try:
        with np.errstate(all="ignore"):
            for number, (tensor, right, tolerance) in enumerate(case(np.random.default_rng(0)), 1):
                ours, right = tensor.numpy(), np.asarray(right)
                if ours.shape != right.shape:
                    return f"comparison {number}: the shape is {ours.shape}, and should be {right.shape}"
                is_right = (ours == right) | (np.isnan(ours) & np.isnan(right))
                if tolerance:
                    is_right |= abs(ours - right) <= tolerance * abs(right).max()
                if not is_right.all():
                    first = np.flatnonzero(~is_right)[0]
                    found = f"element {first} is {ours.flat[first]}, and should be {right.flat[first]}"
                    return f"comparison {number}: {(~is_right).sum()} of {ours.size} differ; {found}"
    except Exception as error:
        return f"after {number} comparisons: {type(error).__name__}: {error}"
    return None


def _seconds(function: Callable[[Tensor], Tensor], x: Tensor) -> float:
    """For one call among many, so that the wait for the device hardly counts."""
    jitted = jit(function)

    def each(calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            result = jitted(x)
        result.flatten()[:1].numpy()
        return (time.perf_counter() - began) / calls

    each(2)
    calls = int(min(max(_ROUND_SECONDS / each(1), 1), 200))
    return min(each(calls) for _ in range(3))


def _best_rate(function: Callable[[Tensor], Tensor], work: Callable[[int], int], largest: int) -> tuple[float, int]:
    """On the largest square matrix that does not take too long, with its side."""
    side = 512
    while (seconds := _seconds(function, Tensor.rand(side, side).realize())) < _ROUND_SECONDS / 4 and side < largest:
        side *= 2
    return work(side) / seconds / 1e9, side


def check(device: str) -> bool:
    """Whether every answer is right."""
    began, failures = time.perf_counter(), 0
    with Context(DEV=device):
        Tensor([0]).realize()
        for case in CASES:
            found = fault(case)
            failures += found is not None
            print(f"{case.__name__.replace('_', ' ')}: {f'WRONG, {found}' if found else 'ok'}", flush=True)
        if not failures:
            rate, side = _best_rate(lambda x: x + 1, lambda side: 8 * side**2, 8192)
            print(f"Bandwidth: {rate:,.1f} GB/s, adding 1 to a float32 matrix of side {side}")
            rate, side = _best_rate(lambda x: x @ x, lambda side: 2 * side**3, 4096)
            print(f"Matmul: {rate:,.1f} GFLOP/s in float32, at side {side}")
    print(f"{device}: {failures} of {len(CASES)} checks failed, in {time.perf_counter() - began:.0f} s")
    return not failures
