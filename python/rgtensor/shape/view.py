"""The strided, masked views that the compiler folds movement into.

>>> View.create((2, 3)).permute((1, 0)).pad(((1, 0), (0, 0)))
View(shape=(4, 2), strides=(1, 3), offset=-1, mask=((1, 4), (0, 2)), contiguous=False)
>>> View.create((2, 3)).permute((1, 0)).reshape((6,)) is None
True
"""

from .._native import View, merge_dims

__all__ = ["View", "merge_dims"]
