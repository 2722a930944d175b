"""The API, on the cpu backend and, where there is a GPU, on the cuda backend."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

from pointdet import Detector
from pointdet.backends.building import build_engine, build_options
from pointdet.backends.input_checks import SAMPLED
from pointdet.errors import ConfigError, EngineError, InputError, LimitError, PrecisionError
from pointdet.model.config import MAX_POINTS
from tests.support.kernel_runner import (
    assert_close,
    needs_gpu,
    open_detector,
    run_reference,
    thresholds_of,
)
from tests.support.networks import VOXELS, cloud, small_detector, small_model

pytestmark = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@cache
def engine(backend):
    return build_engine(small_detector(), build_options(backend, "fp32"))


@pytest.fixture
def detector(backend):
    with Detector.from_engine(engine(backend)) as opened:
        yield opened


def bits(boxes):
    arrays = boxes.centers, boxes.sizes, boxes.yaws, boxes.scores, boxes.class_ids
    return b"".join(array.tobytes() for array in arrays)


def test_boxes_come_by_falling_score_and_repeat_bit_for_bit(detector):
    boxes = detector(cloud())
    assert len(boxes) > 5 and set(boxes.labels) == {"a", "b"}
    assert (np.diff(boxes.scores) <= 0).all() and (np.abs(boxes.yaws) < np.pi).all()
    assert {bits(detector(cloud())) for _ in range(20)} == {bits(boxes)}


def test_a_frame_leaves_nothing_behind(detector):
    empty, first = bits(detector(cloud()[:0])), bits(detector(cloud()))
    detector(cloud(1, 9000, clusters=300))
    detector.score_threshold = 0
    assert (
        bits(detector(cloud()[:0]))
        == bits(detector(cloud() + np.float32([1000, 0, 0, 0])))
        == empty
        == b""
    )
    detector.score_threshold = 0.5
    assert bits(detector(cloud())) == first


@pytest.mark.parametrize("count", [400, 40_000, 200_001])
def test_any_kind_of_array_gives_the_same_boxes(detector, count):
    points = cloud(count=count)
    frozen = points.copy()
    frozen.flags.writeable = False
    kinds = [
        points.astype(np.float64),
        points.astype(">f4"),
        np.asfortranarray(points),
        np.repeat(points, 2, axis=0)[::2],
        np.hstack([points, points])[:, :4],
        frozen,
        points.tolist(),
    ]
    assert {bits(detector(kind)) for kind in kinds} == {bits(detector(points))}


def test_non_finite_points_are_dropped_and_counted(detector):
    spoilt = np.vstack([[np.nan, 0, 0, 0], cloud(), [1, 1, 1, np.inf], [1e300, 0, 0, 0]])
    boxes = detector(spoilt)
    assert (bits(boxes), boxes.dropped_points) == (bits(detector(cloud())), 3)


@pytest.mark.parametrize(
    ("points", "error", "words"),
    [
        (cloud()[:, :3], InputError, r"\(400, 3\).*\(N, 4\): x, y, z, intensity"),
        (cloud().ravel(), InputError, r"\(1600,\)"),
        (cloud().astype(complex), InputError, "complex"),
        ([[1, 2, 3, 4], [1]], InputError, "not an"),
        ("frame.bin", InputError, r"'frame.bin'.*detector\.stream"),
        ([["x"] * 4], InputError, "plain numbers"),
        (np.broadcast_to(np.float32(0), (MAX_POINTS + 1, 4)), LimitError, "16,777,216"),
    ],
)
def test_wrong_input_is_refused(detector, points, error, words):
    with pytest.raises(error, match=words):
        detector(points)


@pytest.mark.parametrize(
    "rescale",
    [lambda v: v * 255, lambda v: v * 25 - 70, lambda v: np.where(v < 0.7, 0, v * 255)],
    ids=["bytes", "decibels", "mostly zero"],
)
def test_intensity_on_another_scale_is_refused(detector, rescale):
    points, expected = cloud(), bits(detector(cloud()))
    points[:, 3] = rescale(points[:, 3])
    with pytest.raises(InputError, match=r"intensity out of range.*expects 0 to 1"):
        detector(points)
    refusal, boxes = detector.map([points, cloud()])
    assert isinstance(refusal, InputError) and bits(boxes) == expected


def test_bright_outliers_pass_unclipped_wherever_they_lie(backend):
    detector = open_detector(small_model(VOXELS, outputs=["point_data", "voxel_num"]), backend)
    points = cloud()
    points[:: len(points) // SAMPLED | 1, 3] = 40  # just those that are looked at first
    np.testing.assert_array_equal(detector.tensors([points])["point_data"][0, :400], points)


def test_thresholds_change_by_class_without_a_rebuild(detector):
    detector.score_threshold = {"a": 1.0}
    assert detector.score_threshold == {"a": 1.0, "b": 0.5}
    assert set(detector(cloud()).labels) == {"b"}
    detector.score_threshold = 0.7
    assert detector(cloud()).scores.min() >= 0.7
    for wrong, words in (({"A": 0.5}, "no class 'A'"), (50, "from 0 to 1"), (np.nan, "from 0")):
        with pytest.raises(ConfigError, match=words):
            detector.score_threshold = wrong


def test_map_keeps_order_through_refusals_growth_and_a_reused_buffer(detector):
    clouds = [cloud(seed, 5000 if seed == 4 else 400, clusters=2 + 9 * seed) for seed in range(8)]

    def reusing():
        buffer = np.zeros((5000, 4), np.float32)
        for points in clouds:
            buffer[: len(points)] = points
            yield buffer[: len(points)]
        yield from (np.zeros((3, 5)), np.float32([[5, 0, 0, 1e30]]), clouds[0])

    *found, wrong, overflowing, last = detector.map(reusing())
    assert [bits(boxes) for boxes in [*found, last]] == [
        bits(detector(c)) for c in [*clouds, clouds[0]]
    ]
    assert isinstance(wrong, InputError) and isinstance(overflowing, PrecisionError)


def test_threads_share_a_detector_while_it_grows(backend, detector):
    clouds = [cloud(seed, 300 + 400 * seed, clusters=2 + 9 * seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(detector, clouds * 4))
    alone = Detector.from_engine(engine(backend))
    assert [bits(boxes) for boxes in found] == [bits(alone(points)) for points in clouds] * 4


def test_a_closed_detector_says_so(detector):
    detector.close()
    with pytest.raises(EngineError, match="closed"):
        detector(cloud())


def test_a_voxeliser_alone_is_a_model_with_a_batch_axis(backend):
    detector = open_detector(
        small_model(VOXELS, outputs=["voxel_feature", "coords", "voxel_num", "point_data"]), backend
    )
    clouds = [cloud(0), cloud()[:0], cloud(2)]
    found = detector.tensors(clouds)
    assert [array.shape for array in found.values()] == [
        (3, 600, 4),
        (3, 600, 4),
        (3,),
        (3, 1500, 4),
    ]
    counts = found["voxel_num"]
    assert counts[0] > 0 == counts[1]
    assert (found["coords"][2, : counts[2], 0] == 2).all() and not found["coords"][
        2, counts[2] :
    ].any()
    np.testing.assert_array_equal(found["point_data"][2, :400], clouds[2])
    with pytest.raises(ConfigError, match="no `boxes`"):
        detector(cloud())


@pytest.mark.parametrize("spare", [-1, 0, 1])
@pytest.mark.parametrize("buffer", ["points", "voxels", "first", "second", "candidates"])
def test_every_buffer_around_its_capacity(backend, buffer, spare):
    points = cloud(3, clusters=12)
    counts = {"voxels": "voxel_num", "first": "s.0.sites.count", "second": "t.0.sites.count"}
    counts["candidates"] = "decoded.candidates.count"
    marked = {"extra_outputs": [*counts.values(), "t", "decoded"]}
    needed = (
        len(points)
        if buffer == "points"
        else run_reference(small_detector(**marked), points)[counts[buffer]]
    )
    model = small_detector({buffer: int(needed) + spare}, **marked)
    found = open_detector(model, backend, "fp32").engine.runtime.start(
        points, thresholds_of(model)
    )()
    assert_close(found, run_reference(model, points))
    if buffer != "points":  # Only the candidates' limit belongs to the model and cuts.
        assert found[counts[buffer]] == needed + (min(spare, 0) if buffer == "candidates" else 0)


def test_a_kept_refusal_holds_neither_its_cloud_nor_the_runtime(backend):
    detector = Detector.from_engine(engine(backend))
    clouds = [np.zeros((3, 5)), np.float32([[5, 0, 0, 1e30]])]
    held = [weakref.ref(thing) for thing in (*clouds, detector.engine.runtime)]
    refusals = list(detector.map(clouds))
    detector.close()
    del clouds
    gc.collect()
    assert [type(error) for error in refusals] == [InputError, PrecisionError]
    assert [reference() is None for reference in held] == [True] * 3


def test_a_source_that_fails_loses_no_frame_in_flight(detector):
    def failing():
        yield from (cloud(0), cloud(1))
        raise ConnectionError

    detector.engine.depth = 6  # so that the cpu backend, too, keeps several in flight
    results = detector.map(failing())
    assert [bits(next(results)) for _ in range(2)] == [bits(detector(cloud(n))) for n in range(2)]
    with pytest.raises(ConnectionError):
        next(results)
