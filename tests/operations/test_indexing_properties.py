"""Random index expressions, and random sequences of views, writes and realizes, against NumPy.

INDEXING_EXAMPLES sets how many of each are tried on each device.
"""

import os

import numpy as np
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from rgtensor import Tensor

from tests.checks import assert_same

examples = settings(
    max_examples=int(os.environ.get("INDEXING_EXAMPLES", 150)),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
DTYPES = [np.float32, np.int32, np.int64, np.int8, np.float16, np.float64, np.complex64, np.bool_]


def draw_array(random):
    shape = [random.choice([0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6]) for _ in range(random.randint(0, 4))]
    values = np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape)
    dtype = random.choice(DTYPES)
    return np.array(values % 3 if dtype is np.bool_ else values, dtype)


def draw_index(random, shape, advanced):
    """Now and then it is one that NumPy refuses."""
    items, axis, count = [], 0, random.randint(0, 3)
    while axis <= len(shape) and random.random() < (0.85 if axis < len(shape) else 0.1):
        size = shape[axis] if axis < len(shape) else 1
        reach = size + (random.random() < 0.03)
        kind = random.choice(
            ["int", "slice", "slice", "new", "ellipsis"] + ["array", "array", "mask", "flag"] * advanced
        )
        if kind == "int":
            item = random.randint(-reach, max(reach - 1, 0))
        elif kind == "slice":
            ends = [random.choice([None, random.randint(-size - 2, size + 2)]) for _ in range(2)]
            item = slice(*ends, random.choice([None, None, -3, -2, -1, 2, 3]))
        elif kind == "array":
            own = random.choice([(count,), (count,), (1,), (2, 1), (2, count)])
            item = np.reshape([random.randint(-reach, max(reach - 1, 0)) for _ in range(np.prod(own))], own).astype(int)
        elif kind == "mask":
            own = (reach, *shape[axis + 1 : axis + random.randint(1, 3)])
            item = np.reshape([random.random() < 0.5 for _ in range(np.prod(own))], own).astype(bool)
        else:
            item = {"new": None, "ellipsis": ..., "flag": random.random() < 0.8}[kind]
        items.append(item)
        axis += {"new": 0, "flag": 0, "mask": np.ndim(item), "ellipsis": random.randint(0, 2)}.get(kind, 1)
    return tuple(items)


def in_our_forms(random, index):
    """Integers and arrays also as tensors, and arrays as lists."""

    def form(item):
        if type(item) is int or isinstance(item, np.ndarray):
            return random.choice(
                [item, item, Tensor(np.asarray(item)), np.asarray(item).tolist() if np.size(item) else item]
            )
        return item

    return tuple(map(form, index))


def numpy_error(array, index):
    try:
        array[index]
    except IndexError:
        return True
    return False


def we_raise(action):
    try:
        action()
    except IndexError:
        return True
    return False


def draw_values(random, shape, dtype):
    """They broadcast to the shape."""
    own = [
        size if random.random() < 0.8 else 1
        for size in shape[random.randint(0, len(shape)) * (random.random() < 0.4) :]
    ]
    return np.array(np.reshape([random.randint(-9, 9) for _ in range(np.prod(own, dtype=int))], own), dtype)


def last_write_wins(array, index, values):
    """NumPy does not promise an order for repeated indices."""
    positions = np.arange(array.size).reshape(array.shape)[index]
    for position, value in zip(np.ravel(positions), np.broadcast_to(values, np.shape(positions)).copy().ravel()):
        array[np.unravel_index(position, array.shape)] = value


@seed(0)
@examples
@given(st.randoms(use_true_random=True))
def test_an_index_expression(device, random):
    array = draw_array(random)
    x, index = Tensor(array), draw_index(random, array.shape, advanced=True)
    if numpy_error(array, index):
        assert we_raise(lambda: x[index])
        assert we_raise(lambda: x.__setitem__(index, 1))
        return
    assert_same(x[in_our_forms(random, index)], array[index])
    values = draw_values(random, array[index].shape, array.dtype)
    if array.dtype.kind == "i":
        added = array.copy()
        # Left to broadcast them itself, NumPy 2.4 reads past the end of the values.
        np.add.at(added, index, np.broadcast_to(values, array[index].shape).copy())
        assert_same(x.at[in_our_forms(random, index)].add(Tensor(values)), added)
    x[in_our_forms(random, index)] = Tensor(values)
    last_write_wins(array, index, values)
    assert_same(x, array)


@seed(0)
@examples
@given(st.randoms(use_true_random=True))
def test_a_sequence_of_views_writes_and_realizes(device, random):
    array = draw_array(random)
    pairs = [(Tensor(array), array)]
    for _ in range(random.randint(1, 12)):
        x, array = random.choice(pairs)
        action = random.choice(
            ["view", "view", "permute", "reshape", "copy", "write", "write", "add", "move", "realize", "read", "drop"]
        )
        index = draw_index(random, array.shape, advanced=action in ("write", "add", "copy"))
        if numpy_error(array, index):
            continue
        if action == "view":
            # On a tensor, all-integer indexing gives a view too.
            whole = index if any(item is ... for item in index) else (*index, ...)
            pairs.append((x[in_our_forms(random, index)], array[whole]))
        elif action == "permute":
            order = random.sample(range(array.ndim), array.ndim)
            pairs.append((x.permute(order), array.transpose(order)))
        elif action == "reshape":
            shape = random.choice([(array.size,), array.shape[::-1], (1, *array.shape)])
            pairs.append((x.reshape(shape), array.reshape(shape)))
        elif action == "copy":
            pairs.append((Tensor(x[index]), np.array(array[index], order="C")))
        elif action == "write":
            values = draw_values(random, array[index].shape, array.dtype)
            x[in_our_forms(random, index)] = values
            last_write_wins(array, index, values)
        elif action == "add":
            x[index] += array.dtype.type(1)
            array[index] += array.dtype.type(1)
        elif action == "move":
            source, values = random.choice([pair for pair in pairs if pair[1].shape == array.shape])
            x.assign(source.flip(range(array.ndim)))
            array[...] = np.flip(values).copy()
            del source
        elif action == "realize":
            Tensor.realize(x, *(pair[0] for pair in pairs if random.random() < 0.3))
        elif action == "read":
            assert_same(x, array)
        elif action == "drop" and len(pairs) > 1:
            pairs.pop(random.randrange(len(pairs)))
    for x, array in random.sample(pairs, len(pairs)):
        assert_same(x, array)
