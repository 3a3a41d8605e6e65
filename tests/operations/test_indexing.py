"""Reading and writing by index, case by case. test_indexing_properties.py draws the cases at random."""

import itertools
import signal

import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor import GlobalCounters, Tensor, Variable, dtypes, grad, jit, jvp
from rgtensor.dtype import to_numpy_dtype
from rgtensor.uop.ops import Ops

from tests.checks import assert_close, assert_same, finite_differences

s, SHAPE = np.s_, (4, 3, 5, 2)
ARRAY = np.arange(120, dtype=np.float32).reshape(SHAPE) % 11 - 3
BASIC = [
    (),
    2,
    -1,
    s[1, -2],
    s[3, 0, 4, 1],
    s[1:3],
    s[:99],
    s[-99:2, ::-1],
    s[3:1],
    s[::3, 2:0:-1, -1::-2],
    s[...],
    s[..., 1],
    s[0, ..., None, 1],
    s[None, :, None],
    np.int8(1),
]
ADVANCED = [
    [2, 0],
    [],
    [[1, -1], [0, 2]],
    range(1, 4),
    s[:, range(2), 3],
    s[[3, 1], [0, 2]],
    s[[[3], [0]], [2, 1, 0]],
    s[[0, 3], :, [4, 1]],
    s[:, 2, [3, 0], 1],
    s[1, :, [3, 0]],
    s[::-2, [0, 1], [4, 2], :1],
    s[:, [0, 1], ::2, [1, 0]],
    s[[0, 2], None, [1, 1]],
    s[[1, 2], ..., np.array([[0], [1]], np.uint8), None],
    s[:, [1], ..., [2], :],
    [True, False, False, True],
    s[:, [False] * 3, 1],
    s[[True, False, True, False], [False, False, True]],
    s[:, ARRAY[0, :, :, 0] > 0],
    ARRAY > 2,
    True,
    s[2, False, 1],
    s[:, True, [0, 2]],
]
INDICES = pytest.mark.parametrize("index", BASIC + ADVANCED, ids=lambda index: " ".join(repr(index).split())[:50])


def with_tensors(index):
    """Every integer and array as a tensor."""
    items = index if isinstance(index, tuple) else (index,)
    return tuple(
        item
        if item is None or item is ... or isinstance(item, slice) or not np.size(item)
        else Tensor(np.asarray(item))
        for item in items
    )


@INDICES
def test_reading(device, index):
    assert_same(Tensor(ARRAY)[index], ARRAY[index])
    assert_same(Tensor(ARRAY)[with_tensors(index)], ARRAY[index])
    assert_same(Tensor(ARRAY.T.copy()).permute(3, 2, 1, 0).at[index].get(), ARRAY[index])


@pytest.mark.parametrize("index", BASIC, ids=repr)
def test_basic_indexing_only_moves(index):
    used = {node.op for node in Tensor(ARRAY)[index].uop.toposort()}
    assert used <= {Ops.BUFFER, Ops.SHRINK, Ops.FLIP, Ops.WINDOW, Ops.RESHAPE}


@pytest.mark.parametrize("shape", [(3, 2), (0, 2), (3, 0)])
def test_every_small_slice(shape):
    array, ends = np.arange(np.prod(shape)).reshape(shape), [None, *range(-5, 6), 10**30]
    x = Tensor(array)
    for part in itertools.starmap(slice, itertools.product(ends, ends, [None, -(10**30), -4, -2, -1, 2, 3])):
        assert_same(x[part], array[part])


