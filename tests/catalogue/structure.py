import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .case import ANY, N, bools, case, complexes, floats, functional, ints, method

x, matrix, cube = floats(ANY), floats(N, 5), floats(N, 4, 6)


def same(name, formula, *inputs):
    """For what NumPy and PyTorch spell as we do."""
    case(name, formula, formula, *inputs)


def spelled(name, ours, formula, *inputs):
    """For what NumPy and PyTorch spell alike, and we do not."""
    case(name, ours, formula, *inputs, torch=lambda _, *xs: formula(*xs))


same("reshape", lambda x: x.reshape(2, x.shape[0], 12), cube)
same("T", lambda x: x.T, matrix)
same("squeeze", lambda x: x.squeeze(), floats(1, N, 1, 2))
same("diagonal", lambda x: (x.diagonal(1, 2, 1), x.diagonal(-3, 1, 2), x.diagonal(9, 1, 2), x.diagonal()), cube)
spelled("view", lambda x: x.view(6, x.shape[0], 4), lambda x: x.reshape(6, x.shape[0], 4), cube)
spelled("shrink", lambda x: x.shrink((None, (1, 3), (2, 2))), lambda x: x[:, 1:3, 2:2], cube)
spelled("shrink_to", lambda x: x.shrink_to(None, 2, 5), lambda x: x[:, :2, :5], cube)
spelled(
    "rearrange",
    lambda x: x.rearrange("... h (a b) -> ... (b h) 1 a", a=2),
    lambda x: x.reshape(-1, 4, 2, 3).swapaxes(1, 3).swapaxes(2, 3).reshape(-1, 12, 1, 2),
    cube,
)
case("expand", lambda x: x.expand(2, -1, 4), lambda x: np.broadcast_to(x, (2, len(x), 4)), floats(N, 1))
case("permute", lambda x: x.permute(2, 0, 1), lambda x: x.transpose(2, 0, 1), cube)
case("transpose", lambda x: x.transpose(-1, 0), lambda x: x.swapaxes(-1, 0), cube)
case("flip", lambda x: x.flip((0, -1)), lambda x: np.flip(x, (0, -1)), cube)
case("unsqueeze", lambda x: x.unsqueeze(-1), lambda x: x[..., None], x)
method("flatten", np.ravel, x)
case("unflatten", lambda x: x.unflatten(2, (2, 3)), lambda x: x.reshape(-1, 4, 2, 3), cube)
case("split", lambda x: x.split([1, 0, 5], 2), lambda x: np.split(x, [1, 1], 2), cube)
case("chunk", lambda x: x.chunk(2, 1), lambda x: np.split(x, [3], 1), matrix)
case("unfold", lambda x: x.unfold(2, 3, 2), lambda x: sliding_window_view(x, 3, 2)[:, :, ::2], cube)
case("repeat", lambda x: x.repeat(2, 1, 3), lambda x: np.tile(x, (2, 1, 3)), x)
case("repeat_interleave", lambda x: x.repeat_interleave(2), lambda x: np.repeat(x, 2), x)
case("repeat_interleave along an axis", lambda x: x.repeat_interleave(3, 1), lambda x: np.repeat(x, 3, 1), cube)
case("roll", lambda x: x.roll(7), lambda x: np.roll(x, 7), x)
case("roll along axes", lambda x: x.roll((1, -2), (0, 2)), lambda x: np.roll(x, (1, -2), (0, 2)), cube)
case("triu", lambda x: x.triu(1), lambda x: np.triu(x, 1), cube)
case("tril", lambda x: x.tril(-1), lambda x: np.tril(x, -1), matrix)
method("diag", np.diag, floats(N))
method("stack", lambda *xs: np.stack(xs), x, x, torch=lambda torch, *xs: torch.stack(xs))
method(
    "cat", lambda *xs: np.concatenate(xs), matrix, floats(2, 5), floats(0, 5), torch=lambda torch, *xs: torch.cat(xs)
)
case(
    "cat complex",
    lambda a, b: a.cat(b, dim=1),
    lambda *xs: np.hstack(xs),
    complexes(N, 2),
    matrix,
    torch=lambda t, *xs: t.hstack(xs),
)
case(
    "meshgrid",
    lambda a, b: a.meshgrid(b, indexing="xy"),
    np.meshgrid,
    floats(N),
    floats(4),
    torch=lambda t, *xs: t.meshgrid(*xs, indexing="xy"),
)
case(
    "one_hot", lambda x: x.one_hot(4), lambda x: np.eye(4)[x], ints(ANY, low=0, high=4), torch=functional("one_hot", 4)
)
case(
    "bitcast",
    lambda x: x.bitcast("int16"),
    lambda x: np.float32(x).view(np.int16),
    matrix,
    torch=lambda t, x: x.float().view(t.int16),
)
case(
    "pad_to",
    lambda x: x.pad_to(4, 7, value=2),
    lambda x: np.pad(x, ((0, 4 - len(x)), (0, 2)), constant_values=2),
    matrix,
    torch=functional("pad", (0, 2, 0, 1), value=2),
)
for mode, numpy_mode in {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}.items():
    case(
        f"pad {mode}",
        lambda x, mode=mode: x.pad((2, 3, 1, 0), mode),
        lambda x, mode=numpy_mode: np.pad(x, ((0, 0), (1, 0), (2, 3)), mode),
        cube,
        torch=functional("pad", (2, 3, 1, 0), mode),
    )
