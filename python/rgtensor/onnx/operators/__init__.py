"""ONNX's operators as `Tensor` code, with a file for each family. `table` says how one is declared."""

from . import (  # noqa: F401
    attention,
    control,
    convolution,
    detection,
    elementwise,
    indexing,
    movement,
    norms,
    packed,
    products,
    quantised,
    random,
    recurrent,
    reductions,
    resampling,
    sequences,
    signals,
    text,
)
from .table import OPERATORS as OPERATORS
