import torch

from . import with_torch
from .with_torch import *  # noqa: F403


def prepare(function, arrays):
    return with_torch.prepare(function, arrays, torch.compile(dynamic=False))
