"""Arrays from and to other libraries."""

import ctypes
import gc

import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor import Tensor

BASE = np.arange(24.0).reshape(4, 6)


def read_only(_):
    array = BASE.copy()
    array.flags.writeable = False
    return array


def mapped(folder):
    np.save(folder / "a.npy", BASE)
    return np.load(folder / "a.npy", mmap_mode="r")


FORMS = {
    "Fortran": lambda _: np.asfortranarray(BASE),
    "backwards": lambda _: BASE[::-1, ::-2],
    "big-endian": lambda _: BASE.astype(">f8"),
    "big-endian complex": lambda _: (BASE * 1j).astype(">c8"),
    "read-only": read_only,
    "mapped": mapped,
    "0-d": lambda _: np.array(2.5),
    "empty": lambda _: BASE[:0],
    "unaligned": lambda _: np.frombuffer(b"\0" + BASE.tobytes(), offset=1),
    "broadcast": lambda _: np.broadcast_to(BASE[0], (3, 6)),
    "field": lambda _: np.rec.fromarrays([BASE > 3, BASE])["f1"],
    "bool": lambda _: (BASE > 3).T,
}


@pytest.mark.parametrize("form", FORMS)
def test_any_array_loads(tmp_path, form):
    array = FORMS[form](tmp_path)
    before, loaded = array.copy(), [rnp.asarray(array)]
    if array.dtype.isnative and form != "field":
        loaded.append(rnp.from_dlpack(array))
    for x in loaded:
        assert x.dtype == array.dtype.newbyteorder("=")
        np.testing.assert_array_equal(x * 2, array * 2, strict=False)
        np.testing.assert_array_equal(np.from_dlpack(x), array)
        x[...] = 1
        assert np.all(np.asarray(x) == 1)
        np.testing.assert_array_equal(array, before)


def test_an_import_shares_until_we_write():
    array = BASE.copy()
    x, strided = rnp.from_dlpack(array), rnp.asarray(array[::-1, 1::2], copy=False)
    kept = x.copy()
    assert kept[3, 1] == 19 == kept.item(19)
    array[3, 1] = -1
    assert (x[3, 1], strided[0, 0], kept[3, 1]) == (-1, -1, 19)
    x[0, 0] = 5
    assert (x.item(0), array[0, 0]) == (5, 0)
    del array
    gc.collect()
    assert strided.sum() == BASE[:, 1::2].sum() - 20


def test_an_export_shares_until_we_write():
    x = rnp.asarray(BASE) + 1
    twin = x.copy()
    assert twin.item(0) == 1
    array, view = np.from_dlpack(x), np.from_dlpack(x.T[1:])
    assert np.shares_memory(array, view) and np.shares_memory(array, np.asarray(x, copy=False))
    array[0, 0] = -1
    assert (x.item(0), twin.item(0)) == (-1, 1)
    x[0, 1] = 9
    assert (x.item(1), array[0, 1]) == (9, 2)
    assert not np.shares_memory(np.from_dlpack(x), np.from_dlpack(x, copy=True))
    del x
    assert view.tolist() == (BASE + 1).T[1:].tolist()


def test_what_cannot_be_shared_says_so(webgpu):
    x = rnp.asarray([1, 2], device="WEBGPU")
    with pytest.raises(BufferError, match="to\\('CPU'\\)"):
        np.from_dlpack(x)
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 2]
    with pytest.raises(BufferError, match="only as a copy"):
        np.from_dlpack(rnp.arange(3)[::-1], copy=False)
    with pytest.raises(ValueError, match="copy"):
        rnp.asarray(BASE.astype(">f8"), copy=False)


def test_a_tensor_exports_too():
    assert np.from_dlpack(Tensor.arange(3) * 2).tolist() == [0, 2, 4]


def test_numpys_operators_take_our_arrays():
    theirs, ours = np.ones(4), rnp.ones(2)
    view = theirs[:2]
    view += ours
    assert theirs.tolist() == [2, 2, 1, 1]
    for result in (view * ours, np.float32(2) < ours, view @ ours, np.exp(ours)):
        assert isinstance(result, rnp.ndarray)
    assert np.add.reduce(ours, where=ours > 0) == np.sum(ours) == np.gcd(ours.astype(int) * 2, 4)[0] == 2
    for write in (lambda: np.add(view, 1, out=ours), lambda: np.add.at(ours, 0, 1)):
        with pytest.raises(TypeError, match="cannot write"):
            write()


def test_read_only_memory_stays_read_only():
    source = np.arange(6.0)
    source.flags.writeable = False
    shared = rnp.from_dlpack(source)
    assert not np.from_dlpack(shared).flags.writeable
    assert not np.from_dlpack(shared[::2]).flags.writeable
    shared[0] = 9
    assert (source[0], np.from_dlpack(shared).flags.writeable) == (0, True)


def flags_of(capsule):
    """A `DLManagedTensorVersioned` has them after its version and two pointers."""
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.c_uint64.from_address(pointer_of(capsule, b"dltensor_versioned") + 24).value


def test_an_export_says_whether_it_is_a_copy(device):
    x, is_copied, on_host = Tensor([1.0, 2.0]), 2, {"max_version": (1, 0), "dl_device": (1, 0)}
    assert flags_of(x.__dlpack__(**on_host, copy=True)) & is_copied
    assert bool(flags_of(x.__dlpack__(**on_host)) & is_copied) == (device != "CPU")
    with pytest.raises(BufferError):
        x.__dlpack__(max_version=(1, 0), dl_device=(2, 0))
    if device != "CPU":
        with pytest.raises(BufferError):
            x.__dlpack__(**on_host, copy=False)
