"""Language models of Llama's architecture, such as SmolLM2, Mistral and Qwen, with the names that their files use."""

from typing import Any

import numpy as np
from language import LanguageModel
from pretrained import Pretrained
from rgtensor import Tensor, nn

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")


def frequencies(config: dict[str, Any], width: int) -> list[float]:
    """Of the rotary positions. Llama 3 lowers the slow ones, to reach further."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    plain = rope.get("rope_theta", config.get("rope_theta", 10000.0)) ** (np.arange(0, width, 2) / -width)
    match rope.get("rope_type", rope.get("type", "default")):
        case "default":
            return plain.tolist()
        case "linear":
            return (plain / rope["factor"]).tolist()
        case "llama3":
            turns = plain * rope["original_max_position_embeddings"] / (2 * np.pi)
            kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
            return (plain * (kept + (1 - kept) / rope["factor"])).tolist()
        case other:
            raise ValueError(f"the model has rotary positions of the kind {other!r}, which this example lacks")


class Block:
    def __init__(self, config: dict[str, Any]) -> None:
        width, inner, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
        head_width = config.get("head_dim") or width // heads
        self.input_layernorm, self.post_attention_layernorm = (
            nn.RMSNorm(width, config["rms_norm_eps"]) for _ in range(2)
        )
        self.self_attn = nn.MultiheadAttention(
            width,
            heads,
            bias=config.get("attention_bias") or config["model_type"] == "qwen2",
            num_kv_heads=config.get("num_key_value_heads"),
            head_dim=head_width,
            rope_theta=frequencies(config, head_width),
            rope_interleaved=config.get("rope_interleaved", False),
            qk_norm_eps=config["rms_norm_eps"] if config["model_type"] == "qwen3" else None,
        )
        if config["model_type"] == "qwen2":
            self.self_attn.o_proj.bias = None
        sizes = {"gate_proj": (width, inner), "up_proj": (width, inner), "down_proj": (inner, width)}
        self.mlp = {name: nn.Linear(*pair, bias=config.get("mlp_bias", False)) for name, pair in sizes.items()}

    def __call__(self, x: Tensor, cache: Tensor | None, start: Any) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), is_causal=True, cache=cache, start=start)
        normed = self.post_attention_layernorm(x)
        return x + self.mlp["down_proj"](self.mlp["gate_proj"](normed).silu() * self.mlp["up_proj"](normed))


class Llama(LanguageModel):
    def __init__(self, config: dict[str, Any]) -> None:
        width, vocabulary = config["hidden_size"], config["vocab_size"]
        # Within its window, a model that has one sees all earlier tokens.
        window = config.get("use_sliding_window", True) and config.get("sliding_window")
        self.positions = min(config["max_position_embeddings"], window or np.inf)
        self.embed_tokens = nn.Embedding(vocabulary, width)
        self.layers = [Block(config) for _ in range(config["num_hidden_layers"])]
        self.norm, self.lm_head = nn.RMSNorm(width, config["rms_norm_eps"]), nn.Linear(width, vocabulary, bias=False)
        if config.get("tie_word_embeddings"):
            self.lm_head.weight = self.embed_tokens.weight

    @classmethod
    def load(cls, source: Pretrained) -> "Llama":
        if (family := source.config.get("model_type")) not in FAMILIES:
            raise ValueError(f"{source.name} is a model of the type {family}, and this example needs one of {FAMILIES}")
        source.require(hidden_act="silu")
        model = cls(source.config)
        source.load_into(model, "model.")
        return model

    def blocks(self) -> list[Any]:
        return self.layers

    def embedded(self, tokens: Tensor, start: Any) -> Tensor:
        return self.embed_tokens(tokens).float()

    def scores(self, features: Tensor) -> Tensor:
        return self.lm_head(features)

    def normalised(self, x: Tensor) -> Tensor:
        return self.norm(x)

    def new_caches(self, length: int, dtype: str | None = None) -> list[Tensor]:
        return [block.self_attn.new_cache(1, length, dtype) for block in self.layers]
