"""Loops in Python over elements, rows and small states."""


def sequence_alignment(np):
    first, second = np.random.randint(4, size=(2, 200))
    table = np.zeros((201, 201), dtype=int)
    table[0], table[:, 0] = -np.arange(201), -np.arange(201)
    for i in range(1, 201):
        for j in range(1, 201):
            match = 1 if first[i - 1] == second[j - 1] else -1
            table[i, j] = max(table[i - 1, j - 1] + match, table[i - 1, j] - 1, table[i, j - 1] - 1)
    return table


def knapsack(np):
    weights, values = np.random.randint(1, 60, 1500), np.random.rand(1500)
    best = np.zeros(5001)
    for weight, value in zip(weights, values):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    return best


def lorenz_rk4(np):
    def slope(state):
        x, y, z = state
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    path, dt = np.empty((3000, 3)), 0.002
    path[0] = 1, 1, 1
    for step in range(1, len(path)):
        y = path[step - 1]
        k1 = slope(y)
        k2 = slope(y + dt / 2 * k1)
        k3 = slope(y + dt / 2 * k2)
        path[step] = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + dt * k3))
    return path


def orbit_with_spin(np):
    position, velocity, moments = np.array([1.0, 0, 0]), np.array([0, 1.1, 0.1]), []
    for _ in range(1500):
        velocity -= 0.01 * position / np.linalg.norm(position) ** 3
        position += 0.01 * velocity
        moments.append(np.dot(np.cross(position, velocity), [0, 0, 1]) + np.arctan2(position[1], position[0]))
    return np.array(moments)


def tridiagonal_solver(np):
    size = 20000
    lower, middle, upper, x = np.random.rand(4, size)
    middle += 2
    for i in range(1, size):
        factor = lower[i] / middle[i - 1]
        middle[i] -= factor * upper[i - 1]
        x[i] -= factor * x[i - 1]
    x[-1] /= middle[-1]
    for i in range(size - 2, -1, -1):
        x[i] = (x[i] - upper[i] * x[i + 1]) / middle[i]
    return x


def cholesky_by_rows(np):
    a = np.random.rand(150, 150)
    a = a @ a.T + 150 * np.eye(150)
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return np.tril(a)


def gram_schmidt(np):
    a = np.random.rand(200, 100)
    q, r = np.zeros_like(a), np.zeros((100, 100))
    for k in range(100):
        r[k, k] = np.linalg.norm(a[:, k])
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, 100):
            r[k, j] = q[:, k] @ a[:, j]
            a[:, j] -= r[k, j] * q[:, k]
    return r


def kalman_filter(np):
    step, seen = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)
    state, spread, path = np.zeros(4), np.eye(4), []
    for measured in np.cumsum(np.random.randn(1500, 2), axis=0):
        state, spread = step @ state, step @ spread @ step.T + 0.01 * np.eye(4)
        gain = spread @ seen.T @ np.linalg.inv(seen @ spread @ seen.T + np.diag([0.5, 0.5]))
        state, spread = state + gain @ (measured - seen @ state), (np.eye(4) - gain @ seen) @ spread
        path.append(state)
    return np.vstack(path)


def viterbi(np):
    moves, emits = np.log(np.random.dirichlet(np.ones(12), 12)), np.log(np.random.dirichlet(np.ones(6), 12))
    scores, back = np.zeros(12), np.zeros((3000, 12), dtype=int)
    for time, symbol in enumerate(np.random.randint(6, size=3000)):
        candidates = scores[:, None] + moves
        back[time], scores = candidates.argmax(axis=0), candidates.max(axis=0) + emits[:, symbol]
    path = [np.argmax(scores)]
    for row in back[:0:-1]:
        path.append(row[path[-1]])
    return np.array(path)


def shortest_paths(np):
    lengths = np.where(np.random.rand(600, 600) < 0.05, np.random.rand(600, 600), np.inf)
    totals = []
    for start in range(4):
        distance, is_done = np.full(600, np.inf), np.zeros(600, dtype=bool)
        distance[start] = 0
        while not is_done.all():
            nearest = np.argmin(np.where(is_done, np.inf, distance))
            is_done[nearest] = True
            is_better = distance[nearest] + lengths[nearest] < distance
            distance[is_better] = distance[nearest] + lengths[nearest, is_better]
        totals.append(distance)
    return np.stack(totals)


def sparse_rows(np):
    starts = np.concatenate([[0], np.cumsum(np.random.randint(1, 40, 10000))])
    columns, values, x = np.random.randint(10000, size=starts[-1]), np.random.rand(starts[-1]), np.random.rand(10000)
    y = np.empty(10000)
    for row in range(10000):
        y[row] = values[starts[row] : starts[row + 1]] @ x[columns[starts[row] : starts[row + 1]]]
    return y


def finite_elements(np):
    points = np.random.rand(400, 2)
    stiffness = np.zeros((400, 400))
    for corners in np.array([np.random.permutation(400)[:3] for _ in range(800)]):
        frame = np.column_stack([np.ones(3), points[corners]])
        slopes = np.linalg.solve(frame, np.identity(3))[1:]
        stiffness[np.ix_(corners, corners)] += abs(np.linalg.det(frame)) / 2 * slopes.T @ slopes
    return stiffness
