"""The rate that `examples/gpt2.py` prints, beside a warm `generate` of transformers and the limit that memory sets.

The example's rate counts tracing and compiling, so it is lower than that of warm calls.
"""

import argparse
import statistics
import subprocess
import sys
import time

from benches import EXAMPLES, turns
from benches.kernels import beside_peers
from benches.models import beside_transformers

EXAMPLE = EXAMPLES / "gpt2.py"
WEIGHT_BYTES = 4 * 124_439_808


def printed_rate() -> float:
    command = [sys.executable, str(EXAMPLE), "--tokens", str(beside_transformers.NEW_TOKENS)]
    return float(subprocess.check_output(command, text=True).split()[-2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds, limit = parser.parse_args().rounds, beside_peers.measure_ceilings()["bytes_per_second"] / WEIGHT_BYTES
    rates: dict[str, list[float]] = {"example": [], "rgtensor": [], "torch": []}
    with turns.processes(["rgtensor", "torch"]) as pools:
        for library, pool in pools.items():
            pool.submit(beside_transformers.start, library, "gpt2").result()
        for _ in range(rounds):
            rates["example"].append(printed_rate())
            for library, pool in pools.items():
                time.sleep(turns.PAUSE_SECONDS)
                rates[library].append(beside_transformers.NEW_TOKENS / pool.submit(turns.take_turn).result())
    print("| GPT-2 | tokens/s | over transformers' | share of the limit |\n|---|---|---|---|")
    medians = [statistics.median(each) for each in rates.values()]
    for name, rate in zip(["The example, as printed", "rgtensor, warm", "transformers, warm"], medians):
        print(f"| {name} | {rate:.1f} | {rate / medians[-1]:.2f} | {rate / limit:.0%} |")


if __name__ == "__main__":
    main()
