"""Products and convolutions on the processor's own instructions, at sizes that reach each method and each edge.

Operands are small whole numbers, so that every order of summing is exact.
"""

import itertools

import ml_dtypes
import numpy as np
import pytest
from rgtensor import GlobalCounters, Tensor
from rgtensor.shape.view import View
from rgtensor.uop.ops import Ops, UOp

from tests.checks import assert_same
from tests.references import convolved


def layouts(array):
    yield Tensor(array)
    yield Tensor(array.T.copy()).T
    yield Tensor(np.pad(array, [(1, 0), (1, 2)]))[1:, 1:-2]
    yield Tensor(array[::-1].copy()).flip(0)


def whole(rng, shape, dtype="float32"):
    return rng.integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("dtypes", [*itertools.product(["int8", "uint8"], repeat=2), ("int16", "int8"), ("int16",) * 2])
@pytest.mark.parametrize(
    "sizes", [(1, 70, 203), (3, 131, 4200), (17, 33, 64), (50, 97, 131), (96, 64, 4500), (62, 7, 2557)]
)
def test_narrow_integers_multiply_exactly_over_their_whole_range(rng, dtypes, sizes):
    m, n, k = sizes
    a, b = (
        rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        for dtype, shape in zip(dtypes, [(m, k), (k, n)])
    )
    a[0], b[:, 0] = np.iinfo(a.dtype).min, np.iinfo(b.dtype).min
    right = (a.astype(np.float64) @ b).astype(np.int64).astype(np.int32)
    for x, y in itertools.product(layouts(a), layouts(b)):
        assert_same(x.cast("int32") @ y.cast("int32"), right)


@pytest.mark.parametrize(
    "sizes", [(7, 16, 32), (16, 49, 33), (33, 17, 70), (70, 130, 2101), (19, 1100, 777), (12, 7, 4561), (40, 50, 1)]
)
def test_bfloat16_in_pairs(rng, sizes):
    m, n, k = sizes
    a, b = whole(rng, (m, k), ml_dtypes.bfloat16), whole(rng, (k, n), ml_dtypes.bfloat16)
    a[1, -1] = np.inf
    with np.errstate(invalid="ignore"):
        right = np.einsum("ik,kj", a.astype(np.float32), b.astype(np.float32))
    for x, y in itertools.product(layouts(a), layouts(b)):
        assert_same(x.dot(y, dtype="float32") + 0.5, right + 0.5)


