"""The cpu backend's latency beside another source tree's, for some numbers of threads.

python -m tools.bench.cpu [--release TREE] [--threads 1,2,16] [--models second,street]
                          [--profile] [--data ../shared]

A model may also be a case of the zoo, such as trained/openpcdet.kitti.pv_rcnn.
Each figure comes from a process of its own. The other tree runs only with the most threads.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
# Each model's config, weights, clouds and columns.
MODELS = {
    "second": ("second_kitti", None, "kitti/velodyne/*.bin", 4),
    "pointpillars": ("pointpillars_kitti", "pointpillars_kitti.pth", "kitti/velodyne/*.bin", 4),
    "street": ("centerpoint_street", None, "kitti_drive/*.bin", 4),
    "centerpoint": ("centerpoint_nuscenes", "centerpoint_nuscenes.pth", "nuscenes/*10sw*.bin", 5),
}
CLOUDS = 12  # at most, spread over the files
SECONDS = 1.0  # of timing at least, in whole rounds of the clouds


def zoo_case(data: Path, name: str) -> Any:
    # By its path, since `tools` may here be the other tree's.
    return runpy.run_path(str(ROOT / "tools/zoo.py"))["Case"](data, name)


def model_files(name: str, data: Path, folder: Path) -> tuple[str | Path, Path | None]:
    """Returns a config and weights that both trees can open."""
    config = folder / "model.yaml"
    if name == "street":  # Release 0.1 lacks this model, and one of its keys.
        text = (ROOT / "configs/centerpoint_street.yaml").read_text()
        config.write_text(text.replace("drop_own_vehicle: true", ""))
        return config, ROOT / "configs/centerpoint_street.wts.gz"
    if name in MODELS:
        shipped, weights, *_ = MODELS[name]
        return shipped, weights and data / "weights" / weights
    upstream = zoo_case(data, name).write_upstream_files(folder)
    command = [sys.executable, "-P", "-m", "pointdet", "import", *upstream, "--out", config]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return config, None


def measure(name: str, data: Path, profile: bool) -> dict:
    """Runs in the child process, with whichever pointdet is on its path."""
    import numpy as np

    from pointdet import Detector

    with tempfile.TemporaryDirectory() as folder:
        detector = Detector(*model_files(name, data, Path(folder)), "cpu")
    if name in MODELS:
        *_, pattern, columns = MODELS[name]
        files = sorted((data / "data").glob(pattern))
        files = files[:: -(-len(files) // CLOUDS)]
        clouds = [np.fromfile(file, np.float32).reshape(-1, columns) for file in files]
    else:
        case = zoo_case(data, name)
        clouds = [case.cloud(case.frames[0], detector.info.point_features)]
    detector(max(clouds, key=len))
    times: list[float] = []
    while sum(times) < SECONDS or len(times) < 3:
        for cloud in clouds:
            began = time.perf_counter()
            detector(cloud)
            times.append(time.perf_counter() - began)
    layers: Counter[str] = Counter()
    nodes = detector.engine.runtime.graph.nodes if profile else []
    types = {node.name: node.layer.type for node in reversed(nodes)}
    rounds = [[detector.time_layers(cloud) for cloud in clouds[:3]] for _ in range(3 * profile)]
    for repeats in zip(*rounds, strict=True):
        for layer in repeats[0]:
            median = np.median([seconds[layer] for seconds in repeats])
            layers[f"{types[layer]} {layer[-40:]}"] += 1e3 * median / len(rounds[0])
    return {"ms": 1e3 * np.median(times), "layers": layers}


def run(tree: Path, threads: int, *arguments: object) -> bytes:
    path = os.pathsep.join([str(tree), *filter(None, [os.getenv("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": str(threads)}
    command = [sys.executable, "-P", *map(str, arguments)]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout


def detect_rate(tree: Path, threads: int, data: Path, frames: int) -> str:
    """Frames a second of the whole command on whole sweeps, and of its frames after the first."""
    sweeps, seconds = sorted((data / "data/kitti_drive").glob("*.bin")), []
    for count in (1, frames):
        with tempfile.TemporaryDirectory() as folder:
            for index in range(count):
                Path(folder, f"{index:06}.bin").symlink_to(sweeps[index % len(sweeps)])
            options = "--model", MODELS["street"][0], "--backend", "cpu"
            began = time.perf_counter()
            run(tree, threads, "-m", "pointdet", "detect", folder, *options)
            seconds.append(time.perf_counter() - began)
    later = (frames - 1) / (seconds[1] - seconds[0])
    return f"{frames / seconds[1]:.1f} a second over {frames} frames, {later:.1f} after the first"


def print_profile(results: list[dict]) -> None:
    """Each layer's milliseconds, and then each type's, in a column for each number of threads."""
    columns = [Counter(result["layers"]) for result in results]
    for column in columns:
        for layer, ms in list(column.items()):
            column[f"all {layer.split()[0]}"] += ms
    for layer in columns[0]:
        print(" ".join(f"{column[layer]:8.3f}" for column in columns), layer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, help="another source tree to compare with")
    parser.add_argument("--threads", default=str(len(os.sched_getaffinity(0))))
    parser.add_argument("--models", default=",".join([*MODELS, "detect"]))
    parser.add_argument("--profile", action="store_true", help="also time each layer")
    parser.add_argument("--data", type=Path, default=os.getenv("POINTDET_TEST_DATA", "../shared"))
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    data, counts = options.data.absolute(), sorted(map(int, options.threads.split(",")))
    if options.child:
        print(json.dumps(measure(options.child, data, options.profile)))
        return
    for name in options.models.split(","):
        if name == "detect":
            rate = detect_rate(ROOT, counts[-1], data, 20 * counts[-1])
            print(f"pointdet detect, {counts[-1]} threads: {rate}", flush=True)
            continue
        child = __file__, "--child", name, "--data", data
        profile = ["--profile"] if options.profile else []
        results = [json.loads(run(ROOT, count, *child, *profile)) for count in counts]
        cells = [f"{r['ms']:.1f} ms on {n}" for n, r in zip(counts, results, strict=True)]
        if options.release:
            old = json.loads(run(options.release.absolute(), counts[-1], *child))["ms"]
            cells.append(f"release {old:.1f} ms, {old / results[-1]['ms']:.2f} times as long")
        print(f"{name}: {'; '.join(cells)}", flush=True)
        print_profile(results)


if __name__ == "__main__":
    main()
