"""The table of the other models in docs/performance.md, with the zoo's weights and scenes.

python -m tools.bench.models [--data ../shared]
"""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

from pointdet import Detector
from pointdet.checks.benchmark import measure_latency, measure_throughput
from tools.bench.long_recordings import clouds
from tools.data import add_data_option
from tools.zoo import Case, find_cases

CASES = "seeded/openpcdet.kitti.pillarnet", "trained/*"


def build(scratch: Path, case: Case) -> Path:
    (folder := scratch / case.folder.name).mkdir()
    model, engine = folder / "model.yaml", folder / "model.engine"
    for arguments in (
        ["import", *case.write_upstream_files(folder), "--out", model],
        ["build", "--model", model, "--out", engine],
    ):
        command = [sys.executable, "-m", "pointdet", *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return engine


def measure(case: Case, engine: Path) -> None:
    with Detector.from_engine(engine) as detector:
        if ".kitti." in case.name:
            scenes = clouds(case.data / "data", "kitti/velodyne/*.bin")
        else:
            features = detector.info.point_features
            scenes = [case.cloud(frame, features) for frame in case.frames]
        host = measure_latency(detector, scenes, 1.0)
        device = measure_latency(detector, [torch.tensor(one).cuda() for one in scenes], 0.3)
        rate = measure_throughput(detector, scenes, 400)
    print(
        f"| {case.folder.name}, {len(scenes[0]) / 1e3:.0f}k | {len(scenes)} | "
        f"{host.median_ms:.3f} | {host.p99_ms:.3f} | {device.median_ms:.3f} | {rate:,.0f} |",
        flush=True,
    )


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    data = parser.parse_args().data.absolute()
    cases = [case for pattern in CASES for case in find_cases(data, pattern)]
    with ThreadPoolExecutor() as pool:
        engines = list(pool.map(partial(build, scratch), cases))
    print("| Model, points | Clouds | Median ms | 99th | From a GPU array | `map`, a second |")
    for case, engine in zip(cases, engines, strict=True):
        measure(case, engine)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
