"""Loads damaged programs. Changed bytes must be noticed. A changed graph with the right checksum may load, and is then
run; nothing may panic, crash or hang."""

import argparse
import contextlib
import copy
import json
import random
import resource
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
from rgtensor import Context, Program, export

from tests.exporting import cases, runtimes

from .damage import places
from .exports import prepared, program_of

REFUSALS = (ValueError, TypeError, IndexError, OverflowError, NotImplementedError, MemoryError)
JUNK = [0, 1, 2, 3, -1, 7, 64, 65, 2**31, 2**32, 2**56, 2**62, 2**63 - 1, -(2**63), 2**64 - 1, None, True, [], [[]], {}]
JUNK += ["", "bool", "uint8", "int64", "float16", "complex128", "add", "max", "neg", "svd", "where", "gather", 0.5]
JUNK += [[[1, [0]]], [[2, [0, 0]], [-3, []]], [[1, [[[[1, [0]]], 0]]]], [0, 0], [1, 0], {"result": 0}]
# Beyond this, a program is only loaded, since its own work may take any time.
MAX_NUMBER_TO_RUN = 1 << 16


def read(path):
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


def write(path, header, data):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def rewrite(path, change):
    """Changes the stored program in place, and gives it the right checksum."""
    header, data = read(path)
    change(program := json.loads(header["__metadata__"]["program"]))
    text = json.dumps(program)
    header["__metadata__"] |= {"program": text, "program_crc32": f"{zlib.crc32(text.encode()):08x}"}
    write(path, header, data)


def mutate(program, rng, written):
    # A loop whose condition is changed may rightly never end.
    for holder, key in places(program):
        if key == "trips":
            holder[key] = min(holder[key], 100)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        # Most changes are to the nodes' numbers and names, since those get past the parser.
        is_gentle = rng.random() < 0.8
        everywhere = list(places(program.get("graphs", program) if is_gentle else program))
        everywhere = [(each, at) for each, at in everywhere if not is_gentle or type(each[at]) in (int, str, bool)]
        if not everywhere:
            return
        (holder, key), (other, other_key) = rng.choice(everywhere), rng.choice(everywhere)
        if (kind := rng.random()) < 0.1 and not is_gentle:
            del holder[key]
            continue
        alike = [each[at] for each, at in everywhere if type(each[at]) is type(holder[key])]
        near = holder[key] + rng.choice([-1, 1]) if type(holder[key]) is int else other[other_key]
        holder[key] = copy.deepcopy(rng.choice(alike) if kind < 0.5 else near if kind < 0.7 else rng.choice(JUNK))
        written += [each[at] for each, at in places([holder[key]]) if type(each[at]) is int]


def check_bytes(path, rng):
    whole = path.read_bytes()
    at = rng.randrange(len(whole))
    flipped = whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]
    path.write_bytes(rng.choice([flipped, flipped, whole[:at], whole[:at] + whole[at + 1 :], whole + b"\0"]))
    try:
        Program.load(path)
    except (ValueError, TypeError) as error:
        assert str(path) in str(error), error
        return "noticed"
    raise AssertionError(f"a change at byte {at} went unnoticed")


def check_graph(path, rng, calls, rust):
    written = []
    rewrite(path, lambda program: mutate(program, rng, written))
    calls = calls if max(map(abs, written), default=0) <= MAX_NUMBER_TO_RUN else []
    if rust:
        with contextlib.suppress(ValueError):
            rust.run_file(path, calls)
    try:
        program = Program.load(path)
        for call in calls:
            program(*call)
    except REFUSALS:
        return "refused"
    return "accepted"


def subject(seed):
    if seed % 4 == 0:
        return cases.OWN[seed // 4 % len(cases.OWN)]()[:2]
    function, given, calls, _ = prepared(program_of(seed))
    return export(function, *given(calls[0])), calls


def outcomes(seeds, folder, rust=None, tries=20):
    path = folder / "program.safetensors"
    for seed in seeds:
        with np.errstate(all="ignore"), Context(DEV="CPU"):
            try:
                program, calls = subject(seed)
                program.save(path)
            except NotImplementedError:
                continue
            whole, rng = path.read_bytes(), random.Random(seed)
            for number in range(tries):
                path.write_bytes(whole)
                try:
                    yield check_bytes(path, rng) if number % 4 == 0 else check_graph(path, rng, calls[:1], rust)
                except (AssertionError, RuntimeError) as error:
                    yield f"seed {seed}, try {number}: {error!r}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.program_files", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="of programs, each of which is damaged in 20 ways")
    parser.add_argument("--rust", action="store_true", help="also loads them in a debug build")
    options = parser.parse_args()
    rust, counts = options.rust and runtimes.Rust(), dict.fromkeys(["noticed", "refused", "accepted"], 0)
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    with tempfile.TemporaryDirectory() as folder:
        for outcome in outcomes(range(options.first, options.first + options.count), Path(folder), rust):
            counts[outcome] = counts.get(outcome, 0) + 1
    print(json.dumps(counts, indent=1))
    sys.exit(len(counts) > 3)
