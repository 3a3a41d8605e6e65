"""Derivatives of functions. They leave `grad` on every tensor alone, and can be differentiated again."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Any

from .. import _native
from ..helpers.settings import SettingsBlock, keeps_history
from ..tensor import Tensor
from ..uop.node import UOp
from . import trees

is_differentiating = contextvars.ContextVar("is_differentiating", default=False)


def no_grad() -> Any:
    """A `with` block or decorator in which the tensors that this thread or asyncio task computes have no history.

    >>> weight = Tensor([1.0], requires_grad=True)
    >>> with no_grad():
    ...     (weight * 2).requires_grad
    False
    """
    return SettingsBlock({keeps_history: False})


class _Call:
    """One call of a function, as a graph from its primals to its outputs."""

    def __init__(self, name: str, f: Callable[..., Any], primals: Sequence[Any], has_aux: bool) -> None:
        self.inputs: list[UOp] = []
        tensors, self.input_structure = trees.flatten(tuple(primals))
        made: list[Tensor] = []
        try:
            with SettingsBlock({keeps_history: True, is_differentiating: True}):
                for tensor in tensors:
                    copy, node = _native.watched(tensor) if tensor._is_inexact() else (tensor._new(), tensor.uop)
                    made.append(copy)
                    self.inputs.append(node)
                result = f(*trees.rebuild(self.input_structure, iter(made)))
                if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                    raise TypeError(f"{name}: with has_aux the function must return a pair (value, aux)")
                outputs, self.output_structure = trees.flatten(result[0] if has_aux else result)
                extras, extra_structure = trees.flatten(result[1] if has_aux else None, trees.is_array)
                made += outputs + extras
                self.outputs = [output.uop for output in outputs]
        finally:
            _native.release([node for node in self.inputs if node._is_inexact()], made)
        self.value = trees.rebuild(self.output_structure, map(Tensor, self.outputs))
        self.aux = (trees.rebuild(extra_structure, map(Tensor, extras)),) if has_aux else ()

    def pull(self, cotangents: Sequence[UOp]) -> list[UOp]:
        return _pull(self.outputs, cotangents, self.inputs)


def _pull(roots: Sequence[UOp], seeds: Sequence[UOp], targets: Sequence[UOp]) -> list[UOp]:
    """Integers and bools neither give nor get a gradient."""
    pairs = [(root, seed) for root, seed in zip(roots, seeds) if root._is_inexact()]
    found = iter(_native.pullback(pairs, [target for target in targets if target._is_inexact()]))
    return [(next(found) if node._is_inexact() else node.const_like(0)).to(node.device) for node in targets]


def _matching(name: str, nodes: Sequence[UOp], structure: trees.Structure, given: Any) -> list[UOp]:
    """The tangents or cotangents of these nodes. What is given for an integer is ignored."""
    items = trees.spread_over(structure, given, name)
    matched = []
    for node, item in zip(nodes, items):
        if not node._is_inexact():
            matched.append(node)
            continue
        if not trees.is_numeric(item):
            raise TypeError(f"{name}: expected tensors nested as {trees.describe(structure)}, and found {item!r}")
        if (tensor := trees.as_tensor(item)).shape != node.shape:
            raise ValueError(f"{name}: one has shape {tensor.shape}, and its value has {node.shape}")
        matched.append(tensor.uop.cast(node.dtype).to(node.device))
    return matched


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and a function from a cotangent of that to one for each primal.

    With `has_aux`, `f` returns a pair whose second part is not differentiated, and is returned last.

    >>> y, pull = vjp(lambda x: x * x, Tensor([1.0, 2.0]))
    >>> pull(Tensor([1.0, 10.0]))[0].tolist()
    [2.0, 40.0]
    """
    call = _Call("vjp", f, primals, has_aux)

    def pull(cotangent: Any) -> Any:
        seeds = _matching("vjp's cotangents", call.outputs, call.output_structure, cotangent)
        return trees.rebuild(call.input_structure, map(Tensor, call.pull(seeds)))

    return call.value, pull, *call.aux


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`f(*primals)`, and its derivative in the direction of the tangents.

    >>> y, slope = jvp(lambda x: x * x, [Tensor([1.0, 2.0])], [Tensor([1.0, 10.0])])
    >>> slope.tolist()
    [2.0, 40.0]
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp: primals and tangents must be tuples or lists, with an item for each argument")
    call = _Call("jvp", f, primals, has_aux)
    directions = _matching("jvp's tangents", call.inputs, call.input_structure, tangents)
    # The pullback is linear in its cotangents, so its own pullback is the derivative. Their values do not matter.
    cotangents = [output.const_like(0)._identified(output.device, output.axis) for output in call.outputs]
    slopes = _pull(call.pull(cotangents), directions, cotangents)
    return call.value, trees.rebuild(call.output_structure, map(Tensor, slopes)), *call.aux


