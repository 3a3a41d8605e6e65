"""Several processes, on one machine or many, through MPI. A script that is not started by `mpiexec` is a world of one.

Every rank must make the same calls in the same order. Results carry no gradient. Under `jit` the calls are repeated on
each replay.

>>> from rgtensor import distributed
>>> distributed.rank(), distributed.world_size()
(0, 1)
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np

from . import _native
from .dtype import dtypes, to_numpy_dtype
from .host import Array
from .nn.optim import Optimizer
from .operations.arguments import one_of
from .tensor import Tensor
from .world import World

__all__ = [
    "ShardedOptimizer",
    "all_gather",
    "all_reduce",
    "average_gradients",
    "barrier",
    "broadcast",
    "rank",
    "world_size",
]

_BUCKET_BYTES = 25 << 20
# Parameters, each with the tensor that travels for it.
_Bucket = list[tuple[Tensor, Tensor]]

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
    if op == "mean" or x._is_inexact():
        wide = x._widened()
    else:
        wide = x.cast(dtypes.int32 if x.dtype is dtypes.bool else x.dtype)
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


def _buckets(items: _Bucket, bucket_bytes: int) -> list[_Bucket]:
    """Neighbours that can travel together."""
    ends = itertools.accumulate(tensor.nbytes() for _, tensor in items)
    keys = [((end - 1) // bucket_bytes, tensor.dtype, tensor.device) for end, (_, tensor) in zip(ends, items)]
    return [[item for _, item in group] for _, group in itertools.groupby(zip(keys, items), lambda pair: pair[0])]


def _packed(bucket: _Bucket) -> Tensor:
    return Tensor.cat(*(tensor._reshape([-1]) for _, tensor in bucket))


def _unpacked(flat: Tensor, bucket: _Bucket) -> Iterator[tuple[Tensor, Tensor]]:
    starts = itertools.accumulate((tensor.numel() for _, tensor in bucket), initial=0)
    for (param, tensor), start in zip(bucket, starts):
        yield param, flat._narrow(0, start, start + tensor.numel())._reshape(tensor.shape)


def _sums(world: World, description: str, flats: list[Tensor]) -> list[Tensor]:
    """Each vector's sum over the ranks. One is sent as soon as it has been computed, and travels while the next is."""
    pending: dict[int, tuple[Array, Any]] = {}

    def start(number: int, dtype: np.dtype[Any], given: Any, result: Any) -> None:
        if number == 0:
            world.agree(description)
        values = np.asarray(given).view(dtype)
        pending[number] = values, world.start_sum(values)
        np.asarray(result)[:] = 0

    def finish(number: int, _: Any, result: Any) -> None:
        values, requests = pending.pop(number)
        world.finish(requests)
        np.asarray(result).view(values.dtype)[:] = values

    # Each call gives a zero, which the next takes in. So each vector has a plan of its own, which runs after that call.
    token = flats[0].const(0)._expand([1])
    for number, flat in enumerate(flats):
        call = functools.partial(start, number, to_numpy_dtype(flat.dtype))
        token = flat.cat(token._to(flat.dtype).to(flat.device))._apply("host_call", (call, (1,))).realize()
    sums = [
        token._to(flat.dtype).to(flat.device)._apply("host_call", (functools.partial(finish, number), (len(flat) + 1,)))
        for number, flat in enumerate(flats)
    ]
    Tensor.realize(*sums)
    return sums


def average_gradients(params: Iterable[Tensor], bucket_bytes: int = _BUCKET_BYTES) -> None:
    """Replaces each gradient by its mean over the ranks. Neighbours travel together, about `bucket_bytes` at a time.
    Those of the last parameters set off while the backward pass is still finding the others.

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
    found = {at: (param, grad) for at, param in enumerate(dict.fromkeys(params)) if (grad := param.grad) is not None}
    if not found:
        return
    if any(isinstance(grad.device, tuple) for _, grad in found.values()):
        raise ValueError("average_gradients: a gradient is sharded; move its parameter to one device with to()")
    buckets = _buckets([(param, grad._widened()) for param, grad in reversed(found.values())], bucket_bytes)
    # Ranks whose gradients differ in which parameters have one would otherwise mix them up.
    sizes = [(bucket[0][1].dtype.name, sum(grad.numel() for _, grad in bucket)) for bucket in buckets]
    call = f"average_gradients of parameters {list(found)}, in buckets of {sizes}"
    for bucket, total in zip(buckets, _sums(_world, call, list(map(_packed, buckets)))):
        for param, piece in _unpacked(total, bucket):
            param.grad = (piece / world_size())._to(param.dtype)


class ShardedOptimizer(Optimizer):
    """An optimiser of which each rank keeps the state for only its own share of the parameters. A step updates those,
    and sends them to the other ranks. The gradients must have been averaged.

    `optimizer_class(own_params, **options)` makes `local`, the rank's own optimiser, so each rank has a checkpoint.

    >>> optimizer = ShardedOptimizer([Tensor([1.0]), Tensor([2.0])], nn.optim.AdamW, lr=0.01)
    >>> len(optimizer.local.m)
    2
    """

    def __init__(self, params: Iterable[Tensor], optimizer_class: Callable[..., Optimizer], **options: Any) -> None:
        super().__init__(params, 0.0)
        if len(self.params) < world_size():
            raise ValueError(f"ShardedOptimizer: {world_size()} ranks cannot share {len(self.params)} parameters")
        # The largest first, each to the rank with the fewest bytes, and then the fewest parameters.
        loads, self.owners = [(0, 0)] * world_size(), [0] * len(self.params)
        for at, param in sorted(enumerate(self.params), key=lambda item: -item[1].nbytes()):
            owner = self.owners[at] = loads.index(min(loads))
            loads[owner] = (loads[owner][0] + param.nbytes(), loads[owner][1] + 1)
        self.local = optimizer_class(self._owned_by(rank()), **options)
        self.lr = self.local.lr

    def _owned_by(self, number: int) -> list[Tensor]:
        return [param for param, owner in zip(self.params, self.owners) if owner == number]

    def keep_master_weights(self) -> Self:
        self.local.keep_master_weights()
        return self

    def _writes(self) -> list[tuple[Tensor, Tensor]]:
        # It may have been given another tensor.
        self.local.lr = self.lr
        has_own = any(param.grad is not None for param in self.local.params)
        # With no gradient on any rank, it is the local optimiser that says so.
        writes = dict(self.local._writes() if has_own or all(param.grad is None for param in self.params) else ())
        for root in range(world_size() if _world else 0):
            moved = [param for param in self._owned_by(root) if param.grad is not None]
            values = [(param, writes.get(param, param._apply("detach"))) for param in moved]
            for bucket in _buckets(values, _BUCKET_BYTES):
                writes.update(_unpacked(broadcast(_packed(bucket), root), bucket))
        return list(writes.items())
