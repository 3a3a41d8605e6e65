"""`torch.compile(backend="rgtensor")` and `rgtensor.torch.convert`, beside eager PyTorch."""

import copy
import gc
import os
import pickle
import sys
import weakref

import numpy as np
import pytest
import rgtensor
from rgtensor import Context, Tensor, nn

from tests.checks import assert_close, import_optional
from tests.processes import run_python

torch = import_optional("torch")

from rgtensor.torch import UnsupportedError, _crossing, convert  # noqa: E402
from torch._dynamo.utils import counters  # noqa: E402

from tests.torch import architectures  # noqa: E402

F, layers, close = torch.nn.functional, torch.nn, torch.testing.assert_close


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)
    counters.clear()


def printed(program):
    return run_python("-c", f"if True:\n{program}")


def compiled(function, **options):
    return torch.compile(function, backend="rgtensor", **{"fullgraph": True} | options)


def small_cnn():
    features = layers.Conv2d(3, 8, 3, padding=1, bias=False), layers.BatchNorm2d(8), layers.ReLU(), layers.MaxPool2d(2)
    return layers.Sequential(*features, layers.Flatten(), layers.Linear(128, 5))


def test_pytorch_finds_it_without_our_import():
    program = """
        import sys, torch
        print("rgtensor" in sys.modules, torch.compile(lambda x: x * 2, backend="rgtensor")(torch.ones(1)).item())"""
    assert printed(program) == "False 2.0\n"


# CI takes a slice, and `make test-peers` takes all.
TAKES_ALL = bool(os.environ.get("ALL_ARCHITECTURES"))
SLICE = ["llama", "resnet10t", "test_convnext", "test_efficientnet"]


@pytest.mark.parametrize("name", architectures.NAMES if TAKES_ALL else SLICE)
def test_an_architecture_matches_in_outputs_and_gradients(name):
    import_optional("transformers" if name in architectures.TRANSFORMERS else "timm")
    architectures.check(*architectures.built(name))
    assert counters["aot_autograd"]["ok"] == counters["aot_autograd"]["total"] > 0


def test_training_follows_eager_step_by_step(device):
    theirs, x, labels = small_cnn(), torch.randn(6, 3, 8, 8), torch.randint(5, (6,))
    ours = copy.deepcopy(theirs)
    for model, call in (theirs, theirs), (ours, compiled(ours, options={"device": device})):
        optimiser = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
        for _ in range(4):
            optimiser.zero_grad()
            F.cross_entropy(call(x), labels).backward()
            optimiser.step()
    close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_cpu_tensors_cross_without_a_copy(dtype):
    x = torch.zeros(40, 50, dtype=dtype)
    taken = _crossing.from_torch(x.T, "CPU")
    x[1, 2] = 3
    assert taken.arranged()[2, 1].item() == 3
    result = (taken.tensor + 1).realize()
    _crossing.to_torch(result)[0, 0] = 7
    assert result[0, 0].item() == 7


def test_a_misaligned_weight_is_moved_once_unless_it_has_an_alias():
    def misaligned():
        return layers.Parameter(torch.from_numpy(np.zeros(41, np.uint8)[1:].view(np.float32)))

    lone, shared, call = misaligned(), misaligned(), compiled(lambda x: x + 1)
    alias = shared.detach()
    for weight in lone, shared:
        call(weight)
    lone.data[3], alias[3] = 5, 5
    assert (call(lone)[3], call(shared)[3], lone.data_ptr() % 4, shared.data_ptr() % 4) == (6, 6, 0, 1)


def test_any_layout_goes_in_and_pytorchs_own_comes_out():
    function, base = compiled(lambda x: (x * 2, x.sum(1)), dynamic=False), torch.randn(4, 6, 5, 3)
    for x in base.permute(0, 3, 1, 2), base[1:, ::2], base[:, :1].expand(4, 7, 5, 3), base[:0], base.cfloat().conj():
        close(function(x), (x * 2, x.sum(1)), check_stride=bool(x.numel()))


