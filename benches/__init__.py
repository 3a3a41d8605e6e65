"""Benchmarks, which are run as modules from the project's root. `turns` is their common method."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"

# The examples are scripts, which import each other by their bare names.
sys.path.append(str(EXAMPLES))
