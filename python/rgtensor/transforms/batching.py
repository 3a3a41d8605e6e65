"""`vmap`: a function of one example, applied to many in the same kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .. import _native
from ..dtype import dtypes
from ..operations.arguments import resolve_axis
from ..tensor import Tensor
from ..uop.node import UOp
from . import trees
from .bodies import trace_body


def _moved(x: UOp, source: int, destination: int) -> UOp:
    return x._move_axis(resolve_axis("vmap", source, x.shape), resolve_axis("vmap", destination, x.shape))


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `f` along an axis of its arguments, and stacks the results.

    `in_axes` and `out_axes` are an axis, or are nested like the positional arguments and the results. `None` marks what
    is the same for every example. Keyword arguments are mapped along axis 0. Each example has its own random numbers.

    >>> vmap(lambda row, w: (row * w).sum(), in_axes=(0, None))(Tensor([[1, 2], [3, 4]]), Tensor([10, 1])).tolist()
    [12, 34]
    """

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves: list[Any] = []
        structure = trees.take_apart((args, kwargs), leaves)
        axes = trees.spread_over(structure, (in_axes, 0), "vmap's in_axes")
        arguments = [trees.as_tensor(leaf) for leaf in leaves]
        arrays = {at: _moved(arguments[at].uop, axis, 0) for at, axis in enumerate(axes) if axis is not None}
        if len(sizes := dict.fromkeys(array.shape[0] for array in arrays.values())) != 1:
            raise ValueError(f"vmap: the mapped axes must have one size, and their sizes are {list(sizes)}")
        (size,), rows = sizes, {at: _native.placeholder(array, 1) for at, array in arrays.items()}
        structures = []

        def apply() -> list[UOp]:
            examples = (Tensor(rows.get(at, argument)) for at, argument in enumerate(arguments))
            own_args, own_kwargs = trees.rebuild(structure, examples)
            results, result_structure = trees.flatten(f(*own_args, **own_kwargs))
            structures.append(result_structure)
            return [result.uop for result in results]

        body = trace_body(apply)
        inputs = [(rows[at], array) for at, array in arrays.items()]
        if body.counter is not None:
            inputs.append((body.counter, UOp._positions(size)._to(dtypes.uint64) * body.draws))
        results, leaves_that_vary = [], {row for row, _ in inputs}
        batched = _native.batch(body.roots, inputs, size)
        for root, stacked, axis in zip(body.roots, batched, trees.spread_over(structures[0], out_axes, "out_axes")):
            if axis is None and not leaves_that_vary.isdisjoint(root.toposort()):
                raise ValueError("vmap: out_axes is None for a result that differs between examples")
            results.append(Tensor(root if axis is None else _moved(stacked, 0, axis)))
        return trees.rebuild(structures[0], iter(results))

    return mapped
