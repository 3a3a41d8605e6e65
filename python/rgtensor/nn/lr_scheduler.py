"""Learning-rate schedules. Call `step` after the optimiser's. Their state is tensors, so they work under `jit`, and are
saved by `get_state_dict`.

>>> optimizer = nn.optim.SGD([Tensor([1.0])], lr=1.0)
>>> schedule = nn.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)
>>> schedule.step()
>>> optimizer.lr.item()
0.5
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from .. import _native
from ..tensor import Tensor
from .optim import Optimizer

__all__ = [
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "ReduceLROnPlateau",
    "StepLR",
    "WarmupCosineLR",
]


def _require_positive(**counts: float) -> None:
    for name, count in counts.items():
        if not count > 0:
            raise ValueError(f"{name} must be positive, not {count}")


class _Steering:
    def __init__(self, optimizer: Optimizer) -> None:
        # Through a method, so that the optimiser's state is no part of the schedule's.
        self.rates, self._find_rates = optimizer._rates(), optimizer._rates

    def _present_rates(self) -> list[Tensor]:
        """`optimizer.lr` may have been given another tensor."""
        self.rates[:] = self._find_rates()
        return self.rates

    def get_last_lr(self) -> list[float]:
        """The present rate of each optimiser."""
        return [rate.item() for rate in self._present_rates()]


class LRScheduler(_Steering):
    """Sets the rate from the first one and the number of steps taken. A subclass defines `rate`.

    If something else has scaled the rate, such as a second schedule, it stays scaled by as much.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        super().__init__(optimizer)
        self.first_rates, self.planned_rates = (
            [rate.clone().is_param_(False).realize() for rate in self.rates] for _ in range(2)
        )
        self.steps = Tensor.zeros(dtype="int32", device=self.rates[0].device, requires_grad=False)
        self._apply()

    def rate(self, first: Tensor, steps: Tensor) -> Tensor:
        """The rate after this many steps, which are given in its dtype."""
        raise NotImplementedError

    def _apply(self) -> None:
        for rate, first, planned in zip(self._present_rates(), self.first_rates, self.planned_rates):
            # A first rate of 0 may be another schedule's warm-up, so this one then only scales what it finds.
            is_relative = first.eq(0)
            new = self.rate(is_relative.where(1, first), self.steps.to(first.device).cast(first.dtype))
            scale = planned.eq(0).where(is_relative.where(rate, 1), rate / planned)
            rate.assign((new * scale)._reshape(rate.shape))
            planned.assign(new)
        Tensor.realize(self.steps, *self.rates, *self.planned_rates)

    def step(self) -> None:
        """Counts a step, and sets the rate for the next."""
        self.steps += 1
        self._apply()


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(steps)`. It is given an `int`, or under `jit` a tensor."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Callable[[Any], Any]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def rate(self, first: Tensor, steps: Tensor) -> Tensor:
        scaled: Tensor = first * self.lr_lambda(steps if _native.is_traced(steps) else self.steps.item())
        return scaled


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` after each `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        _require_positive(step_size=step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer)

    def rate(self, first: Tensor, steps: Tensor) -> Tensor:
        # The logarithm keeps the digits of a gamma that is close to 1.
        count = steps // self.step_size
        return first * ((count * math.log(self.gamma)).exp() if self.gamma > 0 else self.gamma**count)


def ExponentialLR(optimizer: Optimizer, gamma: float) -> StepLR:
    """Multiplies the rate by `gamma` after each step."""
    return StepLR(optimizer, 1, gamma)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of these numbers of steps."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer)

    def rate(self, first: Tensor, steps: Tensor) -> Tensor:
        for milestone in self.milestones:
            first = (steps < milestone).where(first, first * self.gamma)
        return first


class LinearLR(LRScheduler):
    """Scales the first rate by a factor that goes in a straight line for `total_iters` steps, and then stays."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5
    ) -> None:
        _require_positive(total_iters=total_iters)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer)

    def rate(self, first: Tensor, steps: Tensor) -> Tensor:
        progress = (steps / self.total_iters).minimum(1)
        return first * (self.start_factor * (1 - progress) + self.end_factor * progress)


def _along_cosine(first: Tensor, last: float, progress: Tensor) -> Tensor:
    return last + (first - last) * (progress * (math.pi / 2)).cos().square()


class CosineAnnealingLR(LRScheduler):
    """Falls along a cosine, which reaches `eta_min` after `T_max` steps and then rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        _require_positive(T_max=T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer)

    def rate(self, first: Tensor, steps: Tensor) -> Tensor:
        return _along_cosine(first, self.eta_min, steps / self.T_max)


class WarmupCosineLR(LRScheduler):
    """Rises evenly to the first rate in `warmup_steps`, and falls along a cosine to `eta_min` at `total_steps`."""

    def __init__(self, optimizer: Optimizer, warmup_steps: int, total_steps: int, eta_min: float = 0.0) -> None:
        if not 0 <= warmup_steps < total_steps:
            raise ValueError(f"WarmupCosineLR: {warmup_steps} steps of warm-up do not fit in {total_steps}")
        self.warmup_steps, self.total_steps, self.eta_min = warmup_steps, total_steps, eta_min
        super().__init__(optimizer)

    def rate(self, first: Tensor, steps: Tensor) -> Tensor:
        progress = ((steps - self.warmup_steps) / (self.total_steps - self.warmup_steps)).minimum(1)
        rising = first * (steps + 1) / max(self.warmup_steps, 1)
        return (steps < self.warmup_steps).where(rising, _along_cosine(first, self.eta_min, progress))


class ReduceLROnPlateau(_Steering):
    """Multiplies the rate by `factor` when a metric has not beaten its best, by a share of `threshold`, for more than
    `patience` steps. `mode` is `"min"` or `"max"`."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        min_lr: float = 0.0,
    ) -> None:
        if mode not in ("min", "max") or not 0 <= factor < 1:
            raise ValueError(f"ReduceLROnPlateau: expected 'min' or 'max' and a factor below 1, not {mode!r}, {factor}")
        super().__init__(optimizer)
        self.sign = 1 if mode == "min" else -1
        self.factor, self.patience, self.threshold, self.min_lr = factor, patience, threshold, min_lr
        self.best = self.rates[0].full_like(self.sign * math.inf, requires_grad=False)
        self.waited = self.rates[0].full_like(0, "int32", requires_grad=False)

    def step(self, metrics: Tensor | float) -> None:
        """Takes the latest value of the metric."""
        latest = self.best._value(metrics)._apply("detach").to(self.best.device)
        is_better = self.sign * latest < self.sign * self.best * (1 - self.sign * self.threshold)
        waited = is_better.where(0, self.waited + 1)
        for rate in self._present_rates():
            lowered = (rate * self.factor).maximum(self.min_lr).minimum(rate)
            rate.assign((waited > self.patience).to(rate.device).where(lowered, rate))
        self.best.assign(is_better.where(latest, self.best))
        self.waited.assign((waited > self.patience).where(0, waited))
        Tensor.realize(self.best, self.waited, *self.rates)
