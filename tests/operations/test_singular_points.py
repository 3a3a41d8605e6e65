"""Gradients at zeros, ties, infinities and singular matrices. Each expected value is worked out from the definition."""

import math

import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor import Tensor, grad, jvp

from tests.checks import assert_close

INF = math.inf


def slope(function, x, dtype="float32"):
    x = Tensor(x, dtype=dtype, requires_grad=True)
    return function(x).real.sum().gradient(x)[0].numpy()


def cofactors(a):
    size = len(a)
    minors = [[np.linalg.det(np.delete(np.delete(a, i, 0), j, 1)) for j in range(size)] for i in range(size)]
    return np.array(minors) * (-1.0) ** np.add.outer(range(size), range(size))


@pytest.mark.parametrize(
    "matrix",
    [
        [[0]],
        [[0, 0], [0, 0]],
        [[0, 3], [0, 5]],
        np.arange(9).reshape(3, 3),
        np.ones((3, 3)),
        np.eye(5, k=1),
        np.eye(4, k=-1)[[2, 0, 3, 1]],
        np.diag([2, 3, 0, 0.5, 4, 1, 1]),
        np.eye(40) * (np.arange(40) != 17) + np.eye(40, k=3),
    ],
    ids=lambda matrix: str(len(matrix)),
)
def test_a_singular_matrix_has_cofactors(device, matrix):
    matrix = np.float32(matrix)
    assert_close(slope(Tensor.det, matrix), cofactors(np.float64(matrix)))


def test_cofactors_of_batches_complex_matrices_and_vanishing_determinants():
    z = np.array([[1 + 2j, 2 + 4j, 1], [3j, 6j, 2], [1, 2, 5j]])
    assert_close(slope(Tensor.det, np.stack([z, z.T]), "complex128"), np.stack([cofactors(z), cofactors(z.T)]).conj())
    np.testing.assert_allclose(slope(Tensor.det, np.float32([[1e-30, 0], [0, 2e-30]])), [[2e-30, 0], [0, 1e-30]], 1e-5)


@pytest.mark.parametrize("shape", [(3, 3), (4, 2), (2, 4)])
def test_the_pseudo_inverse_at_equal_singular_values(rng, shape):
    u, _, vh = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    a, weights, step = 2 * u @ vh, rng.normal(size=shape[::-1]), rng.normal(size=shape)
    ours = np.asarray(grad(lambda a: (rnp.linalg.pinv(a) * weights).sum())(rnp.asarray(a)))
    change = (np.linalg.pinv(a + 1e-6 * step) - np.linalg.pinv(a - 1e-6 * step)) / 2e-6
    assert (ours * step).sum() == pytest.approx((change * weights).sum(), rel=1e-6)


def test_equal_singular_values_and_eigenvalues_give_the_limit_or_nan(rng):
    turn, weights = np.linalg.qr(rng.normal(size=(3, 3)))[0], rng.normal(size=(3, 3))

    def polar(a):
        u, _, vh = a.svd()
        return u @ vh * Tensor(weights)

    assert_close(slope(polar, 2 * turn, "float64"), (weights - turn @ weights.T @ turn) / 4, 1e-9)
    assert_close(slope(lambda a: a.svd()[1], 2 * turn, "float64"), turn, 1e-9)
    assert_close(slope(lambda a: a.eigh()[0], np.eye(3)), np.eye(3))
    # The last vector is no part of the tie.
    lone = slope(lambda a: a.eigh()[0].sum() + a.eigh()[1][0, 2] * a.eigh()[1][2, 2], np.diag([1.0, 1, 3]))
    assert_close(lone, [[1, 0, 0.25], [0, 1, 0], [0.25, 0, 1]])

    def rebuilt(values, vectors, inverse):
        return (vectors * values @ inverse)[0, 1]

    # Zeros here would be wrong.
    for function in [
        lambda a: rebuilt(a.svd()[1], a.svd()[0], a.svd()[2]),
        lambda a: rebuilt(*a.eigh(), a.eigh()[1].T),
        lambda a: rebuilt((a.eigh()[0] / 2).log(), a.eigh()[1], a.eigh()[1].T),
        lambda a: rebuilt(*a.eig(), a.eig()[1].inverse()),
    ]:
        assert np.isnan(slope(function, 2 * np.eye(2))).any()


