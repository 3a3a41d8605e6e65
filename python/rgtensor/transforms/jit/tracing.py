"""Traces one call of a function, and checks that a replay could repeat all that it did."""

from __future__ import annotations

import copy
import gc
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import _native
from ...numpy.operands import scalars_used
from ...tensor import Tensor
from ...uop.node import UOp
from .. import trees
from .arguments import Call, Snapshot, is_input, is_object
from .arrays import Script, StandIn
from .places import Survey

JitError = RuntimeError


# Gives one of a replay's results, from its tensors, its script's values and the call's objects.
_Maker = Callable[[list[Tensor], list[Any], list[Any]], Any]


@dataclass(slots=True)
class Traced:
    recording: _native.Recording
    guard: _native.Guard
    script: Script
    results: trees.Structure
    # None if each result is just the next tensor.
    makers: list[_Maker] | None
    # Whether the function did something in Python that a replay would leave out.
    serves_one_call: bool
    # If it made or moved state: where it left each tensor.
    left_state: _native.Guard | None

    def replay(self, call: Call, device: str, is_first: bool = False) -> list[Any] | None:
        """The results' leaves, or None if the call is not like the one traced."""
        if not is_first and not self.guard.holds(call.objects):
            return None
        inputs, values = call.inputs, list[Any]()
        if call.arrays:
            if (replayed := self.script.replay(call.arrays)) is None:
                return None
            inputs, values = inputs + replayed[0], replayed[1]
        tensors = self.recording.replay(inputs, Tensor, device)
        if tensors is None or self.makers is None:
            return tensors
        return [make(tensors, values, call.objects) for make in self.makers]


class _Tracer:
    def __init__(self, call: Call) -> None:
        self.call = call
        self.roots = [("", call.function), *((call.name_of(value), value) for value in call.objects[1:])]
        self.before = Survey(self.roots)
        self.script = Script(call.arrays, [call.name_of(array) for array in call.arrays], len(call.inputs))

    def run(self, stand_ins: list[Any]) -> list[Tensor]:
        """Calls the function on stand-ins. This frame's references to them end when it returns."""
        call, leaves = self.call, list[Any]()
        structure = trees.take_apart((call.args, call.kwargs), leaves, is_input)
        tensors, arrays = iter(stand_ins), iter(self.script.stand_ins)
        args, kwargs = trees.rebuild(
            structure, (next(arrays if isinstance(x, np.ndarray) else tensors) for x in leaves)
        )
        snapshots = [Snapshot(argument) for argument in (*args, *kwargs.values())]
        result = call.function(*args, **kwargs)
        for at, snapshot in enumerate(snapshots):
            if snapshot.has_changed():
                raise JitError(
                    f"jit: the function changed a list, dict or dataclass that it was given, in {call.names()[at]}, "
                    "which a replay cannot repeat; return the new values, or assign() into the tensors"
                )
        leaves.clear()
        self.results = trees.take_apart(result, leaves, is_object)
        outputs: list[Tensor] = []
        makers = [self._maker(leaf, outputs) for leaf in leaves]
        self.makers = None if len(outputs) == len(makers) else makers
        return outputs

    def _maker(self, leaf: Any, outputs: list[Tensor]) -> _Maker:
        if type(leaf) is StandIn and leaf._script is self.script:
            number, is_argument = leaf._number, leaf._number < len(self.call.arrays)
            return lambda _, values, __: values[number] if is_argument else values[number].copy()
        if trees.is_array(leaf) and not isinstance(leaf, np.ndarray):
            outputs.append(trees.as_tensor(leaf))
            at = len(outputs) - 1
            return lambda tensors, _, __: tensors[at]
        if isinstance(leaf, UOp) and any(node.op in ("variable", "param") for node in leaf.toposort()):
            raise TypeError("jit: a traced UOp, such as a size that varies, cannot be returned; return Tensor(value)")
        for position, given in enumerate(self.call.objects):
            if leaf is given:
                return lambda _, __, objects: objects[position]
        if isinstance(leaf, UOp) or self.before.reaches(leaf):
            return lambda *_: leaf
        # The caller may change it, so each call gets its own.
        try:
            kept = copy.deepcopy(leaf)
        except (TypeError, RuntimeError) as error:
            if inspect.iscoroutine(leaf):
                leaf.close()
            raise JitError(
                f"jit: a replay cannot make the {type(leaf).__name__} that the function returns ({error}); return "
                "tensors and plain values, in tuples, lists, dicts or dataclasses"
            ) from None
        return lambda *_: copy.deepcopy(kept)


def trace(call: Call, links_views: bool, may_change_state: bool) -> Traced:
    """A function may make state on one call, but not on each. A trace that fails leaves the state as it was."""
    tracer = _Tracer(call)
    outer, scalars = scalars_used.get(), dict[int, Any]()
    try:
        scalars_used.set(scalars)
        ended = _native.Trace.run(tracer.run, call.inputs, links_views)
        after = Survey(tracer.roots)
        changed = after.changed_since(tracer.before)
        if ended.has_escapes():
            # A tensor that is only part of a garbage cycle has not escaped.
            gc.collect()
        guard = after.guard(ended.has_captured, scalars)
        try:
            recording = ended.finish(may_change_state, after.created_since(tracer.before))
        except JitError as error:
            raise JitError(f"{error}. It changed {_listed(changed)}" if changed else error) from None
        if changed and not may_change_state:
            raise JitError(
                f"jit: the function changes {_listed(changed)} on each call, which a replay cannot repeat; write into "
                "tensors that exist, as in self.h.assign(new) for self.h = new"
            )
    except BaseException:
        # Its writes have been undone, and what it has made may hold placeholders, which would spoil a later call.
        tracer.before.restore(Survey(tracer.roots))
        raise
    finally:
        scalars_used.set(outer)
        tracer.script.close()
    has_changed_state = bool(changed) or recording.serves_one_call()
    has_changed_argument = len(call.objects) > 1 and Call(call.function, call.args, call.kwargs).key != call.key
    serves_one_call = has_changed_state or has_changed_argument
    left_state = after.guard(lambda _: True) if has_changed_state else None
    return Traced(recording, guard, tracer.script, tracer.results, tracer.makers, serves_one_call, left_state)


def _listed(paths: list[str]) -> str:
    return ", ".join(list(dict.fromkeys(paths))[:4])
