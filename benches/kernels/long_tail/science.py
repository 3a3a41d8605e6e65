"""From simulations, statistics and graph algorithms, mostly in float64."""

import torch

from .workload import Workload, indices, normal, uniform


def doubles(*shape):
    return normal(*shape).of("float64")


def positive(*shape):
    return uniform(0.5, 2, *shape).of("float64")


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def gravity(places, masses):
    apart = places[None] - places[:, None]
    return (apart * (masses * ((apart * apart).sum(-1) + 1e-3) ** -1.5)[..., None]).sum(1)


def call_price(spot, strike, years):
    spread = 0.3 * years.sqrt()
    above = ((spot / strike).log() + 0.065 * years) / spread
    chances = [0.5 + 0.5 * (x * 0.5**0.5).erf() for x in (above, above - spread)]
    return spot * chances[0] - strike * (-0.02 * years).exp() * chances[1]


def haversine(latitude, longitude):
    rise, run = latitude[:, None] - latitude, longitude[:, None] - longitude
    return ((rise / 2).sin() ** 2 + latitude.cos()[:, None] * latitude.cos() * (run / 2).sin() ** 2).sqrt().asin()


def life(cells):
    around = sum(cells.roll((down, right), (0, 1)) for down in (-1, 0, 1) for right in (-1, 0, 1)) - cells
    return (around == 3) | ((around == 2) & (cells == 1))


def covariance(x):
    centred = x - x.mean(0)
    return centred.T @ centred / len(x)


def median(x):
    from rgtensor import numpy as rnp

    return rnp.median(rnp.asarray(x), -1).tensor


ALL = {
    "matmul, float64": Workload([doubles(600, 700), doubles(700, 500)], lambda a, b: a @ b),
    "matmul, int64": Workload([indices(100, 200, 300), indices(100, 300, 200)], lambda a, b: a @ b),
    "many 3x3 products": Workload([doubles(100_000, 3, 3)] * 2, lambda a, b: a @ b),
    "many 16x16 products": Workload([normal(4000, 16, 16)] * 2, lambda a, b: a @ b),
    "transposed matrix times vector": Workload([doubles(3000, 2000), doubles(3000)], lambda a, x: a.T @ x),
    "covariance": Workload([doubles(20_000, 64)], covariance),
    "dot product": Workload([doubles(2_000_000)] * 2, lambda a, b: a @ b),
    "five-point stencil": Workload([doubles(1500, 1500)], laplacian),
    "N bodies": Workload([doubles(700, 3), positive(700)], gravity),
    "Black-Scholes": Workload([positive(500_000)] * 3, call_price),
    "haversine": Workload([uniform(-0.7, 0.7, 800).of("float64")] * 2, haversine),
    "Gaussian kernel": Workload([doubles(1200, 1), doubles(1200)], lambda a, b: (-0.5 * (a - b) ** 2).exp()),
    "exp, float64": Workload([doubles(1_000_000)], lambda x: x.exp()),
    "log, float64": Workload([positive(1_000_000)], lambda x: x.log()),
    "tanh, float64": Workload([doubles(1_000_000)], lambda x: x.tanh()),
    "power of arrays": Workload([uniform(0.1, 9, 2_000_000), normal(2_000_000)], lambda x, y: x**y),
    "log-sum-exp of columns": Workload([doubles(2000, 500)], lambda x: x.logsumexp(0)),
    "variance of columns": Workload([normal(50_000, 100)], lambda x: x.var(0)),
    "running sum of columns": Workload([doubles(2000, 1000)], lambda x: x.cumsum(0)),
    "median": Workload([doubles(1_000_001)], median, torch.median),
    "medians of rows": Workload([normal(2000, 501)], median, lambda x: x.median(-1).values),
    "argsort, float64": Workload([doubles(500_000)], lambda x: x.argsort()),
    "sort rows": Workload([normal(256, 4096)], lambda x: x.sort()[0]),
    "histogram": Workload(
        [indices(1000, 2_000_000), doubles(1000)],
        lambda at, counts: counts.at[at].add(1),
        lambda at, counts: counts + torch.bincount(at, minlength=1000),
    ),
    "messages along edges": Workload(
        [normal(20_000, 64), indices(20_000, 100_000), indices(20_000, 100_000)],
        lambda x, sources, targets: x.at[targets].add(x[sources]),
        lambda x, sources, targets: x.index_add(0, targets, x.index_select(0, sources)),
    ),
    "gather along rows": Workload([normal(2000, 1000), indices(1000, 2000, 500)], lambda x, at: x.gather(1, at)),
    "transpose, float64": Workload([doubles(1500, 1700)], lambda x: x.T.contiguous()),
    "Game of Life, uint8": Workload([indices(2, 1500, 1500).of("uint8")], life),
    "integer hash": Workload([indices(1 << 40, 1_000_000)], lambda x: ((x ^ (x >> 13)) * 40_503) % 1_000_003),
    "count in range": Workload([normal(4_000_000)], lambda x: ((x > -1) & (x < 1)).sum()),
    "lower triangle": Workload([doubles(1500, 1500)], lambda x: x.tril()),
}
