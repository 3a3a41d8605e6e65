"""grad, jvp, vjp, jacobians, vmap and the loops, against closed forms and plain Python loops."""

import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor import (
    GlobalCounters,
    Tensor,
    Variable,
    cond,
    fori_loop,
    function,
    grad,
    hessian,
    jacobian,
    jit,
    jvp,
    no_grad,
    scan,
    value_and_grad,
    vjp,
    vmap,
    while_loop,
)

from tests.catalogue import CASES
from tests.checks import assert_close, eager_and_jitted, finite_differences, outputs


@eager_and_jitted
def test_derivatives_of_any_order(device, wrap):
    def forward(f):
        return lambda x: jvp(f, (x,), (1.0,))[1]

    f = wrap(lambda x: (2 * x).sin())
    for order, derive in enumerate([grad, forward, grad, forward], 1):
        f = wrap(derive(f))
        for x in (0.3, 1.1):
            assert_close(f(Tensor(x)), 2**order * np.sin(2 * x + order * np.pi / 2), 1e-4)


def test_nested_derivatives_do_not_confuse_their_variables():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(1.0).item() == 1
    x = Tensor([3.0])
    assert grad(lambda y: (x * y).sum())(x).item() == 3
    assert [part.item() for part in grad(lambda a, b: (a * b * b).sum(), (0, 1))(x, x)] == [9, 18]
    assert x.grad is None and not x.requires_grad


def test_trees_aux_and_integers():
    def f(params, n):
        return (params["w"] * params["rest"][0] * n).sum(), {"n": n, "twice": params["w"] * 2}

    params = {"w": Tensor([1.0, 2.0]), "rest": (3.0, Tensor([5]), "name")}
    (value, aux), gradient = value_and_grad(f, has_aux=True)(params, 2)
    assert (value.item(), aux["n"], aux["twice"].tolist(), value.requires_grad) == (18, 2, [2, 4], False)
    assert [gradient["w"].tolist(), gradient["rest"][0].item(), gradient["rest"][1].tolist()] == [[6, 6], 6, [0]]
    _, pull = vjp(lambda x: {"a": x * 2, "b": x * x, "at": x.argmax()}, Tensor([3.0]))
    assert pull({"at": None, "b": Tensor([1.0]), "a": Tensor([10.0])})[0].item() == 26


def test_a_function_may_realize_and_write_its_argument():
    def f(x):
        x[0] = x[1] * 3
        return (x * x).realize().sum()

    x = Tensor([1.0, 2.0])
    assert (grad(f)(x).tolist(), x.tolist()) == ([0, 40], [1, 2])


def test_complex_jvp():
    z, t = np.complex64([1 + 2j]), np.complex64([0.5 - 1j])
    assert_close(jvp(lambda z: z * z + z.conj(), (z,), (t,))[1], 2 * z * t + t.conj())


def test_no_grad_cuts_history_and_transforms_work_inside_it():
    w = Tensor([2.0], requires_grad=True)
    with no_grad():
        frozen, slope = w * w, grad(lambda x: (x * x * w).sum())(w)
    assert (slope.item(), slope.requires_grad) == (8, False)
    assert (frozen * w).gradient(w)[0].item() == 4
    assert not no_grad()(lambda: w + 1)().requires_grad and (w + 1).requires_grad


