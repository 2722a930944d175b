"""Measure the CPU time and peak memory of `eval` and `compare` on a long generated run.

python -m tools.bench.evaluation [FRAMES] [BOXES] [FOLDER]

Every frame has BOXES labels and as many detections, all of one class, which is the worst case for
memory. KITTI's labels, as in its benchmark, have a tenth as many. FOLDER keeps the files.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from pointdet.boxes import Boxes
from pointdet.recordings import kitti
from pointdet.results import FrameResult, encode_result
from tests.results.samples import CALIBRATION

COMMANDS = [
    "eval results.jsonl --labels labels.jsonl",
    "eval results.jsonl --labels label_2 --calib calib.txt --rules kitti",
    "compare results.jsonl results.jsonl",
]


def write_run(folder: Path, frames: int, boxes: int) -> None:
    rng = np.random.default_rng(0)
    (folder / "label_2").mkdir(parents=True)
    (folder / "calib.txt").write_text(CALIBRATION)
    camera = kitti.read_calibration(folder / "calib.txt")
    with (
        (folder / "results.jsonl").open("wb") as results,
        (folder / "labels.jsonl").open("wb") as labels,
    ):
        for index in range(frames):
            ahead = 150 * np.sqrt(rng.uniform(0.01, 1, boxes))
            rows = np.tile([0, 0, -1, 4, 1.8, 1.5, 0], (boxes, 1))
            rows[:, 0], rows[:, 1] = ahead, ahead * rng.uniform(-0.7, 0.7, boxes)
            rows[:, 6] = rng.uniform(-3, 3, boxes)
            truth = Boxes.from_array(rows, ["Car"] * boxes)
            rows += rng.normal(0, 0.1, rows.shape)
            found = Boxes.from_array(rows, ["Car"] * boxes, np.sort(rng.random(boxes))[::-1])
            labels.write(encode_result(FrameResult(f"{index:06}", truth)))
            results.write(encode_result(FrameResult(f"{index:06}", found)))
            objects = kitti.objects_from_boxes(truth[::10], camera)
            (folder / f"label_2/{index:06}.txt").write_bytes(kitti.encode_labels(objects))


def main() -> None:
    frames = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
    boxes = int(sys.argv[2]) if len(sys.argv) > 2 else 300
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[3] if len(sys.argv) > 3 else scratch)
        if not (folder / "results.jsonl").exists():
            write_run(folder, frames, boxes)
        for command in COMMANDS:
            arguments = [sys.executable, "-m", "pointdet", *command.split()]
            process = subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL)
            _, status, used = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"pointdet {command} failed.")
            seconds, megabytes = used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6
            print(f"{command:70}{seconds:7.1f} s{megabytes:7,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