@pytest.mark.parametrize("reads_data", [False, True])
def test_results_alias_just_what_they_do_in_pytorch(reads_data):
    def function(x):
        y = x + (x.sum().item() if reads_data else 1)
        return (
            x.clone(),
            x.clone(),
            x[1:],
            x[1:].clone(),
            y,
            y.T,
            y[2].clone(),
            torch.zeros(3),
            torch.zeros(3),
            torch.tensor([1.0] * 20),
        )

    found = []
    for call in function, compiled(function):
        for _ in range(2):
            results = call(x := torch.zeros(41, 4000)[1:])
            for amount, each in enumerate(results):
                each.add_(2**amount)
            found.append((x, results))
    close(found[2:], found[:2])


def test_mutation_of_inputs_and_of_their_views():
    def function(x, cache, at):
        x[1:].mul_(2).T[0].add_(1)
        cache.index_copy_(0, at, x[:1])
        return cache.sum(0)

    given = [torch.randn(3, 4), torch.zeros(5, 4), torch.tensor([2])]
    ours, call = copy.deepcopy(given), compiled(function)
    for _ in range(2):
        close((call(*ours), ours), (function(*given), given))


def test_dropout_is_fresh_seeded_and_the_same_backwards(device):
    call, x = compiled(lambda x: F.dropout(x, 0.25), options={"device": device}), torch.ones(4000, requires_grad=True)
    ours, draws = rgtensor.get_rng_state().tolist(), []
    for _ in range(2):
        torch.manual_seed(3)
        draws.append([call(x), call(x)])
    close(*draws)
    assert not torch.equal(*draws[0]) and abs(draws[0][0].eq(0).float().mean() - 0.25) < 0.03
    close(torch.autograd.grad(draws[0][0].sum(), x)[0], draws[0][0])
    assert rgtensor.get_rng_state().tolist() == ours


def test_a_checkpoint_keeps_its_dropout_mask():
    call = compiled(
        lambda x: torch.utils.checkpoint.checkpoint(lambda x: F.dropout(x).square(), x, use_reentrant=False)
    )
    y = call(x := torch.ones(99, requires_grad=True))
    assert 0 < y.eq(0).sum() < 99
    close(torch.autograd.grad(y.sum(), x)[0], 2 * y)


def test_random_and_empty_tensors():
    def function():
        return (
            torch.rand(5000),
            torch.randn(5000),
            torch.randperm(50),
            torch.empty(2, 3),
            torch.empty_strided((2, 3), (1, 2)),
        )

    uniform, normal, order, empty, strided = compiled(function)()
    assert 0 <= uniform.min() < 0.01 < 0.99 < uniform.max() < 1 and abs(normal.std() - 1) < 0.05
    assert order.tolist() != sorted(order.tolist()) == list(range(50)) and order.dtype is torch.int64
    assert (empty.stride(), strided.stride()) == ((3, 1), (1, 2))


def test_one_graph_serves_dynamic_shapes():
    layer = layers.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)

    def function(x):
        y = layer(x + torch.arange(x.shape[1])[:, None] / x.numel() + x.stride(0) / 999)
        return y[:, : x.shape[1] // 2].flatten(1), x.shape[0] + 1

    call = compiled(function, dynamic=True)
    for shape in (3, 5, 16), (4, 9, 16), (2, 30, 16):
        x = torch.randn(shape, requires_grad=True)
        found, expected = ((y, count, torch.autograd.grad(y.sin().sum(), x)) for y, count in (call(x), function(x)))
        close(found, expected, rtol=1e-4, atol=1e-4)
    assert counters["stats"]["unique_graphs"] == 1


def test_shapes_and_branches_that_depend_on_data():
    def function(x):
        kept = x[x > 0]
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), kept * 2, torch.ones(kept.gt(1).sum().item())

    call = compiled(function)
    for x in torch.tensor([[1.0, -2, 3], [-4, 0.5, -1]]):
        close(call(x), function(x))


def test_an_optimiser_that_works_on_lists():
    theirs = layers.Linear(3, 3)
    ours = copy.deepcopy(theirs)
    for model, wrap in (theirs, lambda step: step), (ours, torch.compile(backend="rgtensor")):
        step = wrap(torch.optim.AdamW(model.parameters(), 0.1, foreach=True).step)
        for _ in range(3):
            model(torch.ones(2, 3)).square().sum().backward()
            step()
    close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-4)


