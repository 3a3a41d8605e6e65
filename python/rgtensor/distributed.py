"""Several processes, on one machine or many, through MPI. A script that is not started by `mpiexec` is a world of one.

Every rank must make the same calls in the same order. Results carry no gradient. Under `jit` the calls are repeated on
each replay.

>>> from rgtensor import distributed
>>> distributed.rank(), distributed.world_size()
(0, 1)
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import _native
from .dtype import dtypes, to_numpy_dtype
from .host import Array
from .operations.arguments import one_of
from .tensor import Tensor
from .world import World

__all__ = ["all_gather", "all_reduce", "average_gradients", "barrier", "broadcast", "rank", "world_size"]

# Joined on import, so that an error anywhere in the script ends the job.
_world = World.join()


def rank() -> int:
    """This process's number, from 0."""
    return _world.rank if _world else 0


def world_size() -> int:
    """The number of processes."""
    return _world.size if _world else 1


def barrier() -> None:
    """Waits until every rank has called it."""
    if _native.is_tracing():
        raise RuntimeError("barrier: a replay cannot repeat it; call it outside the traced function")
    if _world:
        _world.agree("barrier")


def _collective(
    call: str, x: Tensor, shape: tuple[int, ...], exchange: Callable[[World, Array, Array], None]
) -> Tensor:
    """`exchange` fills an array of this shape from the tensor's elements."""
    if _world is None:
        return x._apply("detach")._reshape(shape)
    if isinstance(x.device, tuple):
        raise ValueError(f"{call}: the tensor is sharded over {x.device}; move it to one device with to()")
    world, dtype, description = _world, to_numpy_dtype(x.dtype), f"{call} of {x.dtype.name} {x.shape}"

    def run(given: Any, result: Any) -> None:
        world.agree(description)
        exchange(world, np.asarray(given).view(dtype), np.asarray(result).view(dtype))

    value = x._apply("detach").to(x._evaluation_device())._apply("host_call", (run, shape))
    # Left lazy, it would run in the order in which each rank happened to read its tensors.
    return value.realize()


def all_reduce(x: Tensor, op: str = "sum") -> Tensor:
    """The sum, mean, product, maximum or minimum of each element over the ranks.

    >>> all_reduce(Tensor([1.0, 2.0]), "mean").tolist()
    [1.0, 2.0]
    """
    one_of("all_reduce: op", op, ("sum", "mean", "prod", "max", "min"))
    if op in ("max", "min"):
        # MPI's own would drop a NaN on some ranks.
        return all_gather(x)._reduce(op, f"all_reduce {op}", 0, False)
    wide = (
        x._widened() if op == "mean" or x._is_inexact() else x.cast(dtypes.int32 if x.dtype is dtypes.bool else x.dtype)
    )
    total = _collective(f"all_reduce {op}", wide, x.shape, lambda world, given, out: world.reduce(given, out, op))
    total = total / world_size() if op == "mean" else total
    return total._to(x.dtype) if x._is_inexact() else total


def all_gather(x: Tensor) -> Tensor:
    """Each rank's tensor, along a new first axis.

    >>> all_gather(Tensor([1, 2])).tolist()
    [[1, 2]]
    """
    return _collective("all_gather", x, (world_size(), *x.shape), World.gather)


def broadcast(x: Tensor, root: int = 0) -> Tensor:
    """The root's tensor. The others give one of the same shape and dtype.

    >>> broadcast(Tensor([1, 2])).tolist()
    [1, 2]
    """
    if not 0 <= root < world_size():
        raise ValueError(f"broadcast: there is no rank {root} among {world_size()}")
    return _collective(
        f"broadcast from {root}", x, x.shape, lambda world, given, out: world.broadcast(given, out, root)
    )


def average_gradients(params: Iterable[Tensor], bucket_bytes: int = 25 << 20) -> None:
    """Replaces each gradient by its mean over the ranks. Neighbours travel together, about `bucket_bytes` at a time.

    >>> weight = Tensor([3.0], requires_grad=True)
    >>> _ = (weight * weight).sum().backward()
    >>> average_gradients([weight])
    >>> weight.grad.tolist()
    [6.0]
    """
    if bucket_bytes < 1:
        raise ValueError(f"average_gradients: a bucket cannot hold {bucket_bytes} bytes")
    if _world is None:
        return
    found = [(at, param, grad) for at, param in enumerate(dict.fromkeys(params)) if (grad := param.grad) is not None]
    ends = itertools.accumulate(grad.nbytes() for *_, grad in found)
    keys = [((end - 1) // bucket_bytes, grad.dtype, grad.device) for end, (*_, grad) in zip(ends, found)]
    buckets = [[item for _, item in group] for _, group in itertools.groupby(zip(keys, found), lambda pair: pair[0])]
    flats = [Tensor.cat(*(grad._widened()._reshape([-1]) for *_, grad in bucket)) for bucket in buckets]
    if flats:
        # One plan for all, since they share the backward pass.
        Tensor.realize(*flats)
    for bucket, flat in zip(buckets, flats):
        # Ranks whose gradients differ in which parameters have one would otherwise mix them up.
        call = f"average_gradients of parameters {[at for at, *_ in bucket]}"
        total = _collective(call, flat, flat.shape, lambda world, given, out: world.reduce(given, out, "sum"))
        for (_, param, grad), piece in zip(bucket, total.split([grad.numel() for *_, grad in bucket])):
            param.grad = (piece._reshape(grad.shape) / world_size())._to(grad.dtype)
