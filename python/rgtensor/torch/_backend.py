"""The back end of `torch.compile`, which PyTorch finds by its entry point."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils import _pytree
from torch.utils.checkpoint import CheckpointPolicy

from .. import _native
from ..helpers import Context
from ..index_checks import raise_if_failed
from ..random_state import get_rng_state, set_rng_state
from ..tensor import Tensor
from ..transforms.differentiation import no_grad
from ..transforms.jit.calls import TinyJit
from ._crossing import Taken, axis_order, from_torch, given_back, to_torch, undone
from ._reading import Reader, decompositions, is_view
from .graph import Evaluation, Graph

_OPTIONS = {"device": "CPU", "fallback": False}
# Shorter work is over before it would pay to stop PyTorch's threads, which must then be started again.
_MIN_SECONDS_ALONE = 1e-3
_OMP_PAUSE_SOFT = 1


@functools.cache
def _openmp() -> Any:
    return getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)


def _rest_pytorchs_threads() -> None:
    """OpenMP's threads spin for milliseconds after their work, on the cores that ours need. Ours spin far less."""
    if (pause := _openmp()) is not None:
        pause(_OMP_PAUSE_SOFT)


@contextlib.contextmanager
def _seeded_by_pytorch() -> Iterator[None]:
    """So that `torch.manual_seed` repeats a run, and our own stream is left as it was."""
    state = get_rng_state()
    Tensor.manual_seed(int(torch.randint(1 << 62, ())))
    try:
        yield
    finally:
        set_rng_state(state)


def _in_pytorch(node: torch.fx.Node, device: str) -> Callable[..., Any]:
    def run(*values: Any) -> Any:
        given = _pytree.tree_map_only(Tensor, lambda x: torch.from_dlpack(to_torch(x.clone().realize())), values)
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), dict(zip(node.all_input_nodes, given)).__getitem__)
        result = node.target(*args, **kwargs)
        return _pytree.tree_map_only(torch.Tensor, lambda x: from_torch(x, device).arranged(), result)

    return run


def _evaluate(graph: Graph, stored: Sequence[Any], device: str, orders: Sequence[Any], *values: Any) -> Any:
    """Each result has its axes in the order in which PyTorch expects them to be stored."""
    evaluation = Evaluation(device)
    inputs = [value if order is None else Taken(value, order).arranged() for value, order in zip(values, orders)]
    results = evaluation.run(graph, inputs)
    results = [x if order is None else x.permute(order).to(device).contiguous() for x, order in zip(results, stored)]
    return results, evaluation.checks.summary()


class Compiled:
    """Runs a forward or a backward graph. The views that end it are left to PyTorch, and so alias as they should."""

    def __init__(
        self, module: torch.fx.GraphModule, device: str, falls_back: bool, weights: Sequence[int] = ()
    ) -> None:
        """`weights` are the positions of the inputs that are a module's parameters and buffers."""
        # It takes its arguments as one list. PyTorch's wrappers copy only an instance's attributes.
        self._boxed_call = True
        self.device, self.weights, self.seconds = device, frozenset(weights), _MIN_SECONDS_ALONE
        self.inputs, self.outputs = module.graph.find_nodes(op="placeholder"), module.graph.output_node().args[0]
        needed, self.views = set(module.graph.output_node().all_input_nodes), list[torch.fx.Node]()
        for node in reversed(module.graph.nodes):
            if node in needed and is_view(node):
                self.views.insert(0, node)
                needed.update(node.all_input_nodes)
        self.computed = [n for n in module.graph.nodes if n in needed and n.op != "placeholder" and not is_view(n)]
        examples = [node.meta.get("val") for node in self.computed]
        self.orders = [axis_order(x) if isinstance(x, torch.Tensor) else None for x in examples]

        left: list[str] = []
        reader = Reader(lambda node: self._fall_back(node, left) if falls_back else None)
        self.graph = reader.graph(module, self.computed)
        reader.check("" if falls_back else '. With options={"fallback": True}, PyTorch runs such operators')
        if left:
            warnings.warn(f"rgtensor leaves {', '.join(sorted(set(left)))} to PyTorch", stacklevel=2)
        evaluate = functools.partial(_evaluate, self.graph, self.orders, device)
        self.evaluate = evaluate if self.graph.reads_data else TinyJit(evaluate)

    def _fall_back(self, node: torch.fx.Node, left: list[str]) -> Callable[..., Any] | None:
        if not isinstance(node.target, torch._ops.OpOverload):
            return None
        left.append(str(node.target))
        return _in_pytorch(node, self.device)

    def _results(self, args: list[Any]) -> list[Any]:
        taken = [
            from_torch(x, self.device, at in self.weights) if isinstance(x, torch.Tensor) else (x, None)
            for at, x in enumerate(args)
        ]
        with (
            Context(DEV=self.device),
            no_grad(),
            _seeded_by_pytorch() if self.graph.is_random else contextlib.nullcontext(),
        ):
            results, checks = self.evaluate(tuple(order for _, order in taken), *(value for value, _ in taken))
            if self.graph.reads_data and (tensors := [x for x in results if isinstance(x, Tensor)]):
                Tensor.realize(*tensors)
            raise_if_failed(*checks)
        return results  # type: ignore[no-any-return]

    def __call__(self, args: list[Any]) -> list[Any]:
        if self.seconds >= _MIN_SECONDS_ALONE and self.device == "CPU":
            _rest_pytorchs_threads()
        began = time.perf_counter()
        results, values = self._results(args), dict(zip(self.inputs, args))
        self.seconds = time.perf_counter() - began
        made = iter(given_back([x for x, order in zip(results, self.orders) if order is not None], args))
        args.clear()
        for node, result, order in zip(self.computed, results, self.orders):
            if order is not None:
                result = next(made) if order == sorted(order) else next(made).permute(undone(order))
            values[node] = result
        for node in self.views:
            arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*arguments, **keywords)
        return [values[each] if isinstance(each, torch.fx.Node) else each for each in self.outputs]


def _partition(joint: torch.fx.GraphModule, inputs: Any, **options: Any) -> Any:
    """Our attention's gradient finds each softmax again, so the forward graph need not store its totals."""
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    for node in joint.graph.find_nodes(op="call_function", target=backward):
        node.args = (*node.args[:4], node.args[1], node.args[1], *node.args[6:])
    joint.graph.eliminate_dead_code()
    for node in joint.graph.nodes:
        if "recompute" in node.meta and torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            # A checkpoint keeps what it has drawn, since it could not draw that again.
            parts = [user for user in node.users if isinstance(node.meta["val"], tuple | list)]
            for each in (node, *parts):
                each.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return min_cut_rematerialization_partition(joint, inputs, **options)


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """`mode` tunes PyTorch's own compiler, and has no effect."""
    settings = _OPTIONS | dict(options or {})
    if unknown := settings.keys() - _OPTIONS.keys():
        raise ValueError(f"rgtensor has no option {min(unknown)!r}: it takes {' and '.join(map(repr, _OPTIONS))}")
    device = _native.canonical_device(settings["device"])  # type: ignore[arg-type]

    def forward(graph: torch.fx.GraphModule, _: Any) -> Compiled:
        weights = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        return Compiled(graph, device, bool(settings["fallback"]), weights)

    def backward(graph: torch.fx.GraphModule, _: Any) -> Compiled:
        return Compiled(graph, device, bool(settings["fallback"]))

    compile_both = aot_autograd(
        fw_compiler=forward, bw_compiler=backward, decompositions=decompositions(), partition_fn=_partition
    )
    return compile_both(module, example_inputs)
