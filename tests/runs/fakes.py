"""A detector that costs nothing, and whose boxes show exactly which points it was given."""

import os
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pointdet.runs import Job, Output, open_run
from pointdet.specs import DetectorSpec, ModelInfo
from tests.results.samples import CLASSES, make_boxes
from tools.stub_detector import StubDetector


@dataclass(frozen=True)
class FakeSpec(DetectorSpec):
    backend: str = "cpu"
    fingerprint: str = "first"
    sweeps: int = 1
    seconds: float = 0  # a frame
    die_after: int | None = None  # frames, in the first process that gets so far
    log: Path | None = None  # a folder that gets a file for each process, and "died"


class FakeJob(Job):
    def open_detector(self):
        return FakeDetector(self.detector)


class FakeDetector(StubDetector):
    def __init__(self, spec):
        features = ("x", "y", "z", "intensity", "time")[: 4 if spec.sweeps == 1 else 5]
        info = ModelInfo(
            "fake",
            CLASSES,
            features,
            (0, -40, -3, 70, 40, 1),
            sweeps=spec.sweeps,
            fingerprint=spec.fingerprint,
        )
        thresholds = dict.fromkeys(CLASSES, float((spec.score_threshold or [0.1])[0]))
        how = {"backend": spec.backend, "precision": spec.precision or "fp32"}
        super().__init__(info, self.find, thresholds=thresholds, **how)
        self._spec, self.seen = spec, 0
        if spec.log:
            (spec.log / f"pid{os.getpid()}").touch()

    def find(self, cloud):
        if self.seen == self._spec.die_after and not (self._spec.log / "died").exists():
            (self._spec.log / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        self.seen += 1
        time.sleep(self._spec.seconds)
        if not len(cloud):
            return make_boxes()
        x, y, z, intensity = cloud.mean(axis=0)[:4]
        return make_boxes(("Car", intensity, x, y, z, len(cloud) / 100, 2, 1.5, 0.3))


def write_frames(folder, count, seed=0):
    """Intensity runs to 4000, but from the middle on it could pass for 0 to 255."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(seed)
    for index in range(count):
        high = [40, 10, 0, 4000 if index < count // 2 else 200]
        points = random.uniform([5, -10, -1.8, 0], high, (300 + index % 50, 4))
        points.astype(np.float32).tofile(folder / f"{index:06d}.bin")
    return folder


def detect(job, path, workers=None, **options):
    with open_run(job, Output(path, **options), workers=workers) as run:
        for _ in run:
            pass
    return run


def fake_job(frames, **options):
    return FakeJob([frames], FakeSpec(**options))


def command_line(*arguments, **options):
    """`pointdet detect` in a process of its own, with `FakeSpec(**options)` as its detector."""
    script = (
        "from pathlib import PosixPath; from pointdet.cli import detect_command, main; "
        "from tests.runs.fakes import FakeJob, FakeSpec; "
        "import pointdet.runs; pointdet.runs.Job = FakeJob; "
        f"detect_command.DetectorSpec = lambda *_: FakeSpec(**{options!r}); main()"
    )
    return [sys.executable, "-c", script, "detect", *map(str, arguments)]
