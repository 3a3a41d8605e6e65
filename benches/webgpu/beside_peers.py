"""Checks and times the workloads on WEBGPU, beside PyTorch on CUDA and tinygrad on WebGPU, and prints Markdown."""

import argparse
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from rgtensor.webgpu.adapters import HOW_TO_GET_ONE, adapters

from benches import turns
from benches.kernels import workloads
from benches.kernels.libraries import with_numpy
from benches.webgpu import jobs

PEERS = ["torch", "tinygrad"]


def milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{1e3 * seconds:.3f}"


def measure(kind: str, sizes: str, pools: dict[str, ProcessPoolExecutor], bandwidth: float) -> dict[str, float]:
    """Prints the workload's row, and returns our time over that of each peer that finishes it."""
    arrays, firsts = workloads.inputs(kind, sizes), {}
    expected = getattr(with_numpy, kind)(*arrays)
    for name, pool in pools.items():
        try:
            if started := pool.submit(jobs.start, name, kind, sizes).result():
                if not workloads.agree(started[1], expected):
                    raise RuntimeError(f"{kind}: {name} disagrees with NumPy")
                firsts[name] = started[0]
        except RuntimeError as error:
            if name == "rgtensor":
                raise
            print(f"{name} is left out of {kind}: {error}", file=sys.stderr)
    times = turns.seconds({name: pools[name] for name in firsts}, rounds=3)
    on_device = {name: pools[name].submit(jobs.device_seconds, name).result() for name in firsts}

    ours, operations = on_device["rgtensor"] or times["rgtensor"], workloads.operations(kind, arrays)
    moved = sum(np.asarray(array).nbytes for array in [*arrays, *expected])
    rate = f"{operations / ours / 1e9:,.1f} GFLOP/s" if operations else f"{moved / ours / bandwidth:.0%} of copy"
    # By the host's clock: PyTorch's events also count the gaps between its kernels, and our timestamps do not.
    ratios = {peer: times["rgtensor"] / times[peer] for peer in firsts.keys() - {"rgtensor"}}
    cells = [milliseconds(on_device["rgtensor"]), f"{milliseconds(times['rgtensor'])} ({1e3 * firsts['rgtensor']:.0f})"]
    for peer in list(pools)[1:]:
        cells += [milliseconds(on_device[peer] or times[peer]), f"{ratios[peer]:.2f}"] if peer in ratios else ["", ""]
    print("|", " | ".join([kind, *cells, rate]), "|", flush=True)
    return ratios


def time_workloads(kinds: list[str], sizes: str, pools: dict[str, ProcessPoolExecutor]) -> None:
    bandwidth = pools["rgtensor"].submit(jobs.copy_bandwidth, (256 if sizes == "gpu" else 64) << 20).result()
    print(f"Copy bandwidth: {bandwidth / 1e9:,.0f} GB/s.\n")
    peers = list(pools)[1:]
    titles = [f"{sizes} sizes, ms", "device", "host (first call)"]
    titles += [title for peer in peers for title in (peer, f"over {peer}")] + ["rate"]
    print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
    rows = [measure(kind, sizes, pools, bandwidth) for kind in kinds]
    for peer in peers:
        if ratios := [row[peer] for row in rows if peer in row]:
            print(f"\nGeometric mean over {peer}, on {len(ratios)} workloads: {statistics.geometric_mean(ratios):.2f}.")


def time_decoding(count: int, pools: dict[str, ProcessPoolExecutor]) -> None:
    per_kernel = pools["rgtensor"].submit(jobs.host_seconds_per_kernel).result()
    print(f"\nHost time in a jitted plan of {jobs.PLAN_KERNELS} kernels: {1e6 * per_kernel:.1f} µs a kernel.")
    on_host, on_device = pools["rgtensor"].submit(jobs.decode, count).result()
    print(f"GPT-2 decoding, ms a token: {milliseconds(on_host)} (device: {milliseconds(on_device)}).", flush=True)
    if "torch" in pools:
        print(f"The same in PyTorch: {milliseconds(pools['torch'].submit(jobs.decode_with_torch, count).result())}.")


def sweep_tiles(sizes: str) -> None:
    with turns.processes(["tuner"], "WEBGPU") as pools:
        timings = pools["tuner"].submit(jobs.sweep, sizes).result()
    print("\n| Product | ms for each tile, the default first |\n|---|---|")
    for product, times in timings.items():
        print(f"| {product} |", ", ".join(f"{tile}: {milliseconds(time)}" for tile, time in times.items()), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="workload", help="time only these workloads")
    parser.add_argument(
        "--sizes", choices=["gpu", *workloads.SETS], help="default: gpu, or round on a software adapter"
    )
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="default: torch, or tinygrad on a software adapter")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(workloads.KINDS):
        parser.error(f"unknown workload {min(unknown)}: use any of {', '.join(workloads.KINDS)}")
    if not adapters():
        parser.error(f"there is no adapter: {HOW_TO_GET_ONE}")
    info = adapters()[0].info
    is_software = info["adapter_type"] == "CPU"
    print(
        f"{info['device']}, {info['description']}." + " A software adapter: these are no GPU's figures." * is_software
    )
    sizes = options.sizes or ("round" if is_software else "gpu")
    peers = ["tinygrad" if is_software else "torch"] if options.peers is None else options.peers

    with turns.processes(["rgtensor", *peers], "WEBGPU") as pools:
        for peer in peers:
            if not pools[peer].submit(jobs.is_available, peer).result():
                print(f"{peer} is not installed, or has no GPU back end.")
                del pools[peer]
        time_workloads(options.kinds or list(workloads.KINDS), sizes, pools)
        if options.kinds:
            return
        time_decoding(4 if is_software else 100, pools)
    sweep_tiles(sizes)


if __name__ == "__main__":
    main()
