"""Dynamic voxels and their encoder, against a plain loop over voxels."""

import numpy as np
import pytest

from pointdet.errors import ConfigError, PrecisionError
from tests.model.samples import DYNAMIC_VOXELS, layer, shapes_only
from tests.support.kernel_runner import assert_kernels_equal_reference, run_kernels, run_reference
from tests.support.networks import RANGE, VOXELS, cloud, small_model

SIZE = np.array(DYNAMIC_VOXELS["voxel_size"])
CASES = {
    "one layer": (False, {"channels": [6], "norm": False}),
    "two layers": (False, {"channels": [12, 70], "features": ["extras", "from_mean", "distance"]}),
    "pillars": (True, {"channels": [8, 8], "features": ["from_center", "xyz", "extras"]}),
}


def model_of(case, **voxels):
    pillars, fields = CASES[case]
    return small_model(
        DYNAMIC_VOXELS | {"pillars": pillars} | voxels,
        layer("dynamic_encoder", name="e", **fields),
        outputs=["e", "voxels", "coords", "point_voxel", "voxel_num", "dropped_point_num"],
    )


def plain(points, tensors, pillars, channels, features=None, norm=True):
    cells = np.floor((points[:, :3] - np.float32(RANGE[:3])) / np.float32(SIZE)).astype(int)
    cells[:, 2] *= not pillars
    inside = ((cells >= 0) & (cells < [24, 16, 6])).all(1)
    for cell in np.unique(cells[inside, ::-1], axis=0)[:, ::-1]:
        own = points[(cells == cell).all(1)].astype(float)
        xyz = own[:, :3]
        parts = {
            "xyz": xyz,
            "extras": own[:, 3:],
            "from_mean": xyz - xyz.mean(0),
            "from_center": xyz - (cell + 0.5) * SIZE - RANGE[:3],
            "distance": np.linalg.norm(xyz, axis=1, keepdims=True),
        }
        values = np.hstack([parts[name] for name in features or list(parts)[:4]])
        for index in range(len(channels)):
            own_weights = {k.removeprefix(f"e.{index}."): v for k, v in tensors.items()}
            values = values @ own_weights["linear.weight"].reshape(-1, values.shape[1]).T
            if norm:
                deviation = np.sqrt(own_weights["norm.running_var"] + 1e-3)
                values = (values - own_weights["norm.running_mean"]) / deviation
                values = values * own_weights["norm.weight"]
            values = np.maximum(values + own_weights["norm.bias" if norm else "linear.bias"], 0)
            largest = values.max(0)
            values = np.hstack([values, np.broadcast_to(largest, values.shape)])
        yield own.mean(0), largest


@pytest.mark.parametrize("case", CASES)
def test_every_point_of_a_voxel_counts(case):
    model, (pillars, fields) = model_of(case), CASES[case]
    crowd = np.random.default_rng(0).uniform([2.01, 0.01, 0.01, 0], [2.39, 0.49, 0.49, 1], (300, 4))
    points = np.vstack([cloud(count=150), crowd]).astype(np.float32)
    means, features = zip(*plain(points, model.tensors, pillars, **fields), strict=True)
    found = assert_kernels_equal_reference(
        model, np.vstack([points, [1, 1, 1, np.nan]], dtype="f4")
    )
    assert found["dropped_point_num"] == 1
    np.testing.assert_allclose(found["voxels"], means, atol=1e-5)
    np.testing.assert_allclose(found["e"], features, atol=2e-5)


@pytest.mark.parametrize("case", CASES)
def test_narrow_voxels_pool_their_points_without_grouping_them(case):
    model = model_of(case, voxel_size=[0.1, 0.125, 0.5])
    crowd = np.random.default_rng(0).uniform([2.01, 0.01, 0.01, 0], [2.2, 0.2, 0.4, 1], (90, 4))
    found = assert_kernels_equal_reference(model, np.vstack([cloud(count=90), crowd], dtype="f4"))
    assert (found["point_voxel"] < 0).any() and np.bincount(found["point_voxel"] + 1)[1:].max() > 9


def test_fp16_and_means_that_do_not_depend_on_the_order_of_the_points():
    model, points = model_of("pillars"), cloud(count=120)
    assert_kernels_equal_reference(model, points, "fp16")
    forwards, backwards = (run_kernels(model, p.copy()) for p in (points, points[::-1]))
    assert forwards["voxels"].tobytes() == backwards["voxels"].tobytes()


@pytest.mark.parametrize("voxels", [VOXELS, DYNAMIC_VOXELS])
def test_a_crop_keeps_the_points_strictly_inside(voxels):
    model = small_model(voxels | {"crop": [1.1, -4, -1, 5, 4, 1.3]}, outputs=["voxels"])
    points = np.float32(
        [[1.1, 0, 0, 1], [2, -4, 0, 2], [3, 0, 1.3, 3], [4, 0, 1.2, 4], [6, 0, 0, 5]]
    )
    np.testing.assert_allclose(assert_kernels_equal_reference(model, points)["voxels"], points[3:4])


def test_an_empty_frame_and_one_past_the_capacity():
    assert assert_kernels_equal_reference(model_of("two layers"), cloud()[:0])["e"].shape == (0, 70)
    model, points = model_of("one layer", max_voxel_num=8), cloud(count=100)
    found, expected = run_kernels(model, points), run_reference(model, points)
    assert found["voxel_num"] == expected["voxel_num"] > 8
    np.testing.assert_allclose(found["e"][:8], expected["e"][:8], atol=1e-4)


@pytest.mark.parametrize("run", [run_reference, run_kernels])
def test_a_value_too_large_to_sum_is_refused(run):
    with pytest.raises(PrecisionError, match="'voxels'"):
        run(model_of("one layer"), np.float32([[1, 1, 1, 2e5]]))


def test_the_encoder_needs_dynamic_voxels():
    with pytest.raises(ConfigError, match="is not from dynamic_voxels"):
        shapes_only(VOXELS, layer("dynamic_encoder", channels=[8]))
