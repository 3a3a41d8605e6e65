"""Loss scaling, which keeps small gradients from vanishing in float16."""

from __future__ import annotations

import functools

from ..operations.arguments import Devices
from ..tensor import Tensor
from .optim import Optimizer


class GradScaler:
    """Multiplies the loss by a large scale, and divides the gradients by it. A step whose gradients are not finite is
    skipped, and lowers the scale. `growth_interval` good steps in a row raise it. It all works under `jit`.

    >>> w, scaler = Tensor([1.0]), nn.GradScaler()
    >>> optimizer = nn.optim.SGD([w], lr=0.25)
    >>> with Context(TRAINING=1):
    ...     _ = scaler.scale((w * w).sum()).backward()
    ...     scaler.step(optimizer)
    ...     scaler.update()
    >>> w.item(), scaler.get_scale()
    (0.5, 65536.0)
    """

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        device: Devices = None,
    ) -> None:
        if not (init_scale > 0 and growth_factor >= 1 and 0 < backoff_factor <= 1 and growth_interval > 0):
            raise ValueError(
                "GradScaler: the scale and the interval must be positive, growth at least 1, backoff at most 1"
            )
        self.growth_factor, self.backoff_factor, self.growth_interval = growth_factor, backoff_factor, growth_interval
        self.factor = Tensor.full((), init_scale, "float32", device, requires_grad=False)
        self.good_steps = Tensor.full((), 0, "int32", device, requires_grad=False)
        # Since the last update, by each optimiser's id.
        self._are_finite: dict[int, Tensor] = {}

    def scale(self, loss: Tensor) -> Tensor:
        """The loss to call `backward` on."""
        return loss._widened() * self.factor.to(loss.device)

    def unscale_(self, optimizer: Optimizer) -> None:
        """Gives the gradients their true size now, as clipping needs. Otherwise `step` does it."""
        if id(optimizer) in self._are_finite:
            raise RuntimeError("GradScaler: this optimiser's gradients have been unscaled already; call update() first")
        is_finite = Tensor.const(True)
        for param in optimizer.params:
            if (grad := param.grad) is not None:
                is_finite &= grad.isfinite().all().to(self.factor.device)
                param.grad = (grad._widened() / self.factor.to(grad.device))._to(grad.dtype)
        self._are_finite[id(optimizer)] = is_finite

    def step(self, optimizer: Optimizer) -> None:
        """The optimiser's step, which changes nothing unless all its gradients are finite."""
        if id(optimizer) not in self._are_finite:
            self.unscale_(optimizer)
        is_finite = self._are_finite[id(optimizer)]
        writes = [(old, is_finite.to(old.device).where(new, old._apply("detach"))) for old, new in optimizer._writes()]
        written = optimizer._written(writes)
        del writes
        is_finite.realize(*written)

    def update(self) -> None:
        """Adjusts the scale, once all optimisers have stepped."""
        if not self._are_finite:
            raise RuntimeError("GradScaler: call step() before update()")
        is_good = functools.reduce(Tensor.bitwise_and, self._are_finite.values())
        self._are_finite.clear()
        count, grown = is_good.where(self.good_steps + 1, 0), self.factor * self.growth_factor
        is_due = count >= self.growth_interval
        kept = is_good.where(self.factor, self.factor * self.backoff_factor)
        self.factor.assign((is_due & grown.isfinite()).where(grown, kept))
        self.good_steps.assign(is_due.where(0, count)).realize(self.factor)

    def get_scale(self) -> float:
        """The present scale."""
        return float(self.factor)
