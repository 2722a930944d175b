"""Builds and runs real engines. Needs the full TensorRT and a GPU."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pointdet import Detector
from pointdet.boxes.agreement import compare_boxes
from pointdet.errors import LimitError
from pointdet.scenes import street_drive
from tests.backends.tensorrt.models import SMALL_MODELS, anchor_model
from tests.support.kernel_runner import needs_gpu, open_detector
from tests.support.networks import cloud

pytest.importorskip("tensorrt")
pytestmark = needs_gpu

MANUAL = Path(__file__).parents[3] / "docs/tensorrt.md"


def build(folder, *options):
    command = [sys.executable, "-m", "pointdet", "build", "--backend", "tensorrt", *options]
    subprocess.run([*command, "--out", "second.engine"], cwd=folder, check=True)
    return folder / "second.engine"


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_second_agrees_with_the_cpu(tmp_path, precision):
    for _ in range(2):  # The second build reads or replaces what the first wrote.
        files = "--timing-cache", "timings", "--plan", "second.plan"
        engine = build(tmp_path, "--precision", precision, *files)
    assert (tmp_path / "timings").stat().st_size
    clouds = [points for points, _ in street_drive(4, seed=1)]
    with Detector.from_engine(engine) as detector, Detector(backend="cpu") as cpu:
        agreement = compare_boxes(detector.batch(clouds), cpu.batch(clouds), precision)
        assert all(slot.graph is not None for slot in detector.engine.runtime.idle)
    assert agreement.agrees and agreement.counted > 20


@pytest.mark.parametrize("make", SMALL_MODELS)
def test_every_plugin_in_a_plan(make):
    clouds = [cloud(0), cloud(1, 0), cloud(2, 1500)]
    found, expected = (open_detector(make(), b, "fp32").batch(clouds) for b in ("tensorrt", "cpu"))
    assert compare_boxes(found, expected, "fp32").agrees


def test_a_frame_past_the_capacity_is_refused():
    detector = open_detector(anchor_model(max_voxel_num=20), "tensorrt", "fp32")
    with pytest.raises(LimitError, match="`max_voxel_num`"):
        detector(cloud())


def test_the_manuals_program_runs_the_plain_plan(tmp_path):
    pytest.importorskip("pycuda")
    engine = build(tmp_path, "--model", "second_kitti", "--plan", "second.plan")
    points = next(street_drive(1))[0]
    points.tofile(tmp_path / "frame.bin")
    program = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    command = [sys.executable, "-c", f"{program}\nnp.save('boxes.npy', boxes)"]
    subprocess.run(command, cwd=tmp_path, check=True)
    expected = Detector.from_engine(engine)(points)
    np.testing.assert_array_equal(np.load(tmp_path / "boxes.npy")[:, :3], expected.centers)