UPDATES = {"set": None, "add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


def updated(array, index, how, values):
    result = array.copy()
    if how == "set":
        result[index] = values
    else:
        UPDATES[how].at(result, index, np.broadcast_to(values, array[index].shape).copy())
    return result


@INDICES
def test_writing_and_updating(device, rng, index):
    shape = ARRAY[index].shape
    values = rng.integers(-5, 5, shape).astype(np.float32)
    for value, form in [
        (values, index),
        (7, with_tensors(index)),
        (np.int16(values[(slice(1),) * len(shape[:-1])]), index),
    ]:
        if np.shape(value) == shape or np.size(value):
            x = Tensor(ARRAY)
            x[form] = value
            assert_same(x, updated(ARRAY, index, "set", value))
    x = Tensor(ARRAY)
    for how in UPDATES:
        assert_same(getattr(x.at[index], how)(Tensor(values)) + 0.0, updated(ARRAY, index, how, values) + np.float32(0))
    assert_same(x, ARRAY)


def holds_a_mask(index):
    return any(isinstance(item, Tensor) and item.dtype is dtypes.bool for item in with_tensors(index))


@INDICES
def test_under_jit(device, rng, index):
    def use(x, index, values):
        results = [x[index].clone(), *(getattr(x.at[index], how)(values) for how in UPDATES)]
        x[index] = values
        return results

    captured, passed = jit(lambda x, values: use(x, index, values)), jit(use)
    calls = [captured, captured]
    if holds_a_mask(index):
        with pytest.raises(IndexError, match="mask"):
            passed(Tensor(ARRAY), with_tensors(index), 0)
    else:
        calls += [lambda x, values: passed(x, with_tensors(index), values)] * 2
    for call in calls:
        array, values = (rng.integers(-5, 5, shape).astype(np.float32) for shape in (SHAPE, ARRAY[index].shape))
        expected = [array[index], *(updated(array, index, how, values) for how in (*UPDATES, "set"))]
        for ours, theirs in zip([*call(x := Tensor(array), values), x], expected, strict=True):
            assert_close(ours, theirs, 0)


def test_indices_as_arguments_of_jit(device):
    pick, x = jit(lambda x, index: x[index]), Tensor(ARRAY)
    for index in [
        *BASIC,
        np.array([1, 0]),
        np.array([-1, 3]),
        s[np.array(1), 2],
        s[np.array(-2), 2],
        ARRAY > 0,
        ARRAY > 9,
    ]:
        assert_same(pick(x, index), ARRAY[index])
    with pytest.raises(IndexError, match="dynamic_slice"):
        pick(x, slice(Tensor(1), None))
    with pytest.raises(IndexError, match="mask"):
        pick(x, Tensor(ARRAY > 0))
    with pytest.raises(IndexError, match=r"only integers, slices.*are valid indices"):
        pick(x, (0, 0.0))
    for zero in (0, Tensor(0)):
        with pytest.raises(IndexError, match=r"index is out of bounds for axis .* with size 0"):
            pick(Tensor.ones(2, 0), (0, zero))
    window = jit(lambda x, start: x.dynamic_slice_in_dim(start, 2))
    for start, lands in [(0, 0), (1, 1), (9, 2), (-3, 1)]:
        assert_same(window(x, Tensor(start)), ARRAY[lands : lands + 2])
    assert_same(jit(lambda x: sum(x))(x), ARRAY.sum(0))
    assert_same(jit(lambda x: x.at[x > 0].set(0))(x), np.minimum(ARRAY, 0))


def test_derivatives_of_a_jitted_index_ignore_its_tangent(device):
    cubes = jit(lambda x, rows: (x[rows] ** 3).sum())
    x, rows = Tensor([1.0, 2.0, 3.0]), Tensor([2, 2, 0])
    first, second = jit(lambda x, rows: jvp(grad(cubes), (x, rows), (x.ones_like(), None)))(x, rows)
    assert (first.tolist(), second.tolist()) == ([3, 0, 54], [6, 0, 36])


@INDICES
@pytest.mark.parametrize("how", ["get", *UPDATES])
def test_two_orders_of_gradient(rng, index, how):
    arrays = [rng.normal(size=SHAPE), rng.normal(size=ARRAY[index].shape[-1:])]
    directions = [rng.normal(size=array.shape) for array in arrays]

    def exact(x, v):
        return np.sum((x[index] * v if how == "get" else updated(x, index, how, v)) ** 3)

    def along(t):
        return exact(*(array + t * direction for array, direction in zip(arrays, directions)))

    x, v = map(Tensor, arrays)
    loss = ((x[index] * v if how == "get" else getattr(x.at[index], how)(v)) ** 3).sum()
    first = loss.gradient(x, v)
    for at in range(2):
        assert_close(first[at], finite_differences(exact, arrays, at), 1e-5)
    slope = sum((gradient * direction).sum() for gradient, direction in zip(first, directions))
    curvature = sum((gradient * direction).sum() for gradient, direction in zip(slope.gradient(x, v), directions))
    assert curvature.item() == pytest.approx((along(1e-5) - 2 * along(0) + along(-1e-5)) / 1e-10, rel=1e-3, abs=1e-2)


@pytest.mark.parametrize("dtype", dtypes.all, ids=lambda dtype: dtype.name)
def test_every_dtype_is_read_written_and_differentiated(device, dtype):
    array, index = (ARRAY + 3).astype(to_numpy_dtype(dtype)), s[::-2, [0, 1], [4, 2], :1]
    x = Tensor(array, requires_grad=True)
    assert_same(x[index], array[index])
    for place in (index, s[1:, 2], s[[3, 0]], ARRAY > 2):
        assert_same(x.at[place].set(Tensor([1.0])), updated(array, place, "set", 1))
    if dtype is dtypes.bool:
        scale = Tensor(1.0)
        (x[index] * scale).backward()
        assert x.grad is None
    else:
        (x[index] + 1).backward()
        assert_same(x.grad, updated(np.zeros_like(array), index, "set", 1))


def test_repeated_indices(device):
    x, values, at = Tensor([1.0, 1.0, 1.0]), Tensor([2.0, 3.0, 4.0]), [1, 1, 0]
    results = [getattr(x.at[at], how)(values).tolist() for how in UPDATES]
    assert results == [[4, 3, 1], [5, 6, 1], [4, 6, 1], [1, 1, 1], [4, 3, 1]]
    assert [gradient.tolist() for gradient in x.at[at].set(values).gradient(x, values)] == [[0, 0, 1], [0, 1, 1]]
    assert x[at].gradient(x)[0].tolist() == [1, 2, 0]
    assert (x.index_add(at, 1).tolist(), x.index_update(at, 0).tolist()) == ([2, 3, 1], [0, 0, 1])


def test_a_tensors_index_out_of_range_reads_zero_and_writes_nothing(device):
    x, wild = Tensor([[1, 2], [3, 4]]), Tensor([2, -3, 2**32, -1])
    assert x[wild].tolist() == [[0, 0], [0, 0], [0, 0], [3, 4]]
    assert x[Tensor([0]), wild].tolist() == x.T[wild, 0].tolist() == [0, 0, 0, 2]
    x[0, wild] = 9
    x[wild, :1] = 8
    x[Tensor(2)] = 7
    x[Tensor([2**64 - 1], dtype="uint64")] = 6
    assert x.tolist() == [[1, 9], [8, 4]]


def test_a_mask_that_is_not_computed_can_be_written_through_and_not_read(device):
    x, expected = Tensor(ARRAY), ARRAY.copy()
    GlobalCounters.reset()
    x[x > 5] = 0
    x[1:, x[0, :, :, 0] < 0] = Tensor([8.0, 9.0])
    y = x.at[x < 0].add(100)
    assert GlobalCounters.kernel_count == 0
    expected[expected > 5] = 0
    expected[1:, expected[0, :, :, 0] < 0] = [8, 9]
    assert_same(y, np.where(expected < 0, expected + 100, expected))
    with pytest.raises(IndexError, match=r"masked_select.*mask.realize\(\).*rgtensor.numpy"):
        x[x > 0]
    with pytest.raises(IndexError, match=r"\.at\[mask\]\.add"):
        x[x > 0] += 1
    assert_same(x[(x > 0).realize()], expected[expected > 0])


def test_iteration_and_unpacking(device):
    first, (left, right) = Tensor([[1, 2], [3, 4]])
    assert (first.tolist(), left.item(), right.item(), list(Tensor([]))) == ([1, 2], 3, 4, [])
    with pytest.raises(TypeError):
        iter(Tensor(1))


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        (s[0, 0, 0, 0, 0], IndexError, "too many indices for array: array is 4-dimensional, but 5 were indexed"),
        (s[..., 0, ...], IndexError, "single ellipsis"),
        (0.0, IndexError, "only integers, slices.*are valid indices"),
        (s[0, 1.0], IndexError, "only integers, slices.*are valid indices"),
        ("a", IndexError, "only integers, slices.*are valid indices"),
        (np.array([1.0]), IndexError, None),
        (s[::0], ValueError, "slice step cannot be zero"),
        (s[1.5:], TypeError, "slice indices must be integers"),
        (4, IndexError, "index 4 is out of bounds for axis 0 with size 4"),
        (s[None, :, [0, -4]], IndexError, "index -4 is out of bounds for axis 1 with size 3"),
        ([True, False], IndexError, "boolean index did not match indexed array along axis 0; size of axis is 4"),
        (np.ones((4, 2), bool), IndexError, "along axis 1"),
        (s[[0, 1], [0, 1, 2]], IndexError, r"could not be broadcast together with shapes \(2,\) \(3,\)"),
    ],
)
def test_bad_indices_raise_what_numpy_raises_and_change_nothing(index, error, message):
    x = Tensor(ARRAY)
    for attempt in (
        ARRAY.__getitem__,
        x.__getitem__,
        lambda index: x.__setitem__(index, 1),
        lambda index: x.index_add(index, 1),
        lambda index: jit(lambda: x[index])(),
        lambda index: jit(lambda: x.__setitem__(index, 1))(),
    ):
        with pytest.raises(error, match=message):
            attempt(index)
    assert_same(x, ARRAY)


