"""Latency, throughput, memory and per-layer times on a user's own frames."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from math import ceil

import numpy as np
import psutil
from numpy.typing import NDArray

from pointdet.backends.cuda.device import find_device, usable_device
from pointdet.detector import Detector, open_detector
from pointdet.errors import PointdetError
from pointdet.recordings import Paths
from pointdet.specs import DetectorSpec, RecordingSpec
from pointdet.streaming import Playback

FEWEST_CALLS = 3
PROFILED_CLOUDS = 5


@dataclass(frozen=True)
class Latency:
    """The time from a NumPy array in ordinary memory to its boxes, for one cloud at a time."""

    median_ms: float
    p99_ms: float
    calls: int


@dataclass(frozen=True)
class Benchmark:
    model: str
    backend: str
    precision: str
    device: str
    clouds: int
    median_points: int
    read_ms: float
    latency: Latency
    clouds_per_second: float  # with several in flight, reading aside
    device_mb: float | None  # for one cloud at a time, without the CUDA context
    host_mb: float  # resident, with the clouds
    layers_us: dict[str, float]


def measure_latency(
    detect: Callable[[NDArray], object], clouds: Sequence[NDArray], seconds: float
) -> Latency:
    """Times the clouds in turn, after one untimed round in which buffers may grow."""
    deadline = time.perf_counter() + seconds
    for cloud in clouds:
        detect(cloud)
        if time.perf_counter() > deadline:
            break
    times, deadline = [], time.perf_counter() + seconds
    for cloud in cycle(clouds):
        began = time.perf_counter()
        detect(cloud)
        times.append(time.perf_counter() - began)
        if began > deadline and len(times) >= FEWEST_CALLS:
            break
    median, p99 = np.percentile(times, [50, 99]) * 1e3
    return Latency(float(median), float(p99), len(times))


def measure_throughput(detector: Detector, clouds: Sequence[NDArray], count: int) -> float:
    if detector.backend != "cpu":
        detector.batch(islice(cycle(clouds), 8))  # Each frame in flight gets its buffers.
    began = time.perf_counter()
    for result in detector.map(islice(cycle(clouds), count)):
        if isinstance(result, PointdetError):
            raise result
    return count / (time.perf_counter() - began)


def benchmark(
    spec: DetectorSpec, paths: Paths, recording: RecordingSpec, frames: int, seconds: float
) -> Benchmark:
    before = _device_bytes(spec)
    with open_detector(spec) as opened:
        playback = Playback(opened.engine, paths, recording.with_sensor_of(opened.info))
        detector = opened.bare
        began = time.perf_counter()
        loaded = [playback.clouds(index) for index in range(min(frames, len(playback)))]
        read_seconds = (time.perf_counter() - began) / max(len(loaded), 1)
        clouds = [cloud for passes in loaded for cloud in passes]
        latency = measure_latency(detector, clouds, seconds)
        on_gpu = detector.backend != "cpu"
        device_mb = (_device_bytes(spec) - before) / 1e6 if on_gpu else None
        profiled = clouds[:: ceil(len(clouds) / PROFILED_CLOUDS)] if on_gpu else clouds[:1]
        layers = [detector.time_layers(cloud) for cloud in profiled]
        return Benchmark(
            detector.info.name,
            detector.backend,
            detector.precision,
            usable_device().name if on_gpu else "CPU",
            len(clouds),
            int(np.median([len(cloud) for cloud in clouds])),
            read_seconds * 1e3,
            latency,
            measure_throughput(detector, clouds, latency.calls),
            device_mb,
            psutil.Process().memory_info().rss / 1e6,
            {name: 1e6 * float(np.median([one[name] for one in layers])) for name in layers[0]},
        )


def _device_bytes(spec: DetectorSpec) -> int:
    if spec.backend == "cpu" or find_device() is None:
        return 0
    usable_device()
    from pointdet.backends.cuda.driver import memory_in_use

    return memory_in_use()


def describe(result: Benchmark) -> str:
    latency, total = result.latency, sum(result.layers_us.values())
    memory = f"{result.device_mb:,.0f} MB on the GPU, " if result.device_mb is not None else ""
    lines = [
        f"{result.model}, {result.backend}, {result.precision}, on {result.device}",
        f"clouds      {result.clouds:,}, of about {result.median_points:,} points",
        f"reading     {result.read_ms:.3f} ms a frame",
        f"latency     {latency.median_ms:.3f} ms median, {latency.p99_ms:.3f} ms at the 99th "
        f"percentile, over {latency.calls:,} calls",
        f"throughput  {result.clouds_per_second:,.1f} clouds a second",
        f"memory      {memory}{result.host_mb:,.0f} MB on the host",
    ]
    if result.layers_us:
        lines += ["", f"{'us':>10}  share  layer, timed alone"]
        lines += [
            f"{us:10,.1f}  {us / total:5.1%}  {name}" for name, us in result.layers_us.items()
        ]
    return "\n".join(lines)
