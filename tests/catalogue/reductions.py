import numpy as np

from .case import ANY, N, bools, case, complexes, floats, functional, ints, method, positive

x, cube = floats(ANY), floats(N, 4, 5)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def normalised(x, axis, eps=1e-5):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


for name in ["sum", "prod", "max", "min", "mean", "argmax", "argmin"]:
    method(name, getattr(np, name), x)
    case(
        f"{name} along an axis",
        lambda x, name=name: getattr(x, name)(1, True),
        lambda x, name=name: getattr(np, name)(x, 1, keepdims=True),
        cube,
        torch=lambda torch, x, name=name: getattr(torch, {"max": "amax", "min": "amin"}.get(name, name))(x, 1, True),
    )
for name in ["all", "any"]:
    method(name, getattr(np, name), bools(ANY))
    case(
        f"{name} along an axis",
        lambda x, name=name: getattr(x, name)(0),
        lambda x, name=name: getattr(x, name)(0),
        bools(N, 9),
    )
case("sum of two axes", lambda x: x.sum((0, -1)), lambda x: x.sum((0, -1)), cube)
case("sum complex", lambda x: x.sum(0), lambda x: x.sum(0), complexes(N, 4))
case("prod complex", lambda x: x.prod(0), lambda x: x.prod(0), complexes(N, 4))
case("mean of integers", lambda x: x.mean(1), lambda x: x.mean(1), ints(N, 4), torch=lambda _, x: x.double().mean(1))
method("allclose", np.allclose, x, x)
method("var", lambda x: x.var(ddof=1), x)
case("var complex", lambda x: x.var(1), lambda x: x.var(1, ddof=1), complexes(N, 4))
case("std", lambda x: x.std(1, correction=0), lambda x: x.std(1), cube)
case(
    "var_mean",
    lambda x: x.var_mean(2),
    lambda x: (x.var(2, ddof=1), x.mean(2)),
    cube,
    torch=lambda t, x: t.var_mean(x, 2),
)
case(
    "std_mean",
    lambda x: x.std_mean(2),
    lambda x: (x.std(2, ddof=1), x.mean(2)),
    cube,
    torch=lambda t, x: t.std_mean(x, 2),
)
case("logsumexp", lambda x: x.logsumexp(0), lambda x: np.log(np.exp(x).sum(0)), x)
case("softmax", lambda x: x.softmax(-1), softmax, x)
case("softmax of columns", lambda x: x.softmax(0), lambda x: softmax(x, 0), cube)
case("log_softmax", lambda x: x.log_softmax(-1), lambda x: np.log(softmax(x)), x)
method("softmin", lambda x: softmax(-x), x, torch=functional("softmin", -1))
method("layernorm", lambda x: normalised(x, -1), cube, torch=functional("layer_norm", (5,)))
method("normalize", lambda x: x / np.sqrt((x * x).sum(1, keepdims=True)), cube, torch=functional("normalize"))
case(
    "normalize 1",
    lambda x: x.normalize(1, 2),
    lambda x: x / abs(x).sum(2, keepdims=True),
    cube,
    torch=functional("normalize", 1, 2),
)
method(
    "batchnorm",
    lambda x, w, b, mean, scale: (x - mean[:, None]) * (scale * w)[:, None] + b[:, None],
    *(cube, floats(4), floats(4), floats(4), positive(4)),
    torch=lambda _, x, w, b, mean, scale: (x - mean[:, None]) * (scale * w)[:, None] + b[:, None],
)


def along_last(function):
    return lambda x: function(np.atleast_1d(x)).reshape(x.shape)


def running(extreme, position):
    def reference(x):
        indices = [position(x[:, : end + 1], 1) for end in range(x.shape[1])]
        return extreme.accumulate(x, 1), np.stack(indices, 1)

    return reference


case("cumsum", lambda x: x.cumsum(-1), along_last(lambda x: x.cumsum(-1)), x)
case("cumsum of columns", lambda x: x.cumsum(0), lambda x: x.cumsum(0), cube)
case("cumsum complex", lambda x: x.cumsum(1), lambda x: x.cumsum(1), complexes(N, 4))
case("cumprod", lambda x: x.cumprod(-1), along_last(lambda x: x.cumprod(-1)), x)
case("logcumsumexp", lambda x: x.logcumsumexp(-1), along_last(lambda x: np.log(np.exp(x).cumsum(-1))), x)
case("cummax", lambda x: x.cummax(1), running(np.maximum, np.argmax), floats(N, 7))
case("cummin", lambda x: x.cummin(1), running(np.minimum, np.argmin), floats(N, 7))


def stable(dim=-1, descending=False, count=None):
    """PyTorch's default sort, and its `topk`, leave ties in any order."""

    def ordered(torch, x):
        return tuple(
            y if count is None else y.narrow(dim, 0, count) for y in x.sort(stable=True, dim=dim, descending=descending)
        )

    return ordered


method("argsort", along_last(np.argsort), x, torch=lambda _, x: x.argsort(stable=True))
method("sort", lambda x: (along_last(np.sort)(x), along_last(np.argsort)(x)), x, torch=stable())
case(
    "sort falling",
    lambda x: x.sort(0, True),
    lambda x: (-np.sort(-x, 0), np.argsort(-x, 0)),
    cube,
    torch=stable(0, True),
)
case(
    "topk",
    lambda x: x.topk(2, 1),
    lambda x: (-np.sort(-x, 1)[:, :2], np.argsort(-x, 1)[:, :2]),
    cube,
    torch=stable(1, True, 2),
)
case(
    "topk least",
    lambda x: x.topk(3, -1, False),
    lambda x: (np.sort(x)[..., :3], np.argsort(x)[..., :3]),
    cube,
    torch=stable(count=3),
)
