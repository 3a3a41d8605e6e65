"""Fine-tunes GPT-2, or a model of Llama's architecture, on a text file, in a jitted step."""

import argparse
import hashlib
import json
import math
import shutil
import signal
import sys
import threading
from pathlib import Path

import numpy as np
from gpt2 import GPT2
from language import LanguageModel
from llama import Llama
from pretrained import Pretrained, run_reporting_errors
from rgtensor import Context, Tensor, autocast, get_rng_state, jit, nn, set_rng_state

# What a saved model needs beside its weights and settings, if its source has them.
COMPANIONS = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json")


class Trainer:
    """The first `frozen` blocks stay as they are. With a `lora` rank, so does all else, and the later blocks' layers
    gain small matrices."""

    def __init__(
        self, model: LanguageModel, frozen: int, max_norm: float = 1.0, lora: int = 0, precision: str = "float32"
    ) -> None:
        self.model, self.max_norm, self.precision, is_gpt2 = model, max_norm, precision, isinstance(model, GPT2)
        fixed = model if lora else [model.blocks()[:frozen], model.wpe if is_gpt2 and frozen else None]
        for tensor in nn.state.get_parameters(fixed):
            tensor.requires_grad = False
        if lora:
            targets = ["c_attn"] if is_gpt2 else ["q_proj", "v_proj"]
            nn.add_lora(model.blocks()[frozen:], lora, 2 * lora, targets=targets, fan_in_fan_out=is_gpt2)
        # Small steps would be lost in a half type.
        for tensor in dict.fromkeys(nn.state.get_parameters(model)):
            if tensor.is_param:
                tensor.replace(tensor.float().realize())
        self.optimizer = nn.optim.AdamW(nn.state.get_parameters(model))
        self.scaler = nn.GradScaler() if precision == "float16" else None
        self.steps_done = Tensor([0])

    @jit
    @Context(TRAINING=1)
    def step(self, batches: Tensor) -> Tensor:
        """One update from the gradients of several batches of token rows. Returns their mean loss."""
        self.optimizer.zero_grad()
        losses = []
        for rows in batches:
            with Context() if self.precision == "float32" else autocast(self.precision):
                scores = self.model.scores(self.model.features(rows[:, :-1]))
                losses.append(scores.sparse_categorical_crossentropy(rows[:, 1:]) / len(batches))
            (self.scaler.scale(losses[-1]) if self.scaler else losses[-1]).backward()
        if self.scaler:
            self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.optimizer.params, self.max_norm)
        if self.scaler:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            self.optimizer.step()
        self.steps_done += 1
        return sum(losses)

    def state(self) -> dict[str, Tensor]:
        """All that training changes. Frozen weights are left to the model's own file."""
        state = nn.state.get_state_dict({"optimizer": self.optimizer, "scaler": self.scaler, "done": self.steps_done})
        return {name: tensor for name, tensor in state.items() if not name.startswith("optimizer.buffers")}

    def save(self, path: Path, settings: dict[str, object]) -> None:
        nn.state.safe_save(self.state() | {"random": get_rng_state()}, path, {"settings": settings})

    def resume(self, path: Path, settings: dict[str, object]) -> None:
        stored = json.loads(nn.state.safe_load_metadata(path)[2].get("__metadata__", {}).get("settings", "{}"))
        if changed := [f"{name} ({stored.get(name)})" for name, own in settings.items() if stored.get(name) != own]:
            raise ValueError(f"{path} is from a run with another {', '.join(changed)}: repeat those, or remove it")
        tensors = nn.state.safe_load(path)
        nn.state.load_state_dict(self.state(), tensors)
        set_rng_state(tensors["random"])


