from dataclasses import replace

import numpy as np
import pytest

from pointdet.errors import InputError
from pointdet.recordings import Frame
from tests.recordings.samples import (
    KITTI,
    NUSCENES,
    XYZI,
    MarkerDetector,
    fed,
    marked,
    street,
)

RAISED = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0.1]]


def with_intensity(scale):
    points = street()
    points[:, 3] = np.random.default_rng(0).uniform(0, scale, len(points))
    return points


def model_cloud(frames, info=KITTI, index=0, **options):
    return fed(frames, info, **options)[1][index]


@pytest.mark.parametrize("scale", [1, 255, 4095, 65535])
@pytest.mark.parametrize("info", [KITTI, NUSCENES])
def test_the_scale_is_settled_and_reported(scale, info):
    setup, [cloud] = fed([with_intensity(scale)], info)
    assert f"from 0 to {scale}." in setup.notes[0]
    expected = with_intensity(info.intensity_max)[:, 3]
    np.testing.assert_allclose(cloud[:, 3], expected, rtol=1e-6)


def test_a_dark_frame_keeps_the_recordings_scale():
    frames = [with_intensity(4095)] * 3 + [with_intensity(200).round()]
    assert model_cloud(frames, index=3)[:, 3].max() == pytest.approx(200 / 4095)


@pytest.mark.parametrize(("first", "later"), [(1, 255), (255, 1)])
def test_a_frame_on_another_scale_fails_unless_the_scale_is_stated(first, later):
    frames = [with_intensity(first)] * 3 + [with_intensity(later)]
    errors = [frame.error for frame, _ in MarkerDetector().stream(frames)]
    assert errors[:3] == [None] * 3
    assert "full_scale" in errors[3]
    stated = {"intensity": {"full_scale": first}}
    assert not any(frame.error for frame, _ in MarkerDetector().stream(frames, sensor=stated))


def test_a_few_very_bright_returns_are_clipped():
    points = with_intensity(1)
    points[::100, 3] = 70_000
    np.testing.assert_array_equal(model_cloud([points])[:, 3], np.minimum(points[:, 3], 1))


def test_a_field_or_a_constant_can_be_chosen():
    frame = Frame("a", np.float32([[5, 0, 0, 900, 51]]), (*XYZI, "reflectivity"))
    chosen = {"intensity": {"field": "Reflectivity", "full_scale": 255}}
    assert model_cloud([frame], sensor=chosen)[0, 3] == pytest.approx(0.2)
    assert model_cloud([frame], NUSCENES, sensor={"intensity": {"constant": 0.2}})[0, 3] == 51


def test_a_constant_stands_in_for_missing_intensity_unless_a_field_was_asked_for():
    assert set(model_cloud([street()[:, :3]])[:, 3]) == {0}
    with pytest.raises(InputError, match="no values of signal; its fields are x, y, z"):
        model_cloud([street()[:, :3]], sensor={"intensity": {"field": "signal"}})


def test_decibels_give_way_to_a_reflectivity_beside_them():
    points = street()
    fields = np.column_stack([points[:, :3], points[:, 3] * 40 - 70, points[:, 3] * 255])
    cloud = model_cloud([Frame("a", np.float32(fields), (*XYZI, "reflectivity"))])
    np.testing.assert_allclose(cloud, points, atol=1e-6)


@pytest.mark.parametrize(("zero", "span"), [(-70, 40), (-128, 255), (-1, 2), (-32768, 65535)])
def test_negative_and_signed_scales_become_the_models(zero, span):
    points = street()
    points[:, 3] = np.random.default_rng(0).triangular(0, 0.15, 0.66, len(points))  # median 0.25
    shifted = np.float32(points * [1, 1, 1, span] + [0, 0, 0, zero])
    np.testing.assert_allclose(model_cloud([shifted]), points, atol=0.05)
    stated = {"intensity": {"zero": zero, "full_scale": zero + span}}
    np.testing.assert_allclose(model_cloud([shifted], sensor=stated), points, atol=1e-5)


@pytest.mark.parametrize(("stated", "actual"), [(1, 255), (255, 1)])
def test_a_stated_scale_is_checked(stated, actual):
    sensor = {"intensity": {"full_scale": stated}}
    with pytest.raises(InputError, match=f"runs from 0 to {stated}, but"):
        model_cloud([with_intensity(actual)], sensor=sensor)
    cloud = model_cloud([with_intensity(actual)], sensor=sensor, auto_setup=False)
    assert cloud[:, 3].max() == pytest.approx(min(actual / stated, 1), rel=1e-3)


