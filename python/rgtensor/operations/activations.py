"""Activation functions. At a kink, the gradient is PyTorch's."""

from __future__ import annotations

import math
from typing import Self

from ..dtype import least_upper_float
from .arguments import one_of
from .functions import Functions, composed


class Activations(Functions):
    def relu(self) -> Self:
        """`max(x, 0)`.

        >>> Tensor([-1.0, 2.0]).relu().numpy()
        array([0., 2.], dtype=float32)
        """
        return self._unary("relu")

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

    def hardsigmoid(self, alpha: float = 1 / 6, beta: float = 0.5) -> Self:
        """`alpha * x + beta`, limited to between 0 and 1.

        >>> Tensor([0.0, 4.0]).hardsigmoid().numpy()
        array([0.5, 1. ], dtype=float32)
        """
        return (self * alpha + beta).hardtanh(0, 1)

    def hardswish(self) -> Self:
        """`x * relu6(x + 3) / 6`.

        >>> Tensor([-1.0, 2.0]).hardswish().numpy()
        array([-0.3333,  1.6667], dtype=float32)
        """
        return self * ((self + 3).relu6() / 6)

    def elu(self, alpha: float = 1.0) -> Self:
        """`x`, or `alpha * (exp(x) - 1)` where it is negative.

        >>> Tensor([-1.0, 2.0]).elu().numpy()
        array([-0.6321,  2.    ], dtype=float32)
        """
        return self._exponential_below_zero(alpha, 1)

    def celu(self, alpha: float = 1.0) -> Self:
        """`x`, or `alpha * (exp(x / alpha) - 1)` where it is negative.

        >>> Tensor([-1.0, 2.0]).celu(2).numpy()
        array([-0.7869,  2.    ], dtype=float32)
        """
        return self._exponential_below_zero(alpha, alpha)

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

    def silu(self) -> Self:
        """`x * sigmoid(x)`.

        >>> Tensor([-1.0, 2.0]).silu().numpy()
        array([-0.2689,  1.7616], dtype=float32)
        """
        return self * self.sigmoid()

    def swish(self) -> Self:
        """The same as `silu`.

        >>> Tensor([-1.0, 2.0]).swish().numpy()
        array([-0.2689,  1.7616], dtype=float32)
        """
        return self.silu()

    def gelu(self, approximate: str = "tanh") -> Self:
        """`x` times the normal distribution function of `x`: by a `"tanh"` approximation, or exactly with `"none"`.

        >>> Tensor([-1.0, 2.0]).gelu().numpy()
        array([-0.1588,  1.9546], dtype=float32)
        """
        one_of("gelu: approximate", approximate, ("tanh", "none"))
        x, scale = self._widened(), 2 * math.sqrt(2 / math.pi)
        # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
        share = (
            (x * (scale + scale * 0.044715 * x * x)).sigmoid()
            if approximate == "tanh"
            else 0.5 + 0.5 * (x * math.sqrt(0.5)).erf()
        )
        return (x * share)._to(least_upper_float(self.dtype))

    def quick_gelu(self) -> Self:
        """`x * sigmoid(1.702 * x)`.

        >>> Tensor([-1.0, 2.0]).quick_gelu().numpy()
        array([-0.1542,  1.9357], dtype=float32)
        """
        return self * (self * 1.702).sigmoid()

    def softplus(self, beta: float = 1.0) -> Self:
        """`log(1 + exp(beta * x)) / beta`.

        >>> Tensor([-1.0, 2.0]).softplus().numpy()
        array([0.3133, 2.1269], dtype=float32)
        """
        return (self * float(beta)).logaddexp(0) / beta

    @composed(lambda x, y: (-x).sigmoid())
    def logsigmoid(self) -> Self:
        """`log(sigmoid(x))`, without underflow.

        >>> Tensor([-1.0, 2.0]).logsigmoid().numpy()
        array([-1.3133, -0.1269], dtype=float32)
        """
        return self.minimum(0) - (-self.abs()).exp().log1p()

    def mish(self) -> Self:
        """`x * tanh(softplus(x))`.

        >>> Tensor([-1.0, 2.0]).mish().numpy()
        array([-0.3034,  1.944 ], dtype=float32)
        """
        return self * self.softplus().tanh()

    def softsign(self) -> Self:
        """`x / (1 + |x|)`.

        >>> Tensor([-1.0, 2.0]).softsign().numpy()
        array([-0.5   ,  0.6667], dtype=float32)
        """
        return self / (1 + self.abs())
