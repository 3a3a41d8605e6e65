"""SHA-3 and SHAKE, as FIPS 202 defines them."""

from __future__ import annotations

import functools
import math
from typing import Any, Self

from ..dtype import dtypes
from .gathering import Gathering
from .loops import loop
from .rearranging import Rearranging

# The bytes absorbed at a time, and the byte that ends the message.
_VARIANTS = {
    "sha3_224": (144, 0x06),
    "sha3_256": (136, 0x06),
    "sha3_384": (104, 0x06),
    "sha3_512": (72, 0x06),
    "shake_128": (168, 0x1F),
    "shake_256": (136, 0x1F),
}
_ROUNDS = 24


@functools.cache
def _tables() -> tuple[list[int], list[int], list[int]]:
    """For each lane `5 * y + x`, the lane that moves there and its rotation; and each round's constant."""
    sources, rotations, x, y = [0] * 25, [0] * 25, 1, 0
    for step in range(24):
        source, (x, y) = 5 * y + x, (y, (2 * x + 3 * y) % 5)
        sources[5 * y + x], rotations[5 * y + x] = source, (step + 1) * (step + 2) // 2 % 64
    constants, register = [0] * _ROUNDS, 1
    for step in range(7 * _ROUNDS):
        constants[step // 7] |= (register & 1) << (2 ** (step % 7) - 1)
        register = (register << 1) ^ (0x171 if register & 0x80 else 0)
    return sources, rotations, constants


def _rotated(words: Any, count: Any) -> Any:
    return words << count | words >> (64 - count)


def _round(state: Any, trip: Any, blocks: Any, sources: Any, rotations: Any, constants: Any) -> list[Any]:
    """One round on `(25, batch)` lanes. The first of each 24 absorbs a block; for the rest, the index reads zeros."""
    count, lane = state.shape[1], state._positions(25)
    state = state ^ blocks._apply("gather", None, (trip % _ROUNDS).eq(0).where(trip // _ROUNDS, -1))
    rows = state._reshape((5, 5, count))
    parity = functools.reduce(lambda total, y: total ^ rows._pick(0, y), range(1, 5), rows._pick(0, 0))
    mixed = (
        state._take(0, sources) ^ parity._take(0, (sources + 4) % 5) ^ _rotated(parity._take(0, (sources + 1) % 5), 1)
    )
    moved = _rotated(mixed, rotations._reshape((25, 1)))
    near, far = (moved._take(0, lane // 5 * 5 + (lane + step) % 5) for step in (1, 2))
    constant = lane.eq(0).where(constants._apply("gather", None, trip % _ROUNDS), 0)._reshape((25, 1))
    return [moved ^ (~near & far) ^ constant, trip + 1]


class Hashing(Rearranging, Gathering):
    def keccak(self, cfg: str | tuple[int, int] = "sha3_256") -> Self:
        """Hashes the bytes along the last axis with `"sha3_224"`, `"sha3_256"`, `"sha3_384"`, `"sha3_512"`,
        `"shake_128"` (16 bytes out) or `"shake_256"` (32), or with a `(rate in bytes, suffix byte)`.

        >>> Tensor(b"abc").keccak().data().hex()[:16]
        '3a985da74fe225b2'
        """
        if isinstance(cfg, str) and cfg not in _VARIANTS:
            raise ValueError(f"keccak: unknown variant {cfg!r}; use one of {', '.join(_VARIANTS)}")
        rate, suffix = _VARIANTS[cfg] if isinstance(cfg, str) else cfg
        if not self.ndim or rate % 8 or not 72 <= rate < 200:
            raise ValueError(f"keccak: cannot hash the shape {self.shape} at a rate of {rate} bytes")
        data = self.bitcast(dtypes.uint8)
        *batch, length = data.shape
        count, block_count = math.prod(batch), length // rate + 1
        position = self._positions(block_count * rate)
        ending = position.eq(length).where(suffix, 0) ^ position.eq(block_count * rate - 1).where(0x80, 0)
        padded = data._reshape((count, length)).pad_to(count, block_count * rate) ^ ending._to(dtypes.uint8)
        blocks = padded.bitcast(dtypes.uint64)._reshape((count, block_count, rate // 8)).pad_to(None, None, 25)

        types = (dtypes.int32, dtypes.uint64, dtypes.uint64)
        tables = [type(self).stack(*(self.const(n, dtype) for n in table)) for table, dtype in zip(_tables(), types)]
        start = [self.const(0, dtypes.uint64)._expand((25, count)), self.const(0)]
        state = loop(_round, _ROUNDS * block_count, start, [blocks._permute((1, 2, 0)), *tables])[0]
        digest = state._permute((1, 0)).bitcast(dtypes.uint8)._narrow(1, 0, (200 - rate) // 2)
        return digest._reshape((*batch, digest.shape[1]))

    def hash(self) -> Self:
        """A 16-byte tree hash of all the bytes: each zero-padded MiB is SHAKE128 of its 4 KiB pieces' SHAKE128, and
        several MiB are the same hash of their hashes.

        >>> Tensor(b"abc").hash().shape
        (16,)
        """
        data = self._reshape([self.numel()]).bitcast(dtypes.uint8)
        chunks = max(-(-len(data) // 2**20), 1)
        pieces = data.pad_to(chunks * 2**20)._reshape((chunks, 256, 4096)).keccak("shake_128")
        hashes = pieces._reshape((chunks, 4096)).keccak("shake_128")._reshape([chunks * 16])
        return hashes if chunks == 1 else hashes.hash()
