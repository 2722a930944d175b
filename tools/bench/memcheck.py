"""Runs one model on a real, an empty and an over-capacity frame, for compute-sanitizer.

    compute-sanitizer --error-exitcode 1 \\
        --target-processes application-only python -m tools.bench.memcheck second_kitti

Every buffer gets an allocation of its own: in an arena, an overrun would land in a neighbour.
"""

import argparse

import numpy as np

from pointdet import Detector
from pointdet.backends.building import build_engine, build_options
from pointdet.backends.cpu import frame
from pointdet.backends.cuda.arena import Arena
from pointdet.backends.cuda.driver import Resources, context, upload
from pointdet.backends.cuda.launcher import LoadedProgram
from pointdet.backends.cuda.libcuda import cu
from pointdet.backends.cuda.program import Program
from pointdet.model import build_model, read_config
from pointdet.weights import read_weights
from tests.support.networks import seeded_weights
from tools.data import add_data_option


def run_apart(program: Program, points: np.ndarray, thresholds: np.ndarray) -> list[str]:
    """Runs the launches once at the starting capacities. Returns the axes that overflowed."""
    loaded, plan, resources = LoadedProgram(program), program.plan, Resources()
    addresses = {}
    for index, place in Arena(plan, program.constants, {}).places.items():
        addresses[index] = resources.device_memory(size := place.end - place.offset)
        cu.cuMemsetD8Async(addresses[index], 0 if plan.buffers[index].zeroed else 0x7F, size, 0)
    for index, array in program.constants.items():
        loaded.constants[index] = resources.device_memory(array.nbytes)
        upload(loaded.constants[index], array)
    for name, array in frame(points, thresholds).items():
        upload(addresses[plan.tensors[name]], array)
    for launch in plan.launches:
        loaded.bind(launch, addresses, {}).run(0)
    count, full = np.zeros(1, np.int32), []
    for name, rows in plan.variable_axes.items():
        cu.cuMemcpyDtoH(count.ctypes.data, addresses[plan.tensors[name]], 4)
        full += [name] * int(count[0] > rows.capacity)
    return full


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--arch", help="such as compute_75, for another GPU's kernels")
    add_data_option(parser)
    options = parser.parse_args()
    context()  # The sanitizer gives up on a program that compiles for long before it uses CUDA.
    config = read_config(options.model)
    trained = list(options.data.glob(f"weights/{options.model}.*"))
    model = build_model(config, read_weights(trained[0]) if trained else seeded_weights(config))
    engine = build_engine(model, build_options("cuda", options.precision, options.arch))

    width, bounds = len(config.point_features), model.info.point_cloud_range
    name = "kitti/velodyne/000001.bin" if width == 4 else "nuscenes/nuscenes_10sweeps.bin"
    name = "waymo/seq_0_frame_100.bin" if "elongation" in config.point_features else name
    real = np.fromfile(options.data / "data" / name, "<f4").reshape(-1, width)
    crowded = np.random.default_rng(0).random((config.max_points, width), np.float32)
    crowded[:, :3] = bounds[:3] + crowded[:, :3] * np.subtract(bounds[3:], bounds[:3])
    detector, program = Detector.from_engine(engine), Program.from_arrays(engine.arrays)
    for name, points, threshold in (
        ("real", real, 0.1),
        ("empty", real[:0], 0.1),
        ("crowded", crowded, 0),
    ):
        with context():
            full = run_apart(program, points, np.full(len(config.classes), threshold, np.float32))
        print(f"{options.model}, {name}: {len(detector(points))} boxes; {len(full)} buffers full")


if __name__ == "__main__":
    main()
