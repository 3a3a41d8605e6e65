"""Times each workload under rgtensor's jit and in eager PyTorch, on the CPU, and prints a Markdown table."""

import argparse
import statistics

from benches import turns

from . import WORKLOADS
from .jobs import agree, start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.kernels.long_tail", description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the workloads whose names have one of these in them")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    names = [name for name in WORKLOADS if any(word in name for word in options.words or [""])]
    if not names:
        parser.error("no workload has such a name")

    print("| ms (first call) | rgtensor | PyTorch | time over PyTorch's |\n|---|---|---|---|")
    ratios = {}
    with turns.processes(["rgtensor", "torch"]) as pools:
        for name in names:
            started = {library: pool.submit(start, library, name).result() for library, pool in pools.items()}
            if not agree(name, started["rgtensor"][1], started["torch"][1]):
                raise SystemExit(f"{name}: the libraries disagree")
            times = turns.seconds(pools, options.rounds)
            ratios[name] = times["rgtensor"] / times["torch"]
            cells = [f"{1e3 * times[library]:.2f} ({1e3 * started[library][0]:.0f})" for library in pools]
            print(f"| {name} |", " | ".join(cells), f"| {ratios[name]:.2f} |", flush=True)
    worst = max(ratios, key=ratios.__getitem__)
    print(f"\nGeometric mean of {len(ratios)}: {statistics.geometric_mean(ratios.values()):.2f}.", end=" ")
    print(f"Worst: {worst}, {ratios[worst]:.2f}.")


if __name__ == "__main__":
    main()