def test_a_custom_gradient_holds_under_vmap_and_jit():
    @function(grad_fxn=lambda gradient, call: (gradient * call.src[2], None))
    def scaled(x, k):
        return x + k

    slopes = jit(vmap(grad(scaled)))(Tensor([1.0, 2.0]), Tensor([5.0, 7.0]))
    assert slopes.tolist() == [5, 7]
    assert function(precompile=True)(lambda x: x + 1)(Tensor(1)).item() == 2


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda x: grad(lambda x: x)(x), TypeError, "no axes"),
        (lambda x: grad(Tensor.argmax)(x), TypeError, "must return a float"),
        (lambda x: grad(Tensor.sum, 1)(x), ValueError, "argnums"),
        (lambda x: grad(Tensor.sum, has_aux=True)(x), TypeError, "pair"),
        (lambda x: grad(lambda model: x.sum())(object()), TypeError, "no tensors"),
        (lambda x: jvp(Tensor.sum, (x,), (x[:1],)), ValueError, r"\(1,\).*\(2,\)"),
        (lambda x: jvp(Tensor.sum, (x,), (x, x)), ValueError, "does not match"),
        (lambda x: vmap(Tensor.add)(x, x[:1]), ValueError, r"\[2, 1\]"),
        (lambda x: vmap(Tensor.sum, None)(x), ValueError, "one size"),
        (lambda x: vmap(Tensor.neg, out_axes=None)(x), ValueError, "differs"),
        (lambda x: vmap(Tensor.item)(x), RuntimeError, "cannot be read"),
        (lambda x: vmap(lambda row: x.assign(row))(x), RuntimeError, "cannot write"),
        (lambda x: scan(lambda c, row: (c[:1], row), x, x), TypeError, r"\(2,\).*\(1,\)"),
        (lambda x: scan(lambda c, row: ((c, c), row), x, x), ValueError, "carry"),
        (lambda x: scan(lambda c, row: (c, row), x, x, length=3), ValueError, r"\[2, 3\]"),
        (lambda x: fori_loop(0, x[0], lambda i, c: c, x), TypeError, "integer"),
    ],
)
def test_misuse_raises_and_leaves_no_trace_open(attempt, error, message):
    x = Tensor([1.0, 2.0])
    with pytest.raises(error, match=message):
        attempt(x)
    assert jit(lambda x: x + 1)(x).tolist() == [2, 3]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_operation_under_jit_and_vmap(rng, case):
    examples = [[spec.make(rng, "dense") for spec in case.inputs] for _ in range(2)]
    expected = [[result.numpy() for result in outputs(case.ours(*map(Tensor, arrays)))] for arrays in examples]
    jitted = jit(case.ours)
    if case.name in ("masked_select", "nonzero"):
        with pytest.raises(RuntimeError, match="cannot be read"):
            jitted(*map(Tensor, examples[0]))
        return
    for arrays, results in zip(examples, expected):
        for ours, result in zip(outputs(jitted(*map(Tensor, arrays))), results, strict=True):
            assert_close(ours, result, 1e-4)
    if examples[0]:
        for ours, *results in zip(outputs(vmap(case.ours)(*map(np.stack, zip(*examples)))), *expected, strict=True):
            assert_close(ours, np.stack(results), 1e-4)


@eager_and_jitted
def test_vmap_axes_nesting_and_gradients_per_example(device, rng, wrap):
    a, b = rng.normal(size=(3, 4)).astype(np.float32), rng.normal(size=(4, 5)).astype(np.float32)
    product = vmap(vmap(Tensor.dot, (None, 1)), (0, None), out_axes=-1)
    assert_close(wrap(product)(Tensor(a), Tensor(b)), (a @ b).T)
    each = wrap(vmap(grad(lambda w, row: ((row @ w) ** 2).sum()), (None, 0)))(Tensor(b), Tensor(a))
    assert_close(each, 2 * a[:, :, None] * (a @ b)[:, None], 1e-4)
    assert_close(wrap(grad(lambda w: product(Tensor(a), w).sum()))(Tensor(b)), np.tile(a.sum(0)[:, None], 5))
    picked = wrap(vmap(lambda row, at: (row[at], row.at[at].add(1))))(Tensor(a), Tensor([3, -4, 9]))
    assert_close(picked[0], [a[0, 3], a[1, 0], 0])
    assert_close(picked[1], a + np.array([[0, 0, 0, 1], [1, 0, 0, 0], [0, 0, 0, 0]]))


@eager_and_jitted
def test_each_example_and_trip_draws_its_own_numbers(device, wrap):
    @wrap
    def draw(x):
        return vmap(lambda row: row + scan(lambda c, _: (c, Tensor.rand(2)), None, length=3)[1])(x)

    Tensor.manual_seed(1)
    first, second = draw(Tensor.zeros(4)).numpy(), draw(Tensor.zeros(4)).numpy()
    assert len(np.unique([first, second])) == 48
    Tensor.manual_seed(1)
    assert_close(draw(Tensor.zeros(4)), first, 0)


@eager_and_jitted
@pytest.mark.parametrize("reverse", [False, True])
def test_scan_and_its_derivatives(rng, wrap, reverse):
    arrays = [rng.normal(size=shape) for shape in [(3, 3), (3,), (5, 3)]]

    def exact(w, h, xs):
        ys = np.zeros(5)
        for at in range(5)[:: -1 if reverse else 1]:
            h = np.tanh(h @ w + xs[at])
            ys[at] = h.sum()
        return (h * h).sum() + ys @ np.arange(5)

    def loss(w, h, xs):
        h, ys = scan(lambda h, x: (new := (h @ w + x).tanh(), new.sum()), h, xs, reverse=reverse)
        return (h * h).sum() + (ys * Tensor.arange(5)).sum()

    value, gradients = wrap(value_and_grad(loss, (0, 1, 2)))(*map(Tensor, arrays))
    assert_close(value, exact(*arrays), 1e-10)
    for at, gradient in enumerate(gradients):
        assert_close(gradient, finite_differences(exact, arrays, at), 1e-6)

    def along(t):
        return loss(*(Tensor(array) * t for array in arrays))

    samples = [exact(*(array * t for array in arrays)) for t in (1 - 1e-4, 1, 1 + 1e-4)]
    one = Tensor(np.float64(1))
    assert_close(wrap(lambda t: jvp(grad(along), (t,), (one,))[1])(one), np.diff(samples, 2)[0] / 1e-8, 1e-4)
    stacked = wrap(vmap(loss, (None, 0, None)))(Tensor(arrays[0]), Tensor(arrays[2]), Tensor(arrays[2]))
    assert_close(stacked, [exact(arrays[0], h, arrays[2]) for h in arrays[2]], 1e-10)


