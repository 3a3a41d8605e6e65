"""Finding and loading a model's tensors."""

from __future__ import annotations

from collections.abc import Iterable, MutableMapping

from .. import _native
from ..tensor import Tensor
from ..transforms import trees
from .files.archives import tar_extract, zip_extract
from .files.gguf import gguf_load
from .files.opening import TensorIO
from .files.pytorch import torch_load
from .files.safe import inverse_safe_dtypes, safe_dtypes, safe_load, safe_load_metadata, safe_save

__all__ = [
    "TensorIO",
    "get_parameters",
    "get_state_dict",
    "gguf_load",
    "inverse_safe_dtypes",
    "load_state_dict",
    "safe_dtypes",
    "safe_load",
    "safe_load_metadata",
    "safe_save",
    "tar_extract",
    "torch_load",
    "zip_extract",
]


def get_state_dict(obj: object, prefix: str = "", tensor_type: type = Tensor) -> dict[str, Tensor]:
    """Every tensor reached through attributes, slots, lists, tuples, deques and dicts, by its dotted path.

    >>> list(nn.state.get_state_dict({"layers": [nn.Linear(2, 2)]}))
    ['layers.0.weight', 'layers.0.bias']
    """
    return dict(trees.members(obj, prefix, tensor_type))


def get_parameters(obj: object) -> list[Tensor]:
    """The tensors of `get_state_dict`.

    >>> [tensor.shape for tensor in nn.state.get_parameters(nn.Linear(2, 3))]
    [(3, 2), (3,)]
    """
    return list(get_state_dict(obj).values())


def _in_files(values: Iterable[object]) -> str:
    files = sorted({value._file for value in values if isinstance(value, Tensor) and value._file})
    return f" in {', '.join(files)}" if files else ""


def _is_tied(target: Tensor, given: list[Tensor]) -> bool:
    """Whether it is one of these, or a view that follows one."""
    return any(
        other is target or (_native.shares_writes(other, target) and other.uop.has_buffer_identity()) for other in given
    )


def load_state_dict(
    model: object,
    state_dict: MutableMapping[str, Tensor],
    strict: bool = True,
    verbose: bool = True,
    consume: bool = False,
    realize: bool = True,
) -> list[Tensor]:
    """Gives the model's tensors these values and dtypes, on their own devices, and returns the tensors loaded.

    With `strict`, each of them must have a value, under any one of its names. With `consume`, the values used are
    removed from `state_dict`. An error leaves the model as it was. Nothing is printed, whatever `verbose` is.

    >>> layer = nn.Linear(1, 1, bias=False)
    >>> _ = nn.state.load_state_dict(layer, {"weight": Tensor([[3.0]])})
    >>> layer(Tensor([2.0])).tolist()
    [6.0]
    """
    targets = get_state_dict(model)
    given = [target for name, target in targets.items() if name in state_dict]
    unnamed = {name: target for name, target in targets.items() if name not in state_dict}
    absent = {name: target for name, target in unnamed.items() if not _is_tied(target, given)}
    if strict and (missing := [name for name, target in absent.items() if target._when_absent is None]):
        raise KeyError(f"load_state_dict: no value for {', '.join(missing)}{_in_files(state_dict.values())}")
    values = {}
    for name in (name for name in targets if name in state_dict):
        value, target = Tensor(state_dict[name]), targets[name]
        if value.shape != target.shape and {value.shape, target.shape} != {(), (1,)}:
            raise ValueError(
                f"load_state_dict: {name}{_in_files([state_dict[name]])} has shape {value.shape}, and the model's has "
                f"{target.shape}"
            )
        values[name] = value._apply("detach")._reshape(target.shape).shard_like(target)
    # State that an earlier release did not store starts anew, if the rest of its owner's is loaded.
    owners = {name.rpartition(".")[0] for name in values}
    for name, target in absent.items():
        if target._when_absent is not None and name.rpartition(".")[0] in owners:
            values[name] = target.full_like(target._when_absent)
    if realize and values:
        Tensor.realize(*values.values())
    for name, value in values.items():
        targets[name].replace(value)
        if consume:
            state_dict.pop(name, None)
    return [targets[name] for name in values]
