"""Runs a program on one library."""

import importlib

import numpy as np

from benches import turns

from . import PROGRAMS

LIBRARIES = ["rgtensor.numpy", "numpy"]


def answer(library, name):
    """As one of NumPy's arrays, for which all of it must have been computed."""
    xp = importlib.import_module(library)
    xp.random.seed(0)
    return np.asarray(PROGRAMS[name](xp))


def start(library, name):
    importlib.import_module(library).random.seed(0)
    seconds, result = turns.begin(lambda: answer(library, name))
    return seconds, result.astype(complex)
