"""Loss functions. `reduction` is `"mean"`, `"sum"` or `"none"`. A class that is out of range, and not ignored, has
NaN as its loss."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Self, TypeVar

from ..dtype import dtypes, least_upper_float
from .arguments import one_of
from .core import Operand
from .precision import as_loss
from .reductions import Reductions

V = TypeVar("V", bound=Reductions)


def _check_smoothing(name: str, smoothing: float) -> None:
    if not 0 <= smoothing <= 1:
        raise ValueError(f"{name}: label_smoothing must be between 0 and 1, not {smoothing}")


def _weighted(logs: V, weights: V) -> V:
    """A class that is both impossible and absent adds nothing."""
    return (weights.eq(0) & logs.isinf()).where(0, logs) * weights


def _of_known_classes(losses: V, classes: V, count: int) -> V:
    return ((classes >= 0) & (classes < count)).where(losses, math.nan)


def _peak_and_log_total(scores: V, axis: int) -> tuple[V, V]:
    peak = scores._apply("detach").max(axis, True)
    return peak, (scores - peak).exp().sum(axis, True).log()


@functools.cache
def _score_rule(axis: int) -> Callable[..., tuple[Losses, None]]:
    def rule(gradient: Losses, _: Losses, scores: Losses, classes: Losses) -> tuple[Losses, None]:
        peak, log_total = _peak_and_log_total(scores, axis)
        chances = (scores - peak - log_total).exp()
        return gradient._insert_axes([axis]) * scores._is_class("", axis, classes).where(chances - 1, chances), None

    return rule


class Losses(Reductions):
    def _reduced_loss(self, name: str, reduction: str, weights: Self | None = None) -> Self:
        one_of(f"{name}: reduction", reduction, ("mean", "sum", "none"))
        if reduction == "mean":
            return self.mean() if weights is None else self.sum() / weights.sum()
        return self.sum() if reduction == "sum" else self

    def _is_class(self, name: str, axis: int, classes: Self) -> Self:
        """Marks each class along an axis of this shape."""
        if not dtypes.is_int(classes.dtype):
            raise TypeError(f"{name}: classes must be integers, not {classes.dtype.name}")
        if not self.ndim or classes.shape != self.shape[:axis] + self.shape[axis + 1 :]:
            raise ValueError(f"{name}: classes of shape {classes.shape} do not suit scores of shape {self.shape}")
        return classes._insert_axes([axis]).eq(self._positions_along(axis))

    def _class_loss(self, name: str, axis: int, classes: Self, smoothing: float = 0.0) -> Self:
        """From log probabilities. Selecting, not multiplying, keeps another class's `-inf` out of the sum."""
        _check_smoothing(name, smoothing)
        picked = self._is_class(name, axis, classes).where(self, 0).sum(axis)
        if smoothing:
            picked = picked * (1 - smoothing) + self.mean(axis) * smoothing
        return _of_known_classes(-picked, classes, self.shape[axis])

    def _score_loss(self, name: str, axis: int, classes: Self, smoothing: float) -> Self:
        """From scores. Their gradient is then one function of each score, and can take its place in memory."""
        x = self._widened()
        if smoothing or not x.is_floating_point() or 0 in x.shape:
            return self.log_softmax(axis)._class_loss(name, axis, classes, smoothing)
        is_class = x._is_class(name, axis, classes)
        peak, log_total = _peak_and_log_total(x, axis)
        losses = (log_total - (is_class.where(x, 0).sum(axis, True) - peak))._reshape(classes.shape)
        losses = losses._with_gradient(_score_rule(axis), x, classes)._to(least_upper_float(self.dtype))
        return _of_known_classes(losses, classes, self.shape[axis])

    @as_loss
    def cross_entropy(self, Y: Operand, reduction: str = "mean", label_smoothing: float = 0.0) -> Self:
        """From scores along axis 1, to classes or to probabilities of the scores' shape.

        >>> Tensor([[1.0, 2.0]]).cross_entropy(Tensor([1])).numpy()
        array(0.3133, dtype=float32)
        """
        Y = self._value(Y)
        axis = int(self.ndim > 1)
        if Y.shape != self.shape:
            return self._score_loss("cross_entropy", axis, Y, label_smoothing)._reduced_loss("cross_entropy", reduction)
        _check_smoothing("cross_entropy", label_smoothing)
        logs = self.log_softmax(axis)
        if label_smoothing:
            Y = Y._to(logs.dtype) * (1 - label_smoothing) + label_smoothing / self.shape[axis]
        return (-_weighted(logs, Y).sum(axis))._reduced_loss("cross_entropy", reduction)

    @as_loss
    def sparse_categorical_crossentropy(
        self, Y: Operand, ignore_index: int = -1, label_smoothing: float = 0.0, reduction: str = "mean"
    ) -> Self:
        """From scores along the last axis, to classes. Ignored elements have loss 0, and do not count in the mean.

        >>> Tensor([[1.0, 2.0], [5.0, 0.0]]).sparse_categorical_crossentropy(Tensor([1, -1])).numpy()
        array(0.3133, dtype=float32)
        """
        Y = self._value(Y)
        name, counts = "sparse_categorical_crossentropy", Y.ne(ignore_index)
        losses = self._score_loss(name, self.ndim - 1, Y, label_smoothing)
        return counts.where(losses, 0)._reduced_loss(name, reduction, counts)

    @as_loss
    def nll_loss(
        self, Y: Operand, weight: Operand | None = None, ignore_index: int | None = None, reduction: str = "mean"
    ) -> Self:
        """From log probabilities along axis 1, to classes. With a weight for each class, the mean is weighted.

        >>> Tensor([[-1.0, -2.0]]).nll_loss(Tensor([1])).item()
        2.0
        """
        Y, weight = self._value(Y), self._value_or_none(weight)
        axis = int(self.ndim > 1)
        losses = self._to(least_upper_float(self.dtype))._class_loss("nll_loss", axis, Y)
        counts = Y.const_like(True, dtypes.bool) if ignore_index is None else Y.ne(ignore_index)
        if weight is None:
            return counts.where(losses, 0)._reduced_loss("nll_loss", reduction, counts)
        if weight.shape != (self.shape[axis],):
            raise ValueError(f"nll_loss: weights of shape {weight.shape} do not suit scores of shape {self.shape}")
        weights = counts.where(weight._apply("gather", None, Y), 0)
        return (counts.where(losses, 0) * weights)._reduced_loss("nll_loss", reduction, weights)

    def binary_crossentropy(self, Y: Operand, reduction: str = "mean") -> Self:
        """From probabilities. As in PyTorch, each logarithm stops at -100, so a certain mistake has a finite loss.

        >>> Tensor([0.5, 1.0]).binary_crossentropy(Tensor([1.0, 1.0]), "none").numpy()
        array([0.6931, 0.    ], dtype=float32)
        """
        Y = self._value(Y)
        p = self._widened()
        target = Y._to(p.dtype)
        losses = 0 - target * p.log().clamp(-100) - (1 - target) * (-p).log1p().clamp(-100)
        losses = losses._with_gradient(_binary_gradient, p._expand(losses.shape), target._expand(losses.shape))
        return losses._reduced_loss("binary_crossentropy", reduction)._to(least_upper_float(self.dtype))

    @as_loss
    def binary_crossentropy_logits(
        self, Y: Operand, reduction: str = "mean", pos_weight: Operand | None = None
    ) -> Self:
        """`binary_crossentropy` of `sigmoid(self)`, without its rounding. `pos_weight` scales the positives' loss.

        >>> Tensor([0.0]).binary_crossentropy_logits(Tensor([1.0])).numpy()
        array(0.6931, dtype=float32)
        """
        Y, pos_weight = self._value(Y), self._value_or_none(pos_weight)
        logits = self._to(least_upper_float(self.dtype))
        positive = Y if pos_weight is None else Y * pos_weight
        losses = _weighted((-logits).logsigmoid(), Y._to(logits.dtype) - 1) - _weighted(logits.logsigmoid(), positive)
        return losses._reduced_loss("binary_crossentropy_logits", reduction)


def _binary_gradient(gradient: Losses, _: Losses, p: Losses, target: Losses) -> tuple[Losses, Losses]:
    return gradient * (p - target) / (p * (1 - p)).clamp(1e-12), gradient * ((-p).log1p() - p.log())