def test_autocast_and_checkpoints():
    model, x = layers.Sequential(layers.Linear(16, 32), layers.GELU(), layers.Linear(32, 4)), torch.randn(8, 16)

    def function(x):
        with torch.autocast("cpu"):
            return torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)

    found, expected = (
        (y, torch.autograd.grad(y.sum(), list(model.parameters()))) for y in (compiled(function)(x), function(x))
    )
    close(found, expected, rtol=3e-2, atol=3e-2)


def test_attention_reaches_the_fused_kernel_both_ways():
    q = torch.randn(2, 4, 64, 16, requires_grad=True)

    def function(q):
        return F.scaled_dot_product_attention(q, q[:, :2], q[:, 2:], is_causal=True, enable_gqa=True, scale=0.3)

    with rgtensor.profile() as profile:
        found = torch.autograd.grad(compiled(function)(q).sin().sum(), q)
    close(found, torch.autograd.grad(function(q).sin().sum(), q), rtol=1e-4, atol=1e-4)
    names = " ".join(event.kernel.name for event in profile.events)
    assert "attention" in names and "product" not in names


def test_a_weight_is_uploaded_only_when_it_has_changed(webgpu, monkeypatch):
    model, x, uploads = layers.Linear(100, 50), torch.randn(2, 100), []
    whole = layers.Sequential(model, layers.BatchNorm1d(50)).eval()
    monkeypatch.setattr(_crossing, "Tensor", lambda array, device: uploads.append(array.shape) or Tensor(array, device))
    call = compiled(whole, options={"device": "WEBGPU"})
    changes = [
        (lambda: None, 6),
        (lambda: None, 0),
        (lambda: model.weight[3, 4].add_(1), 1),
        (lambda: model.weight.data.mul_(2), 1),
        (lambda: setattr(model.weight, "data", torch.randn(50, 100)), 1),
        (lambda: x.numpy().fill(1), 0),
    ]
    with torch.no_grad():
        for change, count in changes:
            uploads.clear(), change()
            close(call(x), whole(x), rtol=1e-4, atol=1e-4)
            assert len(uploads) == 1 + count


def test_nothing_is_kept_of_a_weight_that_is_gone():
    weight, call = layers.Parameter(torch.ones(9)), compiled(lambda x: x.detach() + 1)
    call(weight)
    storage = weakref.ref(weight.untyped_storage())
    del weight
    torch._dynamo.reset()
    gc.collect()
    assert storage() is None


def test_an_index_out_of_range_is_an_error():
    call = compiled(layers.Embedding(5, 2))
    for token in (5, -1):
        with pytest.raises(IndexError, match="embedding: an index is not among the 5 entries"):
            call(torch.tensor([1, token]))


def test_unsupported_operators_are_named_or_left_to_pytorch_on_request():
    def function(x):
        return (torch.lgamma(x + 1) * torch.special.i0(x)).sum()

    x = torch.rand(5, requires_grad=True)
    with pytest.raises(Exception, match=r"does not support aten.i0.default \(1\), aten.lgamma.default \(1\)"):
        compiled(function)(x)
    with pytest.warns(UserWarning, match="leaves aten.* to PyTorch"):
        close(*(torch.autograd.grad(call(x), x) for call in (compiled(function, options={"fallback": True}), function)))
    with pytest.raises(Exception, match="no option 'devise'"):
        compiled(function, options={"devise": "CPU"})(x)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_pytorchs_threads_do_not_spin_beside_ours():
    program = """
        import os, torch
        torch.set_num_threads(4)
        x, call = torch.ones(1500, 1500), torch.compile(lambda x: x @ x, backend="rgtensor")
        call(x), x.exp()
        before = len(os.listdir("/proc/self/task"))
        call(x)
        print(before - len(os.listdir("/proc/self/task")), x.sum().item())"""
    assert printed(program) == "3 2250000.0\n"


