"""Imported models against the boxes that OpenPCDet and mmdetection3d gave for the same weights.

These cases are slow, so they run only on request:

    pytest tests/test_zoo.py --zoo [--zoo-backend cuda] [--zoo-precision fp16] [-k NAME] [-n 8]
"""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from pointdet import Boxes, Detector
from pointdet.boxes import wrap_yaw
from pointdet.boxes.agreement import BOUNDS, Bounds
from pointdet.results import read_results
from tests.conftest import TEST_DATA
from tools.zoo import find_cases

LOOSE = Bounds(counted_from=0, metres=0.1, radians=0.1, score=0.05)
SEEDED_BOXES = 50  # The best of each frame are counted, since random weights' scores mean nothing.
TRAINED_FROM = {"fp32": 0.15, "fp16": 0.35}  # the score from which boxes are counted
FORGIVEN = 2  # misses in a case
UNSUPPORTED = "PartA2", "pv_rcnn_plusplus", "doubleflip"  # as docs/openpcdet.md says
CASES = find_cases(TEST_DATA)
REFUSED = [case for case in CASES if any(word in case.name for word in UNSUPPORTED)]


def are_twins(a, b, bounds):
    """(len(a), len(b)) whether two boxes are equal within the bounds."""

    def differences(field):
        return getattr(a, field)[:, None] - getattr(b, field)

    twins = (
        (a.labels[:, None] == b.labels)
        & (np.abs(differences("scores")) <= bounds.score)
        & (np.linalg.norm(differences("centers"), axis=-1) <= bounds.metres)
        & (np.abs(differences("sizes")).max(-1) <= bounds.metres)
        & (np.abs(wrap_yaw(differences("yaws"))) <= bounds.radians)
    )
    speeds = [np.zeros((len(s), 2)) if s.velocities is None else s.velocities for s in (a, b)]
    return twins & (np.linalg.norm(speeds[0][:, None] - speeds[1], axis=-1) <= 2 * bounds.metres)


def matched_share(found, expected, bounds, select):
    """The share of the boxes that `select` keeps, on both sides, that have a twin of their own."""
    counted = missed = 0
    for ours, theirs in zip([*found, *expected], [*expected, *found], strict=True):
        twins = csr_array(are_twins(select(ours), theirs, bounds))
        counted += twins.shape[0]
        missed += np.count_nonzero(maximum_bipartite_matching(twins, "column") < 0)
    return 1 - max(missed - FORGIVEN, 0) / counted


def needed_shares(case, precision):
    """The shares that must match within the precision's bounds, and within the loose ones."""
    # A second stage picks neighbours by cell or radius, so rounding changes its boxes. OpenPCDet
    # disagrees with itself about this much when its weights move by one part in a million.
    if "rcnn" in case.name:
        return (0.6, 0.8) if case.seeded else (0.9, 0.98)
    return {"fp32": 0.99, "fp16": 0.98}[precision], 0.99


@pytest.mark.zoo
@pytest.mark.parametrize("case", REFUSED, ids=lambda case: case.name)
def test_an_unsupported_model_is_refused(case, tmp_path):
    arguments = *case.write_upstream_files(tmp_path), "--out", tmp_path / "model.yaml"
    command = [sys.executable, "-m", "pointdet", "import", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode and "modules or options that cannot be imported" in done.stderr


@pytest.mark.zoo
@pytest.mark.parametrize("case", [c for c in CASES if c not in REFUSED], ids=lambda c: c.name)
def test_an_imported_model_gives_its_frameworks_boxes(case, tmp_path, pytestconfig):
    backend, precision = pytestconfig.option.zoo_backend, pytestconfig.option.zoo_precision
    if case.seeded and precision == "fp16":
        pytest.skip("seeded weights are for FP32 only")
    model = tmp_path / "model.yaml"
    arguments = *case.write_upstream_files(tmp_path), "--out", model
    subprocess.run([sys.executable, "-m", "pointdet", "import", *arguments], check=True)
    with Detector(model, backend=backend, precision=precision) as detector:
        found = [detector(case.cloud(name, detector.info.point_features)) for name in case.frames]
    for weights in (tmp_path / "checkpoint.pth", *tmp_path.glob("*.wts")):
        weights.unlink()  # Those of all the cases would take gigabytes.
    expected = [frame.boxes for frame in read_results(case.folder / "expected.jsonl")]

    def select(boxes):
        return boxes[
            slice(SEEDED_BOXES) if case.seeded else boxes.scores >= TRAINED_FROM[precision]
        ]

    tight, loose = (matched_share(found, expected, b, select) for b in (BOUNDS[precision], LOOSE))
    print(f"{case.name}: {tight:.1%} within the tight bounds, {loose:.1%} within the loose")
    needed_tight, needed_loose = needed_shares(case, precision)
    assert tight >= needed_tight and loose >= needed_loose


@pytest.mark.parametrize("field", ["centers", "sizes", "yaws", "scores", "class_ids", "velocities"])
def test_the_comparison_counts_a_difference_in_any_field(field):
    rows = np.ones((10, 7))
    rows[:, 0] = 10 * np.arange(10)
    boxes = Boxes.from_array(rows, ["Car"] * 10)
    boxes = replace(boxes, classes=("Car", "Van"), velocities=np.zeros((10, 2)))
    values = getattr(boxes, field).copy()
    values[:4] += 1
    changed = replace(boxes, **{field: values})
    assert matched_share([boxes], [boxes], LOOSE, lambda every: every) == 1
    assert matched_share([changed], [boxes], LOOSE, lambda every: every) == pytest.approx(0.7)
