"""Decides whether a result is right, from what the peers give.

The exact answer is a peer's in float64. A result may differ from it by its own rounding, and by what rounding the
inputs to float32 would change. A half type gets no more than that, so it must be rounded once. A result is also right
if it is NumPy's, or is no worse than the peer's in float32.
"""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
from rgtensor import Tensor

from tests.checks import kind_of, outputs, widened

REFUSALS = (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError)
AS_IN_NUMPY = {*dir(np), "cummax", "cummin"}


def is_inexact(array):
    return kind_of(array.dtype) in "fc"


def _in_float32(array):
    return array.astype(np.complex64 if array.dtype.kind == "c" else np.float32) if is_inexact(array) else array


def _seeds(results):
    """Exact in every dtype."""
    rng = np.random.default_rng(0)
    return [np.asarray(rng.choice([0.5, 1.0, -1.0, 2.0], y.shape)) for y in results]


def by_pytorch(case, arrays):
    """The values, and then a gradient for each inexact input."""
    import torch

    peers = [
        torch.tensor(x.astype(np.int64) if x.dtype.kind in "iu" else x, requires_grad=is_inexact(x)) for x in arrays
    ]
    results = [torch.as_tensor(y) for y in outputs(case.torch(torch, *peers) if case.torch else case.ours(*peers))]
    pairs = [(y, torch.tensor(seed).to(y.dtype)) for y, seed in zip(results, _seeds(results)) if y.requires_grad]
    if pairs:
        roots, seeds = zip(*pairs)
        results += torch.autograd.grad(roots, [x for x in peers if x.requires_grad], seeds, materialize_grads=True)
    return [widened((y.float() if y.dtype == torch.bfloat16 else y).numpy(force=True)) for y in results]


def by_numpy(case, arrays):
    return [widened(np.asarray(y)) for y in outputs(case.numpy(*arrays))]


def _numpys_own(case, arrays):
    """What NumPy gives in these dtypes, if it takes them."""
    try:
        return (
            by_numpy(case, [_in_float32(x) if x.dtype.name == "bfloat16" else x for x in arrays]) if case.numpy else []
        )
    except REFUSALS:
        return []


def by_us(case, arrays, wanted):
    """As many arrays as are wanted, and how many of them are values."""
    tensors = [Tensor(array, requires_grad=is_inexact(array)) for array in arrays]
    results = outputs(case.ours(*tensors))
    count, pairs = len(results), [(y, seed) for y, seed in zip(results, _seeds(results)) if y._is_inexact()]
    if wanted > count and any(map(is_inexact, arrays)):
        loss = sum((y * Tensor(seed, dtype=y.dtype)).real.sum() for y, seed in pairs)
        results += loss.gradient(*(x for x in tensors if x._is_inexact()))
    Tensor.realize(*results)
    return [y.numpy() for y in results], count


def _nudged(x, step, turn):
    """Equal elements stay equal, and kinks stay where they are, so that no tie is broken."""
    if not is_inexact(x):
        return x
    stays = ((x * 2 == np.round(x * 2)) & (abs(x) < 8)) | ~np.isfinite(x)
    return np.where(stays, x, x * (1 + step * np.sin(turn * np.log(abs(x)) * 1e4)))


def _distance(a, b):
    a, b = np.broadcast_arrays(a * 1.0, b * 1.0)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf))


@dataclass
class Expected:
    """What the peers say of one result."""

    exact: np.ndarray
    # How far a result may lie from it, beyond its own rounding.
    slack: np.ndarray
    # Other answers that count as right.
    others: list

    def is_met(self, ours, epsilon):
        answers = [np.asarray(x).astype(ours.dtype) for x in (self.exact, *self.others) if x.shape == ours.shape]
        if ours.shape != self.exact.shape:
            return np.array(any(np.array_equal(ours, x, equal_nan=True) for x in answers))
        if not is_inexact(ours):
            is_nearest = self.exact.dtype.kind == "f" and _distance(ours, self.exact) <= 0.5 + self.slack
            return np.any([ours == x for x in answers], 0) | (self.slack >= 1) | is_nearest
        info = ml_dtypes.finfo(ours.dtype)
        share = max(0.51 * float(info.eps), 8 * epsilon)
        least = float(info.smallest_subnormal if ours.dtype == np.float16 else info.tiny)
        rounding = share * np.nan_to_num(abs(self.exact), posinf=0) + least
        matches = [
            _distance(widened(ours), widened(x)) <= 8 * epsilon * np.nan_to_num(abs(widened(x)), posinf=0)
            for x in answers
        ]
        return np.any(matches, 0) | (_distance(widened(ours), self.exact) <= rounding + self.slack)


