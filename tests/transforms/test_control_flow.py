"""`cond` and `while_loop`."""

from rgtensor import (
    GlobalCounters,
    Tensor,
    Variable,
    cond,
    grad,
    jit,
    jvp,
    scan,
    vmap,
    while_loop,
)

from tests.checks import eager_and_jitted


def collatz_steps(n):
    def step(state):
        n, count = state
        return cond((n % 2).eq(0), lambda n: n // 2, lambda n: 3 * n + 1, n), count + 1

    return while_loop(lambda state: state[0] > 1, step, (n, 0))[1]


@eager_and_jitted
def test_a_branch_in_a_loop(device, wrap):
    assert [wrap(collatz_steps)(Tensor(n)).item() for n in (1, 6, 27)] == [0, 8, 111]
    assert wrap(vmap(collatz_steps))(Tensor([1, 6, 27, 7])).tolist() == [0, 8, 111, 16]
    assert wrap(vmap(vmap(collatz_steps)))(Tensor([[1, 1], [3, 4]])).tolist() == [[0, 0], [7, 2]]


@eager_and_jitted
def test_a_loop_whose_condition_is_false_never_runs_its_body(wrap):
    def forever(x):
        return while_loop(lambda _: True, lambda y: y + 1, x)

    assert wrap(lambda x: while_loop(lambda y: y < 0, forever, x))(Tensor(3)).item() == 3
    assert wrap(lambda x: cond(x < 0, forever, Tensor.neg, x))(Tensor(3)).item() == -3


@eager_and_jitted
def test_only_the_branch_that_is_taken_is_computed(wrap):
    big = Tensor.ones(200, 200).contiguous().realize()
    choose = wrap(lambda flag: cond(flag, lambda: (big @ big).sum(), lambda: 0.0))
    slope = wrap(grad(lambda x, flag: cond(flag, lambda: (big * x @ big).sum(), lambda: x * 2)))
    for flag in (False, True, False):
        GlobalCounters.reset()
        assert choose(Tensor([flag])[0]).item() == flag * 200**3
        assert slope(Tensor(1.0), Tensor([flag])[0]).item() == (200**3 if flag else 2)
        assert (GlobalCounters.global_ops > 10**6) == flag


def root_or_square(x, scale):
    return cond(x > 0, lambda x: x.sqrt() * scale, lambda x: x * x, x)


@eager_and_jitted
def test_gradients_pass_through_the_branch_that_is_taken(device, wrap):
    """The other has NaN as its gradient."""
    x, scale = Tensor([4.0, -3.0]), Tensor(2.0)
    assert [[g.item() for g in wrap(grad(root_or_square, (0, 1)))(each, scale)] for each in x] == [[0.5, 2], [-6, 0]]
    assert wrap(vmap(grad(root_or_square), (0, None)))(x, scale).tolist() == [0.5, -6]
    assert wrap(grad(lambda x: vmap(root_or_square, (0, None))(x, scale).sum()))(x).tolist() == [0.5, -6]
    assert wrap(vmap(grad(grad(root_or_square)), (0, None)))(x, scale).tolist() == [-1 / 16, 2]
    assert jvp(lambda x: root_or_square(x, scale), (x[0],), (Tensor(3.0),))[1].item() == 1.5


def test_backward_passes_through_branches_in_a_scan():
    x = Tensor([4.0, -3.0, 1.0], requires_grad=True)
    scan(lambda total, each: (total + root_or_square(each, x[2]), None), 0.0, x)[0].backward()
    assert x.grad.tolist() == [0.25, -6, 3.5]


def test_branches_take_containers_variables_and_random_numbers():
    def pick(flag, n):
        given = {"x": Tensor.arange(6.0)[:n], "k": 2}
        return cond(
            flag, lambda d: [d["x"].sum() * d["k"], Tensor.rand(3)], lambda d: [d["x"].max(), -Tensor.rand(3)], given
        )

    jitted = jit(pick)
    results = [jitted(Tensor(flag), Variable("n", 1, 6).bind(n)) for flag, n in [(True, 3), (False, 5), (True, 6)]]
    assert [total.item() for total, _ in results] == [6, 4, 30]
    assert [bool((draws > 0).all()) for _, draws in results] == [True, False, True]
    assert results[0][1].tolist() != results[2][1].tolist()


def test_a_while_loop_writes_its_carry_in_place():
    GlobalCounters.reset()
    table, _ = while_loop(lambda s: s[1] < 500, lambda s: (s[0].at[s[1]].set(1.0), s[1] + 1), (Tensor.zeros(10**5), 0))
    assert table.sum().item() == 500
    assert GlobalCounters.global_mem < 10**7
