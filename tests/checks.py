"""Comparisons with NumPy and with finite differences."""

import functools
import importlib
import os

import numpy as np
import pytest
from rgtensor import Tensor, _native, jit

eager_and_jitted = pytest.mark.parametrize("wrap", [lambda function: function, jit], ids=["eager", "jit"])


def assert_close(ours, expected, tolerance=2e-5):
    """Integers and bools must be equal. Floats must agree on NaN and infinities, and be near elsewhere."""
    ours, expected = ours.numpy() if isinstance(ours, Tensor) else np.asarray(ours), np.asarray(expected)
    assert ours.shape == expected.shape
    if ours.dtype.kind in "biu":
        np.testing.assert_array_equal(ours, expected)
    else:
        ours = ours.astype(np.result_type(expected.dtype, np.complex128 if ours.dtype.kind == "c" else np.float64))
        np.testing.assert_allclose(ours, expected, rtol=tolerance, atol=tolerance)


def assert_same(ours, expected):
    """The same dtype, shape and values, with the same signs on zeros."""
    ours, expected = ours.numpy(), np.asarray(expected)
    assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape)
    if ours.dtype.kind not in "biuc":
        ours, expected = ours.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(np.signbit(ours) & (ours == 0), np.signbit(expected) & (expected == 0))
    np.testing.assert_array_equal(ours, expected)


def assert_rounded_product(weight, values, x):
    """`x @ weight.T` rounds each 32 elements to 127ths of the greatest, on the processors that round at all."""
    units = np.pad(x, ((0, 0), (0, -x.shape[1] % 32))).reshape(len(x), -1, 32)
    peaks = np.abs(units).max(-1, keepdims=True)
    rounded = (np.round(units * (127 / peaks)) * (peaks / 127)).reshape(len(x), -1)[:, : x.shape[1]]
    found, values = (Tensor(x) @ weight.T).numpy(), values.astype(np.float64)
    factors = rounded if weight.device == "CPU" and "portable" not in _native.cpu_settings() else x
    assert (np.abs(found - factors @ values.T) / (np.abs(x) @ np.abs(values.T))).max() < 3e-6


def finite_differences(function, arrays, which, step=1e-6):
    """The gradient of a real function of float64 or complex128 arrays, with respect to one of them."""
    gradient = np.zeros_like(arrays[which])
    for index in np.ndindex(gradient.shape):
        for direction in (1, 1j) if gradient.dtype.kind == "c" else (1,):
            ends = []
            for sign in (1, -1):
                moved = [array.copy() for array in arrays]
                moved[which][index] += sign * step * direction
                ends.append(function(*moved))
            gradient[index] += direction * (ends[0] - ends[1]) / (2 * step)
    return gradient


@functools.cache
def kind_of(dtype):
    return "f" if np.dtype(dtype).name == "bfloat16" else np.dtype(dtype).kind


def widened(array):
    return array.astype({"f": np.float64, "c": np.complex128}.get(kind_of(array.dtype), array.dtype))


def outputs(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def import_optional(name):
    """Skips the test without this package, unless REQUIRE_<PACKAGE> is set."""
    if os.environ.get(f"REQUIRE_{name.partition('.')[0].upper()}"):
        return importlib.import_module(name)
    return pytest.importorskip(name, reason=f"{name} is optional: run make test-peers")
