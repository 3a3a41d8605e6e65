"""Each of ATen's core operators beside eager PyTorch, with its gradients."""

import functools
import os

import pytest

from tests.checks import import_optional

torch = import_optional("torch")

from rgtensor.torch import _backend, _reading  # noqa: E402
from torch._functorch.aot_autograd import aot_function  # noqa: E402
from torch.utils import _pytree  # noqa: E402

aten, _generator = torch.ops.aten, torch.Generator().manual_seed(0)


def f(*shape):
    return torch.randn(shape, generator=_generator)


def n(end, *shape):
    return torch.randint(end, shape, generator=_generator)


class keywords(dict):
    """As the last of a case's arguments."""


def each(names, *cases):
    return {name: list(cases) for name in names.split()}


x, y, image, volume, flags = f(3, 4), f(3, 4), f(2, 4, 7, 6), f(1, 2, 5, 6, 4), f(3, 4) > 0
unit, whole, channels = x.tanh() * 0.9, n(19, 3, 4) - 9, [f(4), f(4), f(4), f(4).exp()]
pool, places = ([3, 2], [2, 1], [1, 0]), n(4, 3, 2)
peaks, winners = aten.max_pool2d_with_indices(image, *pool)
filters, sliding = f(6, 2, 3, 2), ([2, 1], [1, 0], [1, 2])
_, *by_row = aten.native_layer_norm(x, [4], None, None, 1e-5)
_, *by_group = aten.native_group_norm(image, None, None, 2, 4, 42, 2, 1e-5)
bags = f(9, 3), n(9, 7), torch.tensor([0, 2, 2, 5])

