"""Chats with a Llama, SmolLM, Mistral or Qwen model. Ctrl-D or Ctrl-C ends the chat."""

import argparse
import copy
import datetime
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from llama import Block, Llama
from pretrained import Pretrained, run_reporting_errors
from rgtensor import Tensor, Variable, jit, nn, no_grad
from tokenizers.decoders import DecodeStream

Scores = npt.NDArray[np.float32]
# The most tokens that the model reads at once.
CHUNK = 256


def sample(scores: Scores, temperature: float, top_k: int, top_p: float, rng: np.random.Generator) -> int:
    if not temperature:
        return int(scores.argmax())
    best = np.argpartition(-scores, top_k - 1)[:top_k] if 0 < top_k < len(scores) else np.arange(len(scores))
    best = best[np.argsort(-scores[best])]
    totals = np.exp((scores[best].astype(np.float64) - scores[best[0]]) / temperature).cumsum()
    kept = totals[np.searchsorted(totals, top_p * totals[-1])]
    return int(best[np.searchsorted(totals, rng.random() * kept)])


def refuse(message: str) -> None:
    raise TemplateError(message)


@jit
def through_block(first: Block, weights: list[Tensor], x: Tensor, cache: Tensor, start: Any) -> Tensor:
    """Runs a copy of the first block that has these weights, so that one trace serves for every block."""
    return copy.deepcopy(first, dict(zip(map(id, nn.state.get_parameters(first)), weights)))(x, cache, start)


class Conversation:
    def __init__(self, source: Pretrained, context: int, quantize: str | None = None) -> None:
        self.model, self.format, self.tokenizer = Llama.load(source), source.chat_format(), source.tokenizer()
        self.context = min(context, self.model.positions)
        if quantize:
            nn.quantize(self.model, quantize, activations=source.activations)
        is_rounded = source.activations == "int8" and (quantize or source.is_quantized)
        self.caches = self.model.new_caches(self.context, "float16" if is_rounded else "float32")
        marks = [self.tokenizer.token_to_id(self.format.get(key) or "") for key in ("eos_token", "eot_token")]
        self.ends = {*marks, *np.ravel(source.config.get("eos_token_id")).tolist()}
        self.messages: list[dict[str, str]] = []
        # The tokens whose keys and values are in the caches.
        self.known: list[int] = []
        # The tokens and the seconds of each reading.
        self.readings: dict[str, list[tuple[int, float]]] = {"prefill": [], "decode": []}

    def prompt_text(self) -> str:
        # A template is a stranger's code.
        templates = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        names = {**self.format, "raise_exception": refuse, "strftime_now": datetime.datetime.now().strftime}
        try:
            template = templates.from_string(self.format["chat_template"], names)
            return template.render(messages=self.messages, add_generation_prompt=True)
        except TemplateError as error:
            raise ValueError(f"the model's chat template fails: {error}") from None

    def prompt(self) -> list[int]:
        return self.tokenizer.encode(self.prompt_text(), add_special_tokens=False).ids

    @jit
    def after_token(self, token: Tensor, start: Any) -> Tensor:
        return self.model.scores(self.model.features(token, self.caches, start)[0, -1])

    def after_text(self, tokens: Tensor, start: Any) -> Tensor:
        """Texts come in all lengths, so only one block is compiled for each."""
        x = self.model.embedded(tokens, start)
        for block, cache in zip(self.model.layers, self.caches):
            x = through_block(self.model.layers[0], nn.state.get_parameters(block), x, cache, start)
        return self.model.scores(self.model.normalised(x[0, -1]))

    @no_grad()
    def read(self, tokens: list[int], phase: str) -> Scores:
        """Adds the tokens to the caches, and gives the scores for the next."""
        began = time.perf_counter()
        for first in range(0, len(tokens), CHUNK):
            chunk, after = tokens[first : first + CHUNK], self.after_token if phase == "decode" else self.after_text
            start = len(self.known) and Variable("start", 0, self.context - 1).bind(len(self.known))
            scores = after(Tensor([chunk]), start)
            self.known += chunk
        found = scores.numpy()
        self.readings[phase].append((len(tokens), time.perf_counter() - began))
        return found

    def rate(self, phase: str) -> float:
        """Tokens a second. The first token that is decoded is left out, since the model is compiled for it."""
        readings = self.readings[phase][phase == "decode" :] or self.readings[phase]
        return sum(count for count, _ in readings) / (sum(seconds for _, seconds in readings) or 1)

    def reply(self, text: str, most: int, choose: Callable[[Scores], int]) -> Iterator[str]:
        # Encoding refuses what the terminal could not decode.
        self.messages.append({"role": "user", "content": text.encode().decode()})
        if len(prompt := self.prompt()) >= self.context:
            raise ValueError(f"the chat has {len(prompt)} tokens, which fill the context of {self.context}")
        # A template may have changed how the earlier turns read.
        pairs = enumerate(zip(self.known, prompt[:-1]))
        del self.known[next((at for at, (old, new) in pairs if old != new), len(prompt) - 1) :]
        scores = self.read(prompt[len(self.known) :], "prefill")
        stream, answer = DecodeStream(skip_special_tokens=True), []
        while (token := choose(scores)) not in self.ends:
            answer.append(token)
            yield stream.step(self.tokenizer, token) or ""
            if len(answer) == most or len(self.known) == self.context:
                break
            scores = self.read([token], "decode")
        self.messages.append({"role": "assistant", "content": self.tokenizer.decode(answer)})


def open_model(name: str, activations: str = "float32") -> Pretrained:
    if name.endswith(".safetensors") or not (Path(name).is_file() or name.endswith(".gguf")):
        return Pretrained(name, activations)
    from gguf_model import GGUFModel

    return GGUFModel(name, activations)


def typed_lines() -> Iterator[str]:
    try:
        yield from filter(str.strip, iter(lambda: input("> "), None))
    except (EOFError, KeyboardInterrupt):
        print()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name, folder or GGUF file")
    parser.add_argument("--prompt", help="to answer, instead of chatting")
    parser.add_argument("--tokens", type=int, default=256, help="the most in one answer")
    parser.add_argument("--context", type=int, default=4096, help="the most tokens in the whole chat")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 takes the likeliest token")
    parser.add_argument("--top-k", type=int, default=40, help="0 keeps all")
    parser.add_argument("--top-p", type=float, default=0.95)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--quantize", choices=["int8", "int4"], help="the weights, as they are loaded")
    parser.add_argument(
        "--exact",
        action="store_true",
        help="with quantised weights, keep activations and caches in float32, and not in 8 and 16 bits",
    )
    options = parser.parse_args()
    if not (min(options.tokens, options.context) > 0 <= options.temperature and options.top_k >= 0):
        parser.error("--tokens and --context must be positive, and --temperature and --top-k cannot be negative")
    if not 0 < options.top_p <= 1:
        parser.error("--top-p must be above 0, and at most 1")
    return options


def main() -> None:
    options = parse_options()
    source = open_model(options.model, "float32" if options.exact else "int8")
    chat, rng = Conversation(source, options.context, options.quantize), np.random.default_rng(options.seed)

    def choose(scores: Scores) -> int:
        return sample(scores, options.temperature, options.top_k, options.top_p, rng)

    for text in typed_lines() if options.prompt is None else [options.prompt]:
        for piece in chat.reply(text, options.tokens, choose):
            print(piece, end="", flush=True)
        print()
    for phase in chat.readings:
        print(f"{phase}: {chat.rate(phase):.1f} tokens/s")


if __name__ == "__main__":
    run_reporting_errors(main)
