"""Whole programs, written as scientists write them. Each takes the library as `np`, and gives its answer."""

import inspect

from . import data, fields, loops, matrices, sampling

PROGRAMS = {
    name: program
    for module in (loops, sampling, fields, matrices, data)
    for name, program in vars(module).items()
    if inspect.isfunction(program)
}
