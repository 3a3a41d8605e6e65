"""The arithmetic of views."""

import itertools

from rgtensor.shape.view import View, merge_dims


def positions(view):
    ranges = view.mask or [(0, size) for size in view.shape]
    return [
        view.offset + sum(map(int.__mul__, index, view.strides))
        if all(low <= at < high for at, (low, high) in zip(index, ranges))
        else None
        for index in itertools.product(*map(range, view.shape))
    ]


def test_views_move_as_arrays_do():
    view = View.create((2, 3)).permute((1, 0)).flip((True, False)).pad(((0, 0), (1, 0))).shrink(((0, 2), (0, 3)))
    assert positions(view) == [None, 2, 5, None, 1, 4]
    assert positions(view.reshape((2, 1, 3)).expand((2, 2, 3))) == [None, 2, 5] * 2 + [None, 1, 4] * 2
    assert positions(view + View.create((2,), (3,), 2)) == [5, 4]
    assert view.reshape((6,)) is None
    assert eval(repr(view)) == view
    assert merge_dims((2, 3, 4), (24, 4, 1)) == ((2, 24, 2), (12, 1, 12))


def test_views_have_one_canonical_form():
    assert View.create((3, 4), mask=((1, 2), (-5, 9))) == View((3, 4), (0, 1), 4, ((1, 2), (0, 4)))
    nothing, empty = (
        View.create((3, 4), offset=7, mask=((2, 2), (0, 4))),
        View.create((0, 4), (9, 9), 7, ((0, 0), (1, 2))),
    )
    assert (nothing.strides, nothing.offset, nothing.mask) == ((0, 0), 0, ((0, 0), (0, 0)))
    assert (empty.mask, empty.contiguous) == (None, True)
    assert nothing + View.create(()) is None
