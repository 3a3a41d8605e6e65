"""Optimisers. The learning rate and all other state are tensors, which `jit` and checkpoints follow.
`optimizer.lr = 0.01` writes the rate.

>>> weight = Tensor([1.0])
>>> optimizer = nn.optim.SGD([weight], lr=0.25)
>>> with Context(TRAINING=1):
...     optimizer.zero_grad()
...     _ = (weight * weight).sum().backward()
...     optimizer.step()
>>> weight.tolist()
[0.5]
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from ..dtype import DType, dtypes, least_upper_dtype
from ..helpers import TRAINING
from ..operations.arguments import Devices
from ..operations.precision import HALVES
from ..tensor import Tensor

__all__ = ["LAMB", "LARS", "SGD", "Adam", "AdamW", "Muon", "Optimizer", "OptimizerGroup"]

# Each tensor to write, with its next value.
_Writes = list[tuple[Tensor, Tensor]]
# Gives a parameter's next value, from its index, value and gradient. Its state's next values are added to the writes.
_Update = Callable[[int, Tensor, Tensor, _Writes], Tensor]

_NO_STEP_MISSED = -1.0


def _check_rate(lr: float) -> None:
    if not lr >= 0:
        raise ValueError(f"the learning rate {lr} is negative or NaN")


class Optimizer:
    """Trains those of `params` that have `is_param`. The others are its `buffers`, which each step only computes.

    `device` is where the state is kept, if not beside the parameters. `fused` has no effect: a step is always one plan.
    """

    def __init__(self, params: Iterable[Tensor], lr: float, device: Devices = None, fused: bool = False) -> None:
        _check_rate(lr)
        distinct = list(dict.fromkeys(params))
        self.params = [tensor for tensor in distinct if tensor.is_param]
        self.buffers = [tensor for tensor in distinct if not tensor.is_param]
        if not self.params:
            raise ValueError("an optimiser needs at least one tensor with is_param")
        for param in self.params:
            param.requires_grad = True
        self.device = device or self.params[0].device
        self.param_dtype = least_upper_dtype(dtypes.float32, *(param.real.dtype for param in self.params))
        self.lr = self._state((1,), lr, self.param_dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        """A number that is given to `lr` is written into the tensors that hold the rate, once there are any."""
        has_rates = hasattr(self, "lr") or hasattr(self, "optimizers")
        if name != "lr" or isinstance(value, Tensor) or not has_rates:
            return super().__setattr__(name, value)
        _check_rate(value)
        for rate in self._rates():
            rate.assign(value)

    def _rates(self) -> list[Tensor]:
        return [self.lr]

    def keep_master_weights(self) -> Self:
        """Makes the optimiser keep a float32 copy of each parameter of a half type, so that small steps add up."""
        halves = (at for at, param in enumerate(self.params) if param.dtype in HALVES)
        self.master_weights = {at: self._state_like(self.params[at], self.params[at]._apply("detach")) for at in halves}
        return self

    def _state(self, shape: Sequence[int], value: float, dtype: DType) -> Tensor:
        return Tensor.full(shape, value, dtype, self.device, requires_grad=False)

    def _state_like(self, param: Tensor, value: Tensor) -> Tensor:
        # Beside a sharded parameter, its state is sharded in the same way.
        axis = param.axis if param.device == self.device else None
        return Tensor._born(value._widened().to(self.device), self.device, False, axis)

    def _state_per_param(self) -> list[Tensor]:
        # One at a time, since equal values that are computed together share a buffer, which none may overwrite.
        return [self._state_like(param, param.const_like(0)).realize() for param in self.params]

    def zero_grad(self) -> None:
        """Forgets the gradients."""
        for tensor in (*self.params, *self.buffers):
            tensor.grad = None

    def step(self) -> None:
        """Updates each parameter that has a gradient."""
        Tensor.realize(*self.schedule_step())

    def schedule_step(self) -> list[Tensor]:
        """Writes the updates lazily, and returns the tensors to realize."""
        return self._written(self._writes())

    def _written(self, writes: _Writes) -> list[Tensor]:
        return [tensor.assign(value) for tensor, value in writes] + [*self.params, *self.buffers, *self._rates()]

    def _writes(self) -> _Writes:
        """Everything is built before anything is written, so that an error leaves the state as it was."""
        if not TRAINING:
            raise RuntimeError("an optimiser steps only when training: use `with Context(TRAINING=1):`")
        if all(param.grad is None for param in self.params):
            raise RuntimeError("no parameter has a gradient: call backward() before step()")
        writes: _Writes = []
        updated, masters = self._begin_step(writes), getattr(self, "master_weights", {})
        for index, param in enumerate(self.params):
            if (grad := param.grad) is not None:
                value = param._apply("detach").to(self.device)._widened()
                if (master := masters.get(index)) is not None:
                    # Something else may have written the parameter.
                    value = master._to(param.dtype).eq(value).where(master, value)
                value = updated(index, value, grad.to(self.device)._to(value.dtype), writes)
                if master is not None:
                    writes.append((master, value))
                writes.append((param, value._to(param.dtype).shard_like(param)))
        return writes

    def _begin_step(self, writes: _Writes) -> _Update:
        """The next values of the state that parameters share are added to `writes`."""
        raise NotImplementedError


class OptimizerGroup(Optimizer):
    """Several optimisers that step as one."""

    def __init__(self, *optimizers: Optimizer) -> None:
        self.optimizers = optimizers
        self.params = [param for optimizer in optimizers for param in optimizer.params]
        self.buffers = [buffer for optimizer in optimizers for buffer in optimizer.buffers]

    def __getitem__(self, index: int) -> Optimizer:
        return self.optimizers[index]

    def schedule_step(self) -> list[Tensor]:
        return [tensor for optimizer in self.optimizers for tensor in optimizer.schedule_step()]

    def _writes(self) -> _Writes:
        return [write for optimizer in self.optimizers for write in optimizer._writes()]

    def _rates(self) -> list[Tensor]:
        return [rate for optimizer in self.optimizers for rate in optimizer._rates()]

    def keep_master_weights(self) -> Self:
        for optimizer in self.optimizers:
            optimizer.keep_master_weights()
        return self


def _norm(x: Tensor) -> Tensor:
    return x.abs().square().sum().sqrt()


class LARS(Optimizer):
    """Momentum descent with a rate for each layer (You, Gitman and Ginsburg, 2017), which `tcoef=0` turns off.

    With `classic` the rate scales the gradient before it joins the momentum, and otherwise after. With `pre_wd` weight
    decay is added to the gradient, and otherwise shrinks the weights. `ns_coefficients` orthogonalise the update.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.001,
        momentum: float = 0.9,
        weight_decay: float = 0.0001,
        ns_steps: int = 0,
        ns_coefficients: Sequence[float] | None = None,
        nesterov: bool = False,
        classic: bool = True,
        pre_wd: bool = True,
        tcoef: float = 0.001,
        device: Devices = None,
        fused: bool = False,
    ) -> None:
        if momentum < 0:
            raise ValueError(f"the momentum {momentum} is negative")
        super().__init__(params, lr, device, fused)
        self.momentum, self.wd, self.nesterov, self.classic = momentum, weight_decay, nesterov, classic
        self.ns_steps, self.ns_coefficients, self.pre_wd, self.tcoef = ns_steps, ns_coefficients, pre_wd, tcoef
        self.b = self._state_per_param() if momentum else []

    def _begin_step(self, writes: _Writes) -> _Update:
        return self._updated

    def _updated(self, index: int, value: Tensor, grad: Tensor, writes: _Writes) -> Tensor:
        rate = lr = self.lr._reshape(())
        if self.tcoef:
            size, slope = _norm(value), _norm(grad)
            rate = lr * ((size > 0) & (slope > 0)).where(self.tcoef * size / (slope + self.wd * size), 1)
        if self.wd and self.pre_wd:
            grad = grad + self.wd * value
        elif self.wd:
            value = value * (1 - self.wd * lr)
        update = grad * rate if self.classic else grad
        if self.momentum:
            velocity = self.momentum * self.b[index] + update
            writes.append((self.b[index], velocity))
            update = update + self.momentum * velocity if self.nesterov else velocity
        if self.ns_coefficients:
            matrix = update._reshape((update.shape[0] if update.ndim else 1, -1))
            update = matrix.newton_schulz(self.ns_steps, self.ns_coefficients)._reshape(update.shape)
        return value - (update if self.classic else update * rate)


