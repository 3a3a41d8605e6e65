import argparse
import sys

from .generating import generate
from .judging import fault
from .program import TRACING
from .shrinking import shrunk

parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description="Compares random programs with NumPy.")
parser.add_argument("device", choices=["CPU", "WEBGPU"])
parser.add_argument("first", type=int, help="the first seed")
parser.add_argument("count", type=int)
parser.add_argument("--under", nargs="+", default=[], choices=[*sorted(TRACING), "shard"])
arguments = parser.parse_args()

failures = 0
for seed in range(arguments.first, arguments.first + arguments.count):
    if fault(program := generate(seed, arguments.under), arguments.device):
        failures += 1
        print(*shrunk(program, lambda smaller: fault(smaller, arguments.device)), "", sep="\n", flush=True)
    if (seed + 1) % 1000 == 0:
        print(f"up to seed {seed}: {failures} failed", file=sys.stderr)
print(f"{failures} of {arguments.count} programs failed")
sys.exit(failures > 0)
