"""The table in docs/performance.md: pointdet beside PyTorch + spconv, in one run.

python -m tools.bench.compare [--backend cpu] [--data ../shared]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from pointdet import Detector
from pointdet.boxes.agreement import compare_boxes
from pointdet.checks.benchmark import measure_latency
from pointdet.model import read_config
from pointdet.weights import read_weights
from tools.data import add_data_option
from tools.reference import Reference

KITTI, DRIVE = "kitti/velodyne/*.bin", "kitti_drive/*.bin"
CASES = (
    ("centerpoint_street", DRIVE),
    ("second_kitti", KITTI),
    ("second_kitti", DRIVE),
    ("pointpillars_kitti", KITTI),
    ("centerpoint_nuscenes", "nuscenes/nuscenes_10sweeps.bin"),
)


def gpu_milliseconds(peer: Reference, clouds: list[np.ndarray]) -> float:
    """The peer's kernels and copies alone: what a port with no host overhead would take."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for cloud in clouds:
            peer(cloud)
    return sum(event.self_device_time_total for event in profile.key_averages()) / len(clouds) / 1e3


def compare(data: Path, model: str, pattern: str, backend: str, seconds: float) -> None:
    weights = next(data.glob(f"weights/{model}.pth"), None) or Path(read_config(model).weights[0])
    config, on_gpu = read_config(model, weights), backend != "cpu"
    files = sorted((data / "data").glob(pattern))[:: 1 if on_gpu else 8]
    clouds = [np.fromfile(file, "<f4").reshape(-1, len(config.point_features)) for file in files]
    with Detector(model, weights, backend) as detector:
        ours = measure_latency(detector, clouds, seconds)
        peer = Reference(config, read_weights(weights), backend, detector.precision)
        theirs = measure_latency(peer, clouds, seconds)
        sample = clouds[::8]
        agreement = compare_boxes(detector.batch(sample), [*map(peer, sample)], detector.precision)
    row = [
        f"{model}, {np.median([len(cloud) for cloud in clouds]) / 1e3:.0f}k points",
        f"{ours.median_ms:.3f}",
        f"{ours.p99_ms:.3f}",
        f"{theirs.median_ms:.2f} ({theirs.median_ms / ours.median_ms:.1f}x)",
    ]
    if on_gpu:
        busy = gpu_milliseconds(peer, clouds)
        row.append(f"{busy:.2f} ({busy / ours.median_ms:.1f}x)")
    print("|", " | ".join(row), f"| <!-- {agreement} -->", flush=True)


def run(*arguments: object, **environment: str) -> tuple[float, str]:
    began = time.perf_counter()
    command = [sys.executable, "-m", "pointdet", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - began, done.stdout


def time_commands(data: Path, scratch: Path) -> None:
    files, engine = sorted((data / "data").absolute().glob(KITTI)), scratch / "default.engine"
    seconds, _ = run("build", "--out", engine, TRITON_CACHE_DIR=str(scratch / "triton"))
    print(f"cold build: {seconds:.1f} s")
    seconds = np.median([run("detect", files[0], "--engine", engine)[0] for _ in range(3)])
    print(f"new process, saved engine, one frame, to exit: {seconds:.2f} s")
    print(f"--help: {np.median([run('--help')[0] for _ in range(3)]):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["cuda", "cpu"], default="cuda")
    add_data_option(parser)
    options = parser.parse_args()
    if options.backend == "cpu":
        print("| Model | Median ms | 99th | Peer |")
        for model, pattern in (CASES[1], CASES[3]):
            compare(options.data, model, pattern, "cpu", 15)
        return
    with tempfile.TemporaryDirectory() as scratch:
        time_commands(options.data, Path(scratch))
    print(torch.cuda.get_device_name())
    print("| Model | Median ms | 99th | Peer | Peer's GPU time |")
    for model, pattern in CASES:
        compare(options.data, model, pattern, "cuda", 1.0)


if __name__ == "__main__":
    main()
