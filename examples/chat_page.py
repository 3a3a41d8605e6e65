"""Writes a web page that chats with SmolLM2, on the visitor's own GPU."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from chat import Conversation, open_model
from pretrained import run_reporting_errors
from publishing import publish
from rgtensor import Program, Tensor, Variable, export

# The most tokens that the model reads at once.
CHUNK = 32
# Stands for a message while the template is cut into the texts around them.
MARK = "\ue000"


def exported(chat: Conversation) -> Program:
    """The caches are not arguments, so they become the program's state."""

    def next_token(tokens: Tensor, start: Any) -> Tensor:
        return chat.model.scores(chat.model.features(tokens.unsqueeze(0), chat.caches, start)[0, -1]).argmax()

    count, start = Variable("count", 1, CHUNK).bind(1), Variable("start", 0, chat.context - 1).bind(0)
    return export(next_token, Tensor.zeros(CHUNK, dtype="int32")[:count], start)


def vocabulary(chat: Conversation) -> dict[str, list[str]]:
    """What `pages/tokenizer.js` takes."""
    stored = json.loads(chat.tokenizer.to_str())
    steps = [step["type"] for step in (stored["pre_tokenizer"] or {}).get("pretokenizers", ())]
    if steps != ["Digits", "ByteLevel"] or stored["normalizer"]:
        raise ValueError("the page's tokenizer cuts words as SmolLM2's does, and this model's has another rule")
    pieces = [chat.tokenizer.id_to_token(number) for number in range(chat.tokenizer.get_vocab_size())]
    return {"pieces": pieces, "merges": [" ".join(pair) for pair in stored["model"]["merges"]]}


def turns(chat: Conversation) -> dict[str, list[int]]:
    """The tokens that the template puts around messages."""
    chat.messages = [{"role": role, "content": MARK} for role in ("user", "assistant", "user")]
    texts = zip(("opening", "before_answer", "after_answer"), chat.prompt_text().split(MARK))
    return {name: chat.tokenizer.encode(text, add_special_tokens=False).ids for name, text in texts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name, folder or GGUF file")
    parser.add_argument("--quantize", choices=["int8", "int4"], default="int8", help="unless the weights are already")
    parser.add_argument("--context", type=int, default=1024, help="the most tokens in the whole chat")
    parser.add_argument("--tokens", type=int, default=256, help="the most in one answer")
    options = parser.parse_args()
    if options.context < CHUNK or options.tokens < 1:
        parser.error(f"--context must be at least {CHUNK}, and --tokens positive")

    source = open_model(options.model)
    chat = Conversation(source, options.context, None if source.is_quantized else options.quantize)
    settings = {
        "name": re.sub(r"\.gguf$", "", Path(options.model).name),
        "chunk": CHUNK,
        "context": chat.context,
        "most": options.tokens,
        "ends": sorted(chat.ends - {None}),
        "tokenizer": vocabulary(chat),
        **turns(chat),
    }
    publish(exported(chat), options.folder, "chat.html", "tokenizer.js")
    (options.folder / "chat.json").write_text(json.dumps(settings), "utf-8")


if __name__ == "__main__":
    run_reporting_errors(main)
