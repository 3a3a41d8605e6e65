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

for name, left, right in [
    ("matrices", (N, 4), (4, 5)),
    ("over an axis that may be empty", (4, N), (N, 5)),
    ("tiled", (9, 11), (11, 10)),
    ("batched", (2, 1, N, 4), (3, 4, 2)),
    ("vectors", (N,), (N,)),
    ("vector by matrices", (4,), (N, 4, 2)),
]:
    case(f"matmul {name}", lambda a, b: a @ b, np.matmul, floats(*left), floats(*right))
case("matmul complex", lambda a, b: a.matmul(b), np.matmul, complexes(N, 4), complexes(4, 2))
case("matmul of integers", lambda a, b: a @ b, np.matmul, ints(N, 4), ints(4, 2))
for name in ("dot", "image_dot"):
    method(name, np.matmul, floats(2, N, 6), floats(6, 3), torch=lambda _, a, b: a @ b)
method("linear", lambda x, w, b: x @ w + b, floats(N, 4), floats(4, 2), floats(2), torch=lambda _, x, w, b: x @ w + b)
for formula, *shapes in [
    ("ij,jk", (N, 4), (4, 2)),
    ("bij,bjk,kl->lbi", (N, 2, 3), (N, 3, 4), (4, 2)),
    ("...ii->...i", (N, 4, 4)),
    ("i...,...j->j...", (2, N, 1), (4, 3)),
    ("ii", (N, N)),
    (",i->i", (), (N,)),
]:
    case(
        f"einsum {formula}",
        lambda *xs, formula=formula: xs[0].einsum(formula, *xs),
        lambda *xs, formula=formula: np.einsum(formula, *xs),
        *(floats(*shape) for shape in shapes),
        torch=lambda torch, *xs, formula=formula: torch.einsum(formula, *xs),
    )


def thin(q, r):
    """The factors without the columns that the matrix leaves free."""
    rank = min(r.shape[-2:])
    return q[..., :rank], r[..., :rank, :]


def without_signs(u, s, vh):
    rank = s.shape[-1]
    return s, u[..., :rank] ** 2, vh[..., :rank, :] ** 2, u[..., :rank] @ vh[..., :rank, :]


def polynomial(x):
    x = x / ((x * x).sum() ** 0.5 + 1e-7)
    for _ in range(2):
        x = 2 * x - 1.5 * x @ x.T @ x + 0.5 * x @ x.T @ x @ x.T @ x
    return x


for shape in [(N, 3, 3), (5, 3), (2, 4)]:
    case(f"qr {shape}", lambda x: thin(*x.qr()), np.linalg.qr, floats(*shape), torch=lambda t, x: t.linalg.qr(x))
    case(
        f"svd {shape}",
        lambda x: without_signs(*x.svd()),
        lambda x: without_signs(*np.linalg.svd(x)),
        floats(*shape),
        torch=lambda torch, x: without_signs(*torch.linalg.svd(x)),
    )
case(
    "newton_schulz",
    lambda x: x.newton_schulz(2, (2, -1.5, 0.5)),
    polynomial,
    floats(4, 3),
    torch=lambda _, x: polynomial(x),
)
