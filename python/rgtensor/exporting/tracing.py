"""Makes a program of a function."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from .. import _native
from ..device import default_device
from ..index_checks import deferred_checks
from ..operations.core import without_libraries
from ..tensor import Tensor
from ..transforms import trees
from ..transforms.differentiation import is_differentiating
from ..transforms.jit.arguments import Snapshot, argument_names, is_size
from ..transforms.jit.closing import paths_to_tensors, recorder
from . import nesting
from .program import Program


def _blank(example: Any) -> Any:
    """A tensor like the example that is no other tensor, since later inputs need not alias as the examples do."""
    if is_size(example):
        return example
    like = trees.as_tensor(example)
    return Tensor.empty(like.shape, dtype=like.dtype, device=like.device, requires_grad=_native.asked_for_grad(like))


class _Export:
    def __init__(self, function: Callable[..., Any], examples: tuple[Any, ...], named: dict[str, Any]) -> None:
        self.function, self.examples = function, (examples, named)
        leaves: list[tuple[str, Any]] = []
        arguments = dict(zip(argument_names(function, len(examples)), examples)) | named
        self.arguments = nesting.tree_of(arguments, "", leaves)
        self.input_names, self.inputs = [path for path, _ in leaves], [_blank(leaf) for _, leaf in leaves]

    def call(self, inputs: list[Any]) -> list[Tensor]:
        """The outputs, and then, if the call can fail, the number of its failure."""
        args, kwargs = nesting.with_leaves(self.examples, iter(inputs))
        snapshot = Snapshot((args, kwargs))
        with deferred_checks() as checks:
            result = self.function(*args, **kwargs)
        if snapshot.has_changed():
            raise ValueError(
                "export: the function changes a list, dict or dataclass that it is given, which a program's caller "
                "would not see; return the new values"
            )
        leaves: list[tuple[str, Any]] = []
        self.result = nesting.tree_of(result, "output" if isinstance(result, tuple | list) else "", leaves)
        self.output_names, self.failures = [path for path, _ in leaves], checks.messages
        outputs = [leaf for _, leaf in leaves] + checks.failure()
        return [trees.as_tensor(output).clone() for output in outputs]

    def add_to(self, exporter: _native.Exporter, recording: _native.Recording) -> None:
        names = self.input_names, self.output_names, self.failures, json.dumps([self.arguments, self.result])
        exporter.add(recording, self.inputs, names, paths_to_tensors(self.function), default_device())


def export(function: Callable[..., Any], /, *examples: Any, **named: Any) -> Program:
    """Traces the function as `jit` does, without running it, for a `Program` that can be saved.

    A size that is a bound `Variable` in an example may vary later. The program has a copy of each tensor that the
    function reaches, and what it writes there lasts from call to call.

    >>> total = Tensor([0.0])
    >>> program = export(lambda x: total.assign(total + x.sum()), Tensor.ones(9)[: Variable("n", 1, 9).bind(2)])
    >>> program([1.0, 2.0]).tolist(), program([3.0]).tolist(), total.tolist()
    ([3.0], [6.0], [0.0])
    """
    if not callable(function):
        raise TypeError(f"export: expected a function, not {type(function).__name__}")
    if any(kind.__module__ == "torch.nn.modules.module" for kind in type(function).__mro__):
        raise TypeError("export: a PyTorch module needs rgtensor.torch.convert first")
    if _native.is_tracing() or is_differentiating.get():
        raise RuntimeError("export: call it outside jit and the transforms")
    job, exporter = _Export(function, examples, named), _native.Exporter()
    with recorder(function, job.call, job.inputs) as record:
        job.add_to(exporter, record())
        if exporter.needs_the_cpu():
            with without_libraries():
                job.add_to(exporter, record())
    return Program(exporter.finish(default_device()))