def test_a_converted_model_trains_as_the_module_does(device):
    module, x, labels = small_cnn(), torch.randn(6, 3, 8, 8), torch.randint(5, (6,))
    model = convert(module, x)
    assert module.training
    theirs, ours = torch.optim.SGD(module.parameters(), 0.05), nn.optim.SGD(nn.state.get_parameters(model), 0.05)

    @rgtensor.jit
    def step(x, labels):
        ours.zero_grad()
        model(x).cross_entropy(labels).backward()
        ours.step()

    for _ in range(3):
        theirs.zero_grad(), F.cross_entropy(module(x), labels).backward(), theirs.step()
        with Context(TRAINING=1):
            step(Tensor(x.numpy()), Tensor(labels.numpy()))
    state = nn.state.get_state_dict(model)
    assert state.keys() == module.state_dict().keys()
    for name, expected in module.state_dict().items():
        assert_close(state[name], expected, 1e-4)
    with rgtensor.no_grad():
        assert_close(model.eval()(x.numpy()), module.eval()(x).detach(), 1e-4)


class Tagger(layers.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = layers.Embedding(50, 64, padding_idx=0), layers.Linear(64, 50, bias=False)
        self.block, self.head.weight = layers.TransformerEncoderLayer(64, 2, 64, batch_first=True), self.embed.weight
        self.scale = torch.rand(64)

    def forward(self, tokens, *, twice=False):
        hidden = self.block(self.embed(tokens) * self.scale)
        return {"logits": self.head(hidden) * (1 + twice), "rest": [hidden, None]}


def test_a_converted_model_runs_without_pytorch_and_can_be_moved_and_quantised(tmp_path, webgpu):
    module, tokens = Tagger().eval(), torch.randint(50, (2, 7))
    model, expected = convert(module, tokens, device="CPU", twice=True), module(tokens, twice=True)["logits"].detach()
    assert model.head.weight is model.embed.weight
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    program = f"""
        import pickle, sys
        sys.modules["torch"] = None
        print(pickle.load(open({str(tmp_path / "model")!r}, "rb"))({tokens.tolist()}, twice=True)["logits"].tolist())"""
    assert_close(eval(printed(program)), expected, 1e-4)
    found = model.to("WEBGPU")(tokens.numpy(), twice=True)
    assert found["logits"].device.startswith("WEBGPU") and found["rest"][1] is None
    assert_close(found["logits"], expected, 1e-4)
    assert len(nn.quantize(model.to("CPU"))) == 4
    assert (
        1e-4
        < np.abs(model(tokens, twice=True)["logits"].numpy() - expected.numpy()).max()
        < 0.02 * expected.abs().max()
    )


def test_a_converted_model_gives_no_gradient_to_padding_and_drops_out_in_training():
    model = convert(Tagger(), torch.randint(50, (2, 7)))
    tokens = np.arange(14).reshape(2, 7)
    assert not np.array_equal(*(model(tokens)["logits"].numpy() for _ in range(2)))
    with Context(TRAINING=1):
        model.eval()(tokens)["rest"][0].sin().sum().backward()
    assert model.embed.weight.grad.abs().sum(1).ne(0).tolist() == [0 < row < 14 for row in range(50)]


def test_a_converted_model_takes_the_shapes_that_it_was_told_of():
    module, x = small_cnn().eval(), torch.randn(5, 3, 8, 8)
    fixed, free = convert(module, x[:2]), convert(module, x[:2], dynamic_shapes=[{0: torch.export.Dim("batch", max=4)}])
    for batch in (1, 4):
        assert_close(free(x[:batch].numpy()), module(x[:batch]).detach(), 1e-4)
    for model, given, kind, message in [
        (fixed, [x.numpy()], ValueError, r"must have the shape \(2, 3, 8, 8\), not \(5, 3, 8, 8\)"),
        (free, [x.numpy()], ValueError, "0 to 4"),
        (fixed, [x[:2].double().numpy()], TypeError, "must have the dtype float32"),
        (fixed, [], TypeError, "was converted with"),
    ]:
        with pytest.raises(kind, match=message):
            model(*given)
    with pytest.raises(ValueError, match="eval mode"):
        fixed.train()


@pytest.mark.parametrize("space", [(6,), (7, 6), (70, 6), (3, 7, 6)])
def test_a_converted_model_resizes_by_a_scale_that_the_sizes_do_not_show(space):
    module, x = layers.Upsample(scale_factor=2.1).eval(), torch.randn(1, 2, *space)
    assert_close(convert(module, x, device="CPU")(x.numpy()), module(x).numpy())


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
@pytest.mark.parametrize("masks", [(), ("causal",), ("padding",), ("causal", "padding")])
def test_pytorchs_own_transformer_runs_in_inference(options, masks):
    """There it calls fused operators, which training does not."""
    layer, x = layers.TransformerEncoderLayer(16, 2, 32, batch_first=True, **options).eval(), torch.randn(3, 5, 16)
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1) if "causal" in masks else None
    padding = torch.arange(5) > torch.tensor([[4], [2], [0]]) if "padding" in masks else None

    def both(x):
        weighed = layer.self_attn(x, x, x, padding, attn_mask=causal, average_attn_weights=not options)
        return layer(x, causal, padding), weighed, layer.self_attn(x, x, x, padding, False, causal)[0]

    with torch.no_grad():
        close(compiled(both)(x), both(x))


