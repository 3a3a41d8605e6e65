"""Times the examples' pretrained models beside transformers on PyTorch, on the CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benches import turns

MODELS = {
    "gpt2": "openai-community/gpt2",
    "resnet": "microsoft/resnet-50",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "finetune": "distilbert/distilgpt2",
}
PROMPT, NEW_TOKENS = [464, 2106, 286, 14492, 2540], 64


def inputs(job: str) -> Any:
    rng = np.random.default_rng(0)
    if job == "resnet":
        return rng.standard_normal((1, 3, 224, 224), np.float32)
    return rng.integers(1000, 20_000, (16, 64) if job == "minilm" else (2, 2, 65))


def with_rgtensor(job: str) -> Callable[[], Callable[[], Any]]:
    """Does the imports, and returns a function that loads the model and returns the call to time."""
    import embed
    import finetune
    import gpt2
    import resnet
    from pretrained import Pretrained
    from rgtensor import Tensor

    def load() -> Callable[[], Any]:
        source, x = Pretrained(MODELS[job]), Tensor(inputs(job))
        model = {"resnet": resnet.ResNet, "minilm": embed.Bert}.get(job, gpt2.GPT2).load(source)
        if job == "finetune":
            trainer = finetune.Trainer(model, frozen=2)
            return lambda: trainer.step(x).item()
        return {
            "gpt2": lambda: list(model.generate(PROMPT, NEW_TOKENS)),
            "resnet": lambda: model(x).numpy(),
            "minilm": lambda: model(x, x > 0).numpy(),
        }[job]

    return load


def with_torch(job: str) -> Callable[[], Callable[[], Any]]:
    import torch
    import torch.nn.functional as F
    from transformers import BertModel, GPT2LMHeadModel, ResNetForImageClassification, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()

    def trainer(model: Any, x: Any) -> Callable[[], float]:
        for frozen in (model.transformer.wpe, model.transformer.h[:2]):
            frozen.requires_grad_(False)
        optimizer = torch.optim.AdamW([param for param in model.parameters() if param.requires_grad], fused=True)

        def step() -> float:
            optimizer.zero_grad()
            total = 0.0
            for rows in x:
                loss = F.cross_entropy(model(rows[:, :-1]).logits.flatten(0, 1), rows[:, 1:].flatten()) / len(x)
                loss.backward()
                total += loss.item()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            return total

        return step

    def load() -> Callable[[], Any]:
        kind = {"resnet": ResNetForImageClassification, "minilm": BertModel}.get(job, GPT2LMHeadModel)
        model, x = kind.from_pretrained(MODELS[job]), torch.tensor(inputs(job))
        if job == "finetune":
            return trainer(model, x)
        call = {
            "gpt2": lambda: model.generate(torch.tensor([PROMPT]), max_new_tokens=NEW_TOKENS)[0, len(PROMPT) :],
            "resnet": lambda: model(x).logits,
            "minilm": lambda: F.normalize(model(x, x > 0).last_hidden_state.sum(1)),
        }[job]
        return torch.inference_mode()(lambda: call().numpy())

    return load


def start(library: str, job: str) -> tuple[float, Any, int]:
    """The first call's time and result, and the peak memory above that after the imports."""
    load = {"rgtensor": with_rgtensor, "torch": with_torch}[library](job)
    baseline, call = turns.reset_peak(), load()
    first, result = turns.begin(call)
    call()
    return first, np.array(result), turns.peak_bytes() - baseline


def agree(job: str, ours: Any, theirs: Any) -> bool:
    return np.abs(ours - theirs).max() <= (0 if job == "gpt2" else 1e-4 * np.abs(theirs).max())


if __name__ == "__main__":
    turns.beside_pytorch(__doc__, list(MODELS), start, agree)
