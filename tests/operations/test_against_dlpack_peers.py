"""DLPack with PyTorch and JAX, in both directions and with no copy."""

import numpy as np
import pytest
import rgtensor.numpy as rnp

from tests.checks import import_optional

DTYPES = ["float32", "int32", "bool", "complex64", "float16"]


def address(array):
    return np.from_dlpack(array).ctypes.data


@pytest.mark.parametrize("dtype", DTYPES)
def test_pytorch(dtype):
    torch = import_optional("torch")
    x = rnp.arange(12).reshape(3, 4).astype(dtype)
    for view in (x, x.T, x[1:, ::2]):
        theirs = torch.from_dlpack(view)
        back = rnp.from_dlpack(theirs)
        assert theirs.data_ptr() == address(view) == address(back)
        assert theirs.tolist() == view.tolist() == back.tolist()
    assert torch.from_dlpack(x[::-1]).tolist() == x.tolist()[::-1]


@pytest.mark.parametrize("dtype", DTYPES)
def test_jax(dtype):
    jnp = pytest.importorskip("jax.numpy")
    x, own = rnp.arange(12).reshape(3, 4).astype(dtype), jnp.arange(12).reshape(3, 4).astype(dtype)
    theirs, ours = jnp.from_dlpack(x), rnp.from_dlpack(own)
    assert (theirs.unsafe_buffer_pointer(), address(ours)) == (address(x), own.unsafe_buffer_pointer())
    assert theirs.tolist() == ours.tolist() == x.tolist() == own.tolist()
