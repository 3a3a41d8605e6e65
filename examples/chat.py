"""Chats with a Llama, SmolLM, Mistral or Qwen model. An empty line or the end of the input ends the chat."""

import argparse
import datetime
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from llama import Llama
from pretrained import Pretrained, run_reporting_errors
from rgtensor import Tensor, Variable, jit, no_grad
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


class Conversation:
    def __init__(self, source: Pretrained, context: int) -> None:
        self.model, self.format, self.tokenizer = Llama.load(source), source.chat_format(), source.tokenizer()
        self.context = min(context, self.model.positions)
        self.caches = self.model.new_caches(self.context)
        marks = [self.tokenizer.token_to_id(self.format.get(key) or "") for key in ("eos_token", "eot_token")]
        self.ends = {*marks, *np.ravel(source.config.get("eos_token_id")).tolist()}
        self.messages: list[dict[str, str]] = []
        # The tokens whose keys and values are in the caches.
        self.known: list[int] = []
        self.counts, self.seconds = {"prefill": 0, "decode": 0}, {"prefill": 0.0, "decode": 0.0}

    def prompt(self) -> list[int]:
        # A template is a stranger's code.
        templates = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        names = {**self.format, "raise_exception": refuse, "strftime_now": datetime.datetime.now().strftime}
        try:
            template = templates.from_string(self.format["chat_template"], names)
            text = template.render(messages=self.messages, add_generation_prompt=True)
        except TemplateError as error:
            raise ValueError(f"the model's chat template fails: {error}") from None
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    @jit
    def last_scores(self, tokens: Tensor, start: Any) -> Tensor:
        return self.model.scores(self.model.features(tokens, self.caches, start)[0, -1])

    def read(self, tokens: list[int], phase: str) -> Scores:
        """Adds the tokens to the caches, and gives the scores for the next."""
        began = time.perf_counter()
        for first in range(0, len(tokens), CHUNK):
            chunk = tokens[first : first + CHUNK]
            with no_grad():
                start = Variable("start", 0, self.context - 1).bind(len(self.known))
                scores = self.last_scores(Tensor([chunk]), start).numpy()
            self.known += chunk
        self.counts[phase] += len(tokens)
        self.seconds[phase] += time.perf_counter() - began
        return scores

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


def open_model(name: str) -> Pretrained:
    if not (Path(name).is_file() or name.endswith(".gguf")):
        return Pretrained(name)
    from gguf_model import GGUFModel

    return GGUFModel(name)


def typed_lines() -> Iterator[str]:
    try:
        yield from iter(lambda: input("> "), "")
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
    options = parser.parse_args()
    if not (min(options.tokens, options.context) > 0 <= options.temperature and options.top_k >= 0):
        parser.error("--tokens and --context must be positive, and --temperature and --top-k cannot be negative")
    if not 0 < options.top_p <= 1:
        parser.error("--top-p must be above 0, and at most 1")
    return options


def main() -> None:
    options = parse_options()
    chat, rng = Conversation(open_model(options.model), options.context), np.random.default_rng(options.seed)

    def choose(scores: Scores) -> int:
        return sample(scores, options.temperature, options.top_k, options.top_p, rng)

    for text in typed_lines() if options.prompt is None else [options.prompt]:
        for piece in chat.reply(text, options.tokens, choose):
            print(piece, end="", flush=True)
        print()
    for phase, count in chat.counts.items():
        print(f"{phase}: {count and count / chat.seconds[phase]:.1f} tokens/s")


if __name__ == "__main__":
    run_reporting_errors(main)
