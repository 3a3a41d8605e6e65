"""`examples/chat.py` beside llama.cpp's `llama-bench`, on the same GGUF files and threads.

Both are warm, and take turns. A rate is the median over rounds. The first token and the peak memory are those of the
example as a user runs it.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benches import EXAMPLES, turns

PROMPT, ANSWER = 256, 64

_chat: Any


def start(path: str, depth: int) -> int:
    """In our process: fills the caches to this depth, and returns their bytes."""
    global _chat
    import chat

    _chat = chat.Conversation(chat.open_model(path, "int8"), max(4096, depth + PROMPT))
    if depth:
        _chat.read([100 + at % 1000 for at in range(depth)], "prefill")
    our_rates(depth)
    return sum(cache.nbytes() for cache in _chat.caches)


def our_rates(depth: int) -> list[float]:
    rates = []
    for phase, readings in {"prefill": [list(range(100, 100 + PROMPT))], "decode": [[100]] * ANSWER}.items():
        del _chat.known[depth:]
        began = time.perf_counter()
        for tokens in readings:
            _chat.read(tokens, phase)
        rates.append(sum(map(len, readings)) / (time.perf_counter() - began))
    return rates


def their_rates(program: str, path: str, depth: int, threads: int) -> list[float]:
    options = {"-m": path, "-p": PROMPT, "-n": ANSWER, "-d": depth, "-t": threads, "-r": 1, "-fa": "on", "-o": "json"}
    command = [program, *(str(word) for pair in options.items() for word in pair)]
    return [run["avg_ts"] for run in json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))]


def first_token_and_peak(path: str) -> tuple[float, int]:
    command = [sys.executable, "-u", str(EXAMPLES / "chat.py"), f"--model={path}", "--prompt=Tell me a long story."]
    began = time.perf_counter()
    with subprocess.Popen([*command, "--tokens=128"], stdout=subprocess.PIPE) as example:
        example.stdout.read(1)
        seconds = time.perf_counter() - began
        example.stdout.read()
        _, status, usage = os.wait4(example.pid, 0)
    if status:
        raise SystemExit(f"the example failed on {path}")
    return seconds, 1024 * usage.ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", help="the program, built for this machine")
    parser.add_argument("files", nargs="+")
    parser.add_argument("--depth", type=int, default=0, help="the tokens that are already in the caches")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    os.environ["RGTENSOR_THREADS"] = str(options.threads)
    columns = ["File", "prefill", "llama.cpp's", "ratio", "decode", "llama.cpp's", "ratio", "first token, s"]
    print("| " + columns[0], *columns[1:], "MB beyond the file and the caches |\n" + "|---" * 9 + "|", sep=" | ")
    for path in options.files:
        ours, theirs = [], []
        with turns.processes(["rgtensor"]) as pools:
            cache_bytes = pools["rgtensor"].submit(start, path, options.depth).result()
            for _ in range(options.rounds):
                ours.append(pools["rgtensor"].submit(our_rates, options.depth).result())
                time.sleep(turns.PAUSE_SECONDS)
                theirs.append(their_rates(options.llama_bench, path, options.depth, options.threads))
        cells = []
        for pair in zip(zip(*ours), zip(*theirs)):
            our_rate, their_rate = map(statistics.median, pair)
            cells += [f"{our_rate:.0f}", f"{their_rate:.0f}", f"{our_rate / their_rate:.2f}"]
        seconds, peak = map(statistics.median, zip(*(first_token_and_peak(path) for _ in range(3))))
        beyond = (peak - cache_bytes - os.path.getsize(path)) / 1e6
        print(f"| {Path(path).stem}", *cells, f"{seconds:.2f}", f"{beyond:.0f} |", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
