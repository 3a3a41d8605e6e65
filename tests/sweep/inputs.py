"""Turns a case's ordinary inputs into edge inputs of the same shapes."""

import math

import ml_dtypes
import numpy as np

FLOATS = [np.dtype(kind) for kind in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
INTEGERS = [np.dtype(kind) for kind in (np.int8, np.uint8, np.int32, np.int64)]
KINKS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 3.0, -3.0, 6.0]


def _sprinkled(rng, x, choices):
    return np.where(rng.random(x.shape) < max(0.15, 1 / (x.size + 1)), rng.choice(choices, x.shape), x)


def _reach(dtype, power):
    """A power of the greatest number. float64 has nothing wider to check it, so it keeps to float32's range."""
    return min(float(ml_dtypes.finfo(dtype).max), 3e38) ** power


# Each takes the generator, an ordinary array and the dtype.
PALETTES = {
    "ordinary": lambda rng, x, _: x,
    "kinks": lambda rng, x, _: rng.choice(KINKS, x.shape),
    "zeros": lambda rng, x, _: _sprinkled(rng, x, [0.0, 0.0, -0.0]),
    "equal": lambda rng, x, _: np.full_like(x, rng.choice([0.0, 1.0, 0.3])),
    "tens": lambda rng, x, _: x * 30,
    "squares overflow": lambda rng, x, dtype: x * _reach(dtype, 0.55),
    "squares vanish": lambda rng, x, dtype: x * _reach(dtype, -0.6),
    "greatest": lambda rng, x, dtype: _sprinkled(
        rng, x, rng.uniform(0.6, 0.9, 64) * np.tile([1, -1], 32) * _reach(dtype, 1)
    ),
    "infinite": lambda rng, x, _: _sprinkled(rng, x, [math.inf, -math.inf]),
    "nan": lambda rng, x, _: _sprinkled(rng, x, [math.nan]),
}


def _integers(rng, x, dtype, palette):
    small = np.rint(x * 3) if dtype.kind == "i" else np.rint(abs(x) * 3)
    if palette in ("squares overflow", "greatest"):
        # Large, and close together.
        return (small.astype(np.int64) + min(np.iinfo(dtype).max - 30, 2**40)).astype(dtype)
    return (_sprinkled(rng, small, [0, 1]) if palette == "zeros" else small).astype(dtype)


def edge_arrays(rng, ordinary, dtype, palette):
    """One of the real inputs has this palette, and each other one has it or is ordinary. Indices and masks stay."""
    inexact = [at for at, x in enumerate(ordinary) if x.dtype.kind in "fc"]
    chosen = rng.choice(inexact) if inexact else None

    def real(x, own):
        if dtype in INTEGERS:
            return _integers(rng, x, dtype, own)
        # Jitter gives a float64 more digits than a float32 has.
        x = x.astype(np.float64) * rng.uniform(0.999, 1, x.shape)
        return np.asarray(PALETTES[own](rng, x, dtype)).astype(dtype)

    def changed(at, x):
        own = palette if at == chosen or rng.random() < 0.5 else "ordinary"
        if x.dtype.kind == "c":
            z = np.empty(x.shape, np.result_type(dtype, np.complex64))
            z.real, z.imag = real(x.real, own), real(x.imag, own)
            return z
        return real(x, own) if at in inexact else x

    return [changed(at, x) for at, x in enumerate(ordinary)]
