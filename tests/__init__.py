"""A folder for each part of the product. `catalogue`, `sweep`, `checks` and `processes` serve several of them."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
