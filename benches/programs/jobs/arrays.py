"""NumPy: expressions whose temporaries range from a few KiB to 16 MiB."""

import numpy as np

rng = np.random.default_rng(1)

for side, steps in [(32, 8_000), (200, 1_000), (700, 60), (1_400, 12)]:
    grid = rng.random((side, side))
    for _ in range(steps):
        around = np.roll(grid, 1, axis=0) + np.roll(grid, -1, axis=1)
        grid = np.where(around > 1, 0.6 * grid + 0.1 * around, grid + 0.05)
    print(f"{grid.mean():.6f}")

for _ in range(40):
    keys = rng.integers(0, 50_000, rng.integers(10_000, 400_000))
    values, counts = np.unique(np.concatenate([keys, keys[keys % 3 == 0]]), return_counts=True)
    print(np.cumsum(values * counts)[-1])
