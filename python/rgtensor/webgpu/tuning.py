"""Keeps what the tuner has measured on an adapter, in a file of the user's cache."""

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs

Timings = dict[str, dict[str, float]]


class TuningCache:
    """For each matrix product, the seconds that each tile took."""

    def __init__(self, adapter_info: Mapping[str, Any]) -> None:
        # The description has the driver's version, and a new driver may rank the tiles differently.
        identity = [adapter_info[key] for key in ("vendor", "device", "description", "backend_type")]
        folder = Path(os.environ.get("RGTENSOR_CACHE") or platformdirs.user_cache_dir("rgtensor"))
        self.path = folder / f"tiles-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]}.json"

    def read(self) -> Timings:
        try:
            stored = json.loads(self.path.read_bytes())
            return {key: {tile: float(time) for tile, time in times.items()} for key, times in stored.items()}
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"the tuner's cache {self.path} is damaged ({error}): delete it") from None

    def recall(self, product: str) -> list[tuple[str, float]]:
        return list(self.read().get(product, {}).items())

    def record(self, product: str, times: list[tuple[str, float]]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # Another process may be reading the file, so it is replaced whole.
        with tempfile.NamedTemporaryFile("w", dir=self.path.parent, delete=False) as draft:
            json.dump({**self.read(), product: dict(times)}, draft, indent=1)
        os.replace(draft.name, self.path)
