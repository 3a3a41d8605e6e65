"""The process's place in its stream of random numbers."""

from . import _native
from .dtype import dtypes
from .tensor import Tensor


def get_rng_state() -> Tensor:
    """A key and a count, as two `uint64` on the CPU. They can be saved with a checkpoint.

    >>> state = get_rng_state()
    >>> first = Tensor.rand(2).tolist()
    >>> set_rng_state(state)
    >>> Tensor.rand(2).tolist() == first
    True
    """
    if _native.is_tracing():
        raise RuntimeError("get_rng_state: call it outside jit, vmap and loops")
    return Tensor([word.arg for word in _native.draw(0)], "CPU", dtypes.uint64)


def set_rng_state(state: Tensor) -> None:
    """Goes on from where `get_rng_state` was called."""
    if not isinstance(state, Tensor) or (state.shape, state.dtype) != ((2,), dtypes.uint64):
        raise ValueError(f"set_rng_state: expected what get_rng_state gave, not {state!r}")
    key, count = state.tolist()
    _native.seed(key)
    # A draw counts in signed numbers.
    for part in (count >> 2,) * 4 + (count & 3,):
        _native.draw(part)
