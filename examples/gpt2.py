"""Continues a text with GPT-2, a token at a time, through a cache of keys and values."""

import argparse
import time
from typing import Any

from language import LanguageModel
from pretrained import Pretrained, run_reporting_errors
from rgtensor import Tensor, nn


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


class GPT2(LanguageModel):
    def __init__(self, config: dict[str, Any]) -> None:
        width, eps = config["n_embd"], config["layer_norm_epsilon"]
        self.wte, self.wpe = nn.Embedding(config["vocab_size"], width), nn.Embedding(config["n_positions"], width)
        self.h = [Block(width, config["n_head"], eps) for _ in range(config["n_layer"])]
        self.positions = config["n_positions"]
        self.ln_f = nn.LayerNorm(width, eps)

    @classmethod
    def load(cls, source: Pretrained) -> "GPT2":
        source.require(model_type="gpt2", activation_function="gelu_new", tie_word_embeddings=True)
        source.require(scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False)
        model = cls(source.config)
        source.load_into(model, "transformer.")
        return model

    def embedded(self, tokens: Tensor, start: Any) -> Tensor:
        return self.wte(tokens) + self.wpe.weight[start : start + tokens.shape[1]]

    def blocks(self) -> list[Any]:
        return self.h

    def normalised(self, x: Tensor) -> Tensor:
        return self.ln_f(x)

    def scores(self, features: Tensor) -> Tensor:
        # The output layer is tied to the embedding.
        return features @ self.wte.weight.T

    def new_caches(self, length: int) -> list[Tensor]:
        width, heads = self.wpe.weight.shape[1], self.h[0].heads
        return [Tensor.zeros(2, 1, heads, length, width // heads) for _ in self.h]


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
