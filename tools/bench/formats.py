"""Frames a second from each format to results, once a long recording is under way.

python -m tools.bench.formats [--engine FILE] [--data ../shared] [NAME...]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from typing import Any, get_args

import mcap.writer
import numpy as np

from pointdet import Detector
from pointdet.host.head_start import keep_freed_memory
from pointdet.recordings.read_ahead import Method
from pointdet.results import encode_result
from pointdet.specs import RecordingSpec
from pointdet.streaming import Playback
from tools import point_writers as writers
from tools.bench.long_recordings import linked, sweeps
from tools.data import add_data_option

FILES, MESSAGES, WARM_UP, SECONDS = 3000, 500, 48, 0.7
SINGLE = (
    "float64.bin plain.npy binary.ply compressed.pcd points.las points.laz ascii.pcd ascii.ply "
    "points.csv"
)
CAPTURE, TURN = "velodyne.pcap", 314  # packets of 384 points
TRANSFORMS = 10  # to a cloud


def write_drive(path: Path, topics: writers.Topics, compression: str = "NONE") -> None:
    """An MCAP file with the vehicle's motion on /tf between its clouds, as recorders write it."""
    store = writers.typestore(2)

    def make(kind: str, *values: Any) -> Any:
        return store.types[f"geometry_msgs/msg/{kind}"](*values)

    def transform(time: int) -> Any:
        shift = make("Vector3", (time - writers.START_NS) / 1e8, 0, 0)
        move = make("Transform", shift, make("Quaternion", 0, 0, 0, 1))
        stamped = make("TransformStamped", writers.header_message(2, time, "odom"), "lidar", move)
        return store.types["tf2_msgs/msg/TFMessage"]([stamped])

    with path.open("wb") as file:
        writer = mcap.writer.Writer(file, compression=mcap.writer.CompressionType[compression])
        writer.start()
        channels = {
            kind: writer.register_channel(
                topic, "cdr", writer.register_schema(kind, "ros2msg", b"")
            )
            for topic, kind in (("/points", writers.CLOUD), ("/tf", "tf2_msgs/msg/TFMessage"))
        }
        for number, records in enumerate(topics["/points"]):
            start = writers.START_NS + number * writers.PERIOD_NS
            times = range(start, start + writers.PERIOD_NS, writers.PERIOD_NS // TRANSFORMS)
            cloud = start, writers.cloud_message(records, 2, start)
            for at, message in [cloud, *((at, transform(at)) for at in times)]:
                data = bytes(store.serialize_cdr(message, message.__msgtype__))
                writer.add_message(channels[message.__msgtype__], at, data, at)
        writer.finish()


BAGS: dict[str, Callable[..., None]] = {
    "plain.bag": writers.write_ros1,
    "lz4.bag": partial(writers.write_ros1, compression="LZ4"),
    "sqlite": writers.write_ros2,
    "sqlite_zstd": partial(writers.write_ros2, mode="MESSAGE"),
    "plain.mcap": writers.write_mcap,
    "lz4.mcap": partial(writers.write_mcap, compression="LZ4"),
    "zstd.mcap": partial(writers.write_mcap, compression="ZSTD"),
    "tf.mcap": write_drive,
    "tf_zstd.mcap": partial(write_drive, compression="ZSTD"),
}


def write(scratch: Path, points: np.ndarray, name: str) -> Path:
    if name == CAPTURE:
        turn = writers.velodyne_packets(TURN, 10, model=0x21, period_us=318)
        packets = ((at + number / 10, data) for number in range(MESSAGES) for at, data in turn)
        writers.write_capture(scratch / name, packets)
        return scratch / name
    if name in BAGS:
        BAGS[name](scratch / name, {"/points": repeat(writers.as_records(points), MESSAGES)})
        return scratch / name
    (folder := scratch / name.replace(".", "_")).mkdir()
    writers.WRITERS[name](folder / name, points)
    return linked(folder, FILES)


def measure(detector: Detector, path: Path, method: Method | None = None) -> str:
    opened = time.perf_counter()
    playback = Playback(detector.engine, path, RecordingSpec(all_round=False))
    results = playback.results(allocate=detector.engine.pinned_memory, method=method)
    for _ in islice(results, 1 if detector.backend == "cpu" else WARM_UP):
        pass
    began, frames = time.perf_counter(), 0
    for _, result in results:
        assert result.error is None, result.error
        encode_result(result)
        frames += 1
        if frames >= 2 * WARM_UP and time.perf_counter() > began + SECONDS:
            break
    rate = frames / (time.perf_counter() - began)
    return f"{rate:,.0f} | {began - opened:.2f} | {len(playback):,}"


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*SINGLE.split(), *BAGS, CAPTURE])
    parser.add_argument("--engine", type=Path, help="by default, the default model's is built")
    parser.add_argument("--methods", action="store_true", help="try each way of reading ahead")
    add_data_option(parser)
    options = parser.parse_args()
    [points] = sweeps(options.data / "data", 1)
    with ProcessPoolExecutor() as pool:
        paths = list(pool.map(partial(write, scratch, points), options.names))
    keep_freed_memory()  # as the command does
    print("| Format | Frames a second | Seconds to open and warm up | Frames |")
    with Detector.from_engine(options.engine) if options.engine else Detector() as detector:
        for name, path in zip(options.names, paths, strict=True):
            print(f"| {name} | {measure(detector, path)} |", flush=True)
            for method in get_args(Method) if options.methods else ():
                print(f"| {name}, by {method} | {measure(detector, path, method)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
