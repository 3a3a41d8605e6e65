"""Products, factorisations, the Fourier transform, and functions of complex numbers."""

import numpy as np

from .case import N, case, complexes, floats, ints, method


def adjoint(x):
    return x.conj().swapaxes(-1, -2) if isinstance(x, np.ndarray) else x.conj().transpose(-1, -2)


def positive(x):
    """Positive definite, and well conditioned if `x` is wide."""
    return x @ adjoint(x)


def sizes(x):
    return (x * x.conj()).real


def spectral(values, vectors):
    """What depends on neither the order of the eigenvalues nor the phases of their vectors."""
    return (values * values * values).sum(-1), (sizes(vectors) * values[..., None, :]).sum(-1)


def both(name, ours, theirs, *inputs):
    """For what NumPy and PyTorch spell alike."""
    case(name, ours, lambda *x: theirs(np, *x), *inputs, torch=theirs)


for kind, draw in [("real", floats), ("complex", complexes)]:
    both(
        f"cholesky {kind}",
        lambda x: positive(x).cholesky(),
        lambda xp, x: xp.linalg.cholesky(positive(x)),
        draw(N, 3, 9),
    )
    both(
        f"solve {kind}",
        lambda x, b: (positive(x) + x[:, :3]).solve(b),
        lambda xp, x, b: xp.linalg.solve(positive(x) + x[:, :3], b),
        draw(3, 12),
        draw(2, 3, 2),
    )
    both(
        f"inverse {kind}",
        lambda x: (positive(x) + x[..., :3]).inverse(),
        lambda xp, x: xp.linalg.inv(positive(x) + x[..., :3]),
        draw(N, 3, 12),
    )
    both(f"det {kind}", lambda x: x.det(), lambda xp, x: xp.linalg.det(x), draw(N, 3, 3))
    both(f"slogdet {kind}", lambda x: x.slogdet(), lambda xp, x: tuple(xp.linalg.slogdet(x)), draw(3, 3))
    both(
        f"eigh {kind}",
        lambda x: spectral(*(x + adjoint(x)).eigh()),
        lambda xp, x: spectral(*xp.linalg.eigh(x + adjoint(x))),
        draw(N, 3, 3),
    )
    both(f"eig {kind}", lambda x: spectral(*x.eig()), lambda xp, x: spectral(*xp.linalg.eig(x + 0j)), draw(3, 3))
    both(f"fft {kind}", lambda x: x.fft(), lambda xp, x: xp.fft.fft(x), draw(2, 35))
both(
    "qr complex",
    lambda x: tuple(map(sizes, x.qr(False))),
    lambda xp, x: tuple(map(sizes, xp.linalg.qr(x))),
    complexes(4, 3),
)


def polar(u, s, vh):
    return s, u @ vh


both(
    "svd complex",
    lambda x: polar(*x.svd(False)),
    lambda xp, x: polar(*xp.linalg.svd(x, full_matrices=False)),
    complexes(3, 4),
)
FUNCTIONS = "tan sinh cosh tanh asin acos atan asinh acosh atanh expm1 log1p log2 log10"
for name in FUNCTIONS.split():
    both(
        f"{name} complex",
        lambda x, name=name: getattr(x, name)(),
        lambda xp, x, name=name: getattr(xp, name)(x),
        complexes(4),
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