def test_bad_writes_change_nothing():
    x, ints = Tensor(ARRAY), Tensor([1, 2])
    for attempt, error, message in [
        (lambda: x.__setitem__(0, Tensor.ones(3)), ValueError, "could not broadcast"),
        (lambda: x.__setitem__([0, 1], Tensor.ones(3, 1, 1, 1)), ValueError, "could not broadcast"),
        (lambda: x[0].__iadd__(x), ValueError, "could not broadcast"),
        (lambda: x[:1].expand(SHAPE)[0].assign(1), ValueError, "read-only"),
        (lambda: x.unfold(0, 2, 1).__setitem__([0], 1), ValueError, "read-only"),
        (lambda: x.assign(Tensor([1.0], device="NULL")), ValueError, r"move it with to\(\)"),
        (lambda: x[[0, np.array([1, 2])]], IndexError, "tuple"),
        (lambda: x[Tensor([1.0])], IndexError, "only integers"),
        (lambda: x.as_strided((2, 2), (60, 60)), ValueError, "outside"),
        (lambda: x.as_strided((2,), (-1,)), ValueError, "outside"),
        (lambda: ints.__itruediv__(2), TypeError, "/="),
        (lambda: ints.__setitem__(0, 2**40), OverflowError, "out of bounds"),
        *[
            (lambda at=at: x[:0][at], IndexError, "index is out of bounds for axis 0 with size 0")
            for at in (0, [0], Tensor(0), Tensor([0]))
        ],
    ]:
        with pytest.raises(error, match=message):
            attempt()
    assert_same(x, ARRAY)
    assert ints.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *[
            (view, view)
            for view in (
                lambda x: x[1],
                lambda x: x[None],
                lambda x: x[...],
                lambda x: x[::-2, 1:],
                lambda x: x[1:].reshape(-1, 2)[4],
                lambda x: x[:1].squeeze(),
            )
        ],
        (lambda x: x[Tensor(-1), :, Tensor(2)], lambda x: x[-1, :, 2]),
        (lambda x: x.permute(2, 0, 3, 1).flip(1)[0], lambda x: x.transpose(2, 0, 3, 1)[0, ::-1]),
        (lambda x: x.split(2, 2)[1].unsqueeze(0), lambda x: x[None, :, :, 2:4]),
        (
            lambda x: x.as_strided((2, 3), (50, 7), 4),
            lambda x: np.lib.stride_tricks.as_strided(x.ravel()[4:], (2, 3), (200, 28)),
        ),
        (lambda x: x.detach().float().to(x.device).contiguous()[0], lambda x: x[0]),
        (lambda x: x.T.reshape(-1), lambda x: x.swapaxes(0, 1).reshape(-1)),
        (lambda x: x[1:].contiguous(), lambda x: x[1:]),
        (lambda x: x[:, 1:].contiguous(), lambda x: x[:, 1:].copy()),
        (lambda x: x[[0]], lambda x: x[[0]]),
    ],
)
def test_writes_are_seen_through_views_and_not_through_copies(device, ours, theirs):
    x, array = Tensor(ARRAY), ARRAY.copy()
    derived, expected = ours(x), theirs(array)
    for base, view in [(x, derived), (array, expected)]:
        view += 10
        base *= 2
        view[-1] = -1
    assert_same(x, array)
    assert_same(derived, expected)


