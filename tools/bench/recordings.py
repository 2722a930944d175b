"""The table of recordings in docs/performance.md, beside an earlier release if one is given.

python -m tools.bench.recordings [--earlier CHECKOUT] [--data ../shared] [--latency]

Each rate is that of a whole `pointdet detect` process, from files in the page cache to JSON Lines.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools.bench.long_recordings import BAG_FRAMES, linked, write_originals
from tools.data import add_data_option

STREET, SECOND = "centerpoint_street", "second_kitti"
PILLARS, CENTERPOINT = "pointpillars_kitti", "centerpoint_nuscenes"
KITTI, SWEEPS, SENSOR = "kitti/velodyne/*.bin", "kitti_drive/*.bin", "--sensor sensor.yaml"
# A name, the kind of recording, the model, the options, and the number of frames.
RECORDINGS = (
    ("120k-point sweeps as `.bin`", "bin", STREET, "", 20_000),
    ("in MCAP files", "mcap", STREET, "", 10_000),
    ("the same, split between two lidars", "halves", STREET, "--sensor halves.yaml", 10_000),
    ("SECOND, one pass, `.bin`", "bin", SECOND, "--no-all-round", 20_000),
    ("as PCD, with a mount and a crop", "pcd", SECOND, f"--no-all-round {SENSOR}", 20_000),
    ("the same in MCAP files", "mcap", SECOND, f"--no-all-round {SENSOR}", 10_000),
    ("SECOND, all round, `.bin`", "bin", SECOND, "--all-round", 5000),
    ("ten nuScenes sweeps stacked", "nuscenes", CENTERPOINT, "--rate 20 --poses {}.txt", 5000),
)
BAGS = "mcap", "halves"
LATENCIES = (
    (STREET, SWEEPS),
    (SECOND, KITTI),
    (SECOND, SWEEPS),
    (PILLARS, KITTI),
    (CENTERPOINT, "nuscenes/nuscenes_10sweeps.bin"),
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

    def has(self, model: str) -> bool:
        return (self.root / f"configs/{model}.yaml").exists()

    def build(self, model: str, shared: Path, *options: object) -> None:
        source: list[object] = ["--model", model, "--out", self.engine(model)]
        if model not in (STREET, SECOND):
            source += ["--weights", shared / f"weights/{model}.pth"]
        self.python("-m", "pointdet", "build", *source, *options)

    def detect(self, kind: str, model: str, options: str, frames: int) -> str:
        folder = linked(self.scratch / kind, frames // BAG_FRAMES if kind in BAGS else frames)
        words = options.format(folder.name).split()
        words += ["--engine", self.engine(model), "--out", "results.jsonl", "--overwrite"]
        began = time.perf_counter()
        summary = self.python("-m", "pointdet", "detect", folder.name, *words).stderr
        rate = frames / (time.perf_counter() - began)
        [running] = re.findall(r"([\d,]+)\.\d frames/s", summary)
        for file in self.scratch.glob("results.jsonl*"):
            file.unlink()
        return f"{rate:,.0f} ({running}) of {frames:,}"

    def measure(self, model: str, data: Path, pattern: str, what: str) -> str:
        script = Path(__file__).absolute().with_name("latency.py")
        return f"{float(self.python(script, self.engine(model), data, pattern, what).stdout):.4g}"


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--earlier", type=Path, help="a checkout of an earlier release")
    parser.add_argument("--latency", action="store_true", help="also time single calls")
    parser.add_argument("--share", type=float, default=1, help="of the frames, for a quick run")
    parser.add_argument(
        "--only", nargs="+", metavar="KIND", help="of bin, pcd, mcap, halves, nuscenes"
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
    kinds = options.only or {kind for _, kind, *_ in RECORDINGS}
    models = [STREET, SECOND, CENTERPOINT, *[PILLARS] * options.latency]
    with ThreadPoolExecutor() as pool:
        pairs = [(one, model) for one in releases for model in models if one.has(model)]
        builds = [pool.submit(one.build, model, shared) for one, model in pairs]
        write_originals(shared / "data", scratch, BAG_FRAMES if {*BAGS} & {*kinds} else 1)
        for build in builds:
            build.result()

    def cells(model: str, measure: Callable[..., str], *arguments: object) -> list[str]:
        return [measure(one, *arguments) if one.has(model) else "" for one in releases]

    data = shared / "data"
    row("Frames a second (without start-up)", *["Earlier"] * bool(options.earlier), "Now")
    row("`Detector.map`, KITTI frames", *cells(SECOND, Release.measure, SECOND, data, KITTI, "map"))
    for model, pattern in LATENCIES if options.latency else ():
        times = cells(model, Release.measure, model, data, pattern, "latency")
        row(f"Latency in ms: {model}, {pattern}", *times)
    for name, kind, model, words, count in RECORDINGS:
        if kind in kinds:
            step = BAG_FRAMES if kind in BAGS else 1
            frames = max(int(count * options.share) // step, 1) * step
            row(name, *cells(model, Release.detect, kind, model, words, frames))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