CASES = {
    **each("abs ceil cos cosh erf exp expm1 floor neg relu round sigmoid sign sin sinh tan tanh trunc", (x * 2,)),
    **each("asinh atan reciprocal alias clone gelu hardtanh leaky_relu elu mean prod any nonzero", (x,)),
    **each("acos asin atanh log1p", (unit,)),
    **each("acosh log log10 log2 rsqrt sqrt", (x.abs() + 1.1,), (whole.abs() + 2,)),
    **each("isinf isnan logical_not", (torch.tensor([0, 1, torch.inf, -torch.inf, torch.nan]),)),
    **each("add.Tensor sub.Tensor", (x, f(4)), (whole, x, keywords(alpha=2)), (x.half(), f())),
    **each("mul.Tensor div.Tensor maximum minimum atan2", (x, f(4)), (whole, y), (x.bfloat16(), y.bfloat16())),
    **each("fmod.Tensor remainder.Tensor", (x * 5, y), (whole, whole.flip(0) | 1)),
    **each("add.Scalar sub.Scalar mul.Scalar div.Scalar fmod.Scalar remainder.Scalar", (x, 0.3), (whole, -4)),
    "div.Scalar_mode": [(whole, 4, keywords(rounding_mode=mode)) for mode in ("floor", "trunc", None)],
    "div.Tensor_mode": [(x * 5, y, keywords(rounding_mode=mode)) for mode in ("floor", "trunc")],
    **each("eq.Tensor ne.Tensor lt.Tensor le.Tensor gt.Tensor ge.Tensor", (whole, whole.flip(1)), (whole, x)),
    **each("eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar", (whole, 2), (whole, 2.5), (flags, 1)),
    **each("bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor", (whole, n(99, 4)), (flags, y > 0)),
    **each("bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar", (whole, 6)),
    "bitwise_not": [(whole,), (flags,)],
    **each("logical_and logical_or logical_xor", (whole, flags)),
    "pow.Scalar": [(2.5, x), (2, whole)],
    "pow.Tensor_Scalar": [(x, 3), (x.abs(), -0.5), (whole, 2)],
    "pow.Tensor_Tensor": [(x.abs(), y), (whole, whole.flip(0))],
    "clamp": [(x, -0.5, 0.3), (whole, None, 2.5)],
    "clamp.Tensor": [(x, y), (x, y, f(4))],
    "where.self": [(flags, x, f()), (flags, whole, y)],
    "_to_copy": [(x * 9, keywords(dtype=dtype)) for dtype in (torch.int8, torch.bool, torch.float64, torch.bfloat16)],
    "copy": [(x, f(4)), (whole, x)],
    **each("full_like fill.Scalar", (x, 2.5), (flags, 2)),
    "full": [([2, 3], 7), ([0], 1.5)],
    "scalar_tensor": [(3, keywords(dtype=torch.int16))],
    "arange.start_step": [(1, 9, 3), (2.0, -1, -0.7)],
    **each("amax amin sum.dim_IntList mean.dim", (image, [1, -1]), (x, [], True), (f(), [0])),
    **each("argmax argmin max.dim min.dim any.dim prod.dim_int", (x, 1), (whole // 5, 0, True)),
    "any.dims": [(image > 2, [0, 2])],
    "var.correction": [(image, [0, 2], keywords(correction=2, keepdim=True))],
    "var.dim": [(x, [1], False)],
    **each("cummax cummin", (whole // 5, 1)),
    "cumsum": [(x, 0), (flags, 1)],
    "sort": [(x,), (whole // 5, 0, True)],
    "searchsorted.Tensor": [
        (image.sort()[0].round(), f(2, 4, 7, 3).round(), keywords(right=True)),
        (x.sort()[0], y, keywords(out_int32=True)),
        (torch.tensor([-1, 0, 0, 1, torch.inf]), torch.tensor([[0, torch.nan], [torch.inf, -9]])),
        (torch.arange(5), x * 3, keywords(side="right")),
        (f(0), x),
    ],
    "bucketize.Tensor": [(whole, torch.arange(-6, 7, 3), keywords(right=right)) for right in (False, True)],
    "topk": [(x, 2), (x, 1, 0, False)],
    **each("_softmax _log_softmax", (x * 9, 0, False)),
    "_fft_r2c": [(image, [1, 2], 1, True), (x, [1], 0, False)],
    "_fft_c2r": [(torch.fft.rfft2(image), [2, 3], 2, 6)],
    "mm": [(x, f(4, 5)), (whole, whole.T)],
    "bmm": [(f(2, 3, 4), f(2, 4, 5))],
    "addmm": [(f(5), x, f(4, 5), keywords(beta=0.5, alpha=2)), (n(9, 3), whole, whole.T, keywords(beta=2, alpha=3))],
    "_cdist_forward": [(f(2, 3, 4), f(2, 5, 4), order, 2) for order in (1.0, 2.0, 3.0)] + [(x, x, 0.5, 2)],
    "_pdist_forward": [(x, 2.0)],
    "view": [(x, [2, -1])],
    "permute": [(image, [3, 0, 2, 1])],
    "expand": [(f(3, 1), [2, -1, 4])],
    "squeeze.dim": [(volume, 0), (x, 1)],
    "squeeze.dims": [(volume, [0, 1])],
    "unsqueeze": [(x, -1)],
    "select.int": [(x, 1, -2)],
    "slice.Tensor": [(image, 2, 1, None, 2), (x, 0, -9, 2)],
    "split_with_sizes": [(x, [1, 0, 3], 1)],
    "diagonal": [(image, 1, 3, 1)],
    "as_strided": [(x, [2, 3], [5, 2], 1), (x.T, [2, 2], [1, 3])],
    "flip": [(image, [0, -1])],
    "cat": [([x, whole, f(0)], 1)],
    "repeat": [(x, [2, 1, 3])],
    "constant_pad_nd": [(image, [1, -2, 0, 3], 1.5)],
    "reflection_pad1d": [(x, [2, 1])],
    **each("reflection_pad2d replication_pad2d", (image, [2, 1, 0, 3])),
    **each("reflection_pad3d replication_pad3d", (volume, [2, 1, 0, 3, 1, 1])),
    "slice_scatter": [(x, f(3, 2), 1, 1, 3), (x, f(2, 4), 0, None, None, 2)],
    "select_scatter": [(x, f(3), 1, -1)],
    "col2im": [(f(2, 12, 15), [4, 5], [2, 3], [1, 1], [0, 1], [1, 1])],
    "index_select": [(x, 1, n(4, 6))],
    "gather": [(x, 1, places)],
    "scatter.src": [(x, 1, torch.tensor([[0, 2], [3, 1]]), f(2, 2))],
    "scatter.value": [(x, 1, places, 7)],
    "scatter_add": [(x, 1, places, f(3, 2))],
    "scatter_reduce.two": [
        (x, 1, places, f(3, 2), how, keywords(include_self=False)) for how in ("mean", "amax", "prod")
    ],
    "index.Tensor": [(image, [None, n(4, 3), None, n(6, 2, 1) - 3]), (x, [n(3, 5)])],
    "index_put": [(x, [n(3, 5)], f(4), True), (whole, [flags], n(9)), (x, [None, torch.tensor([3, 0])], f(3, 2))],
    "masked_scatter": [(x, flags, f(20))],
    "embedding": [(x, n(3, 2, 5)), (x, n(3, 6), 1, True)],
    "embedding_dense_backward": [(f(5, 4), n(3, 5), 3, 1, False)],
    "_embedding_bag": [(*bags, False, mode) for mode in range(3)] + [(*bags, False, 0, False, f(7))],
    "convolution": [
        (image, filters, f(6), *sliding, False, [0, 0], 2),
        (image, f(4, 3, 3, 2), None, *sliding, True, [1, 0], 2),
        (f(2, 3, 9), f(4, 3, 2), None, [2], [1], [1], False, [0], 1),
    ],
    "convolution_backward": [(f(2, 6, 4, 4), image, filters, [6], *sliding, False, [0, 0], 2, [True] * 3)],
    "avg_pool1d": [(x, [2], [1], [1], True, False)],
    "avg_pool2d": [(image, *pool, True, False), (image, [2], [], [0], False, True, 3)],
    "avg_pool3d": [(volume, [2, 3, 1])],
    "avg_pool2d_backward": [(peaks, image, *pool, False, False, None)],
    "adaptive_avg_pool1d": [(x, [3])],
    "_adaptive_avg_pool2d": [(image, [3, 2]), (image, [9, 4])],
    "_adaptive_avg_pool3d": [(volume, [2, 3, 3])],
    "_adaptive_avg_pool2d_backward": [(f(2, 4, 3, 2), image)],
    "max_pool2d_with_indices": [(image, *pool, [1, 2], True)],
    "max_pool3d_with_indices": [(volume, [2])],
    "max_pool2d_with_indices_backward": [(peaks, image, *pool, [1, 1], False, winners)],
    "upsample_bilinear2d.vec": [(image, [9, 4], True, None), (image, None, False, [1.7, 0.6])],
    "upsample_nearest2d.vec": [(image, [9, 4], None), (image, None, [2.0, 1.7])],
    "grid_sampler_2d": [(image, f(2, 3, 2, 2), mode, mode, bool(mode)) for mode in range(3)],
    "native_layer_norm": [(image, [7, 6], f(7, 6), None, 1e-3)],
    "native_layer_norm_backward": [(y, x, [4], *by_row, f(4), f(4), [True] * 3)],
    "native_group_norm": [(image, f(4), f(4), 2, 4, 42, 2, 1e-3)],
    "native_group_norm_backward": [(f(2, 4, 7, 6), image, *by_group, f(4), 2, 4, 42, 2, [True] * 3)],
    "_native_batch_norm_legit": [(image, *channels, True, 0.2, 1e-3)],
    "_native_batch_norm_legit.no_stats": [(image, f(4), None, True, 0.2, 1e-3)],
    "_native_batch_norm_legit_no_training": [(image, *channels, 0.2, 1e-3)],
    "native_dropout": [(x, 0.0, True), (x, 1.0, True), (x, 0.5, False)],
}
# Their results are not values to compare. `test_models.py` has them.
ELSEWHERE = (
    "rand randn randperm empty.memory_format empty_strided _local_scalar_dense sym_size.int sym_numel sym_stride.int"
)


def overload(name):
    packet, _, which = name.partition(".")
    return getattr(getattr(aten, packet), which or "default")


def test_nearly_all_core_operators_have_a_case():
    names = [name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    core = {name for name in names if torch.Tag.core in overload(name).tags}
    assert len(core & {*CASES, *ELSEWHERE.split()}) >= 0.97 * len(core), core - {*CASES, *ELSEWHERE.split()}


def results(name, case, wrap):
    """The outputs, the arguments afterwards, and the gradients."""
    *args, kwargs = case if isinstance(case[-1], keywords) else (*case, {})
    leaves, structure = _pytree.tree_flatten(args)
    is_statistic = lambda at: ("batch_norm" in name and at > 2) or "backward" in name or name in ("copy", "nonzero")  # noqa: E731
    tensors = {
        at: each.clone().requires_grad_(each.is_floating_point() and not is_statistic(at))
        for at, each in enumerate(leaves)
        if isinstance(each, torch.Tensor)
    }

    def function(*given):
        placed = dict(enumerate(leaves)) | dict(zip(tensors, given))
        found = _pytree.tree_leaves(overload(name)(*_pytree.tree_unflatten(placed.values(), structure), **kwargs))
        # A view alone would be left to PyTorch, and a bag's other results differ between its own devices.
        return [each.clone() for each in found[: 1 if name == "_embedding_bag" else None]]

    outputs, sources = wrap(function)(*tensors.values()), [each for each in tensors.values() if each.requires_grad]
    if not outputs[0].requires_grad or kwargs.get("rounding_mode"):
        return outputs, list(tensors.values())
    seed = torch.randn(outputs[0].shape, generator=torch.Generator().manual_seed(1)).to(outputs[0].dtype)
    return outputs, list(tensors.values()), torch.autograd.grad(outputs[0], sources, seed, materialize_grads=True)


def check(name, cases, device):
    def compiled(function):
        if name == "nonzero":
            return torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)(
                torch.compile(
                    function, backend=functools.partial(_backend.backend, options={"device": device}), fullgraph=True
                )
            )
        compiler = lambda graph, _: _backend.Compiled(graph, device, False)  # noqa: E731
        return aot_function(function, compiler, decompositions=_reading.decompositions())

    for case in cases:
        is_half = any(getattr(each, "dtype", None) in (torch.half, torch.bfloat16) for each in case)
        tolerance = 2e-2 if is_half else 1e-4
        expected = results(name, case, lambda function: function)
        torch.testing.assert_close(
            results(name, case, compiled), expected, rtol=tolerance, atol=tolerance, equal_nan=True
        )


@pytest.mark.parametrize("name", CASES)
def test_an_operator_gives_what_eager_pytorch_does(name):
    check(name, CASES[name], "CPU")


def test_a_spread_of_them_do_so_on_webgpu(webgpu):
    for name in list(CASES)[:: 1 if os.environ.get("ALL_ARCHITECTURES") else 5]:
        check(name, CASES[name][:1], "WEBGPU")


large = torch.tensor([2**40 + 1, 2**40 + 3, -7, 2**24 + 1])
# Here the tolerance is relative alone, and none for integers.
PRECISE = {
    "erfc": (torch.erfc, torch.tensor([-3, 0, 3.9, 4.1, 7, 26, torch.inf], dtype=torch.float64)),
    "scattered mean": (lambda x: x.scatter_reduce(0, torch.tensor([0, 0, 2]), x, "mean"), large),
    "without self": (lambda x: x.scatter_reduce(0, torch.tensor([0, 0, 2]), x, "mean", include_self=False), large),
    "pooled mean": (lambda x: aten.avg_pool2d(x, [1, 2], divisor_override=2), large.view(1, 2, 2)),
    "remainder of a half type": (lambda x: torch.cat([x % 0.3, x.fmod(0.3)]), torch.tensor([0.3, 29.5, -77]).half()),
    "sorter": (lambda x: torch.searchsorted(x, x + 1, sorter=x.argsort()), large),
    "empty median": (torch.median, torch.zeros(0)),
}


@pytest.mark.parametrize(("function", "given"), PRECISE.values(), ids=PRECISE)
def test_small_results_and_large_integers_keep_their_digits(function, given):
    compiler = lambda graph, _: _backend.Compiled(graph, "CPU", False)  # noqa: E731
    found = aot_function(function, compiler, decompositions=_reading.decompositions())(given)
    torch.testing.assert_close(found, function(given), rtol=1e-7 * given.is_floating_point(), atol=0, equal_nan=True)
