"""The instructions of compiling, which valgrind counts exactly."""

import os
import re

import numpy as np
from rgtensor import Tensor, grad, vmap

from tests.processes import needs_valgrind, run_python


def chain(length):
    def iterate(x):
        for _ in range(length):
            x = x.sin()
        return x

    return [vmap(grad(iterate))(Tensor([1.0, 2.0]))]


def products(length):
    x = y = Tensor(np.ones((3, 3), np.float32))
    for _ in range(length // 4):
        y = (y @ x).tanh()
    return y.gradient(x)


def stack(count):
    tensors = [Tensor([float(number), 1.0]) for number in range(count // 2)]
    return Tensor.stack(*tensors).square().gradient(*tensors)


def writes(count):
    tensors = [Tensor([0.0] * 9) for _ in range(count // 2)]
    for tensor in tensors:
        tensor[2] = 3
    return tensors


GRAPHS, SIZES = (chain, products, stack, writes), (500, 2000)


def compile_each():
    for build, size in ((build, size) for build in GRAPHS for size in SIZES):
        # The counter writes a file at each call of this function.
        os.getppid()
        Tensor.realize(*build(size))
    os.getppid()


@needs_valgrind
def test_compiling_takes_instructions_in_proportion_to_the_graph(tmp_path):
    counter = ["valgrind", "--tool=callgrind", "--dump-before=getppid", f"--callgrind-out-file={tmp_path / 'part'}"]
    # Python's own instructions grow in proportion, and would dilute the rest.
    counter += ["--toggle-collect=*__pyfunction_*"]
    run_python("-c", f"import {__name__} as tests; tests.compile_each()", launcher=counter, RGTENSOR_THREADS="1")
    parts = sorted(tmp_path.glob("part.*"), key=lambda path: int(path.suffix[1:]))[-len(GRAPHS) * len(SIZES) :]
    counts = [int(re.search(r"^totals: (\d+)", part.read_text(), re.MULTILINE)[1]) for part in parts]
    growth = {build.__name__: large / small for build, small, large in zip(GRAPHS, counts[::2], counts[1::2])}
    assert all(3 < factor < 4.5 for factor in growth.values()), growth
