"""Under jit."""

import jax
import jax.numpy as jnp
import numpy as np

to_numpy = np.asarray


def prepare(function, arrays):
    jitted, inputs = jax.jit(function), jax.block_until_ready([jnp.array(array) for array in arrays])
    return lambda: jax.block_until_ready(jitted(*inputs))


def elementwise(a, b, c):
    return [jnp.tanh(a * b + c) * a + jnp.exp(-b * b)]


def total(x):
    return [x.sum(0)]


def softmax(x):
    return [jax.nn.softmax(x)]


def layer_norm(x, weight, bias):
    return [jax.nn.standardize(x) * weight + bias]


def transposed_add(a, b):
    return [a.T + b]


def matmul(a, b):
    return [a @ b]


def conv_relu(x, weight):
    return [jax.nn.relu(jax.lax.conv(x, weight, (1, 1), "SAME"))]


def _cross_entropy(scores, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(scores), labels[:, None], 1).mean()


def mlp_gradients(x, labels, *params):
    def loss(w1, b1, w2, b2, w3, b3):
        return _cross_entropy(jax.nn.relu(jax.nn.relu(x @ w1.T + b1) @ w2.T + b2) @ w3.T + b3, labels)

    return jax.grad(loss, range(len(params)))(*params)


def cnn_gradients(x, labels, *params):
    def block(x, weight, bias):
        active = jax.nn.relu(jax.lax.conv(x, weight, (1, 1), "VALID") + bias[:, None, None])
        return jax.lax.reduce_window(active, -jnp.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")

    def loss(w1, b1, w2, b2, w3, b3):
        return _cross_entropy(block(block(x, w1, b1), w2, b2).reshape(len(x), -1) @ w3.T + b3, labels)

    return jax.grad(loss, range(len(params)))(*params)


def gather(table, indices):
    return [table[indices]]


def scatter_add(table, indices, values):
    return [table.at[indices].add(values)]


def attention(queries, keys, values):
    scores = queries @ keys.mT / queries.shape[-1] ** 0.5
    return [jax.nn.softmax(jnp.where(jnp.tri(scores.shape[-1], dtype=bool), scores, -jnp.inf)) @ values]


def cumsum(x):
    return [x.cumsum(-1)]


def sort(x):
    return [jnp.sort(x)]
