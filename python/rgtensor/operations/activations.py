"""Activation functions. At a kink, the gradient is PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Self, cast

from .arguments import one_of
from .functions import Functions, composed
from .precision import rounded_once

# Beyond this, every gate below is exactly 0 or 1 in any dtype, and still nothing overflows.
_SATURATED = 1000
_GELU_SCALE = 2 * math.sqrt(2 / math.pi)


def _gated(gate: Callable[[Any], Any], slope: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    """`x * gate(x)`, for a gate that rises from 0 to 1 by `slope(x, gate(x))`. Its gradient has its limits at the
    infinities, where the product rule gives NaN."""

    def rule(gradient: Any, _: Any, x: Any) -> tuple[Any]:
        x = x.clamp(-_SATURATED, _SATURATED)
        share = gate(x)
        return (gradient * (share + x * slope(x, share)),)

    def function(x: Any) -> Any:
        x = x._widened()
        return (x * gate(x))._with_gradient(rule, x)

    return function


_hardswish = _gated(lambda x: (x + 3).relu6() / 6, lambda x, _: (x.abs() < 3)._to(x.dtype) / 6)
_silu = _gated(lambda x: x.sigmoid(), lambda _, gate: gate * (1 - gate))
_quick_gelu = _gated(lambda x: (x * 1.702).sigmoid(), lambda _, gate: 1.702 * gate * (1 - gate))
_mish = _gated(lambda x: x.softplus().tanh(), lambda x, gate: (1 - gate * gate) * x.sigmoid())
_GELUS = {
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
    "tanh": _gated(
        lambda x: (x * (_GELU_SCALE + _GELU_SCALE * 0.044715 * x * x)).sigmoid(),
        lambda x, gate: gate * (1 - gate) * (_GELU_SCALE + 3 * _GELU_SCALE * 0.044715 * x * x),
    ),
    "none": _gated(
        lambda x: 0.5 + 0.5 * (x * math.sqrt(0.5)).erf(), lambda x, _: (-0.5 * x * x).exp() / math.sqrt(2 * math.pi)
    ),
}


class Activations(Functions):
    def relu(self) -> Self:
        """`max(x, 0)`.

        >>> Tensor([-1.0, 2.0]).relu().numpy()
        array([0., 2.], dtype=float32)
        """
        return self._unary("relu")

    @rounded_once
    def leaky_relu(self, neg_slope: float = 0.01) -> Self:
        """`x`, scaled by `neg_slope` where it is negative.

        >>> Tensor([-1.0, 2.0]).leaky_relu().numpy()
        array([-0.01,  2.  ], dtype=float32)
        """
        return (self > 0).where(self, self * neg_slope)

    def hardtanh(self, min_val: float = -1, max_val: float = 1) -> Self:
        """Limits the elements to a range.

        >>> Tensor([-1.0, 2.0]).hardtanh().numpy()
        array([-1.,  1.], dtype=float32)
        """
        return (self <= min_val).where(min_val, (self >= max_val).where(max_val, self))

    def relu6(self) -> Self:
        """Limits the elements to between 0 and 6.

        >>> Tensor([-1.0, 7.0]).relu6().numpy()
        array([0., 6.], dtype=float32)
        """
        return self.hardtanh(0, 6)

    @rounded_once
    def hardsigmoid(self, alpha: float = 1 / 6, beta: float = 0.5) -> Self:
        """`alpha * x + beta`, limited to between 0 and 1.

        >>> Tensor([0.0, 4.0]).hardsigmoid().numpy()
        array([0.5, 1. ], dtype=float32)
        """
        return (self * alpha + beta).hardtanh(0, 1)

    @rounded_once
    def hardswish(self) -> Self:
        """`x * relu6(x + 3) / 6`.

        >>> Tensor([-1.0, 2.0]).hardswish().numpy()
        array([-0.3333,  1.6667], dtype=float32)
        """
        return cast(Self, _hardswish(self))

    @rounded_once
    def elu(self, alpha: float = 1.0) -> Self:
        """`x`, or `alpha * (exp(x) - 1)` where it is negative.

        >>> Tensor([-1.0, 2.0]).elu().numpy()
        array([-0.6321,  2.    ], dtype=float32)
        """
        return self._exponential_below_zero(alpha, 1)

    @rounded_once
    def celu(self, alpha: float = 1.0) -> Self:
        """`x`, or `alpha * (exp(x / alpha) - 1)` where it is negative.

        >>> Tensor([-1.0, 2.0]).celu(2).numpy()
        array([-0.7869,  2.    ], dtype=float32)
        """
        return self._exponential_below_zero(alpha, alpha)

    @rounded_once
    def selu(self, alpha: float = 1.67326, gamma: float = 1.0507) -> Self:
        """`gamma * elu(x, alpha)`.

        >>> Tensor([-1.0, 2.0]).selu().numpy()
        array([-1.1113,  2.1014], dtype=float32)
        """
        return gamma * self.elu(alpha)

    def _exponential_below_zero(self, height: float, width: float) -> Self:
        # The unused branch must stay finite, or its gradient would be 0 * inf.
        is_positive = self > 0
        return is_positive.where(self, height * (is_positive.where(0, self) / width).expm1())

    @rounded_once
    def silu(self) -> Self:
        """`x * sigmoid(x)`.

        >>> Tensor([-1.0, 2.0]).silu().numpy()
        array([-0.2689,  1.7616], dtype=float32)
        """
        return cast(Self, _silu(self))

    def swish(self) -> Self:
        """The same as `silu`.

        >>> Tensor([-1.0, 2.0]).swish().numpy()
        array([-0.2689,  1.7616], dtype=float32)
        """
        return self.silu()

    @rounded_once
    def gelu(self, approximate: str = "tanh") -> Self:
        """`x` times the normal distribution function of `x`: by a `"tanh"` approximation, or exactly with `"none"`.

        >>> Tensor([-1.0, 2.0]).gelu().numpy()
        array([-0.1588,  1.9546], dtype=float32)
        """
        one_of("gelu: approximate", approximate, ("tanh", "none"))
        return cast(Self, _GELUS[approximate](self))

    @rounded_once
    def quick_gelu(self) -> Self:
        """`x * sigmoid(1.702 * x)`.

        >>> Tensor([-1.0, 2.0]).quick_gelu().numpy()
        array([-0.1542,  1.9357], dtype=float32)
        """
        return cast(Self, _quick_gelu(self))

    @rounded_once
    def softplus(self, beta: float = 1.0) -> Self:
        """`log(1 + exp(beta * x)) / beta`.

        >>> Tensor([-1.0, 2.0]).softplus().numpy()
        array([0.3133, 2.1269], dtype=float32)
        """
        scaled = self * float(beta)
        # The product may overflow where the result does not.
        return (scaled > _SATURATED).where(self, scaled.logaddexp(0) / beta)

    @composed(lambda x, y: (-x).sigmoid())
    def logsigmoid(self) -> Self:
        """`log(sigmoid(x))`, without underflow.

        >>> Tensor([-1.0, 2.0]).logsigmoid().numpy()
        array([-1.3133, -0.1269], dtype=float32)
        """
        return self.minimum(0) - (-self.abs()).exp().log1p()

    @rounded_once
    def mish(self) -> Self:
        """`x * tanh(softplus(x))`.

        >>> Tensor([-1.0, 2.0]).mish().numpy()
        array([-0.3034,  1.944 ], dtype=float32)
        """
        return cast(Self, _mish(self))

    @composed(lambda x, y: (1 / (1 + x.abs())).square())
    def softsign(self) -> Self:
        """`x / (1 + |x|)`.

        >>> Tensor([-1.0, 2.0]).softsign().numpy()
        array([-0.5   ,  0.6667], dtype=float32)
        """
        return self / (1 + self.abs())
