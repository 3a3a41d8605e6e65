"""What the language models share: a stack of blocks, and generating a token at a time through a cache."""

from collections.abc import Iterator
from typing import Any

from rgtensor import Tensor, Variable, checkpoint, jit, no_grad


class LanguageModel:
    positions: int
    # Whether each block is computed again in a backward pass.
    recomputes = False

    def embedded(self, tokens: Tensor, start: Any) -> Tensor:
        raise NotImplementedError

    def blocks(self) -> list[Any]:
        raise NotImplementedError

    def normalised(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def scores(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def new_caches(self, length: int) -> list[Tensor]:
        raise NotImplementedError

    def features(self, tokens: Tensor, caches: list[Tensor] | None = None, start: Any = 0) -> Tensor:
        """With caches, the first token is at `start`. GPT-2 then takes either a text's first tokens or a single one."""
        x = self.embedded(tokens, start)
        for number, block in enumerate(self.blocks()):
            x = (
                block(x, caches[number], start)
                if caches
                else (checkpoint(block) if self.recomputes else block)(x, None, 0)
            )
        return self.normalised(x)

    @jit
    def next_token(self, tokens: Tensor, caches: list[Tensor], start: Any, temperature: float) -> Tensor:
        scores = self.scores(self.features(tokens, caches, start)[:, -1:])
        if temperature:
            # The largest score under Gumbel noise is a sample of their softmax.
            scores = scores / temperature - (-scores.rand_like().log()).log()
        return scores.argmax(-1)

    def generate(self, prompt: list[int], count: int, temperature: float = 0.0) -> Iterator[int]:
        limit, length = self.positions, len(prompt) + count - 1
        if length > limit:
            raise ValueError(f"{len(prompt)} tokens of prompt and {count} more exceed the model's {limit} positions")
        caches = self.new_caches(length)
        tokens, start = Tensor([prompt]), 0
        for position in range(len(prompt), len(prompt) + count):
            with no_grad():
                tokens = self.next_token(tokens, caches, start, temperature)
            yield tokens.item()
            start = Variable("start", 0, length - 1).bind(min(position, length - 1))
