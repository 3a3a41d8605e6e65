"""Continues a text with GPT-2, a token at a time, through a cache of keys and values."""

import argparse
import time
from collections.abc import Iterator
from typing import Any

from pretrained import Pretrained, run_reporting_errors
from rgtensor import Tensor, Variable, jit, nn, no_grad


class Dense:
    """GPT-2's files have a row of weights for each input."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.weight, self.bias = Tensor.normal(inputs, outputs, std=0.02), Tensor.zeros(outputs)

    def __call__(self, x: Tensor) -> Tensor:
        return x.linear(self.weight, self.bias)


class Block:
    def __init__(self, width: int, heads: int, eps: float) -> None:
        self.heads = heads
        self.ln_1, self.ln_2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.attn = {"c_attn": Dense(width, 3 * width), "c_proj": Dense(width, width)}
        self.mlp = {"c_fc": Dense(width, 4 * width), "c_proj": Dense(4 * width, width)}

    def __call__(self, x: Tensor, cache: Tensor | None, start: Any) -> Tensor:
        batch, count, width = x.shape
        projected = self.attn["c_attn"](self.ln_1(x)).reshape(batch, count, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        queries, keys_and_values = projected[0], projected[1:]
        if cache is not None:
            cache[..., start : start + count, :] = keys_and_values
            keys_and_values = cache[..., : start + count, :]
        mixed = queries.scaled_dot_product_attention(*keys_and_values, is_causal=count > 1)
        x = x + self.attn["c_proj"](mixed.transpose(1, 2).reshape(batch, count, width))
        return x + self.mlp["c_proj"](self.mlp["c_fc"](self.ln_2(x)).gelu())


class GPT2:
    def __init__(self, config: dict[str, Any]) -> None:
        width, eps = config["n_embd"], config["layer_norm_epsilon"]
        self.wte, self.wpe = nn.Embedding(config["vocab_size"], width), nn.Embedding(config["n_positions"], width)
        self.h = [Block(width, config["n_head"], eps) for _ in range(config["n_layer"])]
        self.ln_f = nn.LayerNorm(width, eps)

    @classmethod
    def load(cls, source: Pretrained) -> "GPT2":
        source.require(model_type="gpt2", activation_function="gelu_new", tie_word_embeddings=True)
        source.require(scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False)
        model = cls(source.config)
        source.load_into(model, "transformer.")
        return model

    def features(self, tokens: Tensor, caches: list[Tensor] | None = None, start: Any = 0) -> Tensor:
        """With caches, the tokens are either a text's first or a single one at `start`."""
        x = self.wte(tokens) + self.wpe.weight[start : start + tokens.shape[1]]
        for number, block in enumerate(self.h):
            x = block(x, caches[number] if caches else None, start)
        return self.ln_f(x)

    def scores(self, features: Tensor) -> Tensor:
        # The output layer is tied to the embedding.
        return features @ self.wte.weight.T

    @jit
    def next_token(self, tokens: Tensor, caches: list[Tensor], start: Any, temperature: float) -> Tensor:
        scores = self.scores(self.features(tokens, caches, start)[:, -1:])
        if temperature:
            # The largest score under Gumbel noise is a sample of their softmax.
            scores = scores / temperature - (-scores.rand_like().log()).log()
        return scores.argmax(-1)

    def generate(self, prompt: list[int], count: int, temperature: float = 0.0) -> Iterator[int]:
        (limit, width), heads, length = self.wpe.weight.shape, self.h[0].heads, len(prompt) + count - 1
        if length > limit:
            raise ValueError(f"{len(prompt)} tokens of prompt and {count} more exceed the model's {limit} positions")
        caches = [Tensor.zeros(2, 1, heads, length, width // heads) for _ in self.h]
        tokens, start = Tensor([prompt]), 0
        for position in range(len(prompt), len(prompt) + count):
            with no_grad():
                tokens = self.next_token(tokens, caches, start, temperature)
            yield tokens.item()
            start = Variable("start", 0, length - 1).bind(min(position, length - 1))


def main() -> None:
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on the hub, or a folder")
    parser.add_argument("--prompt", default="The history of computing began")
    parser.add_argument("--tokens", type=int, default=50, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 always takes the likeliest token")
    options = parser.parse_args()
    if options.tokens < 1 or not options.temperature >= 0:
        parser.error("--tokens must be positive, and --temperature cannot be negative")

    source = Pretrained(options.model)
    model, tokenizer, stream = GPT2.load(source), source.tokenizer(), DecodeStream(skip_special_tokens=True)
    prompt = tokenizer.encode(options.prompt).ids or [source.config["bos_token_id"]]
    print(options.prompt, end="", flush=True)
    made, began = 0, time.perf_counter()
    for token in model.generate(prompt, options.tokens, options.temperature):
        made += 1
        if token == source.config["eos_token_id"]:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print(f"\n{made / (time.perf_counter() - began):.1f} tokens/s")


if __name__ == "__main__":
    run_reporting_errors(main)
