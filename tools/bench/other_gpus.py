"""Latency of other GPUs' kernels, run as PTX on this one, with the usual tiles and with `--tune`.

python -m tools.bench.other_gpus [--earlier CHECKOUT] [--data ../shared]
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from tools.bench.recordings import CENTERPOINT, KITTI, PILLARS, SECOND, Release, row
from tools.data import add_data_option

CLOUDS = {SECOND: KITTI, PILLARS: KITTI, CENTERPOINT: "nuscenes/nuscenes_10sweeps.bin"}
ARCHITECTURES = "compute_75", "compute_87"


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--earlier", type=Path, help="a checkout of an earlier release")
    add_data_option(parser)
    options = parser.parse_args()
    shared, root = options.data.absolute(), Path(__file__).absolute().parents[2]
    columns = {"Earlier": options.earlier.absolute()} if options.earlier else {}
    columns |= {"Usual": root, "Tuned": root}
    trees, builds = {}, []
    with ThreadPoolExecutor(32) as pool:
        for arch, column in product(ARCHITECTURES, columns):
            (folder := scratch / arch / column).mkdir(parents=True)
            trees[arch, column] = tree = Release(columns[column], folder, column == "Earlier")
            for model, pattern in CLOUDS.items():
                # Tuning sees one frame, which for KITTI is one of the many that are timed.
                tuning = "--tune", "--tune-on", min((shared / "data").glob(pattern))
                words = "--arch", arch, *(tuning if column == "Tuned" else ())
                builds.append(pool.submit(tree.build, model, shared, *words))
    for build in builds:
        build.result()
    row("Latency in ms", *columns)
    for arch, (model, pattern) in product(ARCHITECTURES, CLOUDS.items()):
        job = model, shared / "data", pattern, "latency"
        row(f"{arch}, {model}", *(trees[arch, column].measure(*job) for column in columns))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
