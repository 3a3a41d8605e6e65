"""Times the same NumPy programs on rgtensor.numpy and on NumPy, in float64 on the CPU."""

import argparse
import importlib
from typing import Any

import heat
import numpy as np

from benches import turns

LIBRARIES = ["rgtensor.numpy", "numpy"]
SIDE, POINTS, PLATE, HEAT_STEPS = 512, 1 << 20, 2048, 10


def heated(xp: Any, plate: Any) -> Any:
    heat.diffuse(plate, HEAT_STEPS)
    return plate


JOBS = {
    "cholesky": lambda xp, a: xp.linalg.cholesky(a),
    "solve": lambda xp, a: xp.linalg.solve(a, a[0] + 1),
    "inv": lambda xp, a: xp.linalg.inv(a),
    "det": lambda xp, a: xp.linalg.det(a),
    "eigh": lambda xp, a: xp.linalg.eigh(a)[0],
    "eigvalsh": lambda xp, a: xp.linalg.eigvalsh(a),
    "qr": lambda xp, a: abs(xp.linalg.qr(a)[1]),
    "svd": lambda xp, a: xp.linalg.svd(a)[1],
    "svdvals": lambda xp, a: xp.linalg.svdvals(a),
    "lstsq": lambda xp, a: xp.linalg.lstsq(a[:, : len(a) // 2], a[0])[0],
    "eig": lambda xp, a: xp.sort(abs(xp.linalg.eig(a)[0])),
    "fft": lambda xp, x: xp.fft.fft(x),
    "fft of 10⁶": lambda xp, x: xp.fft.fft(x[: 10**6]),
    "fft of a prime": lambda xp, x: xp.fft.fft(x[:1_000_003]),
    "rfft": lambda xp, x: xp.fft.rfft(x),
    "irfft": lambda xp, x: xp.fft.irfft(x[: len(x) // 2 + 1]),
    "fft2": lambda xp, x: xp.fft.fft2(x.reshape(1024, -1)),
    "heat": heated,
}


def data(job: str, side: int) -> Any:
    rng = np.random.default_rng(0)
    if job == "heat":
        return heat.hot_plate(np, PLATE)
    if "fft" in job:
        return rng.normal(size=POINTS) + (0 if job == "rfft" else 1j * rng.normal(size=POINTS))
    a = rng.normal(size=(side, side)) / side**0.5
    return a @ a.T + np.eye(side) if job in ("cholesky", "eigh", "eigvalsh") else a


def start(library: str, job: str, side: int) -> tuple[float, Any]:
    xp = importlib.import_module(library)
    array = xp.asarray(data(job, side))
    # Sharing the result's memory makes it be computed, and copies nothing.
    first, result = turns.begin(lambda: np.from_dlpack(xp.asarray(JOBS[job](xp, array))))
    return first, result.copy()


def heat_memory(steps: int) -> list[int]:
    """The peak after the first hundred steps, and after all."""
    plate, peaks = heat.hot_plate(importlib.import_module(LIBRARIES[0]), PLATE), []
    turns.reset_peak()
    for count in (100, steps - 100):
        heat.diffuse(plate, count)
        peaks.append(turns.peak_bytes())
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="job", help=f"any of {', '.join(JOBS)}")
    parser.add_argument("--side", type=int, default=SIDE, help="of the matrices")
    jobs = (options := parser.parse_args()).jobs
    if unknown := set(jobs) - set(JOBS):
        parser.error(f"unknown job {min(unknown)}")
    print("| ms (first call) | rgtensor.numpy | NumPy | time over NumPy's |\n|---|---|---|---|")
    with turns.processes(LIBRARIES) as pools:
        for job in jobs or JOBS:
            started = [pool.submit(start, name, job, options.side).result() for name, pool in pools.items()]
            ours, theirs = started
            if not np.linalg.norm(ours[1] - theirs[1]) <= 1e-10 * np.linalg.norm(theirs[1]):
                raise SystemExit(f"{job}: the results differ")
            times = list(turns.seconds(pools, 5).values())
            cells = [f"{1e3 * time:.3g} ({1e3 * first:.0f})" for time, (first, _) in zip(times, started)]
            print(f"| {job}", *cells, f"{times[0] / times[1]:.2f} |", sep=" | ", flush=True)
    if not jobs:
        with turns.processes(["fresh"]) as pools:
            early, late = (peak / 1e6 for peak in pools["fresh"].submit(heat_memory, 10_000).result())
        print(f"\nHeat peaks at {early:.0f} MB after 100 steps, and at {late:.0f} MB after 10,000.")


if __name__ == "__main__":
    main()
