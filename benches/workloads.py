"""The inputs of each workload. Each module in `libraries` has a function of the same name that takes them."""

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[np.generic]

# The headline figure is the geometric mean over these.
CORE = [
    "elementwise",
    "total",
    "softmax",
    "layer_norm",
    "transposed_add",
    "matmul",
    "conv_relu",
    "mlp_gradients",
    "cnn_gradients",
]
INDEXING = ["gather", "scatter_add"]


def inputs(name: str) -> list[Array]:
    rng = np.random.default_rng(0)

    def data(*shape: int) -> Array:
        return rng.standard_normal(shape, np.float32)

    def layer(*shape: int) -> list[Array]:
        """A weight with a row for each output, and a bias."""
        return [data(*shape) / np.float32(np.sqrt(np.prod(shape[1:]))), data(shape[0]) / 10]

    def below(limit: int, count: int) -> Array:
        return rng.integers(limit, size=count, dtype=np.int32)

    million = 1 << 20
    return {
        "elementwise": lambda: [data(8 * million) for _ in range(3)],
        "total": lambda: [data(16 * million) + 1],
        "softmax": lambda: [data(2048, 2048)],
        "layer_norm": lambda: [data(4096, 1024), data(1024), data(1024)],
        "transposed_add": lambda: [data(2048, 2048), data(2048, 2048)],
        "matmul": lambda: [data(1024, 1024), data(1024, 1024)],
        "conv_relu": lambda: [data(8, 64, 56, 56), layer(64, 64, 3, 3)[0]],
        "mlp_gradients": lambda: [data(256, 784), below(10, 256), *layer(512, 784), *layer(512, 512), *layer(10, 512)],
        "cnn_gradients": lambda: [
            data(64, 1, 28, 28),
            below(10, 64),
            *layer(32, 1, 3, 3),
            *layer(64, 32, 3, 3),
            *layer(10, 1600),
        ],
        "gather": lambda: [data(million), below(million, million)],
        "scatter_add": lambda: [data(million), below(million, million), data(million)],
    }[name]()
