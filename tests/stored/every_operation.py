"""What the stored file of version 1 computes. That file was written once, by running this, and must never change."""

from pathlib import Path

import numpy as np
from rgtensor import Tensor, UOp, Variable, export, grad, nn, scan, while_loop

FIRST_VERSION = Path(__file__).with_name("program_v1.safetensors")
X = np.sin(np.arange(16, dtype=np.float32) ** 2).reshape(4, 4) + 3 * np.eye(4, dtype=np.float32)
CALLS = [[X, np.int32(3)], [X.T.copy(), np.int32(1)]]
WEIGHT = np.tile(np.float32([127, -3, 50, 0]), (2, 8))


def program():
    total, layers = Tensor([0.0]), [nn.Linear(32, 2, bias=False)]
    layers[0].weight = Tensor(WEIGHT)
    nn.quantize(layers, "int8")

    def function(x, n):
        written = x.clone()
        written[::2, 1] = -x[0, :2]
        return [
            total.assign(total + x[:n].sum() * Tensor(n)),
            (x > 0).where(x.T.flip(0).exp().contiguous(), Tensor.arange(4).float() + Tensor(UOp.empty(4))),
            x.pad((1, 0)).cat((x.bitcast("int32") < 0).float(), dim=1),
            grad(lambda x: x.unfold(0, 2, 1).square().sum())(x),
            x.as_strided((2, 2), (5, 1)),
            written,
            x[x[0].argsort()].sort(descending=True)[0].cumsum(1),
            x.at[Tensor([1, 1])].add(x[:2]),
            layers[0](x.flatten().repeat(2)),
            x.scaled_dot_product_attention(x, x),
            grad(lambda values: x.scaled_dot_product_attention(x, values).sum())(x),
            scan(lambda before, row: (before + row, before), x[0], x)[1],
            while_loop(lambda y: y < 100, lambda y: y * 2, x[0, 0]),
            x.fft(),
        ]

    return export(function, Tensor(X), Variable("n", 1, 4).bind(2))


def expected(call):
    x, written, added = (CALLS[call][0].astype(np.float64) for _ in range(3))
    written[::2, 1] = -x[0, :2]
    added[1] += x[:2].sum(0)
    weights = np.exp(x @ x.T / 2) / np.exp(x @ x.T / 2).sum(1, keepdims=True)
    return [
        [sum(rows[:n].sum() * n for rows, n in CALLS[: call + 1])],
        np.where(x > 0, np.exp(x.T[::-1]), np.arange(4)),
        np.hstack([np.zeros((4, 1)), x, x < 0]),
        x * [[2], [4], [4], [2]],
        x.ravel()[[[0, 1], [5, 6]]],
        written,
        np.sort(x[x[0].argsort()])[:, ::-1].cumsum(1),
        added,
        WEIGHT @ np.tile(x.ravel(), 2),
        weights @ x,
        weights.T @ np.ones((4, 4)),
        x[0] + x.cumsum(0) - x,
        192.0,
        np.fft.fft(x),
    ]


if __name__ == "__main__":
    program().save(FIRST_VERSION)
