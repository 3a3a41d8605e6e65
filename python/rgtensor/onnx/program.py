"""A model's graph and constants, and what is kept of them on its device."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..host import Array
from ..objects import Sealed
from ..tensor import Tensor
from ..uop.node import UOp
from .graph import Graph
from .reading import Reader
from .values import Value, is_known, upload

Weights = dict[str, Tensor]


class Program(Sealed):
    """What a model has besides its weights."""

    def __init__(self, graph: Graph, reader: Reader, device: str) -> None:
        self.graph, self.reader, self.device = graph, reader, device
        self.constants = reader.constants
        self.forget()

    def forget(self) -> None:
        """Drops all that is kept on the device."""
        self.prepared: dict[Any, UOp] = {}
        self.jits: dict[Any, Callable[..., Any]] = {}
        self._uploads: dict[int, UOp] = {}
        self._constant_ids: set[int] = set()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"prepared": {}, "jits": {}, "_uploads": {}, "_constant_ids": set()}

    def constant(self, name: str) -> Array:
        self._constant_ids.add(id(array := self.constants[name]))
        return array

    def is_constant(self, value: object) -> bool:
        return id(value) in self._constant_ids

    def tensor(self, value: Any) -> Tensor:
        if not is_known(value):
            return value  # type: ignore[no-any-return]
        if not self.is_constant(value):
            return upload(value, self.device)
        if (uploaded := self._uploads.get(id(value))) is None:
            uploaded = self._uploads[id(value)] = upload(value, self.device).uop
        return Tensor(uploaded)

    def computed(self, make: Callable[[], Tensor]) -> UOp:
        """At once, and without keeping the constants that it was made from."""
        uploaded, self._uploads = self._uploads, {}
        # A trace belongs to its thread, and would have each replay do the work.
        with ThreadPoolExecutor(1) as other:
            value = other.submit(lambda: make().to(self.device).realize().uop).result()
        self._uploads = uploaded
        return value

    def result(self, value: Value) -> Any:
        if isinstance(value, list):
            return [self.result(each) for each in value]
        return None if value is None else self.tensor(value).to(self.device)._new()
