"""Linear algebra, written out and by the library's routines."""


def gaussian_elimination(np):
    a = np.random.rand(400, 401)
    for k in range(400):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        a[k + 1 :, k:] -= np.outer(a[k + 1 :, k] / a[k, k], a[k, k:])
    x = np.zeros(400)
    for k in reversed(range(400)):
        x[k] = (a[k, -1] - a[k, k + 1 : -1] @ x[k + 1 :]) / a[k, k]
    return x


def floyd_warshall(np):
    distance = np.random.randint(1, 1000, (300, 300))
    for k in range(300):
        distance = np.minimum(distance, distance[:, k, None] + distance[k])
    return distance


def conjugate_gradient(np):
    a = np.diag(np.full(700, 2.01)) - np.eye(700, k=1) - np.eye(700, k=-1)
    residual = np.random.rand(700)
    x, direction, size = np.zeros(700), residual.copy(), residual @ residual
    for _ in range(200):
        image = a @ direction
        step = size / (direction @ image)
        x += step * direction
        residual -= step * image
        size, before = residual @ residual, size
        direction = residual + size / before * direction
    return x


def page_rank(np):
    sources, targets = np.random.randint(20000, size=(2, 200000))
    degrees, rank = np.bincount(sources, minlength=20000), np.full(20000, 1 / 20000)
    for _ in range(25):
        rank = 0.15 / 20000 + 0.85 * np.bincount(targets, rank[sources] / degrees[sources], minlength=20000)
    return rank


def band_structure(np):
    bands = []
    for k in np.linspace(-np.pi, np.pi, 300):
        hamiltonian = np.diag(np.cos(np.arange(12) + k)) + np.diag(np.full(11, np.exp(1j * k)), 1)
        bands.append(np.linalg.eigvalsh(hamiltonian + hamiltonian.conj().T))
    return np.array(bands)


def gaussian_process(np):
    x, wanted = np.sort(np.random.rand(600)), np.linspace(0, 1, 300)
    y = np.sin(8 * x) + 0.1 * np.random.randn(600)
    kernel = np.exp(-50 * np.subtract.outer(x, x) ** 2) + 0.01 * np.eye(600)
    across = np.exp(-50 * np.subtract.outer(x, wanted) ** 2)
    lower = np.linalg.cholesky(kernel)
    spread = 1 - (np.linalg.solve(lower, across) ** 2).sum(axis=0)
    return np.r_[across.T @ np.linalg.solve(kernel, y), spread, np.log(np.diag(lower)).sum()]


def principal_components(np):
    data = np.random.randn(3000, 20) @ np.random.randn(20, 120) + np.random.randn(3000, 120)
    scores = (data - data.mean(axis=0)) / data.std(axis=0)
    u, s, vh = np.linalg.svd(scores, full_matrices=False)
    return np.r_[s, np.linalg.norm(scores - u[:, :10] * s[:10] @ vh[:10]), np.linalg.eigh(np.cov(data.T))[0]]


def neural_network(np):
    x = np.random.randn(2048, 64)
    labels = np.argmax(x @ np.random.randn(64, 10), axis=1)
    first, second = 0.1 * np.random.randn(64, 128), 0.1 * np.random.randn(128, 10)
    for step in range(150):
        batch = slice(step % 32 * 64, step % 32 * 64 + 64)
        hidden = np.tanh(x[batch] @ first)
        scores = hidden @ second
        chances = np.exp(scores - scores.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        chances[np.arange(64), labels[batch]] -= 1
        first -= 0.002 * x[batch].T @ (chances @ second.T * (1 - hidden**2))
        second -= 0.002 * hidden.T @ chances
    return second


def logistic_regression(np):
    x = np.c_[np.ones(20000), np.random.randn(20000, 20)]
    y, weights = (x @ np.random.randn(21) + np.random.logistic(size=20000) > 0).astype(float), np.zeros(21)
    for _ in range(10):
        chances = 1 / (1 + np.exp(-x @ weights))
        weights += np.linalg.solve(x.T * (chances * (1 - chances)) @ x, x.T @ (y - chances))
    return weights
