import zlib
from dataclasses import dataclass

import numpy as np

# In a shape: an axis that is also tried with size 0, and a whole shape that is also tried empty and with no axes.
N, ANY = "N", "ANY"
CASES = []


@dataclass
class Input:
    shape: tuple
    draw: object

    def make(self, rng, variant):
        shape = () if self.shape == (ANY,) and variant == "0-d" else (N, 5) if self.shape == (ANY,) else self.shape
        return np.asarray(self.draw(rng, [(0 if variant == "empty" else 3) if size == N else size for size in shape]))


def floats(*shape, low=-2.0, high=2.0):
    return Input(shape, lambda rng, shape: np.float32(rng.uniform(low, high, shape)))


def positive(*shape):
    return floats(*shape, low=0.3, high=3)


def complexes(*shape):
    return Input(shape, lambda rng, shape: np.complex64(rng.normal(size=shape) + 1j * rng.normal(size=shape)))


def ints(*shape, low=-9, high=10):
    return Input(shape, lambda rng, shape: rng.integers(low, high, shape, np.int32))


def bools(*shape):
    return Input(shape, lambda rng, shape: rng.random(shape) < 0.5)


@dataclass
class Case:
    name: str
    ours: object
    numpy: object
    inputs: tuple
    # A function of the torch module and the inputs. By default `ours` itself runs on PyTorch's tensors.
    torch: object = None

    @property
    def variants(self):
        sizes = [size for spec in self.inputs for size in spec.shape]
        return ["dense", "strided"] + ["empty"] * (N in sizes or ANY in sizes) + ["0-d"] * (ANY in sizes)

    def arrays(self, variant):
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        return [spec.make(rng, variant) for spec in self.inputs]


def case(name, ours, numpy, *inputs, torch=None):
    """The name starts with the operation's."""
    CASES.append(Case(name, ours, numpy, inputs, torch))


def method(name, numpy, *inputs, torch=None):
    case(name, lambda x, *rest: getattr(x, name)(*rest), numpy, *inputs, torch=torch)


def functional(name, *args, **kwargs):
    return lambda torch, *inputs: getattr(torch.nn.functional, name)(*inputs, *args, **kwargs)


def named(name):
    return lambda torch, *inputs: getattr(torch, name)(*inputs)
