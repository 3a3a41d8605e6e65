"""Embeds sentences with MiniLM, and prints how alike each pair is."""

import argparse
import sys
from pathlib import Path
from typing import Any

from pretrained import Pretrained, run_reporting_errors
from rgtensor import Tensor, Variable, export, jit, nn

SENTENCES = ["A cat sleeps on the sofa.", "The kitten naps on a couch.", "Interest rates rose again in March."]


class Output:
    """Projects a branch, and adds it to the trunk."""

    def __init__(self, inputs: int, width: int, eps: float) -> None:
        self.dense, self.LayerNorm = nn.Linear(inputs, width), nn.LayerNorm(width, eps)

    def __call__(self, branch: Tensor, trunk: Tensor) -> Tensor:
        return self.LayerNorm(self.dense(branch) + trunk)


class Layer:
    def __init__(self, width: int, inner: int, heads: int, eps: float) -> None:
        projections = {name: nn.Linear(width, width) for name in ("query", "key", "value")}
        self.heads, self.attention = heads, {"self": projections, "output": Output(width, width, eps)}
        self.intermediate, self.output = {"dense": nn.Linear(width, inner)}, Output(inner, width, eps)

    def __call__(self, x: Tensor, is_token: Tensor) -> Tensor:
        by_head = (*x.shape[:2], self.heads, -1)
        queries, keys, values = (part(x).reshape(by_head).transpose(1, 2) for part in self.attention["self"].values())
        mixed = queries.scaled_dot_product_attention(keys, values, is_token[:, None, None])
        x = self.attention["output"](mixed.transpose(1, 2).reshape(x.shape), x)
        return self.output(self.intermediate["dense"](x).gelu("none"), x)


class Bert:
    def __init__(self, config: dict[str, Any]) -> None:
        width, eps = config["hidden_size"], config["layer_norm_eps"]
        self.embeddings = {
            "word_embeddings": nn.Embedding(config["vocab_size"], width),
            "position_embeddings": nn.Embedding(config["max_position_embeddings"], width),
            "token_type_embeddings": nn.Embedding(config["type_vocab_size"], width),
            "LayerNorm": nn.LayerNorm(width, eps),
        }
        sizes = width, config["intermediate_size"], config["num_attention_heads"]
        self.encoder = {"layer": [Layer(*sizes, eps) for _ in range(config["num_hidden_layers"])]}

    @classmethod
    def load(cls, source: Pretrained) -> "Bert":
        source.require(model_type="bert", hidden_act="gelu", position_embedding_type="absolute")
        model = cls(source.config)
        source.load_into(model, "bert.")
        return model

    @jit
    def __call__(self, tokens: Tensor, is_token: Tensor) -> Tensor:
        """For each row, the unit vector along the mean of its tokens' features."""
        words, positions, types, norm = self.embeddings.values()
        x = norm(words(tokens) + types.weight[0] + positions.weight[: tokens.shape[1]])
        for layer in self.encoder["layer"]:
            x = layer(x, is_token)
        return is_token[..., None].where(x, 0).sum(1).normalize()


def tokenize(source: Pretrained, sentences: list[str]) -> tuple[Tensor, Tensor]:
    """Rows of one length, and which of their places are not padding."""
    tokenizer, limit = source.tokenizer(), source.config["max_position_embeddings"]
    tokenizer.enable_padding()
    tokenizer.enable_truncation(limit)
    rows = tokenizer.encode_batch(sentences)
    for number in (number for number, row in enumerate(rows, 1) if row.overflowing):
        print(f"sentence {number} is cut to its first {limit} tokens", file=sys.stderr)
    return Tensor([row.ids for row in rows]), Tensor([row.attention_mask for row in rows]).bool()


def save_program(model: Bert, source: Pretrained, folder: Path) -> None:
    """With the tokenizer, for the Rust program in `embed_sentences`."""
    tokenizer, limit = source.tokenizer(), source.config["max_position_embeddings"]
    tokenizer.no_padding()
    tokenizer.enable_truncation(limit)
    rows, length = Variable("rows", 1, 256).bind(1), Variable("length", 1, limit).bind(1)
    program = export(model, Tensor.empty(rows, length, dtype="int32"), Tensor.empty(rows, length, dtype="bool"))
    folder.mkdir(parents=True, exist_ok=True)
    program.save(folder / "program.safetensors")
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a hub name, or a folder")
    parser.add_argument("--export", type=Path, metavar="FOLDER", help="to save the model there, as a program")
    options = parser.parse_args()

    source = Pretrained(options.model)
    model = Bert.load(source)
    if options.export:
        save_program(model, source, options.export)
    vectors = model(*tokenize(source, options.sentences))
    for sentence, cosines in zip(options.sentences, (vectors @ vectors.T).tolist()):
        print(*(f"{cosine:6.3f}" for cosine in cosines), "", sentence)


if __name__ == "__main__":
    run_reporting_errors(main)
