"""Stores a model's matrices in a few bits for each weight."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..dtype import dtypes
from ..tensor import Tensor
from .files.elements import rounds_activations
from .layers import Embedding, Linear
from .replacing import ONLY_OWN_LAYERS, replace_layers

FORMATS = ("int8", "int4")


def _blocks(groups: Tensor, format: str) -> Tensor:
    """The bytes of each row of weights: its scale, its offset if the format has one, and its codes."""
    if format == "int8":
        scale = groups.abs().max(-1, True) / 127
        head, codes = scale, (groups / scale.eq(0).where(1, scale)).round().clip(-127, 127).cast(dtypes.int8)
    else:
        least = groups.min(-1, True)
        scale = groups.max(-1, True) / 15 - least / 15
        levels = ((groups - least) / scale.eq(0).where(1, scale)).round().clip(0, 15).cast(dtypes.uint8)
        low, high = levels.unflatten(-1, (-1, 32)).chunk(2, -1)
        head, codes = scale.cat(least, dim=-1), (low | high << 4).flatten(-2)
    return head.bitcast(dtypes.uint8).cat(codes.bitcast(dtypes.uint8), dim=-1)


def _groups(weight: Tensor, size: int) -> Tensor:
    """Repeating a row's last weight fills its last group, and leaves the range of that as it is."""
    spare = -weight.shape[1] % size
    return (weight.pad((0, spare), mode="replicate") if spare else weight).unflatten(1, (-1, size)).float()


def quantize(
    model: object,
    format: str = "int8",
    group_size: int = 64,
    activations: str = "float32",
    exclude: Iterable[str] = (),
) -> list[Tensor]:
    """Quantises and freezes the weight of each `Linear` and `Embedding`, and returns those weights.

    Each `group_size` weights of a row share a scale, and with `"int4"` an offset. A quantised weight reads as float32.
    With `activations="int8"`, the CPU rounds what a weight multiplies to 8 bits, which is faster and changes results a
    little. Layers whose paths end in a name in `exclude` stay as they are, as do the adapters of `LoRA`.

    >>> layer = nn.Linear(64, 32)
    >>> before = layer.weight.numpy()
    >>> len(nn.quantize(layer, "int4"))
    1
    >>> bool(abs(layer.weight.numpy() - before).max() < 0.01)
    True
    """
    if format not in FORMATS or not isinstance(group_size, int) or group_size < 1 or group_size % 32:
        raise ValueError(f"quantize: expected one of {FORMATS} and a multiple of 32, not {format!r} and {group_size!r}")
    rounds = rounds_activations("quantize", activations)
    excluded = {f".{name}." for name in ([exclude] if isinstance(exclude, str) else exclude)}
    layers: dict[str, Tensor] = {}

    def note(path: str, layer: Any) -> Any:
        if isinstance(layer, Linear | Embedding) and layer.weight.numel():
            layers[f"{path}." if path else ""] = layer.weight
        return layer

    replace_layers(note("", model), note)
    if not layers:
        raise ValueError(f"quantize: the model has no Linear or Embedding layer. {ONLY_OWN_LAYERS}")
    if unknown := [name for name in excluded if not any(f".{path}".endswith(name) for path in layers)]:
        raise ValueError(f"quantize: the model has no Linear or Embedding layer named {min(unknown).strip('.')}")
    # A weight that two layers share is quantised once, or not at all.
    kept = {id(weight) for path, weight in layers.items() if f".{path}".endswith((*excluded, ".lora_A.", ".lora_B."))}
    chosen = {id(weight): (path, weight) for path, weight in layers.items() if id(weight) not in kept}
    for path, weight in chosen.values():
        if not weight.isfinite().all().item():
            raise ValueError(f"quantize: {path}weight has values that are infinite or NaN")
    # One at a time, so that each lets go of its old values before the next is made.
    for _, weight in chosen.values():
        rows = _blocks(_groups(weight.detach(), group_size), format).flatten(1)
        value = rows._apply("dequantize", (format, group_size, weight.shape[1], rounds)).realize()
        weight.requires_grad, weight.grad = False, None
        weight.replace(value)
    return [weight for _, weight in chosen.values()]
