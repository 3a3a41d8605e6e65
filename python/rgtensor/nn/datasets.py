"""Small, well-known sets of images. They are downloaded once, and come as `uint8` tensors."""

from __future__ import annotations

import math
import struct

from ..dtype import dtypes
from ..helpers import fetch
from ..operations.arguments import Devices
from ..stored import Source
from ..tensor import Tensor
from .state import tar_extract

__all__ = ["cifar", "mnist"]

_MNIST = "https://storage.googleapis.com/cvdf-datasets/mnist/"
_FASHION_MNIST = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
_CIFAR = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
_CIFAR_IMAGE = (3, 32, 32)


def _idx_tensor(url: str, rank: int, device: Devices) -> Tensor:
    """An IDX file has two zeros, 8 for bytes, the number of axes and their sizes, and then the elements."""
    with Source.of_file(fetch(url, gunzip=True)) as source:
        header = source.read(0, 4 + 4 * rank)
        if len(header) < 4 + 4 * rank or header[:4] != bytes([0, 0, 8, rank]):
            raise ValueError(f"{url}, kept as {source.name}, is not an IDX file of bytes with {rank} axes")
        count, *sizes = struct.unpack(f">{rank}I", header[4:])
        if (size := len(header) + count * math.prod(sizes)) != source.size or size == len(header):
            raise ValueError(
                f"{url}, kept as {source.name}, is truncated or damaged: "
                f"it has {source.size - len(header)} bytes for the shape {(count, *sizes)}"
            )
        return source.tensor(Tensor, len(header), (count, 1, *sizes) if sizes else (count,), dtypes.uint8, device)


def mnist(device: Devices = None, fashion: bool = False, url: str | None = None) -> tuple[Tensor, ...]:
    """Training images of shape `(n, 1, 28, 28)` and their labels, and then the same for testing. They are the digits of
    LeCun, Cortes and Burges, or the clothes of Xiao, Rasul and Vollgraf. `url` is another server's folder of the files.
    """
    folder = (url or (_FASHION_MNIST if fashion else _MNIST)).rstrip("/")
    tensors: list[Tensor] = []
    for part in ("train", "t10k"):
        images = _idx_tensor(f"{folder}/{part}-images-idx3-ubyte.gz", 3, device)
        labels = _idx_tensor(f"{folder}/{part}-labels-idx1-ubyte.gz", 1, device)
        if len(images) != len(labels):
            raise ValueError(f"the {part} files of {folder} have {len(images)} images and {len(labels)} labels")
        tensors += [images, labels]
    return tuple(tensors)


def cifar(device: Devices = None, url: str | None = None) -> tuple[Tensor, ...]:
    """Krizhevsky's CIFAR-10: training images of shape `(n, 3, 32, 32)` and their labels, and then the same for testing.
    `url` is another copy of the archive."""
    url = url or _CIFAR
    files = {name.rpartition("/")[2]: data for name, data in tar_extract(fetch(url, gunzip=True), device).items()}
    # Each has a label, and then the pixels.
    record = 1 + math.prod(_CIFAR_IMAGE)
    tensors: list[Tensor] = []
    for names in ([f"data_batch_{number}.bin" for number in range(1, 6)], ["test_batch.bin"]):
        if bad := [name for name in names if not (size := len(files.get(name, ()))) or size % record]:
            raise ValueError(f"{url} is not CIFAR-10's binary archive: {bad[0]} is missing or has a wrong length")
        rows = Tensor.cat(*(files[name] for name in names)).reshape(-1, record)
        tensors += [rows[:, 1:].reshape(-1, *_CIFAR_IMAGE).clone(), rows[:, 0].clone()]
    Tensor.realize(*tensors)
    return tuple(tensors)
