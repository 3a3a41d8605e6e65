"""How the examples choose a token."""

import chat
import numpy as np
import pytest


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [(1, 0, 1, [1, 4, 2, 3]), (0.5, 3, 1, [0, 16, 4, 9]), (1, 9, 0.65, [0, 4, 0, 3]), (0, 0, 1, [0, 1, 0, 0])],
)
def test_sampling(rng, temperature, top_k, top_p, weights):
    draws = [chat.sample(np.log(np.float32([1, 4, 2, 3])), temperature, top_k, top_p, rng) for _ in range(4000)]
    np.testing.assert_allclose(np.bincount(draws, minlength=4) / 4000, np.divide(weights, sum(weights)), atol=0.03)
