"""The factorisations that the CPU hands to a library. Other devices compose them from loops."""

from typing import Any

from ...dtype import dtypes


def serves(matrix: Any) -> bool:
    return bool(matrix._may_use_libraries()) and not any(size == 0 for size in matrix.shape)


def call(routine: str, count: int, *sources: Any) -> list[Any]:
    """The routine's first `count` results, in the sources' precision. As in NumPy, the work is in double precision."""
    is_single = sources[0].dtype in (dtypes.float32, dtypes.complex64)
    first, *others = (x._to(dtypes.complex128 if dtypes.is_complex(x.dtype) else dtypes.float64) for x in sources)
    node = first._apply("library", routine, *others)
    results = [node._apply("result", at) for at in range(count)]
    return [
        x._to(dtypes.complex64 if dtypes.is_complex(x.dtype) else dtypes.float32) if is_single else x for x in results
    ]
