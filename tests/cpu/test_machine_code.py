"""The code that is generated for kernels, against the interpreter that is its reference."""

import hashlib

import numpy as np
import pytest
from rgtensor import Tensor

from tests.processes import run_python

UNARY = "exp exp2 expm1 log log2 log1p sin cos tan atan tanh sigmoid erf sqrt rsqrt floor round abs"
BINARY = "add sub mul div pow maximum __floordiv__ __mod__ fmod __lt__"
DTYPES = "float32 float64 float16 bfloat16 int8 uint8 int16 int32 uint32 int64 uint64 bool"


def results():
    rng = np.random.default_rng(0)
    ordinary = rng.normal(size=(37, 67)) * 10.0 ** rng.integers(-3, 3, (37, 67))
    rare = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 1e-42, 1e-310, 3e9, -1e30, 1e300], ordinary.shape)
    for kind, array in [("ordinary", ordinary), ("rare", np.where(rng.random(rare.shape) < 0.2, rare, ordinary))]:
        for dtype in DTYPES.split():
            x = Tensor(array).cast(dtype).realize()
            y = x.flip(0).T.contiguous().realize().T
            yield from ((f"{kind} {dtype} to {other}", x.cast(other)) for other in DTYPES.split())
            if dtype != "bool":
                yield from ((f"{kind} {dtype} {name}", getattr(x, name)(y)) for name in BINARY.split())
            if "float" in dtype:
                yield from ((f"{kind} {dtype} {name}", getattr(x, name)()) for name in UNARY.split())


def print_digests():
    for name, result in results():
        array = (result.float() if result.dtype.name == "bfloat16" else result).numpy()
        # Nothing promises a NaN's sign or payload.
        array = np.where(np.isnan(array), np.nan, array) if array.dtype.kind == "f" else array
        print(name, hashlib.sha256(array.tobytes()).hexdigest())


def test_each_element_has_the_bits_that_the_interpreter_gives():
    script = f"import {__name__} as tests; tests.print_digests()"
    interpreted, compiled = (run_python("-c", script, RGTENSOR_MACHINE_CODE=name) for name in ("none", "all"))
    assert compiled.count("\n") > 500
    assert compiled.splitlines() == interpreted.splitlines()


@pytest.mark.parametrize("first", [0, 200])
def test_random_programs_agree_with_numpy_when_every_kernel_is_compiled(first):
    run_python("-m", "tests.fuzz", "CPU", str(first), "200", RGTENSOR_MACHINE_CODE="all")
