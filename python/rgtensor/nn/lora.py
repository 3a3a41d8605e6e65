"""Low-rank adaptation (Hu et al., 2021): a frozen layer, plus a small product that is trained."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..dtype import sum_acc_dtype
from ..tensor import Tensor
from .layers import Linear
from .replacing import ONLY_OWN_LAYERS, replace_layers
from .state import get_parameters


class LoRA:
    """`layer(x) + alpha / rank * lora_B(lora_A(x))`, which starts equal to the layer. The layer is frozen.

    Its `weight` has a row for each output, or with `fan_in_fan_out` for each input.

    >>> layer = nn.LoRA(nn.Linear(64, 32), rank=4)
    >>> [name for name, tensor in nn.state.get_state_dict(layer).items() if tensor.is_param]
    ['lora_A.weight', 'lora_B.weight']
    """

    def __init__(
        self, layer: Any, rank: int = 8, alpha: float | None = None, dropout: float = 0.0, fan_in_fan_out: bool = False
    ) -> None:
        if rank < 1 or not _has_matrix(layer):
            raise ValueError(f"LoRA: expected a positive rank and a layer with a matrix, not {rank} and {layer!r}")
        outputs, inputs = layer.weight.shape[:: -1 if fan_in_fan_out else 1]
        self.base_layer, self.dropout, self.fan_in_fan_out = layer, dropout, fan_in_fan_out
        self.scaling = 1.0 if alpha is None else alpha / rank
        self.lora_A, self.lora_B = Linear(inputs, rank, bias=False), Linear(rank, outputs, bias=False)
        # Small updates would be lost in a half type.
        dtype, device = sum_acc_dtype(layer.weight.dtype), layer.weight.device
        self.lora_A.weight = self.lora_A.weight.cast(dtype).clone(device).realize()
        self.lora_B.weight = Tensor.zeros(outputs, rank, dtype=dtype, device=device).realize()
        for tensor in get_parameters(layer):
            tensor.requires_grad = False

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = self.base_layer(x)
        return (y + self.lora_B(self.lora_A(x.dropout(self.dropout)) * self.scaling))._to(y.dtype)

    def _weight(self) -> Tensor:
        change, weight = self.lora_B.weight @ self.lora_A.weight * self.scaling, self.base_layer.weight
        total: Tensor = weight + (change.T if self.fan_in_fan_out else change)
        return total._to(weight.dtype)

    def merged(self) -> Any:
        """The layer, with the product added into a new weight of the same dtype. A half type rounds small changes
        away, so widen such a weight first."""
        self.base_layer.weight = self._weight()._apply("detach").clone().realize()
        return self.base_layer


def _has_matrix(layer: object) -> bool:
    return isinstance(weight := getattr(layer, "weight", None), Tensor) and weight.ndim == 2 and callable(layer)


def add_lora(
    model: object,
    rank: int = 8,
    alpha: float | None = None,
    dropout: float = 0.0,
    targets: Iterable[str] | None = None,
    fan_in_fan_out: bool = False,
) -> list[Tensor]:
    """Freezes a model, and wraps in `LoRA` each `Linear`, or each layer whose path ends in one of the `targets`.
    Returns the new weights.

    >>> model = {"attention": nn.MultiheadAttention(8, 2)}
    >>> len(nn.add_lora(model, rank=2, targets=["q_proj", "v_proj"]))
    4
    """
    names = [targets] if isinstance(targets, str) else targets
    endings = None if names is None else tuple(f".{name}" for name in names)
    earlier, adapters = get_parameters(model), []

    def is_target(path: str, layer: Any) -> bool:
        return isinstance(layer, Linear) if endings is None else f".{path}".endswith(endings) and _has_matrix(layer)

    def adapted(path: str, layer: Any) -> Any:
        if not is_target(path, layer) or path.endswith((".lora_A", ".lora_B")):
            return layer
        adapters.append(LoRA(layer, rank, alpha, dropout, fan_in_fan_out))
        return adapters[-1]

    if not replace_layers(model, adapted):
        wanted = "Linear layer" if endings is None else f"layer named {targets}"
        raise ValueError(f"add_lora: the model has no {wanted}. {ONLY_OWN_LAYERS}")
    for tensor in earlier:
        tensor.requires_grad = False
    return [part.weight for adapter in adapters for part in (adapter.lora_A, adapter.lora_B)]


def merge_lora(model: object) -> None:
    """Puts each `LoRA`'s merged layer back in its place."""

    def merged(path: str, layer: Any) -> Any:
        return merged(path, layer.merged()) if isinstance(layer, LoRA) else layer

    replace_layers(model, merged)
