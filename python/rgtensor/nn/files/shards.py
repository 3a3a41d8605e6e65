"""A model in several files, with an index that says which holds each tensor."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

from ...tensor import Tensor
from .opening import File


def load_whole(file: File, load: Callable[[File], Any], usual_name: str) -> Any:
    """`load` of a file, or of each file of an index. In a folder it takes the file of the usual name, or its index."""
    if isinstance(file, Tensor):
        return load(file)
    path = Path(file)
    if path.is_dir():
        found = [each for each in (path / usual_name, path / f"{usual_name}.index.json") if each.exists()]
        if not found:
            raise FileNotFoundError(f"the folder {path} has neither {usual_name} nor {usual_name}.index.json")
        path = found[0]
    if path.suffix != ".json":
        return load(os.fspath(path))

    places = _read_index(path)
    shards = {name: load(path.parent / name) for name in dict.fromkeys(places.values())}
    for key, name in places.items():
        if not isinstance(shards[name], dict) or key not in shards[name]:
            raise ValueError(f"{path} lists the tensor {key} in {name}, which does not have it")
    unlisted = {key: tensor for shard in shards.values() for key, tensor in shard.items() if key not in places}
    return {key: shards[name][key] for key, name in places.items()} | unlisted


def _read_index(path: Path) -> dict[str, str]:
    try:
        index = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is truncated, or is not JSON: {error}") from None
    places = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(places, dict) or not all(isinstance(name, str) for name in places.values()):
        raise ValueError(f"{path} is not an index of shards: it has no weight_map from tensors to files")
    # Links are followed, since a hub's cache is made of them.
    for name in dict.fromkeys(places.values()):
        if PurePath(name).anchor or ".." in PurePath(name).parts:
            raise ValueError(f"{path} lists {name}, which is outside its folder")
        if not os.path.isfile(path.parent / name):
            raise FileNotFoundError(f"{path} lists {name}, which is missing")
    return places
