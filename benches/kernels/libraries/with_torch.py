import torch
import torch.nn.functional as F


def to_numpy(tensor):
    return tensor.cpu().numpy()


def prepare(function, arrays, compile=lambda function: function, device="cpu"):
    tensors = [torch.tensor(array, device=device) for array in arrays]
    compiled = compile(function)
    if not function.__name__.endswith("_gradients"):
        return lambda: compiled(*tensors)
    # Its cross-entropy takes no narrower labels.
    tensors[1] = tensors[1].long()
    params = [tensor.requires_grad_() for tensor in tensors[2:]]
    return lambda: torch.autograd.grad(compiled(*tensors), params)


def elementwise(a, b, c):
    return [torch.tanh(a * b + c) * a + torch.exp(-b * b)]


def total(x):
    return [x.sum(0)]


def softmax(x):
    return [x.softmax(-1)]


def layer_norm(x, weight, bias):
    return [F.layer_norm(x, weight.shape, weight, bias)]


def transposed_add(a, b):
    return [a.T + b]


def matmul(a, b):
    return [a @ b]


def conv_relu(x, weight):
    return [F.conv2d(x, weight, padding=1).relu()]


def mlp_gradients(x, labels, w1, b1, w2, b2, w3, b3):
    hidden = F.linear(F.linear(x, w1, b1).relu(), w2, b2).relu()
    return F.cross_entropy(F.linear(hidden, w3, b3), labels)


def cnn_gradients(x, labels, w1, b1, w2, b2, w3, b3):
    features = F.max_pool2d(F.conv2d(F.max_pool2d(F.conv2d(x, w1, b1).relu(), 2), w2, b2).relu(), 2)
    return F.cross_entropy(F.linear(features.flatten(1), w3, b3), labels)


def gather(table, indices):
    return [table.index_select(0, indices)]


def scatter_add(table, indices, values):
    return [table.index_add(0, indices, values)]


def attention(queries, keys, values):
    return [F.scaled_dot_product_attention(queries, keys, values, is_causal=True)]


def cumsum(x):
    return [x.cumsum(-1)]


def sort(x):
    return [x.sort()[0]]
