"""The operations that loop or work on whole rows, at sizes that take several levels."""

import hashlib

import numpy as np
import pytest
from rgtensor import Context, GlobalCounters, Tensor
from rgtensor.uop.ops import Ops

from tests.checks import assert_close


@pytest.mark.parametrize("length", [1, 17, 65, 4097, 300_001])
def test_scan_sort_and_scatter(device, rng, length):
    array, places = rng.integers(-99, 99, (2, length), np.int32), np.minimum(rng.geometric(0.3, length), 9)
    x, table = Tensor(array), np.zeros((10, 2), np.int32)
    assert_close(x.cumsum(1), array.cumsum(1))
    assert_close(x.argsort(), array.argsort(kind="stable"))
    added, written = table.copy(), table.copy()
    np.add.at(added, places, array.T)
    written[places] = array.T
    assert_close(Tensor(table).at[places].add(x.T), added)
    assert_close(Tensor(table).at[places].set(x.T), written)


def test_long_sums_keep_their_digits(device, rng):
    array = rng.random(5_000_011, np.float32)
    x, exact = Tensor(array), np.float64(array)
    assert x.sum().item() == pytest.approx(exact.sum(), 1e-6)
    assert x.cumsum()[-1].item() == pytest.approx(exact.sum(), 1e-5)
    assert x.argmax().item() == array.argmax()
    rows = exact[:1_600_000].reshape(8, -1)
    assert_close(x[:1_600_000].reshape(8, -1) @ x[:1_600_000].reshape(8, -1).T, rows @ rows.T)


def test_work_grows_no_faster_than_the_data():
    def work(size):
        x, at = Tensor.empty(size, device="NULL").realize(), Tensor.empty(size, dtype="int32", device="NULL").realize()
        GlobalCounters.reset()
        Tensor.realize(x.gather(0, at), x.scatter_reduce(0, at, x, "sum"), x.cumsum(), x.logcumsumexp(), x.sort()[0])
        return GlobalCounters.global_ops

    assert work(10**6) < 11 * work(10**5)


@pytest.mark.parametrize("name", ["sha3_224", "sha3_256", "sha3_384", "sha3_512", "shake_128", "shake_256"])
def test_keccak_is_hashlibs(device, rng, name):
    rate = hashlib.new(name).block_size
    for length in (0, rate - 1, rate, 2 * rate + 5):
        messages = rng.integers(256, size=(2, length), dtype=np.uint8)
        size = [int(name[-3:]) // 8] * name.startswith("shake")
        assert [bytes(row) for row in Tensor(messages).keccak(name).tolist()] == [
            hashlib.new(name, row).digest(*size) for row in messages
        ]


def test_hash_is_a_tree_of_shake(rng):
    def tree(data):
        data = data.ljust(-(-len(data) // 2**20) * 2**20, b"\0")
        pieces = b"".join(hashlib.shake_128(data[at : at + 4096]).digest(16) for at in range(0, len(data), 4096))
        hashes = b"".join(hashlib.shake_128(pieces[at : at + 4096]).digest(16) for at in range(0, len(pieces), 4096))
        return hashes if len(hashes) == 16 else tree(hashes)

    data = rng.bytes(2**20 + 5)
    assert bytes(Tensor(data).hash().data()) == tree(data)


def test_loops_keep_graphs_small():
    assert len(Tensor.empty(1 << 20, dtype="uint8").keccak().uop.toposort()) < 500
    assert len(Tensor.empty(256, 256).svd()[0].uop.toposort()) < 500


def test_winograd_multiplies_less_and_image_packs_in_fours():
    def convolved(**settings):
        x, w = (
            Tensor.empty(4, 128, 34, 34, device="NULL").realize(),
            Tensor.empty(128, 128, 3, 3, device="NULL").realize(),
        )
        with Context(**settings):
            return x.conv2d(w)

    def work(result):
        GlobalCounters.reset()
        result.realize()
        return GlobalCounters.global_ops

    assert work(convolved(WINO=1)) < work(convolved()) / 2
    assert [node.shape[-1] for node in convolved(IMAGE=1).uop.toposort() if node.op is Ops.CONTIGUOUS] == [4, 4]
