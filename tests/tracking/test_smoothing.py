import numpy as np

from pointdet.tracking.smoothing import Tracks, smooth
from pointdet.tracking.table import ROW


def test_the_smoother_equals_a_dense_gaussian_process():
    """An integrated Wiener process from an unknown start, by its covariance function."""
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.uniform(0.05, 0.4, 24))
    values, weights = rng.normal(size=(24, 2)) @ (1, 1j), rng.uniform(5, 50, 24)
    rows, process_noise = np.zeros(24, ROW), 0.7
    rows["frame"], rows["track"] = np.arange(24), np.repeat([0, 1], [10, 14])
    fit = smooth(Tracks(rows, times), values, weights, process_noise)
    for part in (slice(0, 10), slice(10, 24)):
        t, start = times[part] - times[part][0], values[part][0]
        low, high = np.minimum.outer(t, t), np.maximum.outer(t, t)
        prior = process_noise * low**2 * (3 * high - low) / 6 + 1e4 + 1e4 * np.outer(t, t)
        solved = np.linalg.solve(prior + np.diag(1 / weights[part]), values[part] - start)
        np.testing.assert_allclose(fit.values[part], start + prior @ solved, atol=1e-5)
