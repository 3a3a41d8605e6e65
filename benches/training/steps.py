"""Times training steps on the CPU beside PyTorch, with each one's peak memory, and checks that the losses agree."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benches import turns

MODELS = {"distilgpt2": "distilbert/distilgpt2", "lora": "HuggingFaceTB/SmolLM2-135M-Instruct"}
JOBS = [*MODELS, "attention", "resnet18", "mobilenet"]
RATE, RANK, IMAGES, SIDE = 1e-4, 8, 16, 224
# MobileNetV2's expansion, channels, repeats and first stride (Sandler et al., 2018).
STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]


def normal(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def tokens() -> Any:
    return np.random.default_rng(0).integers(1000, 20_000, (2, 513))


def resnet18(x: Any, convolve: Callable[..., Any], pool: Callable[[Any], Any]) -> Any:
    x = pool(convolve(x, 64, 7, 2).relu())
    for width in (64, 128, 256, 512):
        for stride in (2 if width > 64 else 1, 1):
            inner = convolve(convolve(x, width, 3, stride).relu(), width, 3)
            x = (inner + (convolve(x, width, 1, stride) if stride > 1 else x)).relu()
    return x


def mobilenet(x: Any, convolve: Callable[..., Any], relu6: Callable[[Any], Any]) -> Any:
    x = relu6(convolve(x, 32, 3, 2))
    for expansion, width, repeats, first_stride in STAGES:
        for stride in (first_stride, *[1] * (repeats - 1)):
            inner = relu6(convolve(x, expansion * x.shape[1], 1)) if expansion > 1 else x
            inner = convolve(relu6(convolve(inner, inner.shape[1], 3, stride, inner.shape[1])), width, 1)
            x = x + inner if inner.shape == x.shape else inner
    return relu6(convolve(x, 1280, 1))


class Layers:
    """Makes each layer when a network first calls for it, with the same weights in either library."""

    def __init__(self, nn: Any, set_weight: Callable[[Any, Any], None]) -> None:
        self.nn, self.set_weight, self.made, self.next = nn, set_weight, [], 0

    def take(self, make: Callable[[], Any], is_random: bool = True) -> Any:
        if self.next == len(self.made):
            self.made.append(make())
            shape = tuple(self.made[-1].weight.shape)
            if is_random:
                self.set_weight(self.made[-1], normal(*shape, seed=self.next) / np.float32(np.prod(shape[1:])) ** 0.5)
        self.next += 1
        return self.made[self.next - 1]

    def convolve(self, x: Any, width: int, size: int, stride: int = 1, groups: int = 1) -> Any:
        x = self.take(lambda: self.nn.Conv2d(x.shape[1], width, size, stride, size // 2, groups=groups, bias=False))(x)
        return self.take(lambda: self.nn.BatchNorm2d(width), is_random=False)(x)

    def scores(self, job: str, x: Any, pool: Callable[[Any], Any], relu6: Callable[[Any], Any]) -> Any:
        self.next = 0
        x = resnet18(x, self.convolve, pool) if job == "resnet18" else mobilenet(x, self.convolve, relu6)
        return self.take(lambda: self.nn.Linear(x.shape[1], 1000, bias=False))(x.mean((2, 3)))


def with_rgtensor(job: str) -> Callable[[], Callable[[], Any]]:
    """Does the imports, and returns a function that loads the model and returns the step."""
    import finetune
    from gpt2 import GPT2
    from llama import Llama
    from pretrained import Pretrained
    from rgtensor import Context, Tensor, jit, nn

    def language() -> Callable[[], Any]:
        model = (Llama if job == "lora" else GPT2).load(Pretrained(MODELS[job]))
        trainer, rows = finetune.Trainer(model, 0, lora=RANK * (job == "lora")), Tensor(tokens()[None])
        for name, tensor in nn.state.get_state_dict(model).items():
            if "lora_A" in name:
                tensor.assign(normal(*tensor.shape) / 24).realize()
        trainer.optimizer.lr = RATE
        return lambda: trainer.step(rows).item()

    def attention() -> Callable[[], Any]:
        *operands, seed = (Tensor(normal(1, 12, 8192, 64, seed=seed)) for seed in range(4))
        step = jit(
            lambda q, k, v: q.scaled_dot_product_attention(k, v, is_causal=True).gradient(q, k, v, gradient=seed)
        )
        return lambda: sum(each[0, :, :64].abs().sum().item() for each in step(*operands))

    def vision() -> Callable[[], Any]:
        layers = Layers(nn, lambda layer, values: layer.weight.assign(values).realize())
        images, labels = Tensor(normal(IMAGES, 3, SIDE, SIDE), requires_grad=False), Tensor(np.arange(IMAGES))
        others = lambda x: x.max_pool2d(3, 2, padding=1), Tensor.relu6
        layers.scores(job, images, *others)
        optimizer = nn.optim.SGD(nn.state.get_parameters(layers.made), RATE, momentum=0.9)

        @jit
        @Context(TRAINING=1)
        def step(images: Tensor) -> Tensor:
            optimizer.zero_grad()
            loss = layers.scores(job, images, *others).cross_entropy(labels).backward()
            optimizer.step()
            return loss

        return lambda: step(images).item()

    return language if job in MODELS else attention if job == "attention" else vision


def with_torch(job: str) -> Callable[[], Callable[[], Any]]:
    import torch
    import torch.nn.functional as F
    from transformers import GPT2LMHeadModel, LlamaForCausalLM, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()

    class Adapted(torch.nn.Module):
        def __init__(self, layer: Any) -> None:
            super().__init__()
            self.layer = layer
            self.down = torch.nn.Parameter(torch.tensor(normal(RANK, layer.in_features) / 24))
            self.up = torch.nn.Parameter(torch.zeros(layer.out_features, RANK))

        def forward(self, x: Any) -> Any:
            return self.layer(x) + F.linear(F.linear(x, self.down) * 2, self.up)

    def stepping(optimizer: Any, loss_now: Callable[[], Any], clips: bool) -> Callable[[], float]:
        def step() -> float:
            optimizer.zero_grad()
            (loss := loss_now()).backward()
            if clips:
                torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0)
            optimizer.step()
            return loss.item()

        return step

    def language() -> Callable[[], Any]:
        model = (LlamaForCausalLM if job == "lora" else GPT2LMHeadModel).from_pretrained(
            MODELS[job], dtype=torch.float32
        )
        for block in model.requires_grad_(False).model.layers if job == "lora" else ():
            block.self_attn.q_proj, block.self_attn.v_proj = map(
                Adapted, (block.self_attn.q_proj, block.self_attn.v_proj)
            )
        optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], RATE, fused=True)
        rows = torch.tensor(tokens())
        scores = lambda: model(rows[:, :-1], use_cache=False).logits.flatten(0, 1)  # noqa: E731
        return stepping(optimizer, lambda: F.cross_entropy(scores(), rows[:, 1:].flatten()), clips=True)

    def attention() -> Callable[[], Any]:
        *operands, seed = (torch.from_numpy(normal(1, 12, 8192, 64, seed=seed)).requires_grad_() for seed in range(4))

        def step() -> float:
            gradients = torch.autograd.grad(F.scaled_dot_product_attention(*operands, is_causal=True), operands, seed)
            return sum(each[0, :, :64].abs().sum().item() for each in gradients)

        return step

    def vision() -> Callable[[], Any]:
        layers = Layers(torch.nn, lambda layer, values: layer.weight.data.copy_(torch.from_numpy(values)))
        images, labels = torch.from_numpy(normal(IMAGES, 3, SIDE, SIDE)), torch.arange(IMAGES)
        others = lambda x: F.max_pool2d(x, 3, 2, 1), F.relu6
        with torch.no_grad():
            layers.scores(job, images[:1], *others)
        # It is PyTorch's faster layout.
        model = torch.nn.ModuleList(layers.made).to(memory_format=torch.channels_last)
        images = images.to(memory_format=torch.channels_last)
        optimizer = torch.optim.SGD(model.parameters(), RATE, momentum=0.9, fused=True)
        return stepping(optimizer, lambda: F.cross_entropy(layers.scores(job, images, *others), labels), clips=False)

    return language if job in MODELS else attention if job == "attention" else vision


def start(library: str, job: str) -> tuple[float, Any, int]:
    """The first step's time, three steps' results, and the peak memory above that after the imports."""
    load = {"rgtensor": with_rgtensor, "torch": with_torch}[library](job)
    baseline, step = turns.reset_peak(), load()
    first, result = turns.begin(step)
    return first, np.array([result, step(), step()]), turns.peak_bytes() - baseline


def agree(job: str, ours: Any, theirs: Any) -> bool:
    return np.allclose(ours, theirs, rtol=1e-4 if job in (*MODELS, "attention") else 2e-3, atol=0)


if __name__ == "__main__":
    turns.beside_pytorch(__doc__, JOBS, start, agree)
