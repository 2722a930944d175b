"""Time a run with a detector that costs nothing: python -m tools.bench.runs FRAME.bin

What is left is pointdet's own work on the host: reading, encoding, writing and resuming.
"""

import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np

from pointdet.boxes import Boxes
from pointdet.results import FrameResult, encode_result, read_results
from pointdet.runs import Job, Output, open_run
from pointdet.specs import ModelInfo
from tools.stub_detector import StubDetector

FRAMES, BOXES = 20_000, 15


class InstantJob(Job):
    def open_detector(self) -> Any:
        features, extent = ("x", "y", "z", "intensity"), (0, -40, -3, 70.4, 40, 1)
        values = np.random.default_rng(0).random((BOXES, 8), np.float32)
        ids = np.zeros(BOXES, np.int32)
        boxes = Boxes(values[:, :3] * 50, values[:, 3:6], *values.T[6:], ids, ("Car",))
        return StubDetector(ModelInfo("instant", ("Car",), features, extent), lambda _: boxes)


def main(frame: Path, folder: Path) -> None:
    (folder / "frames").mkdir()
    for index in range(FRAMES):
        (folder / f"frames/{index:06d}.bin").symlink_to(frame.resolve())
    job, out = InstantJob([folder / "frames"]), folder / "results.jsonl"
    result = FrameResult("000001", job.open_detector()(np.ones((1, 4))))

    def run(output: Output) -> None:
        with open_run(job, output) as lines:
            for _ in lines:
                pass

    def encode_and_write() -> None:
        with (folder / "lines").open("wb", buffering=0) as file:
            for _ in range(FRAMES):
                file.write(encode_result(result))

    for what, action in (
        (f"encode and write {BOXES} boxes", encode_and_write),
        ("whole run", lambda: run(Output(out, overwrite=True))),
        ("resume, checking a finished line", lambda: run(Output(out, resume=True))),
        ("read_results", lambda: read_results(out)),
    ):
        seconds = min(timeit.repeat(action, timer=time.process_time, number=1, repeat=3))
        print(f"{what:<34}{seconds / FRAMES * 1e6:6.1f} us of CPU a frame")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
