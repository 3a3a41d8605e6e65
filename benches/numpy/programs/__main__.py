"""Times whole NumPy programs on rgtensor.numpy and on NumPy, and checks that their answers agree."""

import argparse
import statistics

import numpy as np

from benches import turns

from . import PROGRAMS
from .running import LIBRARIES, start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="program", help=f"any of {', '.join(PROGRAMS)}")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.names) - set(PROGRAMS):
        parser.error(f"unknown program {min(unknown)}")
    print("| Program | NumPy, ms | Time over NumPy's | On the first run |\n|---|---|---|---|")
    ratios = {}
    with turns.processes(LIBRARIES) as pools:
        for name in options.names or PROGRAMS:
            ours, theirs = (pool.submit(start, library, name).result() for library, pool in pools.items())
            if not np.linalg.norm(ours[1] - theirs[1]) <= 1e-7 * np.linalg.norm(theirs[1]):
                raise SystemExit(f"{name}: the answers differ")
            own, other = turns.seconds(pools, options.rounds).values()
            ratios[name] = own / other, ours[0] / theirs[0]
            print(f"| {name} | {1e3 * other:.0f} | {ratios[name][0]:.2f} | {ratios[name][1]:.2f} |", flush=True)
    for label, summary in [("Geometric mean", statistics.geometric_mean), ("Worst", max)]:
        print(f"| {label} | |", *(f"{summary(column):.2f} |" for column in zip(*ratios.values())))


if __name__ == "__main__":
    main()
