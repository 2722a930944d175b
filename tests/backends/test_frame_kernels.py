"""The kernels around a model, against `pointdet.frames`' own code. On the GPU if there is one."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from pointdet.backends.cuda.frames import FramePlans, plans_as_arrays
from pointdet.backends.cuda.runtime import CudaFrameRuntime
from pointdet.boxes import Boxes
from pointdet.frames import CameraView, Column, Crop, Frame, FrameInput, Setup, Sweep
from pointdet.frames.postprocess import frame_boxes
from pointdet.frames.preprocess import model_cloud, model_clouds
from pointdet.graph.tensors import Rows, Spec
from pointdet.sensor import Mount
from tests.support.interpreter import interpreted
from tests.support.kernel_runner import HAS_GPU

pytest.importorskip("triton")
RNG = np.random.default_rng(0)
MOUNT = Mount(translation=(1.5, -0.5, 0.3), rotation_deg=(2, -3, 140)).transform()
MOST_BOXES = 40 if HAS_GPU else 32  # more than a block of them, where that is quick
PLAIN = Column("plain")


def sweep(records, setup, sources=None, view=None):
    sources = sources or tuple(range(len(setup.features)))
    return Sweep(Frame("", records, ()), setup, sources, view)


def run(features, *frames, drop_own_vehicle=False):
    """For each frame, its outputs and its cloud. The model's boxes are its first points."""
    if HAS_GPU:
        return _run(features, frames, drop_own_vehicle)
    return interpreted(_run, features, frames, drop_own_vehicle)


def _run(features, frames, drop_own_vehicle):
    from pointdet.backends.cuda.compiler import compile_program, target_for
    from pointdet.backends.cuda.device import usable_device
    from pointdet.backends.cuda.frames import plans
    from pointdet.backends.cuda.recorder import Recorder
    from tests.backends.frame_model import points_as_boxes
    from tests.support.interpreted_driver import install

    model = Recorder(target_for(usable_device().arch if HAS_GPU else 87), "fp32")
    if not HAS_GPU:
        plans.PROGRAMS, plans.BLOCK = 2, 256
        model.target = replace(model.target, multiprocessors=1)
    number = Spec((), "int32")
    specs = {"point_data": Spec((Rows("point_size", 300, 10_000), features), "float32")}
    specs |= {"point_size": number, "score_threshold": Spec((1,), "float32"), "count": number}
    specs["boxes"] = Spec((Rows("count", MOST_BOXES), 11), "float32")
    points, size, _, count, boxes = model.tensors(specs).values()
    model.plan.outputs["boxes"] = "boxes"
    model.launch(points_as_boxes, 1, points, size, boxes, count, features, MOST_BOXES)
    recorded = plans.record_frame_plans(
        model, any(frame.setup.passes > 1 for frame in frames), drop_own_vehicle
    )
    for plan in recorded.values():
        plan.outputs["cloud"] = "point_data"
    if not HAS_GPU:
        install(model)
    program = compile_program(model) if HAS_GPU else SimpleNamespace(plan=model.plan)
    runtime = CudaFrameRuntime(program, FramePlans(plans_as_arrays(recorded)))
    started = [runtime.start_frame(frame, np.zeros(1, np.float32)) for frame in frames]
    return [finish() for finish in started]


def records(count, kinds):
    found = np.zeros(count, [(f"f{index}", kind) for index, kind in enumerate(kinds.split())])
    for name in found.dtype.names:
        kind = found.dtype[name]
        low, high = (-120, 120) if kind.kind == "f" else (np.iinfo(kind).min, np.iinfo(kind).max)
        found[name] = RNG.uniform(low, high, count)
    return found


def assert_clouds_equal(features, *frames, tolerance=0.0):
    for frame, outputs in zip(frames, run(features, *frames), strict=True):
        expected, found = model_cloud(frame), outputs["cloud"]
        finite = np.isfinite(expected).all(axis=1)
        np.testing.assert_array_equal(np.isfinite(found).all(axis=1), finite)
        np.testing.assert_allclose(found[finite], expected[finite], rtol=0, atol=tolerance)
        assert outputs["silent_num"] == frame_boxes(frame, [Boxes.empty()], False).dropped_points