def of_chosen_arguments(
    name: str, f: Callable[..., Any], argnums: int | Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], list[Any]]:
    """`f` as a function of just the arguments at `argnums`, and those arguments."""
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    chosen = [number % len(args) for number in numbers if -len(args) <= number < len(args)]
    if len(set(chosen)) != len(numbers):
        raise ValueError(f"{name}: argnums={argnums} does not name distinct arguments among {len(args)}")
    for at in chosen:
        if not trees.flatten(args[at])[0]:
            raise TypeError(
                f"{name}: argument {at} is a {type(args[at]).__name__} with no tensors in tuples, lists, dicts or "
                "dataclasses; for a model, use backward()"
            )

    def of_chosen(*values: Any) -> Any:
        replaced = dict(zip(chosen, values))
        return f(*(replaced.get(at, arg) for at, arg in enumerate(args)), **kwargs)

    return of_chosen, [args[at] for at in chosen]


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives `f`'s value, a real scalar, and its gradient for the arguments at `argnums`.

    >>> value, gradient = value_and_grad(lambda p: (p["w"] ** 2).sum())({"w": Tensor([1.0, 2.0])})
    >>> value.item(), gradient["w"].tolist()
    (5.0, [2.0, 4.0])
    """

    @functools.wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        call = _Call("grad", *of_chosen_arguments("grad", f, argnums, args, kwargs), has_aux)
        if not trees.is_array(call.value) or call.outputs[0].ndim or not call.outputs[0].is_floating_point():
            found = repr(Tensor(call.outputs[0])) if trees.is_array(call.value) else type(call.value).__name__
            raise TypeError(f"grad: the function must return a float with no axes, not {found}; sum it, or use vjp")
        gradients = trees.rebuild(call.input_structure, map(Tensor, call.pull([call.outputs[0].const_like(1)])))
        value = (call.value, *call.aux) if has_aux else call.value
        return value, gradients[0] if isinstance(argnums, int) else gradients

    return differentiated


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """As `value_and_grad`, without the value. With `has_aux` it gives `(gradient, aux)`.

    >>> grad(grad(lambda x: x**3))(2.0).item()
    12.0
    """
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return differentiated


def function(
    fxn: Callable[..., Any] | None = None,
    *,
    precompile: bool = False,
    precompile_backward: bool = False,
    allow_implicit: bool = False,
    grad_fxn: Callable[[UOp, UOp], Sequence[UOp | None]] | None = None,
) -> Any:
    """tinygrad's decorator. Plans are cached anyway, so of its options only `grad_fxn` has an effect.

    `grad_fxn(gradient, call)` gives a gradient for each tensor in the arguments. `call.src[1:]` are their values.

    >>> @function(grad_fxn=lambda gradient, call: (gradient,))
    ... def straight_through(x):
    ...     return x.round()
    >>> grad(lambda x: straight_through(x) * 3)(0.25).item()
    3.0
    """
    if fxn is None:
        return functools.partial(function, grad_fxn=grad_fxn)
    if grad_fxn is None:
        return fxn

    def rule(gradient: UOp, value: UOp, *inputs: UOp) -> Sequence[UOp | None]:
        return grad_fxn(gradient, value._with_gradient(rule, *inputs))

    @functools.wraps(fxn, updated=())
    def with_rule(*args: Any, **kwargs: Any) -> Tensor:
        inputs = dict.fromkeys(tensor.uop for _, tensor in trees.members((args, kwargs), "", Tensor))
        if not isinstance(result := fxn(*args, **kwargs), Tensor):
            raise TypeError(f"function: with grad_fxn it must return one tensor, not {type(result).__name__}")
        return result._with_gradient(rule, *inputs)

    return with_rule
