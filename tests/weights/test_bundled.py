from importlib.resources import files

import numpy as np

from pointdet.weights import read_weights
from pointdet.weights.sparse_layout import LAYOUT_KEY, detect_sparse_layout

BUNDLED = files("pointdet") / "configs" / "second_kitti.wts.gz"


def test_bundled_weights_are_whole():
    tensors = read_weights(BUNDLED)
    assert detect_sparse_layout(tensors) == "spconv2"
    del tensors[LAYOUT_KEY]
    assert sum(np.isfinite(tensor).sum() for tensor in tensors.values()) == 5_332_488


def test_bundled_weights_equal_their_checkpoint(shared):
    bundled = read_weights(BUNDLED)
    for name, tensor in read_weights(shared / "weights" / "second_kitti.pth").items():
        assert np.array_equal(bundled[name], tensor.ravel())
