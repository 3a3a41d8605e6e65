"""Times ONNX models beside ONNX Runtime, on the CPU. Those that the hub lacks are first exported from transformers."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from benches import turns

ON_THE_HUB = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantised": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
EXPORTED = {"resnet": "microsoft/resnet-50", "vit": "google/vit-base-patch16-224", "whisper": "openai/whisper-tiny"}
# Of the greatest output. A rounding that moves one 8-bit activation moves others, and Piper's waves drift in phase.
TOLERANCES = {"minilm_quantised": 5e-2, "piper": 2e-3}


def inputs(job: str) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    if job.startswith("minilm"):
        tokens = rng.integers(1000, 20_000, (1, 128))
        return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    if job == "piper":
        tokens = rng.integers(14, 60, (1, 120)) * (np.arange(120) % 2)
        return {"input": tokens, "input_lengths": np.array([120]), "scales": np.array([0, 1, 0], np.float32)}
    return {"x": rng.standard_normal((1, 80, 3000) if job == "whisper" else (1, 3, 224, 224), np.float32)}


def export(job: str, path: Path) -> None:
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            kind = transformers.WhisperModel if job == "whisper" else transformers.AutoModelForImageClassification
            model = kind.from_pretrained(EXPORTED[job])
            self.model = model.encoder if job == "whisper" else model

        def forward(self, x: Any) -> Any:
            return self.model(x)[0]

    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(FirstOutput().eval(), (torch.tensor(inputs(job)["x"]),), path, input_names=["x"], verbose=False)


def model_file(job: str) -> str:
    from huggingface_hub import hf_hub_download

    if job in ON_THE_HUB:
        return hf_hub_download(*ON_THE_HUB[job])
    if not (path := platformdirs.user_cache_path("rgtensor") / "benches" / f"{job}.onnx").exists():
        export(job, path)
    return str(path)


def loader(library: str) -> Callable[[str, dict[str, np.ndarray]], Callable[[], np.ndarray]]:
    """Does the imports, and returns a function that loads a model and returns the call to time."""
    import onnx  # noqa: F401
    import onnxruntime
    import rgtensor.onnx

    def ours(path: str, given: dict[str, np.ndarray]) -> Callable[[], np.ndarray]:
        model = rgtensor.onnx.load(path, "CPU")
        return lambda: next(iter(model(**given).values())).numpy()

    def theirs(path: str, given: dict[str, np.ndarray]) -> Callable[[], np.ndarray]:
        options = onnxruntime.SessionOptions()
        # It would take the cores that it sees for one, if they share a physical one.
        options.intra_op_num_threads = os.cpu_count()
        session = onnxruntime.InferenceSession(path, options)
        return lambda: session.run(None, given)[0]

    return ours if library == "rgtensor" else theirs


def start(library: str, job: str, path: str) -> tuple[float, np.ndarray]:
    """The time to load the model and call it once, and the result."""
    load, began = loader(library), time.perf_counter()
    _, result = turns.begin(load(path, inputs(job)))
    return time.perf_counter() - began, result


def error(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max()) if ours.shape == theirs.shape else np.inf


def main() -> None:
    jobs = [*ON_THE_HUB, *EXPORTED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=jobs, metavar="job", help=f"any of {', '.join(jobs)}")
    parser.add_argument("--rounds", type=int, default=9)
    options, ratios = parser.parse_args(), []
    paths = {job: model_file(job) for job in options.jobs}
    print("| ms (load and first call) | rgtensor | ONNX Runtime | ratio | difference |\n|---|---|---|---|---|")
    for job, path in paths.items():
        with turns.processes(["rgtensor", "onnxruntime"]) as pools:
            started = {name: pool.submit(start, name, job, path).result() for name, pool in pools.items()}
            if not (difference := error(*(result for _, result in started.values()))) <= TOLERANCES.get(job, 1e-4):
                raise SystemExit(f"{job}: the results differ by {difference}")
            times = turns.seconds(pools, options.rounds)
        ratios.append(times["rgtensor"] / times["onnxruntime"])
        cells = [f"{1e3 * times[name]:.1f} ({1e3 * first:.0f})" for name, (first, _) in started.items()]
        print(f"| {job}", *cells, f"{ratios[-1]:.2f}", f"{difference:.0e} |", sep=" | ", flush=True)
    print(f"\ngeometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
