"""The table of recordings in docs/performance.md, beside an earlier release if one is given.

python -m tools.bench.recordings [--earlier ../pointdet-0.1] [--data ../shared] [--latency]

Each rate is that of a whole `pointdet detect` process, from files in the page cache to JSON Lines.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools.bench.long_recordings import BAG_FRAMES, linked, write_originals
from tools.data import add_data_option
from tools.zoo import Case

SECOND, PILLARS, CENTERPOINT = "second_kitti", "pointpillars_kitti", "centerpoint_nuscenes"
WAYMO = "openpcdet.waymo.pointpillar_1x"  # seeded, from the zoo
KITTI, SENSOR = "kitti/velodyne/*.bin", "--sensor sensor.yaml"
# A name, the kind of recording, the model, the options, and the frames now and in release 0.1.
RECORDINGS = (
    ("120k-point sweeps as `.bin`, one pass", "bin", SECOND, "--no-all-round", 20_000, 2000),
    ("as PCD, with a mount and a crop", "pcd", SECOND, f"--no-all-round {SENSOR}", 20_000, 1000),
    ("the same in MCAP files", "mcap", SECOND, f"--no-all-round {SENSOR}", 20_000, 1000),
    ("`.bin`, all round", "bin", SECOND, "--all-round", 20_000, 500),
    (
        "ten nuScenes sweeps stacked",
        "nuscenes",
        CENTERPOINT,
        "--rate 20 --poses {}.txt",
        20_000,
        500,
    ),
)
LATENCIES = (
    (SECOND, KITTI),
    (SECOND, "kitti_drive/*.bin"),
    (PILLARS, KITTI),
    (CENTERPOINT, "nuscenes/nuscenes_10sweeps.bin"),
    (WAYMO, "waymo/seq_0_frame_100.bin"),
)


@dataclass(frozen=True)
class Release:
    root: Path
    scratch: Path
    earlier: bool

    def python(self, *arguments: object) -> subprocess.CompletedProcess:
        path = os.pathsep.join([str(self.root), os.environ.get("PYTHONPATH", "")])
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.scratch,
            env=os.environ | {"PYTHONPATH": path},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(done.stderr)
        return done

    def engine(self, model: str) -> str:
        return f"{model}{'.earlier' * self.earlier}.engine"

    def build(self, model: str, shared: Path) -> None:
        source: list[object] = [model, "--weights", shared / f"weights/{model}.pth"]
        if model == WAYMO:
            folder = Path(tempfile.mkdtemp(dir=self.scratch))
            files = Case(shared, f"seeded/{model}").write_upstream_files(folder)
            source = [folder / "model.yaml"]
            self.python("-m", "pointdet", "import", *files, "--out", *source)
        elif model == SECOND:
            source = [model]
        self.python("-m", "pointdet", "build", "--model", *source, "--out", self.engine(model))

    def detect(self, kind: str, model: str, options: str, frames: int) -> str:
        folder = linked(self.scratch / kind, frames // BAG_FRAMES if kind == "mcap" else frames)
        words = options.replace("--no-all-round" * self.earlier, "").format(folder.name).split()
        words += ["--engine", self.engine(model), "--out", "results.jsonl", "--overwrite"]
        began = time.perf_counter()
        summary = self.python("-m", "pointdet", "detect", folder.name, *words).stderr
        rate = frames / (time.perf_counter() - began)
        [running] = re.findall(r"([\d,]+)\.\d frames/s", summary)
        for file in self.scratch.glob("results.jsonl*"):
            file.unlink()
        return f"{rate:,.0f} ({running}) of {frames:,}"

    def measure(self, model: str, data: Path, pattern: str, what: str) -> float:
        script = Path(__file__).absolute().with_name("latency.py")
        return float(self.python(script, self.engine(model), data, pattern, what).stdout)


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--earlier", type=Path, help="a checkout of release 0.1")
    parser.add_argument("--latency", action="store_true", help="also time single calls")
    parser.add_argument("--share", type=float, default=1, help="of the frames, for a quick run")
    parser.add_argument(
        "--only", nargs="+", metavar="KIND", help="of bin, pcd, mcap, nuscenes; in order"
    )
    add_data_option(parser)
    options = parser.parse_args()
    shared = options.data.absolute()
    releases = [Release(options.earlier.absolute(), scratch, True)] if options.earlier else []
    releases.append(Release(Path(__file__).absolute().parents[2], scratch, False))
    for release in releases:  # as pip would
        release.python(
            "-m", "compileall", "-q", release.root / "pointdet", release.root / "plugins"
        )
    kinds = options.only or dict.fromkeys(kind for _, kind, *_ in RECORDINGS)
    models = [SECOND, CENTERPOINT, *[PILLARS, WAYMO] * options.latency]
    with ThreadPoolExecutor() as pool:
        builds = [pool.submit(r.build, model, shared) for r in releases for model in models]
        write_originals(shared / "data", scratch, BAG_FRAMES if "mcap" in kinds else 1)
        for build in builds:
            build.result()

    row("Frames a second (without start-up)", *["Earlier"] * bool(options.earlier), "Now")
    rates = [r.measure(SECOND, shared / "data", KITTI, "map") for r in releases]
    row("`Detector.map`, KITTI frames", *(f"{rate:,.0f}" for rate in rates))
    for model, pattern in LATENCIES if options.latency else ():
        times = [r.measure(model, shared / "data", pattern, "latency") for r in releases]
        row(f"Latency in ms: {model}, {pattern}", *(f"{ms:.3f}" for ms in times))
    for name, kind, model, words, *counts in (
        r for kind in kinds for r in RECORDINGS if r[1] == kind
    ):
        step = BAG_FRAMES if kind == "mcap" else 1
        frames = [max(int(n * options.share) // step, 1) * step for n in counts]
        row(name, *(r.detect(kind, model, words, frames[r.earlier]) for r in releases))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
