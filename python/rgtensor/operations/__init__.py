"""The operations that `Tensor` and `UOp` share, a family to a file.

Each family is a subclass of those that it is composed from, and `Operations` has them all. A primitive returns an
object of the class that it was called on, so every operation is written once.
"""

from .attention import Attention
from .convolution import Convolution
from .fourier import Fourier
from .hashing import Hashing
from .indexing import Indexing
from .interpolation import Interpolation
from .linalg import LinearAlgebra
from .losses import Losses
from .pooling import Pooling
from .rearranging import Rearranging
from .shorthands import CastShorthands


class Operations(
    Attention,
    Convolution,
    Pooling,
    Losses,
    LinearAlgebra,
    Fourier,
    Hashing,
    Indexing,
    Interpolation,
    Rearranging,
    CastShorthands,
):
    pass
