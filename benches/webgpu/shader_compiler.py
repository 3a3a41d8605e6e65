"""Runs `compile_shader.rs`, and reads what Mesa's compiler for AMD cards prints."""

import functools
import glob
import json
import os
import re
import subprocess
from dataclasses import dataclass

from benches import ROOT

RADV = (
    next(iter(glob.glob(f"/usr/share/vulkan/icd.d/radeon_icd.{os.uname().machine}.json")), None)
    if os.name == "posix"
    else None
)
MULTIPLY_ADD = re.compile(r"v_(dual_)?(fma|fmac|mad|mac)_f32")


@functools.cache
def _program() -> str:
    command = ["cargo", "build", "--quiet", "--features=wgpu", "--example=compile_shader", "--message-format=json"]
    printed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    return next(filter(None, (json.loads(line).get("executable") for line in printed.splitlines())))


def _run(source: str, *arguments: str, **variables: str) -> subprocess.CompletedProcess[bytes]:
    run = subprocess.run(
        [_program(), *arguments], input=source.encode(), env=os.environ | variables, capture_output=True
    )
    if run.returncode:
        raise RuntimeError(f"the shader was not compiled: {run.stderr.decode()[-2000:]}")
    return run


def to_spirv(source: str) -> bytes:
    return _run(source).stdout


@dataclass
class Compiled:
    figures: dict[str, int]
    instructions: list[str]
    # The instructions of each loop that has no other inside it.
    inner_loops: list[list[str]]

    @property
    def spills(self) -> int:
        """Registers and arrays that went to memory, in words. A scalar register only moves to a vector one."""
        return max(self.figures["Spilled VGPRs"], self.figures["Scratch size"] // 256) + self.figures["Spilled SGPRs"]

    def multiply_add_share(self) -> float | None:
        """In the inner loop that has the most of them."""
        counts = [(sum(1 for name in loop if MULTIPLY_ADD.match(name)), len(loop)) for loop in self.inner_loops]
        most, length = max(counts, default=(0, 0))
        return most / length if most else None


def for_amd(source: str, card: str = "navi21") -> Compiled:
    """No such card need be present."""
    if RADV is None:
        raise RuntimeError("RADV is missing: install Debian's mesa-vulkan-drivers")
    variables = {"RADV_FORCE_FAMILY": card, "RADV_DEBUG": "shaders,shaderstats,nocache"}
    printed = _run(source, "--pipeline", VK_ICD_FILENAMES=RADV, VK_DRIVER_FILES=RADV, **variables).stderr.decode()
    listing, figures = printed.rpartition("disasm:")[2].split("*** SHADER STATS ***")
    instructions: list[str] = []
    labels: dict[str, int] = {}
    loops = {}
    for label, name, operand in re.findall(r"^(?:(BB\d+):|\t(\w+) *(\w*))", listing, re.MULTILINE):
        if label:
            labels[label] = len(instructions)
            continue
        instructions.append(name)
        if "branch" in name and operand in labels:
            loops[labels[operand]] = len(instructions)
    inner = [instructions[start:end] for start, end in loops.items() if not any(start < other < end for other in loops)]
    return Compiled(
        {name: int(n) for name, n in re.findall(r"^(.+): (\d+)$", figures, re.MULTILINE)}, instructions, inner
    )
