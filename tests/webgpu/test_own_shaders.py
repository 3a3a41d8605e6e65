"""Users' own shaders."""

import numpy as np
import pytest
import rgtensor
from rgtensor import GlobalCounters, Tensor, Variable, grad, jit, scan, vmap, wgsl_kernel

from tests.checks import assert_close, assert_same

MAIN = "@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u)"


def each_element(statements, inputs=("x",), outputs=None, **options):
    source = f"{MAIN} {{\n    let i = id.x;\n    if i >= arrayLength(&x) {{ return; }}\n    {statements}\n}}"
    return wgsl_kernel(source, inputs, outputs or {"y": "x"}, lambda x, *_, **__: (x.numel() + 63) // 64, **options)


CUBE = each_element("y[i] = x[i] * x[i] * x[i];", gradient=lambda g, y, x: 3 * g * x * x, definition=lambda x: x**3)
POLAR = each_element(
    "a[i] = x[i] * cos(t[i]); b[i] = x[i] * sin(t[i]); n[i] = i32(i);",
    ["x", "t"],
    {"a": "x", "b": "x", "n": lambda x, t: (x.shape, "int32")},
    gradient=lambda g, y, x, t: (g[0] * t.cos() + g[1] * t.sin(), g[1] * y[0] - g[0] * y[1]),
)


def test_it_reads_any_view_or_expression(device, rng):
    array = rng.integers(9, size=(33, 35)).astype(np.float32)
    x = Tensor(array).realize()
    for view in (lambda a: a, lambda a: a.T, lambda a: a[3:9], lambda a: a[::-2, 1] + 1, lambda a: a[2, 2]):
        assert_same(CUBE(view(x)) + 1, view(array) ** 3 + 1)
    assert_same(CUBE(Tensor.ones(3) * 2), np.float32([8, 8, 8]))
    assert CUBE(x[:0]).shape == (0, 35)


def test_it_runs_once_for_all_its_outputs_and_only_when_read(webgpu):
    x, t = Tensor([1.0, 2.0]).realize(), Tensor([0.0, 0.0]).realize()
    GlobalCounters.reset()
    outputs = POLAR(x, t)
    assert GlobalCounters.kernel_count == 0
    assert [kernel.name for kernel in rgtensor.explain(*outputs)] == ["wgsl_kernel (1, 1, 1)"]
    with rgtensor.profile() as profile:
        assert [each.tolist() for each in outputs] == [[1, 2], [0, 0], [0, 1]]
    assert GlobalCounters.kernel_count == len(profile.events) == 1


def test_it_works_under_jit_and_in_loops(device, rng):
    state, table = Tensor([1.0, -1.0]).realize(), Tensor(rng.integers(3, size=(9, 2)).astype("f"))
    step, expected = jit(lambda at: state.assign(CUBE(state + table[at]) % 7).realize()), state.numpy()
    for at in range(9):
        step(Variable("at", 0, 8).bind(at))
        expected = (expected + table.numpy()[at]) ** 3 % 7
    assert_same(state, expected)
    last, rows = jit(lambda x: scan(lambda total, row: (total + CUBE(row), CUBE(state) + row), state, x))(table)
    assert_same(last, expected + (table.numpy() ** 3).sum(0))
    assert_same(rows, expected**3 + table.numpy())


def test_gradients_of_any_order_and_under_vmap(device):
    array = np.float32([[1, 2, 3], [-1, 0, 4]])
    slope = grad(lambda x: CUBE(x).sum())
    assert_same(slope(Tensor(array)), 3 * array**2)
    assert_same(grad(lambda x: slope(x).sum())(Tensor(array)), 6 * array)
    assert_same(vmap(CUBE, in_axes=1)(Tensor(array)), array.T**3)
    assert_same(jit(vmap(slope))(Tensor(array)), 3 * array**2)
    x = Tensor(array, requires_grad=True)
    (CUBE(x * 2) * x).sum().backward()
    assert_same(x.grad, 32 * array**3)


def test_gradients_of_several_outputs(webgpu):
    r, t = np.float32([[1, 2], [3, 4]]), np.float32([0.5, 1])

    def loss(x, t):
        a, b, _ = vmap(POLAR, in_axes=(0, None))(x, t)
        return (a + 2 * b).sum()

    by_r, by_t = grad(loss, (0, 1))(Tensor(r), Tensor(t))
    assert_close(by_r, np.broadcast_to(np.cos(t) + 2 * np.sin(t), (2, 2)), 1e-3)
    assert_close(by_t, (r * (2 * np.cos(t) - np.sin(t))).sum(0), 1e-3)


def test_without_a_gradient_the_definitions_is_used(device):
    scaled = each_element("y[i] = x[i] * x[i] * scale;", definition=lambda x, scale: x * x * scale)
    for scale in (2, -0.5, np.float32(4)):
        assert grad(lambda x, scale=scale: scaled(x, scale=scale).sum())(Tensor([3.0])).item() == 6 * scale


def test_outputs_start_as_zeros_and_may_be_atomic(webgpu, rng):
    outputs = {"counts": lambda x, bins: ((bins,), "uint32")}
    histogram = each_element("atomicAdd(&counts[x[i] % bins], 1u);", outputs=outputs, atomic=["counts"])
    for _ in range(3):
        array = rng.integers(100, size=1001, dtype=np.int32)
        assert_same(histogram(Tensor(array), bins=7), np.bincount(array % 7).astype(np.uint32))


def test_a_grid_of_two_axes_and_shapes(webgpu):
    source = """@compute @workgroup_size(1) fn main(@builtin(workgroup_id) at: vec3u) {
        y[at.y * y_shape[1] + at.x] = x[at.x * x_shape[1] + at.y]; }  // The last line is a comment."""
    transpose = wgsl_kernel(source, ["x"], {"y": lambda x: (x.shape[::-1], x.dtype)}, lambda x: x.shape)
    assert_same(transpose(Tensor.arange(15).reshape(3, 5)), np.arange(15, dtype=np.int32).reshape(3, 5).T)


@pytest.mark.parametrize(
    "statement", ["y[i] = x[i]  y[0] = 1;", "y[i] = z;", "y[i] = i;", "x[i] = 1.0;", "y[i] = f(1);"]
)
def test_an_error_names_the_users_line(webgpu, statement):
    with pytest.raises(ValueError, match="mine: line 4 of the shader is wrong") as raised:
        each_element(statement, name="mine")(Tensor([1.0]))
    assert statement in str(raised.value)
    assert CUBE(Tensor([2.0])).item() == 8


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: CUBE(), TypeError, "a tensor for each of"),
        (lambda: CUBE([1.0]), TypeError, r"got \(list\)"),
        (lambda: CUBE(Tensor([1.0]).half()), TypeError, "x is half|x is float16"),
        (lambda: CUBE(Tensor.ones(9)[: Variable("n", 1, 9).bind(3)]), ValueError, "sizes that are known"),
        (lambda: CUBE(Tensor([1.0]), k="1; fn"), TypeError, "bool or a finite number"),
        (lambda: CUBE(Tensor([1.0]), **{"k = 1; //": 1}), ValueError, "cannot be a name"),
        (lambda: CUBE(Tensor.ones(1 << 23)), ValueError, "65535 workgroups"),
        (lambda: each_element("", ["x", "a b"]), ValueError, "cannot be a name"),
        (lambda: each_element("", ["x", "y"]), ValueError, "a name of its own"),
        (lambda: each_element("", outputs={"y": "z"}), ValueError, "'z' is not the name of an input"),
        (lambda: each_element("", atomic=["y"])(Tensor([1.0])), TypeError, "int32 or uint32"),
        (lambda: each_element("")(Tensor([1.0], "CPU")), NotImplementedError, "give it a definition"),
        (lambda: each_element("", definition=Tensor.sum)(Tensor([1.0], "CPU")), ValueError, "definition gives"),
        (lambda: grad(each_element(""))(1.0), NotImplementedError, "neither a gradient nor"),
        (lambda: grad(each_element("", gradient=lambda g, y, x: (g, g)))(1.0), ValueError, "its gradient must"),
        (lambda: POLAR(Tensor([1.0]), Tensor([1.0], "CPU")), ValueError, "CPU and WEBGPU"),
        (lambda: POLAR(Tensor([1.0]), Tensor.zeros(0)), ValueError, "0 bytes"),
        (lambda: wgsl_kernel("fn other() {}", ["x"], {"y": "x"}, len)(Tensor([1.0])), ValueError, "(?s)wrong.*main"),
        (lambda: each_element("", ["x", *"abcdefghjklmnopq"])(*[Tensor([1.0])] * 17), ValueError, "18 inputs and"),
    ],
)
def test_misuse_is_named(webgpu, call, kind, message):
    with pytest.raises(kind, match=message):
        call()
