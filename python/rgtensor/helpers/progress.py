"""Progress bars."""

from typing import Any

from tqdm import tqdm as _Bar


class tqdm(_Bar):  # type: ignore[type-arg]
    """The `tqdm` package's bar. It also takes `rate`, the most redraws in a second, and `close` in `update`."""

    # Otherwise each program with a bar would gain a thread.
    monitor_interval = 0

    def __init__(self, *args: Any, rate: float | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **(kwargs | {"mininterval": 1 / rate} if rate else kwargs))

    def update(self, n: float = 1, close: bool = False) -> bool | None:
        was_drawn = super().update(n)
        if close:
            self.close()
        return was_drawn