def test_strided_views_index_each_other(device):
    table = Tensor([1.0, 2, 3, 4, 5]).as_strided((2, 1), (3, 1), 1)
    assert table[Tensor([1, 9, 0, 9, 1]).as_strided((2, 2), (2, 2))].tolist() == [[[5], [2]], [[2], [5]]]


def test_nested_and_in_place_operators(device):
    x, array = Tensor(np.int32(ARRAY)), np.int32(ARRAY)
    for y in (x, array):
        y[1][2] += 5
        y[[0, 0, 2], 1] *= 3
        y[2] -= y[3]
        y[3] //= 2
        y[0] %= 4
        y[0] **= 2
        y[:, 0] <<= 2
        y[:, 1] >>= 1
        y[..., 0] |= 8
        y[..., 1] &= 6
        y ^= 1
        y[0, 0] @= y[1, 1, :2]
    assert_same(x, array)


def test_gradients_pass_through_writes_to_views(device):
    x, v = Tensor([1.0, 2.0, 3.0, 4.0]), Tensor([5.0, 6.0])
    y = x * 1
    part = y.reshape(2, 2).T[1]
    part *= v
    y[0] = 0
    loss = (y * y).sum()
    first = loss.gradient(x, v)
    assert [gradient.tolist() for gradient in first] == [[0, 100, 6, 288], [40, 192]]
    assert first[0].sum().gradient(v)[0].tolist() == [40, 96]
    out = Tensor.zeros(3)
    out[1:] = v * 2
    (out * out).sum().backward()
    assert (v.grad.tolist(), out.grad.tolist()) == ([40, 48], [0, 20, 24])


