"""Trades time for memory in a backward pass."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from .. import _native
from ..helpers.settings import SettingsBlock, is_checkpointed
from ..numpy.arrays import ndarray
from ..tensor import Tensor
from . import trees

P = ParamSpec("P")
R = TypeVar("R")


def _marked(value: Any, is_input: bool) -> tuple[list[Tensor], Any]:
    tensors, structure = trees.flatten(value, lambda leaf: isinstance(leaf, Tensor | ndarray))
    marked = [Tensor(_native.block_edge(tensor, is_input)) for tensor in tensors]
    return marked, trees.rebuild(structure, iter(marked))


def checkpoint(f: Callable[P, R]) -> Callable[P, R]:
    """The function, whose inner values are computed again for a gradient rather than kept. Only its tensor arguments
    and its results stay in memory. Python calls it once, so random numbers and writes to state are not repeated.

    >>> x = Tensor([0.0, 1.0])
    >>> checkpoint(lambda x: (x * x).exp())(x).sum().gradient(x)[0].numpy()
    array([0.    , 5.4366], dtype=float32)
    """

    @functools.wraps(f, updated=())
    def checkpointed(*args: P.args, **kwargs: P.kwargs) -> R:
        inputs, (args, kwargs) = _marked((args, kwargs), is_input=True)
        with SettingsBlock({is_checkpointed: True}):
            results = f(*args, **kwargs)
        if any(map(_native.write_count, inputs)):
            raise RuntimeError("checkpoint: the function writes to an argument; return the new value instead")
        return _marked(results, is_input=False)[1]  # type: ignore[no-any-return]

    return checkpointed
