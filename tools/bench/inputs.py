"""SECOND's latency on inputs that it was not tuned for.

python -m tools.bench.inputs [--backend cpu] [--data ../shared]
"""

import argparse
from pathlib import Path

import numpy as np

from pointdet import Detector
from pointdet.checks.benchmark import measure_latency, measure_throughput
from tools.data import add_data_option


def inputs(data: Path) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    kitti = np.fromfile(data / "kitti/velodyne/000001.bin", "<f4").reshape(-1, 4)
    waymo = np.fromfile(data / "waymo/seq_0_frame_100.bin", "<f4").reshape(-1, 5)[:, :4].copy()
    waymo[:, 2] -= 1.73
    waymo[:, 3] = np.tanh(waymo[:, 3])

    def jittered(count: int) -> np.ndarray:
        return np.float32(np.resize(kitti, (count, 4)) + rng.normal(0, 0.03, (count, 4)))

    def uniform(count: int) -> np.ndarray:
        return np.float32(rng.uniform([0, -40, -3, 0], [70.4, 40, 1, 1], (count, 4)))

    return {
        "empty": kitti[:0],
        "1,000 points": kitti[:: len(kitti) // 1000][:1000].copy(),
        "KITTI frame 000001": kitti,
        "the same as float64": kitti.astype(np.float64),
        "100,000 points in one voxel": np.tile(kitti[:1], (100_000, 1)),
        "Waymo frame": waymo,
        "100,000 points, jittered KITTI": jittered(100_000),
        "1,000,000 points, jittered KITTI": jittered(1_000_000),
        "100,000 points, uniform: a full map": uniform(100_000),
        "1,000,000 points, uniform": uniform(1_000_000),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["cuda", "cpu"], default="cuda")
    add_data_option(parser)
    options = parser.parse_args()
    clouds = inputs(options.data / "data")
    kitti = clouds["KITTI frame 000001"]

    def report(name: str, detector: Detector, cloud: np.ndarray) -> None:
        print(f"| {name} | {measure_latency(detector, [cloud], 0.2).median_ms:.2f} |", flush=True)

    with Detector("second_kitti", backend=options.backend) as detector:
        for name, cloud in clouds.items():
            report(name, detector, cloud)
        report("KITTI again, after the buffers have grown", detector, kitti)
    with Detector("second_kitti", backend=options.backend) as detector:
        rate = measure_throughput(detector, [kitti], 3 if options.backend == "cpu" else 500)
        print(f"| KITTI in a batch, for each frame | {1e3 / rate:.2f} |")
        for threshold in (0.01, 0.0):
            detector.score_threshold = threshold
            report(f"KITTI at score threshold {threshold}", detector, kitti)
    with Detector("second_kitti", backend=options.backend, precision="fp32") as detector:
        report("KITTI in FP32", detector, kitti)


if __name__ == "__main__":
    main()
