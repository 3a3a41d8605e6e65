"""Whole matrices of derivatives, a row for each element of the result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..tensor import Tensor
from . import trees
from .batching import vmap
from .differentiation import of_chosen_arguments, vjp


def jacobian(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the derivative of each of `fun`'s real results by each argument at `argnums`. Each has the
    result's axes and then the argument's. With `has_aux` it gives `(derivatives, aux)`.

    >>> jacobian(lambda x: x * x.sum())(Tensor([1.0, 2.0])).tolist()
    [[4.0, 1.0], [2.0, 5.0]]
    """

    @functools.wraps(fun, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        of_chosen, chosen = of_chosen_arguments("jacobian", fun, argnums, args, kwargs)
        value, pull, *aux = vjp(of_chosen, *chosen, has_aux=has_aux)
        results, structure = trees.flatten(value)
        if wrong := [result for result in results if not result.is_floating_point()]:
            raise TypeError(f"jacobian: the function must return real floats, not {wrong[0]!r}; use vjp")

        def derivatives(at: int, result: Tensor) -> Any:
            def row(seed: Tensor) -> Any:
                seeds = [seed if number == at else other.const_like(0) for number, other in enumerate(results)]
                return pull(trees.rebuild(structure, iter(seeds)))

            count = result.numel()
            rows, nesting = trees.flatten(
                vmap(row)(Tensor.eye(count, dtype=result.dtype)._reshape((count, *result.shape)))
            )
            each = trees.rebuild(nesting, (block._replace_axes(0, 1, result.shape) for block in rows))
            return each[0] if isinstance(argnums, int) else each

        found = trees.with_parts(structure, (derivatives(at, result) for at, result in enumerate(results)))
        return (found, *aux) if has_aux else found

    return differentiated


def hessian(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The `jacobian` of the `jacobian`.

    >>> hessian(lambda x: x[0] * x[1] ** 2)(Tensor([1.0, 3.0])).tolist()
    [[0.0, 6.0], [6.0, 2.0]]
    """
    return jacobian(jacobian(fun, argnums, has_aux), argnums, has_aux)