def test_fields_of_any_type_and_place_give_the_same_bits():
    scaled = Column("scaled", low=3, high=100, zero=3, times=255, over=97)
    setup = Setup(per_metre=1000, columns=(scaled, Column("constant", constant=0.25)))
    layouts = "f4 f4 f4 u1 u2", "i1 f8 i2 u1 f4", "i4 u4 f4 u2 u1", "f2 >f4 f4 u1 i8"
    given = [records(100, kinds) for kinds in layouts]
    given[1]["f4"][:3] = np.nan, np.inf, -np.inf
    table = RNG.uniform(-50, 50, (50, 5))
    given += [table, np.asfortranarray(table, np.float32)]
    sweeps = [sweep(one, setup, (0, 1, 2, 4, None)) for one in given]
    sweeps.append(sweep(np.zeros((0, 3), np.float32), setup, (None,) * 5))
    assert_clouds_equal(5, *(FrameInput([one]) for one in sweeps))


def test_crops_keep_the_order_and_a_large_frame_grows_the_buffers():
    points = RNG.uniform(-30, 30, (500, 4)).astype(np.float32)
    points[::7, :3], points[5::50, 1] = 0, np.nan
    plain = Setup(columns=(PLAIN,))
    camera = CameraView((600, -700, 0, 0, 180, 0, -700, 0, 1, 0, 0, 0), 1200, 370)
    crops = Crop(min_range=9, max_range=40), Crop(box=(-20, -25, -9, 28, 15, 22))
    sweeps = [sweep(points, replace(plain, crop=crop)) for crop in crops]
    sweeps += [sweep(points, plain, view=camera), sweep(points, replace(plain, drop_no_echo=False))]
    frames = [FrameInput([one]) for one in sweeps]
    assert len({len(model_cloud(frame)) for frame in frames}) == 4
    assert_clouds_equal(4, *frames)


@pytest.mark.parametrize("first_age", [0.1, 0], ids=["earlier sweep", "other lidar"])
def test_further_sweeps_are_moved_and_earlier_ones_aged_and_cleared_of_the_roof(first_age):
    setup = Setup(columns=(PLAIN, Column("time", constant=0)), to_model=MOUNT)
    clouds = [RNG.uniform(-3, 3, (count, 4)).astype(np.float32) for count in (260, 20, 0, 9)]
    clouds[1][0, 3], clouds[1][1, :3], clouds[0][9, :3] = np.nan, 0, 0
    clouds[1][2, :3] = 0.5  # on the roof
    sweeps = [sweep(cloud, setup, (0, 1, 2, 3, None)) for cloud in clouds]
    frame = FrameInput(sweeps, [MOUNT, np.eye(4), np.linalg.inv(MOUNT)], [first_age, 0.2, 0.3])
    assert (np.count_nonzero(model_cloud(frame)[:, 4] == 0) == 259 + 19) == (first_age == 0)
    assert_clouds_equal(5, frame, tolerance=1e-5)


@pytest.mark.parametrize(
    ("passes", "mount", "drop"),
    [(1, None, False), (1, MOUNT, False), (4, MOUNT, False), (1, None, True)],
)
def test_boxes_are_merged_and_moved_back(passes, mount, drop):
    low, high = [-9, -9, -1, 2, 1, 1, -3.1, 0, 0, -5, -5], [9, 9, 1, 5, 2, 2, 3.1, 1, 0, 5, 5]
    rows = RNG.uniform(low, high, (35 if HAS_GPU else 9, 11)).astype(np.float32)
    rows[:, 7] = np.sort(rows[:, 7].round(1))[::-1] + 0.01  # with ties
    rows[5, :2], rows[[0, 8], :2] = (0.1, 0), [(1.3, 0.9), (-1.2, -0.9)]  # the own vehicle
    rows[5, 2], rows[3, :3] = -1, (0.2, 0.1, -4)  # with its roof at the sensor, and far below it
    back = None if mount is None else np.linalg.inv(mount)
    setup = Setup(columns=(PLAIN,) * 8, to_model=mount, passes=passes)
    frame = FrameInput([sweep(rows, setup)], to_result=back)
    expected = frame_boxes(frame, [Boxes.from_rows(c, ("Car",)) for c in model_clouds(frame)], drop)
    [outputs] = run(11, frame, drop_own_vehicle=drop)
    found = Boxes.from_outputs(outputs, ("Car",))
    assert len(found) == len(expected) > 3
    if passes == 1:
        assert (len(found) < len(rows)) == drop and np.isin(rows[3, 3], found.sizes[:, 0])
    for name in ("array", "scores", "class_ids", "velocities"):
        tolerance = 0 if mount is None else 1e-5
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 0, tolerance)
