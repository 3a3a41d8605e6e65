"""Makes a failing program as small as it can be while it fails in the same way."""

from dataclasses import replace

import numpy as np

from . import reference
from .program import Kind


def without(program, dropped):
    """Without a step, and all that depends on it."""
    gone, steps = {dropped.name}, []
    for step in program.steps:
        if step is dropped or gone & {*step.operands}:
            gone.add(step.name)
        else:
            steps.append(step)
    return replace(program, steps=steps, outputs=[name for name in program.outputs if name not in gone])


def candidates(program):
    for transform in program.transforms:
        yield replace(program, transforms=[other for other in program.transforms if other != transform])
    values = {name: array.copy() for name, array in program.inputs.items()}
    for step in program.steps:
        reference.execute(step, values)
    if program.outputs[1:] or program.steps[-1:]:
        yield from (
            replace(program, outputs=[name]) for name in list(values)[: list(values).index(program.outputs[-1])]
        )
        yield from (replace(program, outputs=[name]) for name in program.outputs if program.outputs[1:])
    for step in reversed(program.steps):
        yield without(program, step)
        if step.kind not in (Kind.WRITE, Kind.HINT):
            inputs = {**program.inputs, step.name: values[step.name].copy()}
            yield replace(program, inputs=inputs, steps=[other for other in program.steps if other is not step])
    used = {*program.outputs, *(name for step in program.steps for name in step.operands)}
    if used < program.inputs.keys() | used:
        yield replace(program, inputs={name: array for name, array in program.inputs.items() if name in used})
    for name, array in program.inputs.items():
        for half in np.array_split(np.flatnonzero(array != 1), 2):
            if half.size:
                plainer = array.copy()
                plainer.flat[half] = 1
                yield replace(program, inputs={**program.inputs, name: plainer})


def shrunk(program, fault_of):
    """With its fault. `fault_of` describes one, with its kind as the first word."""
    found = fault_of(program)
    while True:
        with np.errstate(all="ignore"):
            smaller = [candidate for candidate in candidates(program) if candidate.outputs and candidate.inputs]
        for candidate in smaller:
            if (own := fault_of(candidate)) and own.split()[0] == found.split()[0]:
                program, found = candidate, own
                break
        else:
            return program, found
