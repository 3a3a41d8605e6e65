"""ATen's operators as `Tensor` code, with a file for each family. `table` says how one is declared."""

from . import (  # noqa: F401
    attention,
    convolution,
    creation,
    elementwise,
    embedding,
    indexing,
    movement,
    norms,
    numbers,
    ordering,
    products,
    reductions,
    resampling,
    signals,
)
from .table import lookup as lookup
