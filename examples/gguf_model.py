"""A GGUF file, seen as the hub's files of the same model would be."""

from typing import Any

import gguf
from pretrained import Pretrained
from rgtensor import nn
from rgtensor.uop.ops import Ops
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

# The name of each setting in config.json, and in the file after the architecture's.
SETTINGS = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "max_position_embeddings": "context_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "sliding_window": "attention.sliding_window",
    "rope_theta": "rope.freq_base",
}


def word_splitter(name: str) -> list[Any]:
    """A file names the rule by which its model cuts text into words, and does not state it."""
    if name in ("gpt-2", "smollm"):
        return [pre_tokenizers.Digits(individual_digits=True)] * (name == "smollm") + [pre_tokenizers.ByteLevel(False)]
    if (digits := {"llama-bpe": 3, "llama3": 3, "qwen2": 1}.get(name)) is None:
        raise ValueError(f"the file's tokenizer cuts words by the rule {name!r}, which this example lacks")
    words = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{{1,{digits}}}"
    others = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    return [
        pre_tokenizers.Split(Regex(f"{words}|{others}"), "isolated"),
        pre_tokenizers.ByteLevel(False, use_regex=False),
    ]


def byte_pairs(vocabulary: dict[str, int], merges: list[str], rule: str) -> Tokenizer:
    pairs = [tuple(merge.split(" ", 1)) for merge in merges]
    tokenizer = Tokenizer(models.BPE(vocabulary, pairs, ignore_merges=rule.startswith("llama")))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(word_splitter(rule)), decoders.ByteLevel()
    if rule == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def sentence_pieces(vocabulary: dict[str, int], scores: list[float], adds_space: bool) -> Tokenizer:
    """Any two pieces that make a third may merge, and those that make the best go first."""
    ranked = sorted(vocabulary, key=lambda piece: -scores[vocabulary[piece]])
    halves = ((piece[:cut], piece[cut:]) for piece in ranked for cut in range(1, len(piece)))
    pairs = [(left, right) for left, right in halves if left in vocabulary and right in vocabulary]
    tokenizer = Tokenizer(models.BPE(vocabulary, pairs, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁")] * adds_space + [normalizers.Replace(" ", "▁")]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", int(adds_space))]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


class GGUFModel(Pretrained):
    def __init__(self, name: str, activations: str = "float32") -> None:
        self.name, self.activations = name, activations
        self.stored, self.tensors = nn.state.gguf_load(name, activations=activations)
        self.is_quantized = any(tensor.uop.op is Ops.DEQUANTIZE for tensor in self.tensors.values())
        kind = self.setting("general.architecture")
        self.config = {key: self.stored[own] for key in SETTINGS if (own := f"{kind}.{SETTINGS[key]}") in self.stored}
        self.config |= {
            "model_type": kind,
            "vocab_size": len(self.setting("tokenizer.ggml.tokens")),
            "tie_word_embeddings": "output.weight" not in self.tensors,
            "attention_bias": "blk.0.attn_output.bias" in self.tensors,
            "mlp_bias": "blk.0.ffn_up.bias" in self.tensors,
            # The converter reorders the rows of a Llama's queries and keys.
            "rope_interleaved": kind == "llama",
        }
        if (divisors := self.tensors.pop("rope_freqs.weight", None)) is not None:
            self.config["rope_scaling"] = {"type": "linear", "factor": divisors.numpy()}
        elif (scaling := self.stored.get(f"{kind}.rope.scaling.type", "none")) != "none":
            self.config["rope_scaling"] = {"type": scaling, "factor": self.setting(f"{kind}.rope.scaling.factor")}

    def setting(self, key: str) -> Any:
        if key not in self.stored:
            raise ValueError(f"{self.name} has no {key}")
        return self.stored[key]

    def tokenizer(self) -> Tokenizer:
        tokens, kind = self.setting("tokenizer.ggml.tokens"), self.setting("tokenizer.ggml.model")
        vocabulary = {token: number for number, token in enumerate(tokens)}
        if kind == "gpt2":
            tokenizer = byte_pairs(vocabulary, *map(self.setting, ("tokenizer.ggml.merges", "tokenizer.ggml.pre")))
        elif kind == "llama":
            adds_space = self.stored.get("tokenizer.ggml.add_space_prefix", True)
            tokenizer = sentence_pieces(vocabulary, self.setting("tokenizer.ggml.scores"), adds_space)
        else:
            raise ValueError(f"{self.name} has a tokenizer of the kind {kind!r}, which this example lacks")
        is_special = {gguf.TokenType.CONTROL: True, gguf.TokenType.USER_DEFINED: False}
        typed = zip(tokens, self.setting("tokenizer.ggml.token_type"))
        tokenizer.add_tokens(
            [AddedToken(token, special=is_special[use], normalized=False) for token, use in typed if use in is_special]
        )
        return tokenizer

    def chat_format(self) -> dict[str, Any]:
        tokens = self.setting("tokenizer.ggml.tokens")
        marks = {key: self.stored.get(f"tokenizer.ggml.{key}_token_id") for key in ("bos", "eos", "eot")}
        named = {f"{key}_token": tokens[number] for key, number in marks.items() if number is not None}
        return {"chat_template": self.setting("tokenizer.chat_template"), **named}

    def load_into(self, model: object, optional_prefix: str = "") -> None:
        architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == self.config["model_type"])
        names, weights = gguf.get_tensor_name_map(architecture, self.config["num_hidden_layers"]), {}
        for own in nn.state.get_state_dict(model):
            found = (names.get_name(prefix + own, (".weight", ".bias")) for prefix in (optional_prefix, ""))
            if (name := next(filter(None, found), None)) in self.tensors:
                weights[own] = self.tensors.pop(name)
        if self.tensors:
            raise ValueError(
                f"{self.name} has the tensor {next(iter(self.tensors))}, which this example has no use for"
            )
        nn.state.load_state_dict(model, weights)