@pytest.mark.parametrize(
    "factors", [[0, 2, 3], [0, 0, 3], [INF, 2, -3], [1e-30, 1e-30, 2], [1e30, 1e30, 0.5], [1e-20, 1, 1e20, 1e20], [5]]
)
def test_each_factor_gets_the_product_of_the_others(device, factors):
    expected = np.float32([math.prod(factors[:at] + factors[at + 1 :]) for at in range(len(factors))])
    np.testing.assert_allclose(slope(Tensor.prod, factors), expected, 1e-5)
    np.testing.assert_allclose(slope(lambda x: x.cumprod(0)[-1], factors), expected, 1e-5)


def test_products_have_second_derivatives_and_tangents_at_zeros():
    x = Tensor([0.0, 0.0, 3.0])
    for product in (Tensor.prod, lambda x: x.cumprod(0)[2]):
        assert grad(lambda x, product=product: grad(product)(x)[0])(x).tolist() == [0, 3, 0]
        assert jvp(product, (Tensor([0.0, 2.0, 3.0]),), (Tensor.ones(3),))[1].item() == 6


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: rnp.arctan2(x[0], x[1]).tensor, [0, 0], [0, 0]),
        (lambda x: rnp.arctan2(x[0], x[1]).tensor, [1e30, 1e30], [5e-31, -5e-31]),
        (lambda x: rnp.hypot(x[0], x[1]).tensor, [-INF, 3], [-1, 0]),
        (lambda x: rnp.cbrt(x).tensor, [0, -8, INF], [INF, 1 / 12, 0]),
        (Tensor.asinh, [-1e30, INF, 0], [1e-30, 0, 1]),
        (Tensor.acosh, [1e30, 1], [1e-30, INF]),
        *(
            (getattr(Tensor, name), [-INF, -3e38, 3e38, INF], [0, 0, 1, 1])
            for name in ["silu", "gelu", "mish", "hardswish"]
        ),
        (lambda x: x.cross_entropy([0.5, 0.0, 0.5]), [0, -INF, 0], [0, 0, 0]),
        (lambda x: x.reshape(1, 1, 2).max_pool2d((2,), padding=1), [-INF, -INF], [1, 1]),
        (lambda x: Tensor([9.0]).scatter_reduce(0, [0, 0], x, "amax", False), [-INF, -INF], [0.5, 0.5]),
        (lambda x: Tensor([2.0]).scatter_reduce(0, [0, 0], x, "prod"), [-INF, 3], [6, -INF]),
    ],
)
def test_limits(device, function, x, expected):
    np.testing.assert_allclose(slope(function, x), expected, 1e-5)


def test_many_halves_share_a_tie():
    assert slope(Tensor.max, np.ones(2**17), "float16")[0] == 2.0**-17


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (lambda a, b: a**b, (0, 3), (0, 0)),
        (lambda a, b: a**b, (0, 0), (0, 0)),
        (lambda a, b: a**b, (0, 1), (1, 0)),
        (lambda a: a**0, (0,), (0,)),
        (lambda a: a**5, (-2,), (80,)),
        (abs, (0,), (0,)),
        (Tensor.relu, (0,), (0,)),
        (Tensor.elu, (1000,), (1,)),
        (Tensor.softplus, (1000,), (1,)),
        (Tensor.sigmoid, (-1000,), (0,)),
        (Tensor.asinh, (0,), (1,)),
        (Tensor.maximum, (1, 1), (0.5, 0.5)),
        (Tensor.logaddexp, (-np.inf, -np.inf), (0.5, 0.5)),
        (lambda a, b: a.stack(b).prod(), (0, 3), (3, 0)),
        (lambda a, b: a.stack(b).std(), (2, 2), (0, 0)),
        (lambda a, b: a.stack(b).cross_entropy(Tensor(1)), (-np.inf, 0), (0, 0)),
    ],
)
def test_gradients_at_singular_points(device, function, at, expected):
    inputs = [Tensor(float(value)).clone() for value in at]
    assert [gradient.item() for gradient in function(*inputs).gradient(*inputs)] == list(expected)
