"""Flat kernels whose order is not the one that the model states."""

import numpy as np
import pytest

from pointdet.errors import WeightsError
from pointdet.model import build_model, read_config
from pointdet.weights import read_weights
from pointdet.weights.sparse_layout import LAYOUT_CODES, LAYOUT_KEY, detect_sparse_layout, to_taps
from tests.model.samples import layer
from tests.support.networks import VOXELS, seeded_weights, small_config
from tests.weights.test_sparse_layout import ORDERS, each_layout, stored


def config(layout, width=32):
    layers = layer("down", weights="a", channels=16), layer("down", weights="b", channels=width)
    return small_config(VOXELS, *layers, sparse_layout=layout)


def as_trained(c_in, c_out, related_inputs=True):
    """Noise, with a part that taps share and, if asked, one that input channels share."""
    normal = np.random.default_rng(c_out).standard_normal
    weights = normal((3, 3, 3, c_in, c_out)) + normal((c_in, c_out))
    if related_inputs:
        weights += normal((3, 3, 3, 1, c_out)) * normal((c_in, 1))
    return weights.astype(np.float32)


def flat(layout, width=32, **options):
    kernels = {"a.0.weight": as_trained(4, 16, **options)}
    kernels["b.0.weight"] = as_trained(16, width, **options)
    return seeded_weights(config(layout, width)) | {
        name: stored(kernel, layout).ravel() for name, kernel in kernels.items()
    }


def kernels(model):
    return np.concatenate([w.ravel() for node in model.graph.nodes for w in node.weights.values()])


@each_layout
@pytest.mark.parametrize("stated", ORDERS)
def test_trained_kernels_are_read_in_their_own_order(layout, stated):
    expected = kernels(build_model(config("spconv1"), flat("spconv1")))
    np.testing.assert_array_equal(kernels(build_model(config(stated), flat(layout))), expected)


def test_an_order_that_is_wrong_with_no_clear_alternative_is_refused():
    tensors = flat("spconv1", 16, related_inputs=False)
    assert build_model(config("spconv1", 16), tensors).config.sparse_layout == "spconv1"
    with pytest.raises(WeightsError, match=r"spconv1 or spconv2\.1-native, not spconv2\."):
        build_model(config("spconv2", 16), tensors)


@each_layout
def test_untrained_kernels_and_recorded_layouts_are_taken_as_stated(layout):
    untrained = build_model(config(layout), seeded_weights(config(layout)))
    assert untrained.config.sparse_layout == layout
    tensors = flat("spconv2") | {LAYOUT_KEY: np.float32([LAYOUT_CODES[layout]])}
    first = next(
        n for n in build_model(config(layout), tensors).graph.nodes if "weight" in n.weights
    )
    expected = to_taps(tensors["a.0.weight"], layout, (3, 3, 3), 4, 16)
    np.testing.assert_array_equal(first.weights["weight"].ravel(), expected.ravel())


@each_layout
def test_2d_kernels_show_their_layout_and_are_refused_in_another(layout):
    weights = as_trained(16, 32)[:1]
    planar = stored(weights, layout).squeeze(ORDERS[layout].index("z"))
    dense = {"head.weight": np.zeros((3, 3, 3, 3)), "neck.weight": np.zeros((64, 32, 3, 3))}
    assert detect_sparse_layout({"0.weight": planar, **dense}) == layout
    assert detect_sparse_layout(dense) is None
    taps = to_taps(planar, layout, (1, 3, 3), 16, 32)
    np.testing.assert_array_equal(taps, weights.reshape(9, 16, 32))
    for other in ORDERS.keys() - {layout}:
        with pytest.raises(WeightsError, match=f"in the {other} layout"):
            to_taps(planar, other, (1, 3, 3), 16, 32)


@each_layout
def test_a_real_checkpoint_written_flat_in_each_order(layout, shared):
    tensors = read_weights(shared / "weights/second_kitti.pth")
    written = {
        name: (np.einsum(f"ozyxi->{ORDERS[layout]}", t) if t.ndim == 5 else t).ravel()
        for name, t in tensors.items()
    }
    second = read_config("second_kitti")
    expected = kernels(build_model(second, tensors))
    np.testing.assert_array_equal(kernels(build_model(second, written)), expected)
