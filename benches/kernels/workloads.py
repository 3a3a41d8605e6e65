"""The inputs of each workload. Each module in `libraries` has a function, named for its kind, that takes them."""

import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[np.generic]
Shape = tuple[int, ...]

MILLION = 1 << 20


@dataclass
class Indices:
    limit: int
    count: int


@dataclass
class Weight:
    """With a row for each output."""

    shape: Shape


def layers(*shapes: Shape) -> list[Weight | Shape]:
    return [part for shape in shapes for part in (Weight(shape), shape[:1])]


# For each kind, its inputs in the round set and in the awkward one.
KINDS: dict[str, tuple[list[Shape | Indices | Weight], ...]] = {
    "elementwise": ([(8 * MILLION,)] * 3, [(2999, 2731), (2731,), (2999, 1)]),
    "total": ([(16 * MILLION,)], [(160_001, 101)]),
    "softmax": ([(2048, 2048)], [(300_007, 13)]),
    "layer_norm": ([(4096, 1024), (1024,), (1024,)], [(40_009, 101), (101,), (101,)]),
    "transposed_add": ([(2048, 2048)] * 2, [(2051, 1999), (1999, 2051)]),
    "matmul": ([(1024, 1024)] * 2, [(61, 197, 83), (61, 83, 211)]),
    "conv_relu": ([(8, 64, 56, 56), Weight((64, 64, 3, 3))], [(7, 3, 225, 223), Weight((19, 3, 3, 3))]),
    "mlp_gradients": (
        [(256, 784), Indices(10, 256), *layers((512, 784), (512, 512), (10, 512))],
        [(251, 781), Indices(10, 251), *layers((333, 781), (127, 333), (10, 127))],
    ),
    "cnn_gradients": (
        [(64, 1, 28, 28), Indices(10, 64), *layers((32, 1, 3, 3), (64, 32, 3, 3), (10, 1600))],
        [(50, 3, 31, 37), Indices(10, 50), *layers((13, 3, 3, 3), (27, 13, 3, 3), (10, 27 * 6 * 7))],
    ),
    "gather": ([(MILLION,), Indices(MILLION, MILLION)], [(100_003, 7), Indices(100_003, 300_007)]),
    "scatter_add": (
        [(MILLION,), Indices(MILLION, MILLION), (MILLION,)],
        [(100_003, 7), Indices(100_003, 300_007), (300_007, 7)],
    ),
    "attention": ([(2, 12, 512, 64)] * 3, [(3, 5, 331, 40)] * 3),
    "cumsum": ([(4 * MILLION,)], [(100_003, 41)]),
    "sort": ([(MILLION,)], [(20_011, 50)]),
}
SETS = ["round", "awkward"]
# Enough to occupy a large GPU.
GPU_SIZES: dict[str, list[Shape | Indices | Weight]] = {
    "elementwise": [(64 * MILLION,)] * 3,
    "total": [(128 * MILLION,)],
    "softmax": [(16_384, 4096)],
    "layer_norm": [(65_536, 1024), (1024,), (1024,)],
    "transposed_add": [(8192, 8192)] * 2,
    "matmul": [(4096, 4096)] * 2,
    "conv_relu": [(64, 128, 56, 56), Weight((128, 128, 3, 3))],
    "mlp_gradients": [(8192, 1024), Indices(10, 8192), *layers((2048, 1024), (2048, 2048), (10, 2048))],
    "cnn_gradients": [(1024, 1, 28, 28), Indices(10, 1024), *layers((32, 1, 3, 3), (64, 32, 3, 3), (10, 1600))],
    "gather": [(16 * MILLION,), Indices(16 * MILLION, 16 * MILLION)],
    "scatter_add": [(4 * MILLION,), Indices(4 * MILLION, 4 * MILLION), (4 * MILLION,)],
    "attention": [(4, 12, 2048, 64)] * 3,
    "cumsum": [(4096, 16_384)],
    "sort": [(16 * MILLION,)],
}


def inputs(kind: str, sizes: str, scale: int = 1) -> list[Array]:
    """`scale` repeats the job, by lengthening the axis along which its examples lie."""
    rng = np.random.default_rng(0)

    def make(spec: Shape | Indices | Weight) -> Array:
        if isinstance(spec, Indices):
            return rng.integers(spec.limit, size=spec.count, dtype=np.int32)
        if isinstance(spec, Weight):
            return rng.standard_normal(spec.shape, np.float32) / np.float32(math.sqrt(math.prod(spec.shape[1:])))
        # Sums of numbers that average zero would be mostly rounding error.
        return rng.standard_normal(spec, np.float32) + np.float32(kind in ("total", "cumsum"))

    arrays = [make(spec) for spec in (GPU_SIZES[kind] if sizes == "gpu" else KINDS[kind][SETS.index(sizes)])]
    for at, axis in _EXAMPLE_AXES.get(kind, {0: 0}).items() if scale > 1 else ():
        arrays[at] = np.concatenate([rng.permutation(arrays[at], axis) for _ in range(scale)], axis)
    return arrays


# In the round set, by input.
_EXAMPLE_AXES = {
    "elementwise": {0: 0, 1: 0, 2: 0},
    "transposed_add": {0: 1, 1: 0},
    "mlp_gradients": {0: 0, 1: 0},
    "cnn_gradients": {0: 0, 1: 0},
    "gather": {1: 0},
    "scatter_add": {1: 0, 2: 0},
    "attention": {0: 0, 1: 0, 2: 0},
}


def agree(results: list[Array], expected: list[Array]) -> bool:
    pairs = zip(results, expected, strict=True)
    return all(np.linalg.norm(result - right) <= 1e-3 * np.linalg.norm(right) for result, right in pairs)


def operations(kind: str, arrays: list[Array]) -> int:
    """The floating-point operations in the workload's sums of products, done directly."""
    x = arrays[0]
    match kind:
        case "matmul":
            return 2 * x.size * arrays[1].shape[-1]
        case "conv_relu":
            return 2 * x[:, 0].size * arrays[1].size
        case "attention":
            # Two products, each over the lower triangle.
            return 2 * x.size * x.shape[-2]
        case "mlp_gradients" | "cnn_gradients":
            total, places = 0, x.shape[2:]
            for number, weight in enumerate(arrays[2::2]):
                places = tuple(size - 2 for size in places) if weight.ndim > 2 else ()
                # The first layer's input takes no gradient.
                total += 2 * len(x) * math.prod(places) * weight.size * (3 if number else 2)
                places = tuple(size // 2 for size in places)
            return total
    return 0
