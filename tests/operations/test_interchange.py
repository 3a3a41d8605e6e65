"""Arrays from and to other libraries."""

import ctypes
import gc
import io
import json
import numbers
import pickle
from fractions import Fraction

import numpy as np
import pandas
import pytest
import rgtensor.numpy as rnp
from matplotlib.figure import Figure
from PIL import Image
from rgtensor import Tensor, grad
from scipy import ndimage

from tests.checks import assert_same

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
        assert result.__array_namespace__() is rnp
    assert np.add.reduce(ours, where=ours > 0) == np.sum(ours) == np.gcd(ours.astype(int) * 2, 4)[0] == 2
    assert np.add(view, 1, out=ours) is ours
    np.add.at(ours, 0, 1)
    assert ours.tolist() == [4, 3]
    with pytest.raises(TypeError, match="cannot write"):
        np.add(view, 1, out=ours.to_device("CPU:1"))


@pytest.mark.parametrize("size", [6, 600_000])
def test_numpys_array_shares_both_ways_while_it_lives(size):
    x = rnp.arange(size) + 0.0
    earlier, twin, theirs = x * 2, x.copy(), np.asarray(x[::2])
    later = x * 2
    theirs[1] = -1
    assert (x[2], earlier[2], later[2], twin[2]) == (-1, 4, 4, 2)
    x += 1
    x[::2] *= rnp.ones(size // 2) * 2
    x[x > 9] = 7
    assert theirs[:3].tolist() == [2, 0, 7]
    x.tensor.assign(5)
    assert theirs[-1] == 5
    del x
    assert theirs.sum() == 5 * size // 2


def test_other_libraries_read_and_write_our_arrays(tmp_path):
    x, smooth, rows = rnp.arange(6.0), rnp.zeros(6), rnp.arange(12).reshape(6, 2)
    ndimage.uniform_filter1d(x, 3, output=smooth)
    assert smooth[2] == 2
    with pytest.warns(UserWarning, match="shuffling"):
        np.random.default_rng(0).shuffle(rows)
    np.random.default_rng(0).shuffle(shuffled := np.arange(12).reshape(6, 2))
    assert rows.tolist() == shuffled.tolist()
    assert np.asarray(Image.fromarray(rows.astype(np.uint8).T)).tolist() == shuffled.T.tolist()
    memoryview(x)[0] = 9.0
    (ctypes.c_double * 6).from_address(x.__array_interface__["data"][0])[1] = 8
    assert x[:2].tolist() == [9, 8]
    assert io.BytesIO(bytes(48)).readinto(x) == 48 and not x.any()
    assert not np.asarray(rnp.broadcast_to(x, (2, 6))).flags.writeable
    figure = Figure()
    figure.add_subplot().plot(x, smooth)
    figure.add_subplot().imshow(rows)
    figure.savefig(tmp_path / "a.png")


def test_pythons_own_exchange_of_rows_repeats_one_as_in_numpy():
    x = rnp.arange(4).reshape(2, 2)
    x[0], x[1] = x[1], x[0]
    assert x.tolist() == [[2, 3], [2, 3]]


def test_pandas():
    x = rnp.arange(4.0)
    frame = pandas.DataFrame({"x": x, "y": x * x})
    assert frame.dtypes.tolist() == [float, float] and frame.y.sum() == 14
    assert x[frame.y > 1].tolist() == frame.x[np.asarray(x > 1)].tolist() == [2, 3]
    x[frame.y > 4] = frame.y[:1]
    assert (rnp.asarray(frame).shape, rnp.sqrt(frame.y).tolist(), x[3]) == ((4, 2), [0, 1, 2, 3], 0)
    assert pandas.DataFrame(rnp.eye(2)).sum().tolist() == [1, 1]


def test_scalars_are_numpys():
    total, count, truth = rnp.arange(6.0).sum(), rnp.arange(6).sum(), rnp.ones(2).all()
    assert json.dumps({"total": total}) == '{"total": 15.0}'
    assert isinstance(total, float) and isinstance(total, rnp.float64) and isinstance(count, numbers.Integral)
    assert isinstance(truth, rnp.bool_) and truth is rnp.True_ and not isinstance(total, rnp.ndarray)
    assert {total, count, 15, np.float32(15)} == {15} and [0] * count == [0] * 15
    assert (truth & np.True_, np.True_ & truth, truth ^ True, np.array([truth, ~truth]).tolist()) == (1, 1, 0, [1, 0])
    assert pickle.loads(pickle.dumps(total)) == total.tensor.item() == np.from_dlpack(total)
    assert total + Fraction(1, 2) == 15.5 and (total * np.ones(2)).tolist() == [15, 15] and total != "15"


@pytest.mark.parametrize("is_differentiated", [False, True])
def test_an_index_array_that_is_out_of_range_warns(is_differentiated):
    def read(x):
        with pytest.warns(RuntimeWarning, match="index -4 is out of bounds for axis 1 with size 3"):
            picked = x[..., rnp.array([0, -4])]
        assert picked.tolist() == [[1, 0], [1, 0]]
        return picked.sum()

    x = rnp.ones((2, 3))
    (grad(read) if is_differentiated else read)(x)
    with pytest.warns(RuntimeWarning, match="index 2 .* axis 0"):
        x[rnp.array([1, 2])] = 5
    assert x[:, 0].tolist() == [1, 5]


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


def test_a_tensor_from_a_list_of_bytes():
    assert_same(Tensor([b"a\0", b"\xff\0"]), np.array([[97, 0], [255, 0]], np.uint8))
    assert_same(Tensor([[b"ab"]], dtype="float32"), np.array([[[97, 98]]], np.float32))
    assert Tensor([b"", b""]).shape == (2, 0)
    with pytest.raises(ValueError, match="ragged"):
        Tensor([b"ab", b"c"])