def test_a_model_with_its_own_tanh_gets_bright_returns_unclipped():
    points = with_intensity(1)
    points[::100, 3] = 70_000
    cloud = model_cloud([points], replace(KITTI, bounds_intensity=True))
    np.testing.assert_array_equal(cloud, points)


@pytest.mark.parametrize("sensor", [{}, {"crop": {"min_range": 1}}, {"mount": {"matrix": RAISED}}])
def test_points_with_no_echo_are_dropped_and_counted(sensor):
    points, detector = marked((12, 2, -1), (0, 0, 1.5)), MarkerDetector()
    with_zeros = np.insert(points, [0, 70, 70], [0, 0, 0, 0.5], axis=0)
    results = list(detector.stream([points, with_zeros], sensor=sensor, all_round=False))
    assert [boxes.dropped_points for _, boxes in results] == [0, 3]
    np.testing.assert_array_equal(*detector.clouds)


def test_features_are_matched_by_name():
    info = replace(KITTI, point_features=("x", "y", "z", "elongation", "intensity"))
    frame = Frame("a", np.float32([[5, 0, 0, 0.5, 7, 0.25]]), (*XYZI, "ring", "elongation"))
    assert model_cloud([frame], info).tolist() == [[5, 0, 0, 0.25, 0.5]]
    with pytest.raises(InputError, match="needs the field elongation"):
        model_cloud([street()], info)


@pytest.mark.parametrize(
    ("crop", "kept"),
    [
        ({"min_range": 2, "max_range": 30}, [10, -10]),
        ({"box": [0, -1, -1, 20, 1, 1]}, [1, 10]),
        ({"camera_view": "calib.txt"}, [1, 10, 50]),
    ],
)
def test_crops(crop, kept, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "calib.txt").write_text(
        "P2: 721.54 0 600 0 0 721.54 180 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\n"
        "Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
    )
    points = np.float32([[x, 0, 0, 0.5] for x in (1, 10, -10, 50)])
    assert model_cloud([points], sensor={"crop": crop})[:, 0].tolist() == kept


@pytest.mark.parametrize("all_round", [False, True])
def test_non_finite_points_are_counted_once_through_every_step(all_round):
    points = marked((12, 2, -1)) * np.float32([1000, 1000, 1000, 255])
    points[[0, 1, 2], [0, 2, 1]] = np.nan, np.inf, -np.inf
    points[3:5] = [9000, 0, 0, np.inf], [9000, 0, 0, np.nan]
    sensor = {"units": "mm", "mount": {"rotation_deg": [1, 2, 3]}, "crop": {"max_range": 30}}
    [(_, boxes)] = MarkerDetector().stream([points], sensor=sensor, all_round=all_round)
    assert (len(boxes), boxes.dropped_points) == (1, 5)


@pytest.mark.parametrize("value", [1, 100, 255])
def test_one_intensity_throughout_counts_as_none(value):
    points = street()
    points[:, 3] = value
    assert set(model_cloud([points])[:, 3]) == {0}


@pytest.mark.parametrize("brightness", [25, 60])  # a few values overflow, or many
@pytest.mark.parametrize("sensor", [None, {"intensity": {"full_scale": 255}}])
def test_bytes_stored_as_signed_are_unwrapped_but_a_shifted_scale_is_not(brightness, sensor):
    points = street()
    values = np.random.default_rng(0).exponential(brightness, len(points)).clip(0, 255).astype("u1")
    points[:, 3] = values.view("i1")
    np.testing.assert_allclose(model_cloud([points], sensor=sensor)[:, 3], values / 255, atol=1e-6)
    assert points[:, 3].min() < 0
    points[:, 3] = values - 128.0
    assert np.corrcoef(model_cloud([points])[:, 3], values)[0, 1] > 0.99


@pytest.mark.parametrize(
    ("scale", "stated"),
    [(1, {"intensity": {"full_scale": 65535}}), (1000, {"units": "cm"}), (100, {"units": "mm"})],
)
def test_a_stated_scale_that_is_far_off_is_refused(scale, stated):
    with pytest.raises(InputError, match="The sensor settings say"):
        model_cloud([with_intensity(255) * [scale, scale, scale, 1]], sensor=stated)
