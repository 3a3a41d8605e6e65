"""Factorisations, and the Fourier transform."""

import numpy as np

from .case import N, case, complexes, floats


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
        lambda x, b: (x @ adjoint(x) + x[:, :3]).solve(b),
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
FUNCTIONS = "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh expm1 log1p log2 log10"
for name in FUNCTIONS.split():
    both(
        f"{name} complex",
        lambda x, name=name: getattr(x, name)(),
        lambda xp, x, name=name: getattr(xp, name)(x),
        complexes(4),
    )