@pytest.mark.parametrize("size", [6, 1_000_000])
def test_overlapping_assignment_copies_first(device, size):
    x, array = Tensor.arange(size).realize(), np.arange(size, dtype=np.int32)
    for y in (x, array):
        y[2:] = y[:-2]
        x.realize()
        y[1:3] = y[0:2]
        x.realize()
        y[::-1] = y
    assert_same(x, array)


def test_laziness_does_not_show(device):
    first, second = Tensor.full((3,), 1.0), Tensor.full((3,), 1.0)
    Tensor.realize(first, second)
    doubled = first * 2
    first[0] = 5
    first.realize()
    assert (first.tolist(), second.tolist(), doubled.tolist()) == ([5, 1, 1], [1, 1, 1], [2, 2, 2])
    assert Tensor([[4], [5], [6]]).expand(3, 2**30).reshape(-1)[2**31 - 1 : 2**31 + 1].tolist() == [5, 6]


def test_axes_sized_by_a_variable(device):
    for count in (2, 4):
        n, x, array = Variable("n", 1, 4).bind(count), Tensor(ARRAY), ARRAY.copy()
        for index in (-1, s[::-2], s[1:, 0], [0, -1], s[..., [1]]):
            assert_same(x[:n][index], array[:count][index])
            assert_same(x[:n].at[index].add(1), updated(array[:count], index, "add", 1))
        x[n - 1], x[1:n, 0], array[count - 1], array[1:count, 0] = 8, 9, 8, 9
        assert_same(x, array)


def test_segment_sum(device):
    data, ids = Tensor([[1, 2], [3, 4], [5, 6], [7, 8]]), [2, 0, 2, -1]
    assert data.segment_sum(ids).tolist() == [[3, 4], [0, 0], [6, 8]]
    assert data.segment_sum(Tensor(ids), 2).tolist() == [[3, 4], [0, 0]]
    floats = data.float().clone()
    assert floats.segment_sum(ids).gradient(floats)[0][:, 0].tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("wrap", [int, Tensor])
@pytest.mark.parametrize(("start", "lands"), [(0, 0), (1, 1), (4, 3), (99, 3), (-1, 3), (-4, 1), (-99, 0)])
def test_dynamic_slices_wrap_and_then_clamp(device, wrap, start, lands):
    x, update, box = Tensor(ARRAY), Tensor.ones(2, 3, 2, 1), s[1:3, :, lands : lands + 2, :1]
    starts = [wrap(1), 0, wrap(start), 0]
    assert_same(x.dynamic_slice(starts, update.shape), ARRAY[box])
    assert_same(x.dynamic_update_slice(update, starts), updated(ARRAY, box, "set", 1))
    assert_same(x.dynamic_slice_in_dim(wrap(start), 2, 2), ARRAY[:, :, box[2]])
    assert_same(
        x.dynamic_update_slice_in_dim(Tensor.ones(4, 3, 2, 2), wrap(start), -2),
        updated(ARRAY, s[:, :, box[2]], "set", 1),
    )
    gradients = (x.dynamic_update_slice(update, starts) * x.detach()).gradient(x, update)
    assert_close(gradients[0], updated(ARRAY, box, "set", 0))
    assert_close(gradients[1], ARRAY[box])