case(
    "pad that cuts",
    lambda x: x.pad((None, (-1, 2), (1, -2)), value=-3.5),
    lambda x: np.pad(x[:, 1:, :-2], ((0, 0), (0, 2), (1, 0)), constant_values=-3.5),
    cube,
    torch=functional("pad", (1, -2, -1, 2), value=-3.5),
)

for name in ("zeros_like", "ones_like"):
    case(
        name,
        lambda x, name=name: getattr(x, name)(),
        getattr(np, name),
        ints(ANY),
        torch=lambda t, x, name=name: getattr(t, name)(x),
    )
for name in ("full_like", "const_like"):
    case(
        name,
        lambda x, name=name: getattr(x, name)(7),
        lambda x: np.full_like(x, 7),
        ints(ANY),
        torch=lambda t, x: t.full_like(x, 7),
    )
for name, *arguments in [
    ("zeros", (2, 3)),
    ("ones", (0, 3)),
    ("full", (), 2.5),
    ("eye", 3, 4),
    ("arange", 10, -5, -4),
    ("arange", 0.5, 2, 0.25),
    ("arange", 2**40, 2**40 + 3),
    ("linspace", -1, 2, 7),
    ("linspace", 3, 9, 1),
]:
    case(
        f"{name} {arguments}",
        lambda x, name=name, arguments=arguments: getattr(x, name)(*arguments),
        lambda _, name=name, arguments=arguments: getattr(np, name)(*arguments),
        bools(),
        torch=lambda torch, _, name=name, arguments=arguments: getattr(torch, name)(*arguments),
    )


def scattered(combine, include_self=True):
    def reference(table, index, values):
        result = table.copy()
        for row, column in np.ndindex(table.shape):
            arrivals = list(values[row, : index.shape[1]][index[row] == column])
            if arrivals:
                result[row, column] = combine([table[row, column]] * include_self + arrivals)
        return result

    return reference


index = ints(N, 7, low=0, high=5)
case("gather", lambda x, i: x.gather(1, i), lambda x, i: np.take_along_axis(x, i, 1), matrix, index)
case(
    "scatter",
    lambda x, i, v: x.scatter(1, i.argsort()[:, :3], v),
    lambda x, i, v: scattered(lambda all: all[-1])(x, i.argsort(kind="stable")[:, :3], v),
    *(matrix, ints(N, 5, high=1000), floats(N, 3)),
)
case(
    "scatter a number",
    lambda x, i: x.scatter(1, i, 2.0, reduce="multiply"),
    lambda x, i: scattered(np.prod)(x, i, i * 0 + 2),
    matrix,
    index,
    torch=lambda _, x, i: x.scatter_reduce(1, i, i.double() * 0 + 2, "prod"),
)
for how, combine in {"sum": np.sum, "prod": np.prod, "mean": np.mean, "amax": np.max, "amin": np.min}.items():
    for include_self in (True, False):
        case(
            f"scatter_reduce {how} {include_self}",
            lambda x, i, v, how=how, own=include_self: x.scatter_reduce(1, i, v, how, include_self=own),
            scattered(combine, include_self),
            *(matrix, index, floats(N, 7)),
        )
method("masked_select", lambda x, mask: x[mask], x, bools(ANY))
method("nonzero", np.argwhere, bools(ANY))
case(
    "masked_select of a fixed size",
    lambda x, mask: x.masked_select(mask, 20, -1),
    lambda x, mask: np.append(x[mask], [-1] * 20)[:20],
    *(x, bools(ANY)),
    torch=lambda torch, x, mask: torch.cat([x[mask], -torch.ones(20)])[:20],
)
case(
    "nonzero of a fixed size",
    lambda x: x.nonzero(30, -1),
    lambda x: np.vstack([np.argwhere(x), -np.ones((30, 2))])[:30],
    bools(N, 5),
    torch=lambda _, x: x.nonzero_static(size=30),
)


def resampled(source, is_linear):
    def along(x, axis, new):
        at = source(np.arange(new), x.shape[axis], new)
        weights = [
            np.interp(at if is_linear else np.floor(at), np.arange(len(unit)), unit) for unit in np.eye(x.shape[axis])
        ]
        return np.moveaxis(np.moveaxis(x, axis, -1) @ np.array(weights), -1, axis)

    return lambda x: along(along(x, 2, 7), 3, 4)


for mode, corners, source in [
    ("nearest", False, lambda i, old, new: i * old / new),
    ("nearest-exact", False, lambda i, old, new: (i + 0.5) * old / new),
    ("linear", False, lambda i, old, new: (i + 0.5) * old / new - 0.5),
    ("linear", True, lambda i, old, new: i * (old - 1) / (new - 1)),
]:
    case(
        f"interpolate {mode} {corners}",
        lambda x, mode=mode, corners=corners: x.interpolate((7, 4), mode, corners),
        resampled(source, mode == "linear"),
        floats(N, 1, 3, 6),
        torch=functional("interpolate", (7, 4), mode=mode.replace("linear", "bilinear"), align_corners=corners or None),
    )
