"""NumPy's `lib`, as far as it is about arrays."""

from numpy.lib import NumpyVersion, array_utils

from .. import emath as scimath
from . import stride_tricks

__all__ = ["NumpyVersion", "array_utils", "scimath", "stride_tricks"]
