"""ONNX Runtime is the reference for its own operators, for old opsets, and for what exporters and quantisers write."""

import itertools
import warnings

import ml_dtypes
import numpy as np
import pytest
import rgtensor

from tests.checks import assert_close, import_optional
from tests.onnx.graphs import one_node, onnx, parsed

onnxruntime = import_optional("onnxruntime")
MS = "com.microsoft."
_rng = np.random.default_rng(0)


def f(*shape):
    return _rng.standard_normal(shape, np.float32)


def u8(*shape):
    return _rng.integers(0, 256, shape, np.uint8)


def i8(*shape):
    """In 7 bits, since ONNX Runtime's sums saturate on processors without VNNI."""
    return _rng.integers(-64, 64, shape, np.int8)


def scale(*shape):
    return np.asarray(_rng.uniform(0.01, 0.03, shape), np.float32)


def i32(values):
    return np.array(values, np.int32)


def f32(values):
    return np.array(values, np.float32)


def reference(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, inputs)


def compare(model, inputs, tolerance=1e-4, loaded=None):
    found = (loaded or rgtensor.onnx.load(model))(**inputs).values()
    for own, expected in zip(found, reference(model, inputs), strict=True):
        assert own.numpy().dtype == expected.dtype
        if expected.dtype in (np.uint8, np.int8):
            # A code may round the other way.
            assert own.shape == expected.shape
            assert np.abs(own.numpy().astype(int) - expected).max() <= 1
            assert (own.numpy() != expected).mean() < 0.05
        else:
            assert_close(own, expected, tolerance)


def case(kind, *inputs, **options):
    return pytest.param(kind, inputs, options, id=kind.removeprefix(MS))


def quantised(*shape):
    return u8(*shape), scale(), u8()


def recurrent_cases():
    for (kind, gates), direction, has_lengths in itertools.product(
        [("RNN", 1), ("GRU", 3), ("LSTM", 4)], ["forward", "reverse", "bidirectional"], [False, True]
    ):
        ways, is_lstm = 1 + (direction == "bidirectional"), kind == "LSTM"
        inputs = [f(6, 3, 4), f(ways, gates * 5, 4), f(ways, gates * 5, 5) / 2, f(ways, gates * 10)]
        inputs += [i32([6, 2, 4]) if has_lengths else None, f(ways, 3, 5), *[f(ways, 3, 5), f(ways, 15)] * is_lstm]
        options = {"GRU": {"linear_before_reset": int(has_lengths)}, "RNN": {"clip": 1.5}}.get(kind, {})
        yield case(kind, *inputs, outputs=2 + is_lstm, hidden_size=5, direction=direction, **options)
    yield case("LSTM", f(4, 2, 3), f(1, 8, 3), f(1, 8, 2), hidden_size=2, input_forget=1, clip=0.7)
    activations = {
        "activations": ["HardSigmoid", "LeakyRelu"],
        "activation_alpha": [0.3, 0.1],
        "activation_beta": [0.4],
    }
    yield case("GRU", f(4, 2, 3), f(1, 6, 3), f(1, 6, 2), hidden_size=2, **activations)
    matrices = [scale(2, 20), np.zeros((2, 20), np.int8), scale(2), np.zeros(2, np.int8)]
    inputs = [f(3, 1, 4), i8(2, 4, 20), i8(2, 5, 20), f(2, 40), None, f(2, 1, 5), None, None, *matrices]
    yield case(MS + "DynamicQuantizeLSTM", *inputs, outputs=3, hidden_size=5, direction="bidirectional")