def learning_rate(step: int, steps: int, peak: float) -> float:
    """Rises for a tenth of the steps, and falls along a cosine."""
    return peak * min((step + 1) / max(steps // 10, 1), 1) * (1 + math.cos(math.pi * step / steps)) / 2


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("text_file", type=Path, help="in UTF-8")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
    parser.add_argument("--steps", type=int, default=20, help="updates of the weights")
    parser.add_argument("--batch", type=int, default=2, help="rows in a batch")
    parser.add_argument("--length", type=int, default=64, help="tokens in a row")
    parser.add_argument("--accumulate", type=int, default=2, help="batches in a step")
    parser.add_argument("--frozen", type=int, default=2, help="how many of the first blocks stay as they are")
    parser.add_argument("--rate", type=float, default=1e-4, help="the peak learning rate")
    parser.add_argument("--lora", type=int, nargs="?", const=8, default=0, metavar="RANK", help="train only adapters")
    parser.add_argument(
        "--precision", choices=["float32", "bfloat16", "float16"], default="float32", help="of products"
    )
    parser.add_argument("--recompute", action="store_true", help="less memory, for a third more time")
    parser.add_argument("--checkpoint", type=Path, metavar="FILE", help="to save the run in, and to resume it from")
    parser.add_argument("--save-every", type=int, default=10, metavar="STEPS", help="and on Ctrl-C")
    parser.add_argument(
        "--save", type=Path, metavar="FOLDER", help="for the trained model, which any example's --model takes"
    )
    options = parser.parse_args()
    if (
        min(options.steps, options.batch, options.length, options.accumulate, options.save_every) < 1
        or min(options.frozen, options.lora) < 0
    ):
        parser.error("counts must be positive")
    return options


def save_model(model: LanguageModel, source: Pretrained, folder: Path) -> None:
    # A half type would round much of the training away.
    for tensor in dict.fromkeys(nn.state.get_parameters(model)):
        tensor.replace(tensor.float().realize())
    nn.merge_lora(model)
    weights = nn.state.get_state_dict(model)
    if isinstance(model, Llama):
        weights = {name if name.startswith("lm_head") else f"model.{name}": each for name, each in weights.items()}
    # A tied weight is stored under its first name.
    first_names = {tensor: name for name, tensor in reversed(weights.items())}
    nn.state.safe_save(
        {name: each for each, name in first_names.items()}, folder / "model.safetensors", {"format": "pt"}
    )
    config = source.config | {key: "float32" for key in ("dtype", "torch_dtype") if key in source.config}
    (folder / "config.json").write_text(json.dumps(config, indent=2), "utf-8")
    for path in filter(None, map(source.optional_file, COMPANIONS)):
        if path.resolve() != (folder / path.name).resolve():
            shutil.copyfile(path, folder / path.name)


def train(trainer: Trainer, tokens: np.ndarray, options: argparse.Namespace) -> None:
    names = ("model", "steps", "batch", "length", "accumulate", "frozen", "rate", "lora", "precision")
    settings = {name: getattr(options, name) for name in names} | {"text": hashlib.sha256(tokens).hexdigest()}
    if options.checkpoint and options.checkpoint.exists():
        trainer.resume(options.checkpoint, settings)
        print(f"resuming {options.checkpoint} after step {trainer.steps_done.item()}", file=sys.stderr)
    windows, rng = np.lib.stride_tricks.sliding_window_view(tokens, options.length + 1), np.random.default_rng(0)
    starts = rng.integers(len(windows), size=(options.steps, options.accumulate, options.batch))
    # Ctrl-C waits for the step, so that there is a whole one to save.
    stop = threading.Event()
    usual = signal.signal(signal.SIGINT, lambda *_: stop.set()) if options.checkpoint else None
    for step in range(trainer.steps_done.item(), options.steps):
        trainer.optimizer.lr = learning_rate(step, options.steps, options.rate)
        loss, is_stopping = trainer.step(Tensor(windows[starts[step]])).item(), stop.is_set()
        if options.checkpoint and ((step + 1) % options.save_every == 0 or step + 1 == options.steps or is_stopping):
            trainer.save(options.checkpoint, settings)
        print(f"step {step + 1}: loss {loss:.4f}", flush=True)
        if is_stopping:
            raise SystemExit(f"stopped, and saved in {options.checkpoint}: the same command goes on")
    if usual is not None:
        signal.signal(signal.SIGINT, usual)


def main() -> None:
    options = parse_options()
    try:
        text = options.text_file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{options.text_file} is not UTF-8: {error}") from None
    source = Pretrained(options.model)
    tokenizer = source.tokenizer()
    tokens = np.array(tokenizer.encode(text).ids, np.int32)
    Tensor.manual_seed(0)
    model = (GPT2 if source.config.get("model_type", "gpt2") == "gpt2" else Llama).load(source)
    if not options.length <= (most := min(len(tokens) - 1, model.positions)):
        raise ValueError(f"{options.text_file} has {len(tokens)} tokens, so --length can be {max(most, 0)} at most")
    for folder in filter(None, (options.save, options.checkpoint and options.checkpoint.parent)):
        folder.mkdir(parents=True, exist_ok=True)

    model.recomputes = options.recompute
    train(Trainer(model, options.frozen, lora=options.lora, precision=options.precision), tokens, options)

    if options.save:
        save_model(model, source, options.save)
    prompt = tokens[:8].tolist()
    print("sample:", tokenizer.decode([*prompt, *model.generate(prompt, 24)]))


if __name__ == "__main__":
    run_reporting_errors(main)
