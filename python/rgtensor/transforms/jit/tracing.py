"""Traces one call of a function, and checks that a replay could repeat all that it did."""

from __future__ import annotations

import contextlib
import copy
import gc
import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import _native
from ...numpy.operands import scalars_used
from ...tensor import Tensor
from ...uop.node import UOp
from .. import trees
from .arrays import Script, StandIn, form_of
from .fingerprints import ATOMS, Opaque, fingerprint
from .places import Survey

JitError = RuntimeError


def is_size(value: object) -> bool:
    return type(value) is UOp and _native.is_size(value)


def _is_input(value: object) -> bool:
    return isinstance(value, trees.ARRAYS) or is_size(value)


def argument_names(function: Callable[..., Any], count: int) -> list[str]:
    """Of its first positional arguments."""
    parameters: list[inspect.Parameter] = []
    with contextlib.suppress(TypeError, ValueError):
        parameters = list(inspect.signature(function).parameters.values())
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD][:count]
    return [*names, *(f"args[{at}]" for at in range(len(names), count))]


class Call:
    """A function's arguments, sorted by how a replay takes them."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        # The function, and the arguments that may hold tensors of their own.
        self.objects: list[Any] = [function]
        leaves: list[Any] = []
        try:
            structure = trees.take_apart((args, kwargs), leaves, _is_input, self._identify)
        except Opaque as opaque:
            raise TypeError(
                f"jit: cannot tell when {self.name_of(self.objects[-1])}{opaque.path}, a {opaque.kind.__name__}, "
                "changes; pass the values that the function reads from it"
            ) from None
        self.arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
        others = [leaf for leaf in leaves if not isinstance(leaf, np.ndarray)] if self.arrays else leaves
        self.inputs = [leaf if isinstance(leaf, _native.Value) else leaf.tensor for leaf in others]
        forms = [isinstance(leaf, np.ndarray) and form_of(leaf) for leaf in leaves] if self.arrays else None
        self.key = structure, forms

    def _identify(self, value: Any) -> tuple[Any, ...]:
        if type(value) in ATOMS:
            return trees.identity_of(value)
        self.objects.append(value)
        equality: object = type(value).__eq__
        return fingerprint(value), value if equality is object.__eq__ else None

    def names(self) -> list[str]:
        """Of the positional arguments, and then of the others."""
        return [*argument_names(self.function, len(self.args)), *self.kwargs]

    def name_of(self, part: object) -> str:
        """The argument that is, or holds, this object."""
        for name, argument in zip(self.names(), [*self.args, *self.kwargs.values()]):
            found: list[Any] = []
            trees.take_apart(argument, found, lambda value: value is part)
            if found:
                return name
        return ""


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
        structure = trees.take_apart((call.args, call.kwargs), leaves, _is_input)
        tensors, arrays = iter(stand_ins), iter(self.script.stand_ins)
        args, kwargs = trees.rebuild(
            structure, (next(arrays if isinstance(x, np.ndarray) else tensors) for x in leaves)
        )
        arguments = [*args, *kwargs.values()]
        snapshots = [snapshot(argument) for argument in arguments]
        result = call.function(*args, **kwargs)
        for at, (before, argument) in enumerate(zip(snapshots, arguments)):
            if has_changed(before, argument):
                raise JitError(
                    f"jit: the function changed a list, dict or dataclass that it was given, in {call.names()[at]}, "
                    "which a replay cannot repeat; return the new values, or assign() into the tensors"
                )
        leaves.clear()
        self.results = trees.take_apart(result, leaves, lambda part: type(part) not in ATOMS and trees.is_whole(part))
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


def snapshot(argument: Any) -> tuple[trees.Structure, list[Any]]:
    leaves: list[Any] = []
    return trees.take_apart(argument, leaves, lambda part: type(part) not in ATOMS and trees.is_whole(part)), leaves


def has_changed(before: tuple[trees.Structure, list[Any]], argument: Any) -> bool:
    after = snapshot(argument)
    return before[0] != after[0] or not all(map(operator.is_, before[1], after[1]))


def trace(call: Call, links_views: bool, may_change_state: bool) -> Traced:
    """A function may make state on one call, but not on each."""
    tracer, changed = _Tracer(call), list[str]()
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
        tracer.before.restore()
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
