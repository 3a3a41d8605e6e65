"""Fields on grids, and particles."""


def jacobi_small(np):
    a, b = np.random.rand(2, 100, 100)
    for _ in range(300):
        b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.2 * (b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])
    return a


def laplace_until_settled(np):
    u = np.zeros((220, 220))
    u[0] = np.sin(np.linspace(0, np.pi, 220))
    change = 1
    while change > 1.5e-3:
        old = u.copy()
        u[1:-1, 1:-1] = (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2]) / 4
        u[:, 0], u[:, -1] = u[:, 1], u[:, -2]
        change = np.abs(u - old).max()
    return u


def heat_in_a_cube(np):
    u = np.random.rand(60, 60, 60)
    for _ in range(20):
        core = u[1:-1, 1:-1, 1:-1]
        around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        u[1:-1, 1:-1, 1:-1] += 0.1 * (around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * core)
    return u


def electromagnetic_wave(np):
    ex, ey, hz = np.zeros((3, 300, 320))
    for time in range(60):
        ey[0, :] = np.sin(time / 5)
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return hz


def reaction_diffusion(np):
    def laplacian(z):
        return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z

    y, x = np.mgrid[-1:1:200j, -1:1:200j]
    u, v = np.ones((200, 200)), 0.5 * (np.hypot(x, y) < 0.2)
    for _ in range(80):
        reacting = u * v * v
        u += 0.16 * laplacian(u) - reacting + 0.035 * (1 - u)
        v += 0.08 * laplacian(v) + reacting - 0.095 * v
    return v


def lattice_boltzmann(np):
    cx, cy = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1]), np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
    weights = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
    f = 1 + 0.01 * np.random.randn(50, 150, 9)
    x, y = np.meshgrid(range(150), range(50))
    solid = (x - 40) ** 2 + (y - 25) ** 2 < 80
    for _ in range(30):
        for i in range(9):
            f[:, :, i] = np.roll(f[:, :, i], (cy[i], cx[i]), axis=(0, 1))
        bounced = f[solid, :][:, [0, 3, 4, 1, 2, 7, 8, 5, 6]]
        density = np.sum(f, 2)
        ux, uy = np.sum(f * cx, 2) / density, np.sum(f * cy, 2) / density
        balanced = np.zeros(f.shape)
        for i in range(9):
            along = cx[i] * ux + cy[i] * uy
            balanced[:, :, i] = density * weights[i] * (1 + 3 * along + 4.5 * along**2 - 1.5 * (ux**2 + uy**2))
        f += (balanced - f) / 0.8
        f[solid, :] = bounced
    return f


def game_of_life(np):
    cells = (np.random.rand(128, 128) < 0.3).astype(np.uint8)
    for _ in range(300):
        wide = np.pad(cells, 1, mode="wrap")
        around = sum(wide[i : i + 128, j : j + 128] for i in range(3) for j in range(3)) - cells
        cells = ((around == 3) | ((cells == 1) & (around == 2))).astype(np.uint8)
    return cells


def mandelbrot(np):
    c = np.linspace(-2, 0.6, 300) + 1j * np.linspace(-1.2, 1.2, 250)[:, None]
    z, counts = np.zeros_like(c), np.zeros(c.shape, dtype=int)
    for step in range(30):
        is_inside = np.abs(z) < 2
        counts[is_inside] = step
        z[is_inside] = z[is_inside] ** 2 + c[is_inside]
    return counts


def split_step_schrodinger(np):
    x = np.linspace(-20, 20, 1024, endpoint=False)
    k = 2 * np.pi * np.fft.fftfreq(len(x), x[1] - x[0])
    psi = np.exp(-((x + 5) ** 2) + 2j * x)
    for _ in range(400):
        psi = np.fft.ifft(np.exp(-0.0025j * k**2) * np.fft.fft(psi))
        psi *= np.exp(-0.005j * (0.02 * x**2 + np.abs(psi) ** 2))
    return psi


def spectral_vorticity(np):
    ky, kx = np.fft.fftfreq(256, 1 / 256)[:, None], np.fft.rfftfreq(256, 1 / 256)
    squares = kx**2 + ky**2
    squares[0, 0] = 1
    w = np.fft.rfft2(np.random.randn(256, 256)) * np.exp(-squares / 200)
    for _ in range(12):
        u, v, wx, wy = (np.fft.irfft2(1j * part) for part in (ky * w / squares, -kx * w / squares, kx * w, ky * w))
        w = (w - 0.01 * np.fft.rfft2(u * wx + v * wy)) / (1 + 1e-5 * squares)
    return np.fft.irfft2(w)


def gravity(np):
    position, velocity, mass = np.random.randn(250, 3), np.zeros((250, 3)), np.random.rand(250)
    for _ in range(15):
        apart = position[None, :, :] - position[:, None, :]
        weights = (np.sum(apart**2, axis=-1) + 0.01) ** -1.5
        velocity += 0.001 * np.einsum("ijk,ij,j->ik", apart, weights, mass)
        position += 0.001 * velocity
    return position


def lennard_jones(np):
    position = np.indices((4, 4, 4)).reshape(3, -1).T * 1.2 + 0.02 * np.random.randn(64, 3)
    velocity, (first, second) = np.zeros_like(position), np.triu_indices(64, 1)
    for _ in range(120):
        apart = position[first] - position[second]
        apart -= 4.8 * np.round(apart / 4.8)
        inverse = 1 / (apart**2).sum(1)
        pull = (48 * inverse**7 - 24 * inverse**4)[:, None] * apart
        np.add.at(velocity, first, 0.002 * pull)
        np.subtract.at(velocity, second, 0.002 * pull)
        position = (position + 0.002 * velocity) % 4.8
    return velocity
