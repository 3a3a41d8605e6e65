"""Compiles the main kernels for an AMD card, which need not be present, and prints what they cost in Markdown.

Exits with 1 if one of them spills, has a bank conflict, or is a matmul whose inner loop is under 75% multiply-adds.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from rgtensor import Context, Tensor, _native
from rgtensor.webgpu.driver import Driver, driver_for

from benches.webgpu import bank_conflicts, shader_compiler

LEAST_MULTIPLY_ADDS = 0.75


def ones(*shape: int, dtype: str = "float32") -> Tensor:
    return Tensor(np.ones(shape, dtype)).realize()


def attention(queries: int, keys: int, width: int, heads: int = 16, **options: Any) -> Tensor:
    operands = [ones(heads, count, width) for count in (queries, keys, keys)]
    return Tensor.scaled_dot_product_attention(*operands, **options)


def convolution_gradients() -> Tensor:
    x, weight = ones(16, 64, 56, 56), ones(128, 64, 3, 3)
    return Tensor.cat(*(each.flatten() for each in x.conv2d(weight, padding=1).square().sum().gradient(x, weight)))


CASES: dict[str, Callable[[], Tensor]] = {
    "matmul 4096": lambda: ones(4096, 4096) @ ones(4096, 4096),
    "matmul 4096, linear layer": lambda: (ones(4096, 1024) @ ones(4096, 1024).T + ones(4096)).gelu(),
    "matmul 4096, weight gradient": lambda: ones(1024, 4096).T @ ones(1024, 4096),
    "matmul 4096, float16": lambda: ones(4096, 4096, dtype="float16") @ ones(4096, 4096, dtype="float16"),
    "matmul 2001x1999x2003": lambda: ones(2001, 1999) @ ones(1999, 2003),
    "matmul 512": lambda: ones(512, 512) @ ones(512, 512),
    "convolution 3x3": lambda: ones(16, 128, 56, 56).conv2d(ones(128, 128, 3, 3), padding=1).relu(),
    "convolution 7x7, stride 2": lambda: ones(16, 3, 224, 224).conv2d(ones(64, 3, 7, 7), stride=2, padding=3),
    "convolution, gradients": convolution_gradients,
    "attention, width 64": lambda: attention(2048, 2048, 64),
    "attention, width 128": lambda: attention(2048, 2048, 128),
    "attention, width 128, causal": lambda: attention(2001, 2001, 128, is_causal=True),
    "attention, width 128, masked": lambda: attention(2048, 2048, 128, attn_mask=ones(2048, 2048)),
    "attention, width 80, 16 queries": lambda: attention(16, 8192, 80, heads=4),
    "attention, width 128, 32 queries": lambda: attention(32, 8191, 128, heads=4),
    "softmax 1024": lambda: ones(4096, 1024).softmax(),
    "softmax 8192": lambda: ones(1024, 8192).softmax(),
    "softmax 50257": lambda: ones(256, 50_257).softmax(),
    "layer norm 768": lambda: ones(8192, 768).layernorm() * ones(768) + ones(768),
    "layer norm 8192": lambda: ones(1024, 8192).layernorm() * ones(8192) + ones(8192),
}


class Recorder(Driver):
    """Passes for a discrete GPU. Once `dispatched` is a list, work is noted there and not run."""

    dispatched: list[tuple[str, int]] | None = None

    def __init__(self) -> None:
        super().__init__(driver_for(0)._device)
        self.is_software, self.is_discrete, self._sources = False, True, {}

    def create_pipeline(self, source: str, writable: Sequence[bool]) -> Any:
        pipeline, address = super().create_pipeline(source, writable)
        self._sources[address] = source
        return pipeline, address

    def submit(self, params: Any, words: bytes, passes: Sequence[Any]) -> None:
        if self.dispatched is None:
            return super().submit(params, words, passes)
        self.dispatched += [(self._sources[at], int(np.prod(grid))) for calls in passes for at, grid in calls.listed()]


@dataclass
class Row:
    name: str
    workgroups: int
    compiled: shader_compiler.Compiled
    turns: int | None

    def faults(self) -> list[str]:
        is_sparse = self.name.startswith("matmul") and (self.compiled.multiply_add_share() or 1) < LEAST_MULTIPLY_ADDS
        found = {
            "spills": self.compiled.spills,
            "bank conflicts": (self.turns or 1) > 1,
            "few multiply-adds": is_sparse,
        }
        return [f"{self.name}: {fault}" for fault, is_found in found.items() if is_found]

    def __str__(self) -> str:
        figures, share = self.compiled.figures, self.compiled.multiply_add_share()
        cells = [self.name, self.workgroups, figures["VGPRs"], self.compiled.spills, figures["Subgroups per SIMD"]]
        cells += [figures["LDS size"], self.turns or "", f"{share:.0%}" if share else "", figures["Instructions"]]
        return "| " + " | ".join(map(str, cells)) + " |"


def measure(names: Sequence[str], card: str = "navi21") -> Iterator[Row]:
    """A row for each shader of each case."""
    recorder = Recorder()
    with Context(DEV=_native.adopt_gpu(recorder)):
        for name in names:
            recorder.dispatched, workgroups = [], {}
            CASES[name]().realize()
            for source, count in recorder.dispatched:
                workgroups[source] = workgroups.get(source, 0) + count
            for source, count in workgroups.items():
                yield Row(name, count, shader_compiler.for_amd(source, card), bank_conflicts.worst_turns(source))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="compile only the cases whose names have this text")
    parser.add_argument("--card", default="navi21", help="a family's name in RADV; default: navi21, the RX 6800")
    options, faults = parser.parse_args(), []
    titles = ["Workgroups", "Registers", "Spills", "Waves a SIMD", "Workgroup bytes", "Bank turns"]
    titles += ["Multiply-adds in the inner loop", "Instructions"]
    print(f"| {options.card} | {' | '.join(titles)} |\n" + "|---" * (1 + len(titles)) + "|")
    for row in measure([name for name in CASES if options.only in name], options.card):
        print(row, flush=True)
        faults += row.faults()
    raise SystemExit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