def test_a_loop_is_planned_once_and_may_be_empty_or_nested(device):
    GlobalCounters.reset()
    assert fori_loop(0, 300, lambda i, total: total + i * 0.5, 0).item() == 299 * 75
    assert GlobalCounters.plan_count <= 3
    total, rows = scan(lambda total, x: (total + x, x), 7.0, Tensor.zeros(0))
    assert (total.item(), rows.shape, fori_loop(5, 2, lambda i, x: x + 1, 0).item()) == (7, (0,), 0)
    assert fori_loop(0, 5, lambda i, total: fori_loop(0, i, lambda j, total: total + j, total), 0).item() == 10


def test_traced_bounds(device):
    traces = []

    def triangle(n):
        traces.append(None)
        return fori_loop(0, n, lambda i, total: total + i, 0)

    jitted = jit(triangle)
    assert [jitted(Tensor(n)).item() for n in (4, 0, -2, 10)] == [6, 0, 0, 45]
    assert [jitted(Variable("n", 0, 20).bind(n)).item() for n in (3, 0, 20)] == [3, 0, 190]
    assert len(traces) == 2
    assert vmap(triangle)(Tensor([4, 0, 10])).tolist() == [6, 0, 45]
    with pytest.raises(NotImplementedError, match="no gradient"):
        jit(grad(lambda x, n: fori_loop(0, n, lambda i, x: x * x, x)))(Tensor(2.0), Tensor(3))


def test_the_gradient_of_a_lookup_in_a_loop_costs_what_it_touches():
    def traffic(trips):
        table, ids = Tensor.ones(20_000, 8).contiguous().realize(), Tensor.arange(trips) % 3
        GlobalCounters.reset()
        slope = grad(lambda table: scan(lambda total, at: (total + table[at], None), Tensor.zeros(8), ids)[0].sum())(
            table
        )
        assert slope.numpy()[:4, 0].tolist() == [trips / 3] * 3 + [0]
        return GlobalCounters.global_mem

    assert traffic(300) - traffic(30) < 20_000 * 8 * 4


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda x: cond(x > 0, abs, abs, x), TypeError, "no axes"),
        (lambda x: cond(True, abs, Tensor.sum, x), TypeError, r"\(2,\), and the other float32 \(\)"),
        (lambda x: cond(True, abs, lambda y: (y, y), x), TypeError, "one branch gives"),
        (lambda x: cond(True, lambda: x.assign(0), lambda: x), RuntimeError, "outside"),
        (lambda x: while_loop(lambda y: y > 0, abs, x), TypeError, "no axes"),
        (lambda x: while_loop(lambda y: y.any(), Tensor.sum, x), TypeError, "carry"),
        (lambda x: grad(lambda x: while_loop(lambda y: y < 9, Tensor.exp, x))(x[0]), NotImplementedError, "scan"),
        (lambda x: jacobian(Tensor.argmax)(x), TypeError, "real floats"),
    ],
)
def test_misuse_is_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt(Tensor([1.0, 2.0]))


@eager_and_jitted
def test_jacobians_and_hessians(device, rng, wrap):
    w, x = rng.normal(size=(3, 4)).astype(np.float32), rng.normal(size=4).astype(np.float32)
    slopes = 1 - np.tanh(w @ x) ** 2
    by_w, by_x = wrap(jacobian(lambda w, x: (w @ x).tanh(), (0, 1)))(Tensor(w), Tensor(x))
    assert_close(by_x, slopes[:, None] * w)
    assert_close(by_w, np.diag(slopes)[:, :, None] * x)
    shares = np.exp(x) / np.exp(x).sum()
    assert_close(wrap(hessian(Tensor.logsumexp))(Tensor(x)), np.diag(shares) - np.outer(shares, shares))
    assert_close(
        wrap(hessian(lambda x: fori_loop(0, 2, lambda _, y: y * y, x).sum()))(Tensor(x)), np.diag(12 * x**2), 1e-4
    )


def test_a_jacobian_is_nested_as_the_results_and_then_the_arguments():
    def function(p):
        return {"sum": p["a"].sum() * p["b"], "same": p["a"]}, "note"

    found, note = jacobian(function, has_aux=True)({"a": rnp.asarray([1.0, 2.0]), "b": rnp.asarray(3.0)})
    assert note == "note" and isinstance(found["sum"]["a"], rnp.ndarray)
    assert {name: {by: x.tolist() for by, x in row.items()} for name, row in found.items()} == {
        "sum": {"a": [3, 3], "b": 3},
        "same": {"a": [[1, 0], [0, 1]], "b": [0, 0]},
    }
