"""Fine-tunes GPT-2 on a text file, in a jitted step."""

import argparse
import math
import shutil
from pathlib import Path

import numpy as np
from gpt2 import GPT2
from pretrained import Pretrained, run_reporting_errors
from rgtensor import Context, Tensor, jit, nn


class Trainer:
    def __init__(self, model: GPT2, frozen: int, max_norm: float = 1.0) -> None:
        self.model, self.max_norm = model, max_norm
        for tensor in nn.state.get_parameters([model.wpe, model.h[:frozen]]):
            tensor.requires_grad = False
        self.optimizer = nn.optim.AdamW(nn.state.get_parameters(model))

    @jit
    @Context(TRAINING=1)
    def step(self, batches: Tensor) -> Tensor:
        """One update from the gradients of several batches of token rows. Returns their mean loss."""
        self.optimizer.zero_grad()
        losses = []
        for rows in batches:
            scores = self.model.scores(self.model.features(rows[:, :-1]))
            losses.append((scores.sparse_categorical_crossentropy(rows[:, 1:]) / len(batches)).backward())
        norm = sum(param.grad.square().sum() for param in self.optimizer.params).sqrt()
        for param in self.optimizer.params:
            param.grad = param.grad * (self.max_norm / (norm + 1e-6)).minimum(1)
        self.optimizer.step()
        return sum(losses)


def learning_rate(step: int, steps: int, peak: float) -> float:
    """Rises for a tenth of the steps, and falls along a cosine."""
    return peak * min((step + 1) / max(steps // 10, 1), 1) * (1 + math.cos(math.pi * step / steps)) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text_file", type=Path, help="in UTF-8")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=2, help="rows in a batch")
    parser.add_argument("--length", type=int, default=64, help="tokens in a row")
    parser.add_argument("--accumulate", type=int, default=2, help="batches in a step")
    parser.add_argument("--frozen", type=int, default=2, help="how many of the first blocks stay as they are")
    parser.add_argument("--rate", type=float, default=1e-4, help="the peak learning rate")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="for gpt2.py --model")
    options = parser.parse_args()
    if min(options.steps, options.batch, options.length, options.accumulate) < 1 or options.frozen < 0:
        parser.error("counts must be positive")

    try:
        text = options.text_file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{options.text_file} is not UTF-8: {error}") from None
    source = Pretrained(options.model)
    tokenizer = source.tokenizer()
    tokens = np.array(tokenizer.encode(text).ids, np.int32)
    if not options.length <= (most := min(len(tokens) - 1, source.config["n_positions"])):
        raise ValueError(f"{options.text_file} has {len(tokens)} tokens, so --length can be {max(most, 0)} at most")
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)

    model, rng = GPT2.load(source), np.random.default_rng(0)
    trainer, windows = (
        Trainer(model, options.frozen),
        np.lib.stride_tricks.sliding_window_view(tokens, options.length + 1),
    )
    for step in range(options.steps):
        trainer.optimizer.lr.assign(learning_rate(step, options.steps, options.rate))
        batches = windows[rng.integers(len(windows), size=(options.accumulate, options.batch))]
        print(f"step {step + 1}: loss {trainer.step(Tensor(batches)).item():.4f}", flush=True)

    if options.save:
        nn.state.safe_save(nn.state.get_state_dict(model), options.save / "model.safetensors", {"format": "pt"})
        for name in ("config.json", "tokenizer.json"):
            if source.file(name).resolve() != (options.save / name).resolve():
                shutil.copyfile(source.file(name), options.save / name)
    prompt = tokens[:8].tolist()
    print("sample:", tokenizer.decode([*prompt, *model.generate(prompt, 24)]))


if __name__ == "__main__":
    run_reporting_errors(main)
