"""What object detectors do with boxes."""

from __future__ import annotations

import functools
import math

from ...dtype import dtypes
from ...resampling import sampled
from ...tensor import Tensor
from ...transforms.control import while_loop
from .indexing import places_of
from .movement import number
from .table import Call, Read, operator, supported


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: Read = None,
    overlap_limit: Tensor | None = None,
    least_score: Tensor | None = None,
    *,
    center_point_box: int = 0,
    call: Call,
) -> Tensor:
    """Each trip takes the best box that is left, for all examples and classes at once."""
    call.leave_trace()
    most = min(0 if limit is None else number(limit), scores.shape[2])
    if most <= 0 or not scores.numel():
        return Tensor.const(0, dtypes.int64)._expand((0, 3))
    a, b = boxes.unsqueeze(1).chunk(2, -1)
    low, high = (a - b / 2, a + b / 2) if center_point_box else (a.minimum(b), a.maximum(b))
    areas, places = (high - low).prod(-1), Tensor.arange(scores.shape[2])

    def take_best(state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        trip, is_left, taken = state
        best = is_left.where(scores, -math.inf).argmax(-1, True)
        own_low, own_high = (
            x._expand((*scores.shape, 2)).gather(2, best.unsqueeze(-1)._expand((*best.shape, 2))) for x in (low, high)
        )
        shared = (high.minimum(own_high) - low.maximum(own_low)).relu().prod(-1)
        overlaps = shared / (areas + (own_high - own_low).prod(-1) - shared)
        taken = (places[:most].eq(trip) & is_left.any(-1, True)).where(best, taken)
        is_suppressed = overlaps > (0 if overlap_limit is None else overlap_limit)
        return trip + 1, is_left & places.ne(best) & ~is_suppressed, taken

    is_left = scores > (-math.inf if least_score is None else least_score)
    none = Tensor.const(-1, places.dtype)._expand((*scores.shape[:2], most))
    *_, taken = while_loop(lambda state: (state[0] < most) & state[1].any(), take_best, (Tensor(0), is_left, none))
    found = places_of(taken >= 0, call)
    return found[:, :2].cat(taken[found[:, 0], found[:, 1], found[:, 2]].unsqueeze(1)._to(dtypes.int64), dim=1)


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    examples: Tensor,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "",
    call: Call,
) -> Tensor:
    if not len(boxes):
        return x.const(0, x.dtype)._expand((0, x.shape[1], output_height, output_width))
    by_default = "half_pixel" if call.node.version >= 16 else "output_half_pixel"
    is_centred = (coordinate_transformation_mode or by_default) == "half_pixel"
    corners = (boxes._widened() * spatial_scale - 0.5 * is_centred).reshape(-1, 1, 1, 1, 1, 4)
    # Along (box, row, column, sample's row, sample's column).
    points, counts, is_used, is_inside = [], [], Tensor.const(True), Tensor.const(True)
    for axis, (bins, size) in enumerate(zip((output_height, output_width), x.shape[2:])):
        start, extent = corners[..., 1 - axis], corners[..., 3 - axis] - corners[..., 1 - axis]
        width = (extent if is_centred else extent.maximum(1)) / bins
        count = width.const_like(sampling_ratio) if sampling_ratio > 0 else width.ceil()
        samples = Tensor._positions(sampling_ratio or max(int(call.read(count.max())), 1), 1 - axis)
        at = start + width * (Tensor._positions(bins, 3 - axis) + (samples + 0.5) / count.maximum(1))
        is_used, is_inside = is_used & (samples < count), is_inside & (at >= -1) & (at <= size)
        points.append(at.clip(0, size - 1))
        counts.append(count[..., 0])
    terms = [is_inside.unsqueeze(-1).where(term, 0) for term in sampled(x, examples.reshape(-1, 1, 1, 1, 1), points)]
    if supported("mode", mode, "avg", "max") == "avg":
        y = is_used.unsqueeze(-1).where(sum(terms[1:], terms[0]), 0).sum((3, 4)) / (counts[0] * counts[1]).maximum(1)
    else:
        peaks = is_used.unsqueeze(-1).where(functools.reduce(Tensor.maximum, terms), -math.inf).max((3, 4))
        y = (counts[0].minimum(counts[1]) > 0).where(peaks, 0)
    return y._move_axis(3, 1)._to(x.dtype)


@operator("MaxRoiPool")
def max_roi_pool(x: Tensor, boxes: Tensor, *, pooled_shape: list[int], spatial_scale: float = 1.0) -> Tensor:
    scaled, y, is_filled = boxes[:, 1:] * spatial_scale, x[boxes[:, 0].int()], Tensor.const(True)
    # A half is rounded away from zero.
    corners = (scaled.abs() + 0.5).floor().copysign(scaled)
    for axis, bins in enumerate(pooled_shape):
        start, end = (corners[:, at - axis].reshape(-1, 1, 1, 1, 1) for at in (1, 3))
        width, numbers = (end - start + 1).maximum(1) / bins, Tensor._positions(bins, 1)
        places = Tensor.arange(x.shape[2 + axis]) - start
        is_in_bin = (places >= (numbers * width).floor()) & (places < ((numbers + 1) * width).ceil())
        # Each axis in turn goes to the end, and is pooled there.
        y = is_in_bin.where(y.transpose(2, 3).unsqueeze(3), -math.inf).max(-1)
        is_filled = (is_filled.transpose(2, 3) if axis else is_filled) & is_in_bin.any(-1)
    return is_filled.where(y, 0)
