"""ATen's operators as `Tensor` code, with a file for each family. `table` says how one is declared."""

from . import (  # noqa: F401
    creation,
    indexing,
    layers,
    movement,
    numbers,
    pointwise,
    products,
    reductions,
    resampling,
)
from .table import lookup as lookup