def bytes_touched(action):
    GlobalCounters.reset()
    action()
    return GlobalCounters.global_mem


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "int64", "complex64"])
@pytest.mark.parametrize("index", [(7, 1), s[3:9:2], [5, 2], s[[5, 2], :1], "tensor"], ids=repr)
def test_cost_follows_the_elements_touched(device, dtype, index):
    x, index = Tensor.ones(100_000, 4, dtype=dtype).realize(), Tensor(7) if index == "tensor" else index

    def write_twice():
        x[index] = 0
        x[index] += x[0, 0]
        x.realize()

    assert bytes_touched(lambda: x[index].numpy()) < 1000
    assert bytes_touched(write_twice) < 5000
    assert x.real.int().sum().item() == 400_000


def test_a_write_stays_in_place_when_only_read(device):
    x = Tensor(np.zeros(100_000, np.float32))
    for at in range(5):
        x[at] = at + 1
        assert bytes_touched(x[at].item) < 1000
    assert x[:6].tolist() == [1, 2, 3, 4, 5, 0]


def test_what_could_still_be_read_is_never_overwritten(device):
    x = Tensor(np.ones(1000, np.float32))
    squares = (x * x).sum()
    squares.item()
    x[0] = 5
    total = squares + x.sum()
    del squares
    assert total.item() == 2004
    y = Tensor(np.ones(1000, np.float32))
    doubled = y * 2
    y[0] = 5
    Tensor.realize(y, doubled)
    assert (y[0].item(), doubled[0].item()) == (5, 2)


def test_an_overwritten_value_dug_out_of_history_raises(device):
    x = Tensor(np.ones(1000, np.float32))
    x[0] = 5
    x.numpy()
    (old,) = (node for node in x.uop.toposort() if node.op is Ops.BUFFER)
    with pytest.raises(RuntimeError, match="overwritten"):
        (old + 1).numpy()


def test_ctrl_c_waits_for_a_write_in_place(webgpu, monkeypatch):
    from rgtensor.webgpu.driver import Driver

    submit, x = Driver.submit, Tensor(np.ones(1000, np.float32))
    x[0] += 1
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Driver, "submit", lambda *arguments: (submit(*arguments), signal.raise_signal(signal.SIGINT)))
        x.realize()
    assert x[0].item() == 2


def test_numpy_arrays_have_numpys_defaults_and_copy_rules():
    for make in (
        lambda xp: xp.zeros((2, 1)),
        lambda xp: xp.ones(2, int),
        lambda xp: xp.arange(3),
        lambda xp: xp.arange(0, 1, 0.1),
        lambda xp: xp.array([[1, 2]]) / 2,
        lambda xp: xp.asarray([1], xp.int8) * xp.ones(1, xp.float16) + 1.5,
        lambda xp: 3 - xp.arange(2) * 0.5,
    ):
        assert_same(make(rnp).tensor, make(np))
    results = []
    for xp in (rnp, np):
        x = xp.arange(12).reshape(3, 4) - 4
        element, row, copied = x[1, 1], x[1], xp.array(x)
        x[x > 3] += 10
        x[x < -2] = 0
        x[x[:, 0] > 0, 1] = [50]
        row *= 2
        results.append([y.tolist() for y in (x, x[x > 0], element, copied, xp.asarray(x)[xp.array([2, 0])])])
    assert results[0] == results[1]
    assert rnp.zeros(1).device == "CPU"


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0)])
@pytest.mark.parametrize("form", [np.asarray, Tensor])
def test_an_empty_mask_suits_any_size(device, shape, form):
    array, mask = np.arange(6, dtype=np.int32).reshape(2, 3), np.zeros(shape, bool)
    x = Tensor(array)
    assert_same(x[form(mask)], array[mask])
    assert_same(x.at[form(mask)].add(1), array)
    x[form(mask)] = 7
    assert_same(x, array)


def test_a_reshape_that_needs_a_copy_makes_one_after_the_base_is_gone(device):
    transposed = Tensor([[1, 2, 3], [4, 5, 6]]).T.realize()
    transposed.reshape(6)[0] = 9
    assert transposed.tolist() == [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize("fill", [-1, -1.0, -1.5, np.float32(-1)])
def test_nonzero_stays_an_integer(fill):
    assert_same(Tensor([0, 7]).nonzero(size=2, fill_value=fill), np.array([[1], [-1]], np.int32))