def resampling_cases():
    places = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for mode, place in itertools.product(["nearest", "linear", "cubic"], places):
        options = {"mode": mode, "coordinate_transformation_mode": place}
        yield case("Resize", f(2, 3, 7, 10), None, f32([1, 1, 2, 0.75]), **options)
        yield case("Resize", f(1, 2, 9, 4), None, None, [1, 2, 5, 11], nearest_mode="floor", **options)
    yield case("Resize", f(1, 2, 4, 5), f32([]), f32([1, 1, 3, 2]), opset=11)
    yield case("Resize", f(1, 2, 4, 5), f32([1, 1, 2, 1.5]), opset=10, mode="linear")
    yield case("Resize", f(1, 2, 16, 20), None, None, [1, 2, 5, 7], mode="cubic", antialias=1, exclude_outside=1)
    yield case("Resize", f(1, 1, 5, 5), f32([1, 1, 1.5, 0.7]), opset=10)
    yield case("Upsample", f(1, 2, 4, 5), f32([1, 1, 2, 3]), opset=9)
    for mode, padding, corners in itertools.product(["linear", "cubic"], ["zeros", "border", "reflection"], [0, 1]):
        yield case("GridSample", f(2, 3, 5, 6), f(2, 4, 3, 2), mode=mode, padding_mode=padding, align_corners=corners)
    boxes = f32([[0, 1, 7, 9], [2.5, 2, 3, 12], [-3, 4, 20, 6]])
    for mode, ratio, opset in itertools.product(["avg", "max"], [0, 2], [10, 16]):
        sizes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.75}
        yield case(
            "RoiAlign", f(2, 3, 8, 9) + 5, boxes, [1, 0, 1], mode=mode, sampling_ratio=ratio, opset=opset, **sizes
        )
    yield case("MaxRoiPool", f(2, 3, 8, 9), f32([[1, 0, 1, 7, 6], [0, 2, 2, 3, 12]]), pooled_shape=[2, 3])
    yield case("MaxRoiPool", f(1, 4, 6, 6), f32([[0, -1.5, -0.5, 4.5, 9]]), pooled_shape=[2, 3])


def attention_cases():
    lengths, flags = i32([5, 3]), i32([[1, 1, 1, 1, 1], [1, 1, 0, 1, 0]])
    for mask, is_causal in itertools.product([None, lengths, i32([5, 4, 0, 0]), flags], [0, 1]):
        yield case(MS + "Attention", f(2, 5, 8), f(8, 24), f(24), mask, num_heads=2, unidirectional=is_causal)
    past, bias = f(2, 2, 2, 3, 4), f(1, 2, 5, 8)
    yield case(MS + "Attention", f(2, 5, 8), f(8, 24), f(24), None, past, outputs=2, num_heads=2, unidirectional=1)
    yield case(MS + "Attention", f(2, 5, 8), f(8, 28), f(28), num_heads=2, qkv_hidden_sizes=[8, 8, 12], scale=0.3)
    yield case(MS + "QAttention", u8(2, 5, 8), i8(8, 24), f(24), scale(), scale(), lengths, u8(), num_heads=2)
    yield case(MS + "MultiHeadAttention", f(2, 3, 8), f(2, 5, 8), f(2, 5, 12), f(28), flags, num_heads=2)
    yield case(MS + "MultiHeadAttention", f(2, 3, 8), f(2, 2, 5, 4), f(2, 2, 5, 4), num_heads=2)
    new = [f(2, 5, 8) for _ in range(3)]
    yield case(MS + "MultiHeadAttention", *new, None, None, bias, *past, outputs=3, num_heads=2, unidirectional=1)
    turns = [np.cos(angles := f(12, 8)), np.sin(angles)]
    for interleaved in (0, 1):
        yield case(MS + "RotaryEmbedding", f(2, 3, 32), [[1, 2, 3], [0, 5, 9]], *turns, interleaved=interleaved)
        yield case(MS + "RotaryEmbedding", f(2, 2, 3, 20), [4], *turns, num_heads=2, rotary_embedding_dim=16)
    # The batch, the new and the past lengths, the last positions, and the total.
    steps = [(2, 4, 0, [3, 3], 4), (2, 1, 5, [5, 5], 6), (1, 3, 4, [6], 7), (2, 1, 5, [5, 2], 6)]
    for (batch, length, earlier, lasts, total), options in itertools.product(
        steps, [{}, {"do_rotary": 1}, {"local_window_size": 2, "softcap": 2.0, "scale": 0.4}]
    ):
        is_filled = np.arange(earlier)[:, None] <= i32(lasts)[:, None, None, None] - length
        past = f(2, batch, 2, earlier, 16) * is_filled
        inputs = [f(batch, length, 64), f(batch, length, 32), f(batch, length, 32), *past]
        inputs += [i32(lasts), i32(total), *(turns if "do_rotary" in options else [])]
        yield case(MS + "GroupQueryAttention", *inputs, given=7, outputs=3, num_heads=4, kv_num_heads=2, **options)