@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16, "int8"])
@pytest.mark.parametrize(
    ("images", "filters", "options"),
    [
        ((2, 32, 16, 16), (32, 32, 3, 3), {"padding": 1}),
        ((3, 37, 19, 23), (71, 37, 3, 3), {}),
        ((1, 130, 9, 70), (45, 130, 3, 3), {"padding": 1}),
        ((2, 40, 21, 21), (33, 40, 3, 3), {"dilation": 2, "padding": 2}),
        ((2, 3, 37, 41), (19, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((2, 24, 15, 17), (24, 4, 3, 3), {"groups": 6, "padding": 1}),
        ((2, 19, 23, 29), (19, 1, 5, 5), {"groups": 19, "stride": 2, "padding": 2}),
    ],
)
def test_convolutions_with_channels_first_and_last(rng, images, filters, options, dtype):
    images, filters = whole(rng, images, dtype), whole(rng, filters, dtype)
    wide = "int32" if dtype == "int8" else "float32"
    right = (convolved(images, filters, **options) + 1).astype(wide)
    for x in (Tensor(images), Tensor(images.transpose(0, 2, 3, 1).copy()).permute(0, 3, 1, 2)):
        assert_same(x.conv2d(Tensor(filters), dtype=wide, **options) + 1, right)


@pytest.mark.parametrize("special", [np.inf, np.nan, 3e38])
def test_a_convolution_that_subtracts_inputs_still_gives_the_direct_sum(rng, special):
    images, filters = whole(rng, (2, 32, 20, 21)), np.full((40, 32, 3, 3), 0.25, np.float32)
    images[1, 5, 7, 7], images[1, 5, 7, 9] = special, -special
    right = convolved(images, filters).astype(np.float32)
    is_clear = ~np.isfinite(right) | (np.abs(right) > 1e30)
    is_clear[0] = True
    np.testing.assert_array_equal(Tensor(images).conv2d(Tensor(filters)).numpy()[is_clear], right[is_clear])


def test_a_convolution_keeps_the_digits_of_the_direct_sum(rng):
    images, filters = (rng.normal(size=shape).astype(np.float32) for shape in [(2, 128, 20, 20), (64, 128, 3, 3)])
    right = convolved(images, filters)
    assert np.abs(Tensor(images).conv2d(Tensor(filters)).numpy() - right).max() < 1e-6 * np.abs(right).max()


@pytest.mark.parametrize(("side", "stride", "padding"), [(3, 1, 1), (4, 2, 1), (3, 2, 0), (2, 2, 0), (6, 3, 2)])
def test_a_transposed_convolution_adds_each_product_to_its_place(rng, side, stride, padding):
    images, filters = whole(rng, (2, 12, 13, 17)), whole(rng, (12, 9, side, side))
    right = np.zeros((2, 9, 12 * stride + side, 16 * stride + side), np.float32)
    for i, j in np.ndindex(side, side):
        right[..., i::stride, j::stride][..., :13, :17] += np.einsum("nchw,cf->nfhw", images, filters[..., i, j])
    inside = slice(padding, -padding or None)
    ours = Tensor(images).conv_transpose2d(Tensor(filters), stride=stride, padding=padding)
    assert_same(ours + 0.5, right[..., inside, inside] + 0.5)


@pytest.mark.parametrize("rows", [1, 40])
def test_bytes_are_never_stored_widened(rng, rows):
    x, weight = (Tensor(whole(rng, (count, 256), "int8")) for count in (rows, 300))
    GlobalCounters.reset()
    x.dot(weight.T, dtype="int32").realize()
    assert GlobalCounters.kernel_count == 1


def test_what_follows_a_product_may_read_one_tensor_in_two_ways(rng):
    a, b, c = whole(rng, (3, 90, 400)), whole(rng, (3, 400, 70)), whole(rng, (3, 90, 70))
    extra = Tensor(c)
    assert_same(Tensor(a) @ Tensor(b) + extra + 3 * extra[:1] + 9 * extra.flip(0), a @ b + c + 3 * c[:1] + 9 * c[::-1])


def test_the_padding_of_bytes_is_stored_as_bytes(rng):
    images, filters = (Tensor(whole(rng, shape, "int8")) for shape in [(1, 16, 30, 30), (8, 16, 3, 3)])
    GlobalCounters.reset()
    images.conv2d(filters, padding=1, dtype="int32").realize()
    assert GlobalCounters.global_mem < 4 * 16 * 32 * 32 + 4 * 8 * 30 * 30


def test_a_contraction_with_no_axes():
    x, views = Tensor([3.0, 5.0], "CPU"), [View.create((), (), offset) for offset in (0, 1)]
    assert Tensor(UOp(Ops.CONTRACT, src=[x, x], arg=(*views, 0))).item() == 15


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("sizes", [(1, 7, 300, 700), (3, 45, 517, 131), (1, 287, 260, 333), (2, 500, 1100, 37)])
def test_products_with_few_rows_or_great_depth_go_in_thin_slabs(rng, sizes, dtype):
    batch, rows, depth, columns = sizes
    x, weight = (rng.integers(-4, 5, shape).astype(dtype) for shape in ((batch, rows, depth), (batch, depth, columns)))
    for stored in (Tensor(weight), Tensor(weight.swapaxes(1, 2).copy()).transpose(1, 2)):
        np.testing.assert_array_equal((Tensor(x) @ stored + 1).numpy(), x @ weight + 1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("sizes", [(65, 128, 1000), (197, 384, 1540), (134, 1024, 803), (258, 2048, 2000)])
def test_a_few_columns_after_the_last_whole_vector(rng, sizes, dtype):
    tokens, depth, outputs = sizes
    x, weight = (rng.integers(-4, 5, (count, depth)).astype(dtype) for count in (tokens, outputs))
    np.testing.assert_array_equal((Tensor(weight) @ Tensor(x).T + 1).numpy(), weight @ x.T + 1)
    np.testing.assert_array_equal((Tensor(x) @ Tensor(weight).T).numpy(), x @ weight.T)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("m", [1, 2, 6, 7, 150])
def test_products_in_every_layout(rng, dtype, m):
    for n, k in [(33, 37), (515, 130), (4099, 35), (35, 4099), (140, 1100)]:
        # Small whole numbers, so that every order of summing is exact.
        a, b = (rng.integers(-3, 4, shape).astype(dtype) for shape in [(m, k), (k, n)])
        wide = np.result_type(dtype, np.float32)
        for left in (Tensor(a), Tensor(a.T.copy()).T):
            for right in (Tensor(b), Tensor(b.T.copy()).T):
                assert_same(left.dot(right, dtype=wide.name) + 1, a.astype(wide) @ b.astype(wide) + 1)


def test_an_infinity_is_counted_once_in_a_matrix_times_a_vector():
    matrix = np.ones((41, 41), np.float32) + np.diag(np.full(41, np.inf, np.float32))
    ones = Tensor(np.ones(41, np.float32))
    assert (Tensor(matrix) @ ones).tolist() == (ones @ Tensor(matrix)).tolist() == [np.inf] * 41


def test_half_precision_weights_are_never_stored_widened(rng):
    x, weight = Tensor(rng.random((3, 256), np.float32)), Tensor(rng.random((256, 256)).astype(np.float16))
    GlobalCounters.reset()
    (x @ weight.T).realize()
    assert GlobalCounters.kernel_count == 1
