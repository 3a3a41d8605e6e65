"""What rgtensor and tinygrad spell alike."""


def elementwise(a, b, c):
    return [(a * b + c).tanh() * a + (-b * b).exp()]


def total(x):
    return [x.sum(0)]


def softmax(x):
    return [x.softmax(-1)]


def layer_norm(x, weight, bias):
    return [x.layernorm() * weight + bias]


def transposed_add(a, b):
    return [a.T + b]


def matmul(a, b):
    return [a @ b]


def conv_relu(x, weight):
    return [x.conv2d(weight, padding=1).relu()]


def mlp_gradients(x, labels, *params):
    w1, b1, w2, b2, w3, b3 = params
    hidden = x.linear(w1.T, b1).relu().linear(w2.T, b2).relu()
    return hidden.linear(w3.T, b3).cross_entropy(labels).gradient(*params)


def cnn_gradients(x, labels, *params):
    w1, b1, w2, b2, w3, b3 = params
    features = x.conv2d(w1, b1).relu().max_pool2d().conv2d(w2, b2).relu().max_pool2d()
    return features.flatten(1).linear(w3.T, b3).cross_entropy(labels).gradient(*params)


def attention(queries, keys, values):
    return [queries.scaled_dot_product_attention(keys, values, is_causal=True)]


def cumsum(x):
    return [x.cumsum(-1)]


def gather(table, indices):
    return [table[indices]]


def sort(x):
    return [x.sort()[0]]
