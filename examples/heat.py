"""Heat spreads across a plate from three hot spots. The program is ordinary NumPy, and runs on either library."""

import argparse
import importlib
import time
from pathlib import Path
from typing import Any

RATE = 0.2
# Each spot's row, column and radius, as shares of the plate's side.
SPOTS = [(0.3, 0.3, 0.12), (0.65, 0.6, 0.2), (0.25, 0.75, 0.05)]


def hot_plate(np: Any, size: int) -> Any:
    y, x = np.meshgrid(np.linspace(0, 1, size), np.linspace(0, 1, size), indexing="ij")
    plate = np.zeros((size, size))
    for row, column, radius in SPOTS:
        plate[np.hypot(y - row, x - column) < radius] = 100.0
    return plate


def diffuse(plate: Any, steps: int) -> None:
    """The edges stay cold."""
    for _ in range(steps):
        neighbours = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
        plate[1:-1, 1:-1] = plate[1:-1, 1:-1] + RATE * (neighbours - 4 * plate[1:-1, 1:-1])


def save_picture(np: Any, plate: Any, path: Path) -> None:
    """From black through red and yellow to white."""
    from PIL import Image

    channels = np.clip(3 * plate[..., None] / 100 - np.arange(3), 0, 1)
    Image.frombytes("RGB", plate.shape[::-1], (255 * channels).astype(np.uint8).tobytes()).save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", choices=["rgtensor.numpy", "numpy"], default="rgtensor.numpy")
    parser.add_argument("--size", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--picture", type=Path, default=Path("heat.png"))
    options = parser.parse_args()
    if options.size < 3 or options.steps < 1:
        parser.error("--size must be at least 3, and --steps at least 1")
    if not options.picture.parent.is_dir() or options.picture.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        parser.error("--picture must be a .png or .jpg file in a folder that exists")

    np = importlib.import_module(options.library)
    plate, began = hot_plate(np, options.size), time.perf_counter()
    diffuse(plate, options.steps)
    print(f"mean temperature {plate.mean():.10f}, {1e3 * (time.perf_counter() - began) / options.steps:.2f} ms a step")
    save_picture(np, plate, options.picture)


if __name__ == "__main__":
    main()