def _finite(x):
    return np.nan_to_num(x, nan=0, posinf=0)


def _limits(peer, case, x):
    """The gradient of a function of one element, where the peer has none at an infinity, if it settles on the way."""
    near, far = (peer(case, [np.clip(x, -reach, reach)])[-1] for reach in (1e30, 1e60))
    return np.where(np.isinf(x) & (abs(near - far) < 1e-9), far, np.nan)


def findings(case, arrays, peer, dtype, mixes):
    """A line for each wrong result, or None if the peer refuses these inputs. With `mixes`, each element is made from
    many, so its error is measured against the largest."""
    epsilon = 2.0**-52 if dtype == np.float64 else 2.0**-23
    wide = [x.astype(np.float64) if x.dtype == dtype and peer is by_pytorch else widened(x) for x in arrays]
    try:
        exact = peer(case, wide)
        moved = [peer(case, [_nudged(x, epsilon, turn) for x in wide]) for turn in (1, -1, 2.7, -2.7)]
        single = exact if dtype == np.float64 else peer(case, [_in_float32(x) for x in wide])
    except REFUSALS:
        return None
    ours, count = by_us(case, arrays, len(exact))
    numpys = (
        _numpys_own(case, arrays)
        if peer is by_numpy or case.name.split()[0] in AS_IN_NUMPY or dtype.kind in "iu"
        else []
    )
    has_nan, has_infinity = (any(test(x).any() for x in wide) for test in (np.isnan, np.isinf))
    is_tiny, lines = any(x.size and 0 < abs(x * 1.0).max() < 0.01 for x in wide), []
    for at, (result, wanted) in enumerate(zip(ours, exact)):
        is_gradient, alike = at >= count, [run[at] for run in (*moved, single) if run[at].shape == wanted.shape]
        if is_gradient and len(wide) == 1 and wanted.shape == exact[0].shape and not mixes and wanted.dtype.kind == "f":
            wanted = np.where(np.isnan(wanted), _limits(peer, case, wide[0]), wanted)
        largest = _finite(abs(wanted * 1.0)).max(initial=0)
        slack = 8 * np.max([_finite(_distance(x, wanted)) for x in alike], 0, initial=0)
        if is_inexact(result):
            # Terms of about 1 may have cancelled, unless the inputs are tiny.
            terms = max(largest, float(not is_tiny))
            slack = slack + 16 * epsilon * (4 * terms if mixes else min(terms, 1))
            # As in PyTorch, a half type's gradient is made from rounded values.
            slack = slack + (4 * float(ml_dtypes.finfo(result.dtype).eps) * terms if is_gradient else 0)
        is_right = Expected(wanted, slack, [single[at], *numpys[at : at + 1]]).is_met(result, epsilon)
        if is_right.shape == wanted.shape and is_inexact(result):
            # Where the peer has no answer, a limit is as good. A sum of infinities may be NaN in another order.
            is_right |= np.isnan(wanted) & (is_gradient or not has_nan)
            is_right |= np.isinf(wanted) & np.isnan(result) & has_infinity & (len(wide) > 1 or mixes)
            is_right |= is_gradient and (has_nan or (np.isnan(exact[0]) if exact[0].shape == wanted.shape else False))
        if not is_right.all():
            index = tuple(int(n) for n in np.argwhere(~is_right)[0])
            what = f"gradient {at - count}" if is_gradient else f"value {at}"
            near = " ".join(str(x[index]) for x in arrays if x.shape == is_right.shape)
            lines.append(f"{what} at {index} is {result[index]}, not {wanted[index]}, from {near}")
    return lines