def quantised_cases():
    for zeros in ([], [u8()], [u8(), i8(12)]):
        yield case("MatMulInteger", u8(2, 9, 20), i8(20, 12), *zeros)
        yield case(MS + "MatMulIntegerToFloat", u8(9, 20), i8(20, 12), scale(), scale(12), *zeros)
    for options in ({}, {"pads": [1, 2, 0, 1], "strides": [2, 1]}, {"auto_pad": "SAME_LOWER", "dilations": [1, 1]}):
        yield case("ConvInteger", u8(2, 4, 7, 6), u8(6, 2, 3, 2), u8(), u8(), group=2, **options)
        filters = i8(6, 4, 3, 2), scale(6), np.zeros(6, np.int8)
        yield case("QLinearConv", *quantised(2, 4, 7, 6), *filters, f32(0.2), u8(), i8(6).astype(np.int32), **options)
    yield case(MS + "DynamicQuantizeMatMul", f(2, 9, 20), i8(20, 12), scale(12), i8(12), f(12))
    yield case("DynamicQuantizeLinear", np.zeros((3, 4), np.float32), outputs=3)
    yield case(MS + "QGemm", *quantised(9, 20), i8(12, 20), scale(12), i8(12), i32(range(12)), transB=1, alpha=0.5)
    for kind in ("QLinearAdd", "QLinearMul"):
        yield case(MS + kind, *quantised(9, 20), *quantised(20), f32(0.05), u8())
    yield case(MS + "QLinearSigmoid", *quantised(9, 20), f32(1 / 256), np.uint8(0))
    yield case(MS + "QLinearLeakyRelu", *quantised(9, 20), scale(), u8(), alpha=0.2)
    yield case(MS + "QLinearGlobalAveragePool", *quantised(2, 3, 4, 30), scale(), u8(), channels_last=1)
    yield case(MS + "QLinearAveragePool", *quantised(2, 3, 8, 8), scale(), u8(), kernel_shape=[3, 3], pads=[1] * 4)
    yield case(MS + "QLinearConcat", scale(), u8(), *quantised(9, 20), *quantised(9, 7), axis=1, given=3)
    yield case(MS + "QLinearWhere", f(9, 20) > 0, *quantised(9, 20), *quantised(9, 20), scale(), u8())
    for bits, block, width, zeros in itertools.product([4, 8], [16, 32, 128], [256, 200], ["none", "packed", "float"]):
        blocks = -(-width // block)
        given = {"none": None, "packed": u8(24, -(-blocks * bits // 8)), "float": f(24, blocks) + 8}[zeros]
        if bits == 4 or zeros != "float":
            inputs = [f(2, 3, width), u8(24, blocks, block * bits // 8), scale(24, blocks), given, None, f(24)]
            yield case(MS + "MatMulNBits", *inputs, K=width, N=24, bits=bits, block_size=block)
    for dtype in (ml_dtypes.int4, ml_dtypes.uint4):
        table, zeros = ((u8(*shape) % 8).astype(dtype) for shape in ((10, 64), (10, 2)))
        yield case(MS + "GatherBlockQuantized", table, [[1, 9], [0, -2]], scale(10, 2), zeros, block_size=32, given=0)
        yield case("DequantizeLinear", table, scale(10, 2), zeros, block_size=32, given=0)
    yield case(MS + "GatherBlockQuantized", u8(10, 32), [3, 7], scale(10, 2), block_size=32, given=0)


def other_cases():
    for kind in ("Gelu", "FastGelu", "QuickGelu"):
        yield case(MS + kind, f(3, 8))
    for kind in ("BiasGelu", "FastGelu"):
        yield case(MS + kind, f(3, 8), f(8))
    yield case(MS + "SkipLayerNormalization", f(2, 3, 8), f(2, 3, 8), f(8), f(8), f(8), outputs=[1, 0, 0, 1])
    yield case(MS + "SkipSimplifiedLayerNormalization", f(2, 3, 8), f(2, 3, 8), f(8), outputs=[1, 0, 0, 1])
    yield case("SimplifiedLayerNormalization", f(2, 3, 8), f(8), epsilon=0.1)
    ids = i32([[1, 5, 2], [0, 3, 3]])
    yield case(
        MS + "EmbedLayerNormalization",
        ids,
        ids % 2,
        f(6, 8),
        f(4, 8),
        f(2, 8),
        f(8),
        f(8),
        i32([[1, 1, 0]] * 2),
        outputs=2,
    )
    yield case(MS + "FusedMatMul", f(2, 5, 3), f(2, 4, 5), transA=1, transB=1, alpha=0.5)
    yield case(MS + "FusedMatMul", f(3, 2, 5), f(2, 5, 4), transBatchA=1)
    yield case(MS + "FusedGemm", f(3, 5), f(4, 5), f(4), transB=1, activation="LeakyRelu", activation_alpha=0.3)
    yield case(MS + "FusedConv", f(1, 2, 5, 5), f(3, 2, 3, 3), f(3), activation="Clip", activation_params=[-1.0, 2.0])
    for kind in ("Softmax", "LogSoftmax", "Hardmax"):
        yield case(kind, f(2, 3, 4), opset=11)
    for kind in ("ReduceL1", "ReduceL2", "ReduceLogSumExp", "ReduceSum", "ReduceMean", "ReduceSumSquare", "ReduceMax"):
        yield case(kind, f(2, 3, 4), opset=11, axes=[0, -1], keepdims=0)
    for kind, opset in itertools.product(
        ["Elu", "Selu", "HardSigmoid", "Softsign", "ThresholdedRelu", "Shrink"], [11, 17]
    ):
        yield case(kind, f(3, 4) * 3, opset=opset)
    yield case("Celu", f(3, 4), opset=12, alpha=0.5)
    yield case("PRelu", f(2, 3, 4), f(3, 1), opset=11)
    yield case("MeanVarianceNormalization", f(2, 3, 4, 5), opset=11)
    yield case("DepthToSpace", f(1, 8, 2, 3), opset=11, blocksize=2, mode="CRD")
    yield case("SpaceToDepth", f(1, 2, 4, 6), opset=11, blocksize=2)
    yield case("Clip", f(3, 4), opset=10, min=-0.5, max=0.25)
    yield case("Pad", f(3, 4), opset=10, pads=[1, 0, 2, 1], value=1.5)
    yield case("Pad", f(3, 4), [1, -1, -1, 2], mode="edge")
    yield case("Slice", f(4, 5), opset=9, starts=[1], ends=[1000], axes=[1])
    yield case("Slice", f(4, 5), [-9, 2**63 - 1], [-(2**63), -(2**63)], [0, 1], [-1, -2])
    yield case("Split", f(4, 5), opset=11, outputs=2, split=[2, 3], axis=1)
    yield case("Squeeze", f(1, 5, 1), opset=11, axes=[-1])
    yield case("Unsqueeze", f(4, 5), opset=11, axes=[-1, 0])
    yield case("TopK", f(4, 5), opset=9, outputs=2, k=2)
    yield case("Dropout", f(4, 5), opset=11, ratio=0.3)
    yield case("GroupNormalization", f(2, 6, 4), f(6), f(6), num_groups=3)
    yield case("LRN", f(2, 6, 3, 3), size=3, alpha=0.3)
    yield case("Div", i32([7, -7, 7, -7]), i32([2, 2, -2, -2]))
    yield case("ReduceMean", i32([[7, -10], [2, 5]]), [1])
    yield case("ReduceMean", i32([2**30] * 4))
    yield case("ReduceL2", i32([50000, 50000]))
    for pad, stride in itertools.product(["SAME_UPPER", "SAME_LOWER", "VALID"], [1, 2]):
        windows = {"auto_pad": pad, "strides": [stride, 2]}
        yield case("Conv", f(1, 4, 7, 8), f(6, 2, 2, 3), f(6), group=2, **windows)
        yield case("ConvTranspose", f(1, 4, 3, 4), f(4, 3, 2, 3), f(6), group=2, **windows)
        yield case("MaxPool", f(2, 2, 7, 8), kernel_shape=[2, 3], outputs=2, storage_order=stride - 1, **windows)
        yield case("AveragePool", f(1, 2, 7, 8), kernel_shape=[2, 3], **windows)
    for kind in ("MaxPool", "AveragePool"):
        yield case(kind, f(1, 2, 7, 8), kernel_shape=[300, 3], strides=[300, 2], pads=[1, 0, 1, 0], ceil_mode=1)
    yield case("STFT", f(2, 64, 1), 5, f(16), 16)
    corners = _rng.uniform(0, 10, (2, 40, 2)).astype(np.float32)
    boxes = np.concatenate([corners, corners + 3], -1)
    yield case("NonMaxSuppression", boxes, f(2, 3, 40), [12], f32([0.3]), f32([-0.5]), given=2)


CASES = [*recurrent_cases(), *resampling_cases(), *attention_cases(), *quantised_cases(), *other_cases()]


@pytest.mark.parametrize(("kind", "inputs", "options"), CASES)
def test_a_node_gives_what_onnx_runtime_does(kind, inputs, options):
    compare(*one_node(kind, inputs, **options))


def test_each_kind_of_node_does_so_on_webgpu(webgpu):
    for kind, inputs, options in {each.id: each.values for each in CASES}.values():
        compare(*one_node(kind, inputs, **options))


def test_a_loop_that_ends_on_its_data():
    model = parsed(
        """g (float[N] x, float limit) => (float[N] last, float[T, N] all, float[T] picked) {
            go = Constant<value = bool {1}>()
            last, all, picked = Loop("", go, x) <body = b (int64 i, bool c, float[N] v)
                    => (bool more, float[N] w, float[N] row, float one) {
                w = Add(v, x)
                total = ReduceSum<keepdims = 0>(w)
                more = Less(total, limit)
                row = Neg(w)
                two = Constant<value = int64 {2}>()
                at = Mod(i, two)
                one = Gather(w, at)
            }>
        }"""
    )
    loaded = rgtensor.onnx.load(model)
    for size, limit in [(3, 2.0), (3, 400.0), (5, 90.0)]:
        compare(model, {"x": np.arange(size, dtype=np.float32), "limit": f32(limit)}, loaded=loaded)


def test_branches_whose_shapes_depend_on_data():
    model = parsed(
        """g (float[N] x) => (float[M] y, int64[1] n) {
            zero = Constant<value = float {0}>()
            total = ReduceSum<keepdims = 0>(x)
            flag = Greater(total, zero)
            z = If(flag) <then_branch = a () => (float[M] r) { keep = Greater(x, zero)  r = Compress(x, keep) },
                          else_branch = b () => (float[M] r) { r = Concat<axis = 0>(x, w) }>
            n = Shape(z)
            y = Mul(z, total)
        }""",
        w=f(2),
    )
    loaded = rgtensor.onnx.load(model)
    for x in ([1, -2, 3], [1, 2, 3], [-1, -2, 1], [4, -1, -1], [1, 2, 3, 4]):
        compare(model, {"x": f32(x)}, loaded=loaded)


def torch_models(torch):
    nn = torch.nn

    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.gru = (
                nn.LSTM(16, 8, 2, batch_first=True, bidirectional=True),
                nn.GRU(16, 4, batch_first=True),
            )

        def forward(self, x):
            y = self.gru(self.lstm(x)[0])[0]
            return y[y > 0].cumsum(0), y.flip(1).topk(2).values

    layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, nn.GELU("tanh"), batch_first=True)
    pictures = [nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Hardswish(), nn.Conv2d(8, 8, 3, padding=1, groups=8)]
    pictures += [nn.GroupNorm(2, 8), nn.Upsample(scale_factor=2, mode="bilinear"), nn.PixelShuffle(2), nn.PReLU()]
    pictures += [nn.ReflectionPad2d(1), nn.ConvTranspose2d(2, 4, 4, 2), nn.MaxPool2d(3, 2, ceil_mode=True), nn.SiLU()]
    return {
        "recurrent": (Recurrent(), (2, 5, 16)),
        "transformer": (nn.Sequential(layer, nn.Linear(16, 16), nn.GELU()), (2, 5, 16)),
        "pictures": (nn.Sequential(*pictures), (2, 3, 10, 12)),
        "classifier": (
            nn.Sequential(pictures[0], nn.ReLU(), nn.Conv2d(8, 8, 3, 1, 1), nn.Flatten(), nn.Linear(240, 9)),
            (2, 3, 10, 12),
        ),
    }


def exported(name, path, opset):
    torch = import_optional("torch")
    torch.manual_seed(0)
    module, shape = torch_models(torch)[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": opset, "dynamo": False}
        torch.onnx.export(module.eval(), (torch.randn(shape),), path, **options)
    return shape


@pytest.mark.parametrize("opset", [14, 20])
@pytest.mark.parametrize("name", ["recurrent", "transformer", "pictures"])
def test_what_pytorch_exports(name, opset, tmp_path, device):
    shape = exported(name, path := tmp_path / "model.onnx", opset)
    loaded = rgtensor.onnx.load(path)
    for batch in (2, 3):
        compare(path, {"x": f(batch, *shape[1:])}, loaded=loaded)


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_what_its_quantiser_writes(form, tmp_path):
    from onnxruntime import quantization

    shape, path = exported("classifier", tmp_path / "float.onnx", 17), tmp_path / "small.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(tmp_path / "float.onnx", path, weight_type=quantization.QuantType.QUInt8)
    else:
        batches = iter([{"x": f(*shape)} for _ in range(4)])
        reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
        options = {"per_channel": True, "reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(tmp_path / "float.onnx", path, reader, quantization.QuantFormat[form], **options)
    inputs = {"x": f(*shape)}
    (found,), (expected,) = rgtensor.onnx.load(path)(**inputs).values(), reference(path, inputs)
    # Most codes are the same, and none is more than a step or two away.
    assert np.median(np.abs(found.numpy() - expected)) < 1e-4
    assert_close(found, expected, 0.01)


@pytest.mark.parametrize("job", ["minilm", "minilm_quantised", "piper", "resnet", "vit", "whisper"])
def test_pretrained_models(job):
    import_optional("transformers")
    from benches.models import onnx_files

    path, inputs = onnx_files.model_file(job), onnx_files.inputs(job)
    found, *_ = rgtensor.onnx.load(path)(**inputs).values()
    assert onnx_files.error(found.numpy(), reference(path, inputs)[0]) <= onnx_files.TOLERANCES.get(job, 1e-4)
