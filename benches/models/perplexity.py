"""A language model's perplexity on the start of a text, from each GGUF file and after `nn.quantize`."""

import argparse
from pathlib import Path

import chat
from rgtensor import Context, Tensor, nn, no_grad

TOKENS = 2048
QUANTISED = [("int8", 64), ("int4", 64), ("int4", 32)]


def perplexity(model: chat.Llama, tokens: list[int]) -> float:
    scores = model.scores(model.features(Tensor([tokens[:-1]])))[0]
    return scores.sparse_categorical_crossentropy(Tensor(tokens[1:])).exp().item()


def measure(name: str, text: str, activations: str, quantised: tuple[str, int] | None) -> float:
    source = chat.open_model(name, activations)
    model, tokens = chat.Llama.load(source), source.tokenizer().encode(text).ids[:TOKENS]
    if quantised:
        nn.quantize(model, *quantised, activations=activations)
    return perplexity(model, tokens)


@Context(DEV="CPU")
@no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("files", nargs="+", help="GGUF files of one model, the first of them not quantised")
    options = parser.parse_args()
    text, rows = options.text.read_text("utf-8"), [(Path(name).stem, name, None) for name in options.files]
    rows += [(f"{format}, groups of {group}", options.files[0], (format, group)) for format, group in QUANTISED]
    print("| Weights | With float32 activations | With 8-bit activations |\n|---|---|---|")
    for label, name, quantised in rows:
        cells = [f"{measure(name, text, activations, quantised):.2f} |" for activations in ("float32", "int8")]
        print(f"| {label} |", *cells, flush=True)


if __name__ == "__main__":
    main()
