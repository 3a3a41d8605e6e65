"""Times each workload in rgtensor and in its peers, on the CPU, and prints a Markdown table for each set of sizes."""

import argparse
import importlib
import importlib.util
import json
import statistics
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benches import ROOT, turns
from benches.kernels import workloads

PEERS = ["numpy", "torch", "torch_compile", "jax", "tinygrad"]


def start(library: str, kind: str, sizes: str) -> tuple[float, list[workloads.Array]] | None:
    """In a library's process: the first call's time and results, or None if the library lacks the workload."""
    module = importlib.import_module(f"benches.kernels.libraries.with_{library}")
    if not hasattr(module, kind):
        return None
    first, results = turns.begin(module.prepare(getattr(module, kind), workloads.inputs(kind, sizes)))
    return first, [np.array(module.to_numpy(result)) for result in results]


def measure_ceilings() -> dict[str, float]:
    command = ["cargo", "bench", "--quiet", "--bench", "ceilings"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def measure(
    kind: str, sizes: str, pools: dict[str, ProcessPoolExecutor], rounds: int, ceilings: dict[str, float]
) -> float:
    """Prints the workload's row, and returns our time over the fastest peer's."""
    started = {name: found for name, pool in pools.items() if (found := pool.submit(start, name, kind, sizes).result())}
    for name, (_, results) in started.items():
        if not workloads.agree(results, started["numpy"][1]):
            raise SystemExit(f"{kind}: {name} disagrees with NumPy")
    times = turns.seconds({name: pools[name] for name in started}, rounds)
    ratio = times["rgtensor"] / min(time for name, time in times.items() if name != "rgtensor")

    arrays = workloads.inputs(kind, sizes)
    least = {
        "memory": sum(array.nbytes for array in arrays + started["rgtensor"][1]) / ceilings["bytes_per_second"],
        "FMA": workloads.operations(kind, arrays) / ceilings["operations_per_second"],
    }
    limit = max(least, key=least.__getitem__)
    cells = [f"{1e3 * times[name]:.2f} ({1e3 * started[name][0]:.0f})" if name in times else "" for name in pools]
    print(
        "", kind, *cells, f"{ratio:.2f}", f"{least[limit] / times['rgtensor']:.0%} of {limit} |", sep=" | ", flush=True
    )
    return ratio


def draw(ratios: dict[str, dict[str, float]], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, panels = plt.subplots(1, len(ratios), figsize=(9, 4), sharex=True, sharey=True, squeeze=False)
    for panel, (sizes, by_kind) in zip(panels[0], ratios.items()):
        kinds, values = list(by_kind)[::-1], list(by_kind.values())[::-1]
        bars = panel.barh(kinds, values, color=["tab:blue" if value <= 1 else "tab:orange" for value in values])
        panel.bar_label(bars, fmt="%.2f", padding=2)
        panel.axvline(1, color="grey", linewidth=0.8)
        panel.set(title=f"{sizes} sizes", xlabel="time over the fastest peer's")
        panel.margins(x=0.12)
    figure.savefig(path, bbox_inches="tight", metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="workload", help=f"any of {', '.join(workloads.KINDS)}")
    parser.add_argument("--sizes", nargs="+", choices=workloads.SETS, default=workloads.SETS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, metavar="FILE")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(workloads.KINDS):
        parser.error(f"unknown workload {min(unknown)}")
    installed = [peer for peer in options.peers if importlib.util.find_spec(peer.split("_")[0])]
    if missing := [peer for peer in options.peers if peer not in installed]:
        print(f"not installed: {', '.join(missing)}")

    ceilings, ratios = measure_ceilings(), {}
    print("Ceilings: {:.0f} GB/s, {:.0f} GFLOP/s.".format(*(rate / 1e9 for rate in ceilings.values())))
    with turns.processes(dict.fromkeys(["rgtensor", "numpy", *installed])) as pools:
        for sizes in options.sizes:
            print(f"\n | {sizes} sizes: ms (first call)", *pools, "over fastest", "share of ceiling |", sep=" | ")
            print(" |" + "---|" * (len(pools) + 3))
            kinds = options.kinds or workloads.KINDS
            ratios[sizes] = {kind: measure(kind, sizes, pools, options.rounds, ceilings) for kind in kinds}
            print(f"\nGeometric mean: {statistics.geometric_mean(ratios[sizes].values()):.2f}.")
    if options.chart:
        draw(ratios, options.chart)


if __name__ == "__main__":
    main()
