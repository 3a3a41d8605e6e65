"""Monte Carlo."""


def metropolis(np):
    data = np.random.normal(2, 1.5, 50)

    def log_density(theta):
        return -np.sum((data - theta[0]) ** 2) / (2 * np.exp(2 * theta[1])) - len(data) * theta[1]

    chain, theta = np.zeros((4000, 2)), np.array([0.0, 0.0])
    current = log_density(theta)
    for step in range(len(chain)):
        proposal = theta + 0.3 * np.random.randn(2)
        if np.log(np.random.rand()) < (proposed := log_density(proposal)) - current:
            theta, current = proposal, proposed
        chain[step] = theta
    return chain[1000:].mean(axis=0)


def ising(np):
    spins = np.random.choice([-1, 1], size=(32, 32))
    for _ in range(8000):
        i, j = np.random.randint(32), np.random.randint(32)
        around = spins[(i + 1) % 32, j] + spins[i - 1, j] + spins[i, (j + 1) % 32] + spins[i, j - 1]
        if np.random.random() < np.exp(-0.8 * spins[i, j] * around):
            spins[i, j] *= -1
    return spins


def gillespie(np):
    counts, changes, time = np.array([5000, 50, 0]), np.array([[-1, 1, 0], [0, -1, 1]]), 0.0
    for _ in range(3000):
        rates = np.array([6e-5 * counts[0] * counts[1], 0.1 * counts[1]])
        time += np.random.exponential(1 / rates.sum())
        counts += changes[np.searchsorted(np.cumsum(rates), np.random.rand() * rates.sum())]
    return np.append(counts, time)


def bootstrap(np):
    x = np.random.lognormal(size=300)
    y = x + np.random.randn(300)
    found = []
    for _ in range(400):
        picked = np.random.randint(0, 300, 300)
        found.append([np.median(x[picked]), x[picked].std(ddof=1), np.corrcoef(x[picked], y[picked])[0, 1]])
    return np.percentile(found, [2.5, 97.5], axis=0)


def option_price(np):
    steps = (0.03 - 0.02) / 100 + 0.2 * np.sqrt(1 / 100) * np.random.standard_normal((10000, 100))
    prices = 100 * np.exp(np.cumsum(steps, axis=1))
    payoffs = np.maximum(prices.mean(axis=1) - 100, 0) * (prices.max(axis=1) < 140)
    return np.array([payoffs.mean(), payoffs.std()])


def particle_filter(np):
    particles, estimates = np.random.randn(2000), []
    for time, measured in enumerate(np.random.randn(200) ** 2):
        particles = particles / 2 + 25 * particles / (1 + particles**2) + np.cos(time) + np.random.randn(2000)
        weights = np.exp(-0.5 * (measured - particles**2 / 20) ** 2) + 1e-12
        weights /= weights.sum()
        estimates.append(np.average(particles**2, weights=weights))
        particles = np.random.permutation(np.sort(particles))[np.minimum(np.arange(2000), 1990)] / 8
    return np.array(estimates)


def evolution(np):
    population = np.random.uniform(-5, 5, (80, 10))
    for _ in range(400):
        fitness = (population**2 - 10 * np.cos(2 * np.pi * population)).sum(axis=1)
        parents = population[np.argsort(fitness)[:20]]
        children = np.repeat(parents, 3, axis=0)
        is_mutated = np.random.rand(*children.shape) < 0.2
        children[is_mutated] += np.random.normal(0, 0.3, is_mutated.sum())
        population = np.concatenate([parents, np.clip(children, -5, 5)])
    return np.sort(fitness)
