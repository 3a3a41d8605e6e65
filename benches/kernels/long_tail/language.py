"""From GPT, BERT and Llama: their layers, their sampling and their training."""

import torch
import torch.nn.functional as F

from .workload import Workload, backward, indices, normal, quantised, uniform, weight


def linear(rows, inputs, outputs, dtype="float32"):
    return Workload([normal(rows, inputs).of(dtype), weight(outputs, inputs).of(dtype)], lambda x, w: x @ w.T, F.linear)


def integer_product(rows, depth, columns):
    return Workload(
        [quantised(rows, depth), quantised(columns, depth)],
        lambda a, b: a.dot(b.T, dtype="int32"),
        lambda a, b: torch._int_mm(a, b.T),
    )


def top(scores, count):
    return Workload([scores], lambda x: x.topk(count))


def attention(queries, keys):
    return Workload(
        [queries, keys, keys], lambda q, k, v: q.scaled_dot_product_attention(k, v), F.scaled_dot_product_attention
    )


def rms_norm(dtype):
    def ours(x, scale):
        wide = x.float()
        return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).cast(x.dtype) * scale

    inputs = [normal(1024, 2048).of(dtype), normal(2048).of(dtype)]
    return Workload(inputs, ours, lambda x, scale: F.rms_norm(x, scale.shape, scale, 1e-6))


def rotated(join):
    def function(x, cos, sin):
        first, second = x.chunk(2, -1)
        return join(first * cos - second * sin, second * cos + first * sin)

    return function


def adam(weights, gradient, mean, square):
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient * gradient
    return [weights - 1e-3 * mean / (square.sqrt() + 1e-8), mean, square]


def nucleus(logits):
    chances, order = logits.softmax(-1).sort(-1, descending=True)
    return [chances.cumsum(-1), chances, order[:, :8]]


LAYER_NORM = Workload(
    [normal(2048, 768), normal(768), normal(768)],
    lambda x, scale, shift: x.layernorm() * scale + shift,
    lambda x, scale, shift: F.layer_norm(x, scale.shape, scale, shift),
)
GELU = Workload([normal(512, 3072)], lambda x: x.gelu("none"), F.gelu)
EMBEDDING = Workload(
    [normal(30_000, 256), indices(30_000, 32, 256)],
    lambda table, at: table[at],
    lambda table, at: F.embedding(at, table),
)

ALL = {
    "linear, 1 row": linear(1, 2048, 5632),
    "linear, 4 rows": linear(4, 2048, 2048),
    "linear, 12 rows": linear(12, 2048, 5632),
    "linear, 40 rows": linear(40, 768, 3072),
    "linear, bfloat16": linear(512, 1024, 2048, "bfloat16"),
    "linear, bfloat16, 1 row": linear(1, 4096, 4096, "bfloat16"),
    "linear, bfloat16, 16 rows": linear(16, 2048, 4096, "bfloat16"),
    "linear, float16": linear(128, 768, 768, "float16"),
    "linear, gradient": backward(linear(512, 768, 768), normal(512, 768)),
    "int8 matmul": integer_product(512, 1024, 1024),
    "int8 matmul, 1 row": integer_product(1, 4096, 4096),
    "int8 matmul, 24 rows": integer_product(24, 1536, 2000),
    "attention, one query": attention(normal(1, 32, 1, 128), normal(1, 32, 1024, 128)),
    "attention, 197 patches": attention(normal(4, 6, 197, 64), normal(4, 6, 197, 64)),
    "attention, bfloat16": attention(normal(1, 8, 512, 64).of("bfloat16"), normal(1, 8, 512, 64).of("bfloat16")),
    "masked softmax": Workload(
        [normal(8, 12, 128, 128), uniform(-1, 9, 8, 1, 1, 128)],
        lambda x, mask: x.masked_fill(mask < 0, -1e9).softmax(-1),
    ),
    "RMS norm": rms_norm("float32"),
    "RMS norm, bfloat16": rms_norm("bfloat16"),
    "layer norm": LAYER_NORM,
    "layer norm, gradient": backward(LAYER_NORM, normal(2048, 768)),
    "GELU": GELU,
    "GELU, gradient": backward(GELU, normal(512, 3072)),
    "SwiGLU, float16": Workload(
        [normal(512, 4096).of("float16")] * 2, lambda a, b: a.silu() * b, lambda a, b: F.silu(a) * b
    ),
    "residual, bfloat16": Workload([normal(2048, 2048).of("bfloat16")] * 2, lambda a, b: a + b),
    "rotary positions": Workload(
        [normal(1, 32, 512, 128), normal(512, 64), normal(512, 64)],
        rotated(lambda a, b: a.cat(b, dim=-1)),
        rotated(lambda a, b: torch.cat([a, b], -1)),
    ),
    "split heads": Workload([normal(8, 512, 12, 64)], lambda x: x.transpose(1, 2).contiguous()),
    "embedding": EMBEDDING,
    "embedding, gradient": backward(EMBEDDING, normal(32, 256, 256), wanted=1),
    "cross-entropy, gradient": backward(
        Workload([normal(256, 32_000), indices(32_000, 256)], lambda x, y: x.cross_entropy(y), F.cross_entropy),
        normal(),
        wanted=1,
    ),
    "greedy token": Workload([normal(16, 128_256)], lambda x: x.argmax(-1)),
    "top 50 tokens": top(normal(8, 50_257), 50),
    "top 2 experts": top(normal(16_384, 16), 2),
    "top 100 documents": top(normal(1_000_000), 100),
    "nucleus": Workload([normal(4, 50_257)], nucleus),
    "quantise rows to int8": Workload(
        [normal(1024, 2048)],
        lambda x: (x * (127 / x.abs().max(1, keepdim=True))).round().cast("int8"),
        lambda x: (x * (127 / x.abs().amax(1, keepdim=True))).round().to(torch.int8),
    ),
    "Adam update": Workload([normal(2_000_000)] * 3 + [uniform(0, 1, 2_000_000)], adam),
}
