"""Decides whether our results are right.

A comparison, a `floor` or a cancellation can turn a rounding into any difference, so no one tolerance suits a random
program. A result that is not NumPy's must instead lie among those of NumPy's runs with noise at each inexact step.
"""

import traceback

import numpy as np
from rgtensor import Context

from tests.checks import widened

from . import reference
from .program import run

# More runs are made only for a result that those before do not explain.
NOISY_RUNS = (0, 6, 30, 300)


def parts(array):
    array = widened(np.asarray(array))
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def is_among(ours, runs):
    ours, runs = parts(ours), np.stack([parts(run) for run in runs])
    if ours.dtype.kind != "f":
        return ((runs == ours).any(0) | (runs != runs[0]).any(0)).all()
    low, high, has_nan = np.fmin.reduce(runs), np.fmax.reduce(runs), np.isnan(runs).any(0)
    slack = np.where(low == high, 0, 2 * (high - low))
    is_open = np.isinf(slack) | (has_nan & ~np.isnan(low))
    has_sign = (ours != 0) | (low != high) | (np.signbit(runs) == np.signbit(ours)).any(0)
    return (is_open | (has_nan & np.isnan(ours)) | ((low - slack <= ours) & (ours <= high + slack) & has_sign)).all()


class Expectation:
    """For one case of a program."""

    def __init__(self, program, arrays, flushes):
        self.program, self.arrays = program, arrays
        self.runs, self.noise = [reference.run(program, arrays)], reference.Noise(np.random.default_rng(0), flushes)

    def allows(self, at, ours):
        for count in NOISY_RUNS:
            self.runs += [
                reference.run(self.program, self.arrays, self.noise) for _ in range(len(self.runs), count + 1)
            ]
            if is_among(ours, [run[at] for run in self.runs]):
                return True
        return False

    def fault(self, results):
        for at, (name, ours, expected) in enumerate(zip(self.program.outputs, results, self.runs[0])):
            if (ours.dtype, ours.shape) != (expected.dtype, expected.shape) or not self.allows(at, ours):
                return f"value of {name}: {ours!r}\nNumPy has {expected!r}"
        return self.gradient_fault(results[len(self.runs[0]) :]) if "grad" in self.program.transforms else None

    def gradient_fault(self, gradients):
        """Compares with finite differences along a random direction, unless the program has a kink there."""
        rng, step, weights = np.random.default_rng(0), 1e-6, self.program.weights(self.runs[0])
        points, directions = [widened(array) for array in self.arrays], []
        for point in points:
            real, imaginary = rng.normal(size=(2, *point.shape))
            directions.append({"f": real, "c": real + 1j * imaginary}.get(point.dtype.kind, np.zeros_like(point)))

        def totals(distance):
            moved = [x + distance * d if x.dtype.kind in "fc" else x for x, d in zip(points, directions)]
            results = reference.run(self.program, moved, rounds=False)
            terms = [(y * weight).real.ravel() for y, weight in zip(results, weights) if y.dtype.kind in "fc"]
            return np.concatenate([[0], *terms])

        # A saturated float32 may lie across a jump from its float64.
        unrounded = reference.run(self.program, points, rounds=False)
        if not all(np.allclose(a, b, 1e-2, 1e-2, equal_nan=True) for a, b in zip(unrounded, self.runs[0])):
            return None
        below, here, above = map(totals, (-step, 0, step))
        if not np.isfinite(here).all():
            # A result that overflows has no slope.
            return None
        terms = np.concatenate([[0], *((np.conj(g) * d).real.ravel() for g, d in zip(gradients, directions))])
        is_single = any(step.dtype in ("float32", "complex64") for step in self.program.steps)
        size = 1 + np.linalg.norm(terms) + np.linalg.norm(here)
        kink, slope = np.abs(above - 2 * here + below).sum() / step, (above - below).sum() / (2 * step)
        if np.isfinite(terms).all() and abs(terms.sum() - slope) <= (1e-3 if is_single else 1e-6) * size + kink:
            return None
        return f"gradient: a slope of {terms.sum()}, and NumPy has {slope}\n{gradients}"


def fault(program, device):
    """What is wrong with a run on this device, with optimisation or without, if anything is."""
    with np.errstate(all="ignore"):
        expectations = [Expectation(program, case, device != "CPU") for case in program.cases()]
        for noopt in (0, 1) if device == "CPU" else (0,):
            try:
                with Context(DEV=device, NOOPT=noopt):
                    outcomes = run(program, device)
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt):
                    raise
                # Sizes that vary have stated limits.
                if isinstance(error, NotImplementedError) and "variable" in program.transforms:
                    return None
                return f"{type(error).__name__} with NOOPT={noopt}: {traceback.format_exc(-3)}"
            for expectation, results in zip(expectations, outcomes):
                if found := expectation.fault(results):
                    return f"{found}\nwith NOOPT={noopt}"
    return None
