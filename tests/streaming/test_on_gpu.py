"""Recordings whose set-up the GPU applies, against the cpu backend."""

from dataclasses import replace

import numpy as np
import pytest

from pointdet import Detector
from pointdet.backends.building import build_engine, build_options
from pointdet.boxes.agreement import compare_boxes
from pointdet.results import encode_result
from pointdet.specs import RecordingSpec
from pointdet.streaming import Playback
from tests.support.kernel_runner import needs_gpu
from tests.support.networks import cloud, small_detector

pytestmark = needs_gpu
RECORD = [("ring", "u1"), ("x", "f4"), ("y", "f4"), ("z", "f8"), ("intensity", "u1")]
MOUNT = {"translation": [0.5, -0.25, 0.125], "rotation_deg": [1, -1, 20], "to": "model"}
SENSOR = {"mount": MOUNT, "intensity": {"full_scale": 255}, "crop": {"min_range": 1}}


@pytest.fixture(scope="module")
def detectors():
    """On the CPU, on the GPU, and on the GPU with only what an engine of format 1 holds."""
    cpu, cuda = (build_engine(small_detector(), build_options(b, "fp32")) for b in ("cpu", "cuda"))
    plain = {name: array for name, array in cuda.arrays.items() if not name.startswith("frame/")}
    return [Detector.from_engine(engine) for engine in (cpu, cuda, replace(cuda, arrays=plain))]


@pytest.mark.parametrize("options", [{}, {"all_round": True}, {"static": True, "sweeps": 3}])
def test_results_equal_the_cpus_and_a_slice_gives_the_same_bytes(detectors, options, tmp_path):
    for index in range(12):  # 7 outgrows the buffers
        points = cloud(index, 6000 if index == 7 else 600) * [1, 1, 1, 255]
        points[:3], points[3, 0] = 0, np.nan
        records = np.zeros(len(points), RECORD)
        for name, column in zip(("x", "y", "z", "intensity"), points.T, strict=True):
            records[name] = column
        np.save(tmp_path / f"{index}.npy", records)
    (tmp_path / "4.npy").write_bytes(b"damaged")
    spec = RecordingSpec(SENSOR, auto_setup=False, **{"all_round": False} | options)

    def results(detector, start=0):
        return [result for _, result in Playback(detector.engine, tmp_path, spec).results(start)]

    expected, *others = (results(detector) for detector in detectors)
    assert [bool(detector.engine.pinned_memory) for detector in detectors] == [False, True, False]
    for found in others:
        agreement = compare_boxes(*([r.boxes for r in rs] for rs in (found, expected)), "fp32", 0)
        assert agreement.agrees and agreement.counted > 50
        for ours, theirs in zip(found, expected, strict=True):
            assert ours.error == theirs.error
            assert ours.boxes.dropped_points == theirs.boxes.dropped_points == 4 * (not ours.error)
    rest = results(detectors[1], start=6)
    assert list(map(encode_result, rest)) == list(map(encode_result, others[0][6:]))
