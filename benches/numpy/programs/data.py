"""Statistics, signals and images."""


def k_means(np):
    points = np.random.randn(5000, 8) + 3 * np.random.randint(3, size=(5000, 8))
    centres = points[:10].copy()
    for _ in range(12):
        labels = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
        centres = np.array([points[labels == k].mean(axis=0) for k in range(10)])
    return centres


def mixture_of_gaussians(np):
    x = np.concatenate([np.random.normal(mean, 1, 2000) for mean in (-3, 0, 4)])
    means, spreads, shares = np.array([-1.0, 0.5, 1]), np.ones(3), np.full(3, 1 / 3)
    for _ in range(60):
        belongs = shares / spreads * np.exp(-0.5 * ((x[:, None] - means) / spreads) ** 2)
        belongs /= belongs.sum(axis=1, keepdims=True)
        totals = belongs.sum(axis=0)
        means, shares = x @ belongs / totals, totals / len(x)
        spreads = np.sqrt((belongs * (x[:, None] - means) ** 2).sum(axis=0) / totals)
    return np.r_[means, spreads, shares]


def nearest_neighbours(np):
    known, labels, votes = np.random.randn(2000, 16), np.random.randint(5, size=2000), []
    for point in np.random.randn(300, 16):
        nearest = np.argsort(np.sqrt(((known - point) ** 2).sum(axis=1)))[:7]
        votes.append(np.bincount(labels[nearest]).argmax())
    return np.array(votes)


def group_statistics(np):
    keys, values = np.random.randint(100, size=200000), np.random.gamma(2, size=200000)
    values[np.random.rand(200000) < 0.01] = np.nan
    rows = []
    for key in np.unique(keys):
        own = values[keys == key]
        rows.append([np.nanmean(own), np.nanstd(own), np.nanpercentile(own, 90), np.isnan(own).sum()])
    return np.r_[np.ravel(rows), np.histogram(values[~np.isnan(values)], bins=50)[0]]


def rolling_trend(np):
    prices = 100 + np.cumsum(np.random.randn(600))
    days, found = np.arange(30), []
    for end in range(30, len(prices)):
        slope, start = np.polyfit(days, prices[end - 30 : end], 1)
        past = prices[:end]
        found.append([slope, np.polyval([slope, start], 30), np.max(np.maximum.accumulate(past) - past), past.var()])
    return np.array(found)


def spectrogram(np):
    time = np.arange(200000) / 8000
    signal = np.convolve(np.sin(400 * time**1.5) + np.random.randn(len(time)), np.hamming(31), mode="same")
    frames = np.lib.stride_tricks.sliding_window_view(signal, 512)[::128] * np.hanning(512)
    power = 10 * np.log10(np.abs(np.fft.rfft(frames)) ** 2 + 1e-9)
    return np.interp(time[::50], time[256:-255:128], power.max(axis=1))


def edge_detection(np):
    image = np.random.rand(600, 800, 3) @ np.array([0.3, 0.59, 0.11])
    for _ in range(3):
        wide = np.pad(image, 1, mode="edge")
        image = sum(wide[i : i + 600, j : j + 800] for i in range(3) for j in range(3)) / 9
    down, across = np.gradient(image)
    strength, angle = np.hypot(down, across), np.degrees(np.arctan2(down, across)) % 180
    return np.histogram(angle[strength > np.percentile(strength, 80)], 18, (0, 180))[0]


def radial_profile(np):
    y, x = np.ogrid[-300:300, -300:300]
    radius = np.sqrt(x**2 + y**2)
    image = np.sinc(radius / 40) ** 2 + 0.01 * np.random.rand(600, 600)
    return np.array([image[(radius >= inner) & (radius < inner + 5)].mean() for inner in range(0, 300, 5)])


def prime_gaps(np):
    is_prime = np.ones(5_000_000, dtype=bool)
    is_prime[:2] = False
    for n in range(2, int(np.sqrt(len(is_prime))) + 1):
        if is_prime[n]:
            is_prime[n * n :: n] = False
    return np.stack(np.unique(np.diff(np.nonzero(is_prime)[0]), return_counts=True))
