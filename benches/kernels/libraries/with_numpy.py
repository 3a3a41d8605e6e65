"""With gradients written out. These results are also what the other libraries' must agree with."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

to_numpy = np.asarray


def prepare(function, arrays):
    return lambda: function(*arrays)


def elementwise(a, b, c):
    return [np.tanh(a * b + c) * a + np.exp(-b * b)]


def total(x):
    return [x.sum(0)]


def softmax(x):
    grown = np.exp(x - x.max(-1, keepdims=True))
    return [grown / grown.sum(-1, keepdims=True)]


def layer_norm(x, weight, bias):
    return [(x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias]


def transposed_add(a, b):
    return [a.T + b]


def matmul(a, b):
    return [a @ b]


def _windows(x, padding=0):
    return sliding_window_view(np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2), (3, 3), (2, 3))


def _conv(x, weight, padding=0):
    return np.tensordot(_windows(x, padding), weight, ((1, 4, 5), (1, 2, 3))).transpose(0, 3, 1, 2)


def conv_relu(x, weight):
    return [np.maximum(_conv(x, weight, 1), 0)]


def _score_gradient(scores, labels):
    return (softmax(scores)[0] - np.eye(10, dtype=np.float32)[labels]) / len(labels)


def mlp_gradients(x, labels, w1, b1, w2, b2, w3, b3):
    h1 = np.maximum(x @ w1.T + b1, 0)
    h2 = np.maximum(h1 @ w2.T + b2, 0)
    g3 = _score_gradient(h2 @ w3.T + b3, labels)
    g2 = g3 @ w3 * (h2 > 0)
    g1 = g2 @ w2 * (h1 > 0)
    return [g1.T @ x, g1.sum(0), g2.T @ h1, g2.sum(0), g3.T @ h2, g3.sum(0)]


def _block(x, weight, bias):
    """Convolution, relu and pooling; and a function from the result's gradient to the convolution's."""
    active = np.maximum(_conv(x, weight) + bias[:, None, None], 0)
    height, width = (size // 2 * 2 for size in active.shape[2:])
    corners = [np.s_[:, :, row:height:2, column:width:2] for row in (0, 1) for column in (0, 1)]
    pooled = np.maximum.reduce([active[corner] for corner in corners])

    def backward(gradient):
        spread = np.zeros_like(active)
        for corner in corners:
            spread[corner] = gradient * ((active[corner] == pooled) & (pooled > 0))
        return spread

    return pooled, backward


def cnn_gradients(x, labels, w1, b1, w2, b2, w3, b3):
    p1, back1 = _block(x, w1, b1)
    p2, back2 = _block(p1, w2, b2)
    features = p2.reshape(len(x), -1)
    g3 = _score_gradient(features @ w3.T + b3, labels)
    g2 = back2((g3 @ w3).reshape(p2.shape))
    g1 = back1(_conv(g2, w2[:, :, ::-1, ::-1].swapaxes(0, 1), 2))
    axes = (0, 2, 3)
    w1_gradient, w2_gradient = (np.tensordot(g, _windows(source), (axes, axes)) for g, source in ((g1, x), (g2, p1)))
    return [w1_gradient, g1.sum(axes), w2_gradient, g2.sum(axes), g3.T @ features, g3.sum(0)]


def gather(table, indices):
    return [table[indices]]


def scatter_add(table, indices, values):
    result = table.copy()
    np.add.at(result, indices, values)
    return [result]


def attention(queries, keys, values):
    scores = queries @ keys.mT / queries.shape[-1] ** 0.5
    return [softmax(np.where(np.tri(scores.shape[-1], dtype=bool), scores, -np.inf))[0] @ values]


def cumsum(x):
    return [x.cumsum(-1)]


def sort(x):
    return [np.sort(x)]
