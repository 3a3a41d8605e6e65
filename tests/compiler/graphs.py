"""The value of a graph, straight from NumPy: no rule, schedule or kernel has a part in it."""

import numpy as np
from rgtensor.uop.ops import Ops

from tests.checks import widened
from tests.fuzz.reference import NAMES, attended, order, updated


def truncated(a, b):
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


ELEMENTWISE = {
    **{name: getattr(np, name) for name in ("abs", "floor", "ceil", "trunc", "round", "sqrt", "exp", "exp2", "expm1")},
    **{name: getattr(np, name) for name in ("log", "log2", "log1p", "sin", "cos", "atan", "tanh", "real", "imag")},
    **{"neg": np.negative, "not": np.invert, "add": np.add, "sub": np.subtract, "mul": np.multiply, "fdiv": np.divide},
    **{"floordiv": np.floor_divide, "floormod": np.mod, "cdiv": truncated, "cmod": np.fmod, "pow": np.power},
    **{"max": np.maximum, "min": np.minimum, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"cmplt": np.less, "cmple": np.less_equal, "cmpeq": np.equal, "cmpne": np.not_equal, "where": np.where},
    **{"shl": np.left_shift, "shr": np.right_shift, "erf": NAMES["erf"]},
    "relu": lambda x: np.where(x <= 0, 0, x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "complex": lambda a, b: np.stack(np.broadcast_arrays(a, b), -1).view(complex)[..., 0],
}


def places(view):
    """The position that each element reads, or -1 where it is masked."""
    indices = np.indices(view.shape, sparse=True)
    found = np.broadcast_to(view.offset + sum(index * step for index, step in zip(indices, view.strides)), view.shape)
    for index, (start, end) in zip(indices, view.mask or ()):
        found = np.where((start <= index) & (index < end), found, -1)
    return found


def viewed(x, view):
    return np.append(x, x.dtype.type(0))[places(view)]


def windowed(x, windows):
    for axis, size, stride, dilation in windows:
        starts = np.arange(0, x.shape[axis] - (size - 1) * dilation, stride)
        x = np.moveaxis(x.take(starts[:, None] + np.arange(size) * dilation, axis), axis + 1, -1)
    return x


def gathered(table, *indices):
    padded = np.pad(table, [(0, int(axis < len(indices))) for axis in range(table.ndim)])
    return padded[
        tuple(np.where((at >= 0) & (at < size), at.astype(int), -1) for at, size in zip(indices, table.shape))
    ]


def replaced(table, index, values):
    table = table.copy()
    table[index] = values
    return table


def dequantized(rows, format, group, width, _):
    """The two formats of `nn.quantize`."""
    head, code_bytes = (4, group) if format == "Int8" else (8, group // 2)
    blocks = rows.reshape(-1, head + code_bytes)
    floats, codes = blocks[:, :head].copy().view(np.float32), blocks[:, head:]
    if format == "Int8":
        weights = floats * codes.view(np.int8)
    else:
        runs = codes.reshape(len(blocks), -1, 16)
        weights = floats[:, :1] * np.concatenate([runs & 15, runs >> 4], -1).reshape(-1, group) + floats[:, 1:]
    return weights.reshape(*rows.shape[:-1], -1)[..., :width]


def computed(node, sources):
    x, arg = sources[0] if sources else None, node.arg
    match node.op:
        case Ops.CONST:
            return np.array(arg, widened(np.zeros((), node.dtype.name)).dtype)
        case Ops.ALLOC:
            return np.zeros(node.shape)
        case Ops.ARANGE:
            return np.arange(arg)
        case Ops.CAST:
            return x != 0 if arg.kind == "bool" else x if arg.kind == "complex" else x.real
        case Ops.CONTIGUOUS | Ops.DETACH | Ops.CUSTOM_GRADIENT:
            return x
        case Ops.RESHAPE:
            return x.reshape(arg)
        case Ops.PERMUTE:
            return x.transpose(arg)
        case Ops.EXPAND:
            return np.broadcast_to(x, arg)
        case Ops.PAD:
            return np.pad(x, arg)
        case Ops.SHRINK:
            return x[tuple(slice(*ends) for ends in arg)]
        case Ops.FLIP:
            return np.flip(x, arg)
        case Ops.WINDOW:
            return windowed(x, arg)
        case Ops.VIEW:
            return viewed(x, arg)
        case Ops.FOLD:
            positions = windowed(np.arange(node.numel()).reshape(node.shape), arg[0])
            return updated(np.add, np.zeros(node.numel(), x.dtype), positions, x).reshape(node.shape)
        case Ops.CONCAT:
            return np.concatenate(sources, arg)
        case Ops.REDUCE:
            return ELEMENTWISE[arg[0]].reduce(x, arg[1], x.dtype)
        case Ops.CONTRACT:
            return (viewed(x, arg[0]) * viewed(sources[1], arg[1])).sum(tuple(range(-arg[2], 0)))
        case Ops.DEQUANTIZE:
            return dequantized(x, *arg)
        case Ops.GATHER:
            return gathered(*sources)
        case Ops.SCATTER:
            is_inside = (sources[1] >= 0) & (sources[1] < len(x))
            write = (x, sources[1][is_inside], sources[2][is_inside])
            return replaced(*write) if arg is None else updated(ELEMENTWISE[arg], *write)
        case Ops.UPDATE:
            return replaced(x.ravel(), places(arg), sources[1]).reshape(x.shape)
        case Ops.SCAN:
            return ELEMENTWISE[arg].accumulate(x, -1, x.dtype)
        case Ops.ARGSORT:
            return order(x, -1, arg)
        case Ops.SORT:
            return np.take_along_axis(x, order(x, -1, arg), -1)
        case Ops.ATTENTION:
            return attended(*sources, is_causal=arg)
    return ELEMENTWISE[node.op](*sources)


def value_of(root, known):
    """`known` has the leaves' arrays, and is given each value that is found."""
    for node in root.toposort(lambda node: node not in known):
        sources, dtype = [known[source] for source in node.src], node.dtype.name
        if node.op is Ops.BITCAST:
            known[node] = sources[0].view(dtype)
        else:
            known[node] = np.broadcast_to(computed(node, [widened(x) for x in sources]), node.shape).astype(dtype)
    return known[root]
