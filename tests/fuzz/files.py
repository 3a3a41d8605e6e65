"""Loads damaged files, under caps on memory and time. Each must give an ordinary error that names it, or else load
with the values of the format's own reader, if that loads it too."""

import argparse
import collections
import contextlib
import functools
import importlib
import json
import multiprocessing
import os
import random
import re
import resource
import signal
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from rgtensor import Context, Tensor, dtypes
from rgtensor.dtype import to_numpy_dtype

from . import damage
from .file_formats import FORMATS, TooLarge

REFUSALS = (ValueError, TypeError, IndexError, NotImplementedError, FileNotFoundError)
ALLOWED = ("refused", "equal", "loaded", "too large")
# For each file. The memory is beyond what the process has already.
MAX_BYTES, MAX_PROCESSOR_SECONDS, MAX_SECONDS = 256 << 20, 5, 120
# A view that repeats its elements may rightly be of any size.
MAX_ELEMENTS = 1 << 20
VALID_FILES = 40


@functools.cache
def valid(form, number):
    """The name to load, and each file's bytes."""
    with tempfile.TemporaryDirectory() as folder:
        name = form.write(Path(folder), random.Random(number)).relative_to(folder)
        return name, {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}


def write_damaged(form, seed, folder):
    (name, files), rng = valid(form, seed % VALID_FILES), random.Random(seed)
    victim, change = rng.choice(list(files)), damage.of_bytes if rng.random() < 0.25 else form.damage
    for path in folder.iterdir():
        path.unlink()
    for each, data in files.items():
        (folder / each).write_bytes(change(data, rng) if each == victim and seed >= VALID_FILES else data)
    return folder / name


def read(value):
    """With an array for each tensor, ours or PyTorch's."""
    if isinstance(value, dict):
        # A key may have become NaN, which equals nothing.
        return {key if key == key else "NaN": read(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [read(each) for each in value]
    if hasattr(value, "numel") and value.numel() > MAX_ELEMENTS:
        raise TooLarge
    if hasattr(value, "resolve_conj"):
        dtype, value = to_numpy_dtype(getattr(dtypes, str(value.dtype)[6:])), value.detach().resolve_conj()
        return (value.float() if dtype.name == "bfloat16" else value).numpy().astype(dtype)
    if not isinstance(value, Tensor):
        return value
    array = value.numpy()
    assert array.dtype != bool or not array.tobytes().strip(b"\0\1"), "a bool is neither 0 nor 1"
    return array


def is_same(ours, theirs, tolerance):
    if isinstance(theirs, dict):
        return (
            isinstance(ours, dict)
            and ours.keys() == theirs.keys()
            and all(is_same(ours[key], theirs[key], tolerance) for key in ours)
        )
    if isinstance(theirs, list):
        return (
            isinstance(ours, list)
            and len(ours) == len(theirs)
            and all(is_same(*pair, tolerance) for pair in zip(ours, theirs))
        )
    if not isinstance(theirs, np.ndarray):
        # Classes, dtypes and storages are not meant to be the reference's.
        return not isinstance(theirs, str | bytes | int | float | None) or repr(ours) == repr(theirs)
    if not isinstance(ours, np.ndarray) or (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    if ours.tobytes() == theirs.tobytes() or np.array_equal(ours, theirs):
        return True
    return ours.dtype.kind not in "biu" and np.allclose(
        ours.astype("D"), theirs.astype("D"), tolerance, tolerance, True
    )


def judge(form, path, provisionally):
    """`provisionally` is told the outcome that holds if this process ends."""
    try:
        ours = read(form.load(path))
    except TooLarge:
        return "too large"
    except Exception as error:
        is_clear = isinstance(error, REFUSALS) and str(path.parent) in str(error) and "internal error" not in str(error)
        return "refused" if is_clear else f"{type(error).__name__}: {error}"
    provisionally("loaded")
    try:
        theirs = read(form.reference(path))
    except Exception:
        return "loaded"
    return "equal" if is_same(ours, theirs, 1e-4 if "onnx" in form.needs else 0) else "other values than the reference"


def work(form, seeds, folder, pipe):
    warnings.simplefilter("ignore")
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + MAX_BYTES,) * 2)
    with Context(DEV="CPU"):
        for seed in seeds:
            pipe.send((seed, "a crash, or more time than the cap"))
            signal.setitimer(signal.ITIMER_PROF, MAX_PROCESSOR_SECONDS)
            signal.alarm(MAX_SECONDS)
            path = write_damaged(form, seed, folder)
            pipe.send((seed, judge(form, path, lambda outcome, seed=seed: pipe.send((seed, outcome)))))


def outcomes(form, seeds, folder):
    """By seed. A child process does the work, and another goes on where one has ended."""
    for name in form.needs:
        importlib.import_module(name)
    for seed in seeds[:VALID_FILES]:
        valid(form, seed % VALID_FILES)
    found = {}
    while left := seeds[len(found) :]:
        reader, writer = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=work, args=(form, left[:2000], folder, writer))
        child.start()
        writer.close()
        with reader, contextlib.suppress(EOFError):
            while True:
                found.update([reader.recv()])
        child.join()
        assert left[0] in found, "the child process could not start"
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.files", description=__doc__)
    parser.add_argument("format", help=f"all, or some of {','.join(FORMATS)}")
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help=f"of files. The seeds below {VALID_FILES} leave theirs whole")
    parser.add_argument("--keep", type=Path, help="a new folder, which is left with the last seed's files")
    options = parser.parse_args()
    if options.keep and options.format not in FORMATS:
        parser.error("--keep takes one format")
    # Each thread's stack counts against the cap.
    os.environ.setdefault("RGTENSOR_THREADS", "2")
    has_failed = False
    for name in FORMATS if options.format == "all" else options.format.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            (folder := options.keep or Path(scratch, "files")).mkdir()
            found = outcomes(FORMATS[name], range(options.first, options.first + options.count), folder)
        faults = collections.defaultdict(list)
        for seed, outcome in found.items():
            if outcome not in ALLOWED or (outcome == "refused" and seed < VALID_FILES):
                faults[re.sub(r"\d+", "N", outcome)[:150]].append(seed)
        print(name, json.dumps(collections.Counter(each if each in ALLOWED else "faults" for each in found.values())))
        for fault, seeds in faults.items():
            print(f"  {len(seeds)} with seeds {seeds[:8]}: {fault}")
        has_failed |= bool(faults)
    sys.exit(has_failed)
