"""Keeps what the tuner has measured on an adapter, in a file of the user's cache."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from ..helpers.caching import cache_folder, replacing

Timings = dict[str, dict[str, float]]


class TuningCache:
    """For each matrix product, the seconds that each tile took."""

    def __init__(self, adapter_info: Mapping[str, Any]) -> None:
        # The description has the driver's version, and a new driver may rank the tiles differently.
        identity = [adapter_info[key] for key in ("vendor", "device", "description", "backend_type")]
        self.path = cache_folder() / f"tiles-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]}.json"

    def read(self) -> Timings:
        try:
            stored = json.loads(self.path.read_bytes())
            return {key: {tile: float(time) for tile, time in times.items()} for key, times in stored.items()}
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise ValueError(f"the tuner's cache {self.path} is damaged ({error}): delete it") from None

    def recall(self, product: str) -> list[tuple[str, float]]:
        return list(self.read().get(product, {}).items())

    def record(self, product: str, times: list[tuple[str, float]]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path) as draft:
            draft.write_text(json.dumps({**self.read(), product: dict(times)}, indent=1))
