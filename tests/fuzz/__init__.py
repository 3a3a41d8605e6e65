"""Differential fuzzing: seeded random programs, run by NumPy and by each of our back ends.

`python -m tests.fuzz CPU 0 10000` runs those seeds, and prints each failure at its smallest.
"""

import os

# Every plan that a program makes is checked.
os.environ.setdefault("RGTENSOR_VERIFY", "1")
