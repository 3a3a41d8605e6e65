"""Times pretrained models under `torch.compile(backend="rgtensor")`, beside eager PyTorch and its default compiler."""

import argparse
import time
from typing import Any

import numpy as np

from benches import turns

MODELS = {
    "bert": ("AutoModel", "google-bert/bert-base-uncased"),
    "vit": ("AutoModelForImageClassification", "google/vit-base-patch16-224"),
    "resnet": ("AutoModelForImageClassification", "microsoft/resnet-50"),
    "gpt2": ("AutoModelForCausalLM", "openai-community/gpt2"),
    "whisper": ("AutoModelForSpeechSeq2Seq", "openai/whisper-tiny"),
}
BACKENDS = ["rgtensor", "eager", "inductor"]


def inputs(job: str) -> dict[str, Any]:
    import torch

    torch.manual_seed(0)
    tokens = torch.randint(1000, 20_000, (1, 128))
    if job == "whisper":
        return {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": tokens[:, :32], "use_cache": False}
    texts = {"bert": {"input_ids": tokens}, "gpt2": {"input_ids": tokens, "use_cache": False}}
    return texts.get(job) or {"pixel_values": torch.randn(1, 3, 224, 224)}


def timed(method: Any, spent: list[float]) -> Any:
    def call(*args: Any) -> Any:
        began = time.perf_counter()
        result = method(*args)
        spent.append(time.perf_counter() - began)
        return result

    return call


def start(backend: str, job: str) -> tuple[float, float, np.ndarray]:
    """The first call's time, our share of its compiling, and its result."""
    import torch
    import transformers
    from rgtensor.torch._backend import Compiled

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kind, name = MODELS[job]
    model, given, spent = getattr(transformers, kind).from_pretrained(name).eval(), inputs(job), []
    if backend != "rgtensor":
        # A checkpoint may leave them misaligned.
        for weight in model.parameters():
            weight.data = weight.data.clone()
    model = model if backend == "eager" else torch.compile(model, backend=backend)
    call = torch.no_grad()(lambda: model(**given)[0].numpy())
    plain = Compiled.__init__, Compiled.__call__
    Compiled.__init__, Compiled.__call__ = (timed(method, spent) for method in plain)
    first, result = turns.begin(call)
    with_compiling = sum(spent)
    later = []
    for _ in range(3):
        spent.clear()
        call()
        later.append(sum(spent))
    Compiled.__init__, Compiled.__call__ = plain
    return first, with_compiling - min(later), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(MODELS), metavar="job", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print("| ms (first call, s) | rgtensor | eager | default compiler | to eager | to it | our compiling, s |")
    print("|---" * 7 + "|")
    for job in options.jobs:
        with turns.processes(BACKENDS) as pools:
            started = {name: pool.submit(start, name, job).result() for name, pool in pools.items()}
            ours, theirs = started["rgtensor"][2], started["eager"][2]
            if not np.abs(ours - theirs).max() <= 1e-4 * np.abs(theirs).max():
                raise SystemExit(f"{job}: the results differ by {np.abs(ours - theirs).max()}")
            times = turns.seconds(pools, options.rounds)
        cells = [f"{1e3 * times[name]:.0f} ({first:.1f})" for name, (first, _, _) in started.items()]
        ratios = [f"{times['rgtensor'] / times[name]:.2f}" for name in BACKENDS[1:]]
        print(f"| {job}", *cells, *ratios, f"{started['rgtensor'][1]:.2f} |", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
