"""Exports random programs, and runs them after a round trip in Python, from Rust and in Chromium.

On the CPU, all must give the bits that `jit` gives. A browser's results are judged as WebGPU's are.
"""

import argparse
import contextlib
import itertools
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
from rgtensor import Context, Tensor, Variable, export, jit, vmap

from tests.exporting import runtimes

from .generating import generate
from .judging import Expectation
from .program import BATCHING, apply, row_by_row, with_gradients
from .shrinking import shrunk

UNDER = [["jit"], ["jit"], ["vmap"], ["scan"], ["variable"]]


def program_of(seed):
    return generate(seed, UNDER[seed % len(UNDER)])


def prepared(program):
    """Its function, what makes tensors of a call's arrays, the calls, and the cases.

    Every third of its arrays is a weight.
    """
    transforms, cases = {*program.transforms}, program.cases()

    def function(*tensors):
        # A program may write its inputs, which an exported one must leave alone.
        return apply(program, [x.clone() for x in tensors], is_traced=True)

    whole = with_gradients(program, function) if "grad" in transforms else function
    if not BATCHING & transforms:
        weights = {at: Tensor(array) for at, array in enumerate(cases[0]) if (at + program.seed) % 3 == 0}
        cases = [[cases[0][at] if at in weights else array for at, array in enumerate(case)] for case in cases]
        calls = [[array for at, array in enumerate(case) if at not in weights] for case in cases]

        def with_weights(*tensors):
            given = iter(tensors)
            return whole(*(weights[at] if at in weights else next(given) for at in range(len(cases[0]))))

        return with_weights, lambda call: [Tensor(array) for array in call], calls, cases

    def given(call):
        count = Variable("n", 1, 4).bind(len(call[0])) if "variable" in transforms else len(call[0])
        return [Tensor(np.concatenate([array] * 4))[:count] for array in call]

    batched = row_by_row(whole) if "scan" in transforms else vmap(whole)
    return batched, given, [[np.stack(arrays) for arrays in zip(*cases)]], cases


def difference(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        for a, b in zip(ours, theirs, strict=True):
            if (a.dtype, a.shape) != (b.dtype, b.shape) or not np.array_equal(
                a, b, equal_nan=a.dtype.kind not in "biu"
            ):
                return f"{a!r}\ndirectly it is {b!r}"
    return None


def fault(program, folder, rust=None, browser=None):
    try:
        with np.errstate(all="ignore"), Context(DEV="CPU"):
            function, given, calls, cases = prepared(program)
            try:
                direct = [[y.numpy() for y in jit(function)(*given(call))] for call in calls]
            except NotImplementedError:
                # Sizes that vary have stated limits.
                if "variable" in program.transforms:
                    return None
                raise
            # One whose batch varies is exported at another size than it is run at.
            exported = export(
                function, *given([x[:1] for x in calls[0]] if "variable" in program.transforms else calls[0])
            )
            places = {"Python": runtimes.after_a_round_trip, "Rust": rust}
            for name, place in places.items():
                if place and (found := difference(place(exported, calls, folder), direct)):
                    return f"in {name}: {found}"
            outcomes = {"the CPU": direct} | ({"Chromium": browser(exported, calls, folder)} if browser else {})
            for name, results in outcomes.items():
                if BATCHING & {*program.transforms}:
                    results = [[array[at, ...] for array in results[0]] for at in range(len(cases))]
                for case, own in zip(cases, results, strict=True):
                    if found := Expectation(program, case, name == "Chromium").fault(own):
                        return f"in {name}: {found}"
    except Exception as error:
        return f"{type(error).__name__}: {traceback.format_exc(-3)}"
    return None


def has_doubles(program):
    """A browser emulates them, and SwiftShader may take minutes to compile that."""
    dtypes = {*(step.dtype for step in program.steps), *(array.dtype.name for array in program.inputs.values())}
    return bool(dtypes & {"float64", "complex128"})


def failures(programs, *where):
    for program in programs:
        if fault(program, *where):
            yield "\n".join(map(str, shrunk(program, lambda smaller: fault(smaller, *where))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.exports", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--rust", action="store_true")
    parser.add_argument("--chromium", action="store_true")
    parser.add_argument("--no-doubles", action="store_true", help=has_doubles.__doc__)
    options, count = parser.parse_args(), 0
    programs = map(program_of, itertools.count(options.first))
    programs = itertools.filterfalse(has_doubles, programs) if options.no_doubles else programs
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder := root / "program").mkdir()
        rust = options.rust and stack.enter_context(contextlib.closing(runtimes.Rust()))
        browser = options.chromium and stack.enter_context(runtimes.chromium(root))
        for text in failures(itertools.islice(programs, options.count), folder, rust, browser):
            count += 1
            print(text, end="\n\n", flush=True)
    print(f"{count} of {options.count} programs failed")
    sys.exit(count > 0)