def SGD(
    params: Iterable[Tensor],
    lr: float = 0.001,
    momentum: float = 0.0,
    weight_decay: float = 0.0,
    nesterov: bool = False,
    classic: bool = False,
    device: Devices = None,
    fused: bool = False,
) -> LARS:
    """Stochastic gradient descent."""
    return LARS(params, lr, momentum, weight_decay, 0, None, nesterov, classic, True, 0.0, device, fused)


def Muon(
    params: Iterable[Tensor],
    lr: float = 0.001,
    momentum: float = 0.95,
    weight_decay: float = 0.1,
    ns_steps: int = 5,
    ns_coefficients: Sequence[float] = (3.4445, -4.775, 2.0315),
    nesterov: bool = True,
    device: Devices = None,
    fused: bool = False,
) -> LARS:
    """Momentum descent whose update, as a matrix, is made nearly orthogonal."""
    return LARS(
        params, lr, momentum, weight_decay, ns_steps, ns_coefficients, nesterov, False, False, 0.0, device, fused
    )


class LAMB(Optimizer):
    """AdamW with each layer's step scaled to its weights' norm (You et al., 2019), which `adam=True` turns off."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.001,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-06,
        weight_decay: float = 0.0,
        adam: bool = False,
        device: Devices = None,
        fused: bool = False,
    ) -> None:
        if not (0 <= b1 < 1 and 0 <= b2 < 1):
            raise ValueError(f"b1 and b2 must be at least 0 and below 1, not {b1} and {b2}")
        super().__init__(params, lr, device, fused)
        self.b1, self.b2, self.eps, self.wd, self.adam = b1, b2, eps, weight_decay, adam
        # b1 and b2 to the power of the number of steps.
        self.b1_t, self.b2_t = (self._state((1,), 1, self.param_dtype) for _ in range(2))
        # The same two for each parameter that has missed a step, and so keeps a count of its own.
        self.own_powers = self._state((2, len(self.params)), _NO_STEP_MISSED, self.param_dtype)
        self.own_powers._when_absent = _NO_STEP_MISSED
        self.m, self.v = self._state_per_param(), self._state_per_param()

    def _begin_step(self, writes: _Writes) -> _Update:
        shared, own = Tensor.stack(self.b1_t, self.b2_t), self.own_powers
        is_shared, takes_step = own.eq(_NO_STEP_MISSED), [param.grad is not None for param in self.params]
        before = is_shared.where(shared, own)
        after = before * Tensor.arange(2).unsqueeze(1).where(Tensor.const(self.b2, own.dtype), self.b1)
        kept = is_shared.where(own, after)
        kept = kept if all(takes_step) else own._value(takes_step).where(kept, before)
        writes += [(self.b1_t, self.b1_t * self.b1), (self.b2_t, self.b2_t * self.b2), (own, kept)]
        corrections = (1 / (1 - after)).contiguous()
        # As the powers round them, or the corrections would not cancel these shares.
        rates = np.array([self.b1, self.b2], self.param_dtype.name).tolist()
        return functools.partial(self._updated, rates, (corrections._pick(0, 0), corrections._pick(0, 1)))

    def _updated(
        self,
        rates: list[float],
        corrections: tuple[Tensor, Tensor],
        index: int,
        value: Tensor,
        grad: Tensor,
        writes: _Writes,
    ) -> Tensor:
        b1, b2 = rates
        first, second = (each._apply("shrink", [(index, index + 1)])._reshape(()) for each in corrections)
        mean = b1 * self.m[index] + (1 - b1) * grad
        square = b2 * self.v[index] + (1 - b2) * (grad * grad.conj())
        writes += [(self.m[index], mean), (self.v[index], square)]
        update = mean * first / ((square * second).sqrt() + self.eps)
        update = update + self.wd * value if self.wd else update
        rate = self.lr._reshape(())
        if not self.adam:
            size, step = _norm(value), _norm(update)
            rate = rate * ((size > 0) & (step > 0)).where(size / step, 1)
        return value - rate * update


def AdamW(
    params: Iterable[Tensor],
    lr: float = 0.001,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-08,
    weight_decay: float = 0.01,
    device: Devices = None,
    fused: bool = False,
) -> LAMB:
    """Adam with weight decay that bypasses the moments (Loshchilov and Hutter, 2017)."""
    return LAMB(params, lr, b1, b2, eps, weight_decay, True, device, fused)


def Adam(
    params: Iterable[Tensor],
    lr: float = 0.001,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-08,
    device: Devices = None,
    fused: bool = False,
) -> LAMB:
    """Adam (Kingma and Ba, 2014)."""
    return LAMB(params, lr, b1, b2, eps, 0.0, True, device, fused)
