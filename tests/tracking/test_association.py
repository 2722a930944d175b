import numba
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from pointdet.tracking.association import _BID_STEP, _assign
from pointdet.tracking.table import compiled


@pytest.mark.parametrize("seed", range(20))
def test_the_auction_gains_as_much_as_the_hungarian_method(seed):
    rng = np.random.default_rng(seed)
    gains = rng.uniform(-5, 8, rng.integers(1, 12, 2)).clip(0)
    boxes, tracks = np.nonzero(gains)
    starts = np.searchsorted(boxes, np.arange(len(gains) + 1))
    matches = _assign(starts, tracks, gains[boxes, tracks], gains.shape[1])
    matched = np.flatnonzero(matches >= 0)
    assert len(set(matches[matched])) == len(matched)
    best = gains[linear_sum_assignment(gains, maximize=True)].sum()
    assert gains[matched, matches[matched]].sum() >= best - _BID_STEP * len(gains)


def test_code_is_compiled_though_there_is_nowhere_to_keep_it(monkeypatch):
    def add(a, b):
        return a + b

    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(add, cache=True)
    assert compiled(add)(1, 2) == 3