def test_a_converted_model_is_adapted_and_exported_with_any_batch(recwarn):
    module, x = layers.Sequential(layers.Linear(4, 6), layers.Tanh(), layers.Linear(6, 3)).eval(), torch.randn(5, 4)
    model = convert(module, x, dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert not recwarn.list
    assert_close(model(x), module(x).detach())
    down, up = nn.add_lora(model, rank=2, targets="0")
    up.assign(Tensor.ones(6, 2)).requires_grad = True
    module[0].weight.data += torch.tensor((up @ down).numpy())
    module(x).sum().backward()
    assert_close(model(x).sum().gradient(up)[0], module[0].weight.grad.numpy() @ down.numpy().T)
    batch = rgtensor.Variable("n", 1, 8).bind(2)
    for program in (rgtensor.export(model, Tensor.empty(batch, 4)), rgtensor.export(model, x)):
        assert_close(program(x), module(x).detach())


def test_a_module_or_a_tensor_in_place_of_ours_is_named():
    module = layers.Linear(4, 3)
    for call in (
        lambda: rgtensor.export(module, torch.ones(4)),
        lambda: nn.quantize(module),
        lambda: nn.add_lora(module),
    ):
        with pytest.raises((TypeError, ValueError), match=r"needs rgtensor\.torch\.convert"):
            call()
    with pytest.raises(TypeError, match=r"torch\.Tensor: make an rgtensor\.Tensor"):
        Tensor.ones(2, 3).cross_entropy(torch.tensor([0, 1]))


def test_converting_names_what_is_unsupported():
    module = type("Odd", (layers.Module,), {"forward": lambda self, x: x.lgamma().digamma()})()
    with pytest.raises(UnsupportedError, match=r"aten\.digamma\.default \(1\), aten\.lgamma"):
        convert(module, torch.ones(2))


@pytest.mark.skipif(not TAKES_ALL, reason="it takes half a minute: run make test-peers")
def test_a_converted_resnet_18_trains_on_webgpu(webgpu):
    module, x, labels = (
        import_optional("timm").create_model("resnet18", num_classes=4),
        torch.randn(4, 3, 32, 32),
        torch.arange(4),
    )
    model = convert(module, x)
    optimiser = nn.optim.SGD(nn.state.get_parameters(model), 0.01)

    @rgtensor.jit
    def step(x, labels):
        optimiser.zero_grad()
        loss = model(x).cross_entropy(labels).backward()
        optimiser.step()
        return loss

    with Context(TRAINING=1):
        losses = [step(Tensor(x.numpy()), Tensor(labels.numpy())).item() for _ in range(3)]
    theirs, expected = torch.optim.SGD(module.parameters(), 0.01), []
    for _ in range(3):
        theirs.zero_grad(), (loss := F.cross_entropy(module(x), labels)).backward(), theirs.step()
        expected.append(loss.item())
    assert_close(losses, expected, 2e-3)
    assert losses[2] < losses[0]
