"""Shares a job among workers, each a process with its own detector.

The workers run on this machine or on an existing Ray cluster. pointdet never starts a cluster.
"""

import logging
import math
import socket
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from queue import SimpleQueue
from types import ModuleType
from typing import Any, Protocol
from urllib.parse import urlsplit

from pointdet.backends.cuda.device import visible_gpus
from pointdet.errors import ConfigError, PointdetError, SetupError, require
from pointdet.host.processes import ProcessDiedError, Subprocess
from pointdet.host.record import Record
from pointdet.host.threads import usable_cores
from pointdet.runs.identity import differences, digest_of
from pointdet.runs.job import Job, Outline, Worker
from pointdet.runs.tally import Line
from pointdet.sensor.motion import EstimatedPoses

RETRIES = 3  # of one span of frames, when its worker dies
_GPU_SPAN, _CPU_SPAN = 512, 8  # frames that a worker takes at once: a fraction of a second's work
_CPUS_PER_WORKER = 4  # by default
_SPANS_AHEAD = 16  # for each worker; this bounds the results held back behind a slow span


class _Process(Protocol):
    """The handle of a `_Served` in another process: a `Subprocess` or an `Actor`."""

    def call(self, method: str, *arguments: Any) -> Any: ...

    def close(self) -> None: ...


class _Served:
    """The half of a worker that lives in its own process."""

    def begin(self, job: Job, earlier: Record | None) -> Outline:
        self._worker = Worker(job, earlier)
        return self._worker.outline

    def estimate_poses(self, spans: Sequence[range]) -> EstimatedPoses:
        return self._worker.estimate_poses(spans)

    def join(self, job: Job, record: Record, poses: EstimatedPoses) -> None:
        """Opens a job that another worker has begun, with its set-ups and estimated poses."""
        seen = self.begin(job, record).record
        self._worker.take_poses(poses)
        if changes := differences(_comparable(record), _comparable(seen)):
            raise ConfigError(
                f"The workers do not all see the same job: {'; '.join(changes)}. Every machine "
                "needs the same model and recordings under the same paths."
            )

    def detect(self, span: range) -> list[Line]:
        return [line for batch in self._worker.batches([span]) for line in batch]


def _comparable(record: Record) -> dict[str, Any]:
    return record.identity | {"inputs": digest_of([record.identity.get("inputs"), record.files])}


class Fleet:
    """Several workers, which together give the same lines as one `Worker`, in the same order."""

    def __init__(self, job: Job, start: Callable[[int], _Process], count: int, span: int) -> None:
        """`start` makes the process of the worker with that number."""
        self._job, self._start, self._span = job, start, span
        self._processes = [start(number) for number in range(count)]
        self._joined: set[int] = set()  # the workers that have opened the job
        self._idle: SimpleQueue[int] = SimpleQueue()
        for number in range(count):
            self._idle.put(number)
        self._threads, self._closed = ThreadPoolExecutor(count), False

    def begin(self, earlier: Record | None) -> None:
        """Has the first worker open the job, before any work is shared out."""
        try:
            self.outline: Outline = self._processes[0].call("begin", self._job, earlier)
        except ProcessDiedError as error:
            raise SetupError(f"A worker died while it opened the model: {error}.") from None
        self._joined.add(0)

    def batches(self, spans: Sequence[range]) -> Generator[list[Line], None, None]:
        try:
            self._poses = self._processes[0].call("estimate_poses", spans)
        except ProcessDiedError as error:
            raise SetupError(f"A worker died while it estimated the poses: {error}.") from None
        workers = len(self._processes)
        size = max(1, min(self._span, math.ceil(sum(map(len, spans)) / workers)))
        pending: deque[Future[list[Line]]] = deque()
        pieces = (
            span[start : start + size] for span in spans for start in range(0, len(span), size)
        )
        for piece in pieces:
            pending.append(self._threads.submit(self._detect, piece))
            if len(pending) == _SPANS_AHEAD * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.close()
        self._threads.shutdown()

    def _detect(self, span: range) -> list[Line]:
        """Has an idle worker detect a span of frames, and replaces the worker if it dies."""
        number, retries = self._idle.get(), 0
        try:
            while True:
                try:
                    if number not in self._joined:
                        begun = self._job, self.outline.record, self._poses
                        self._processes[number].call("join", *begun)
                        self._joined.add(number)
                    return self._processes[number].call("detect", span)
                except ProcessDiedError as error:
                    if self._closed or retries == RETRIES:
                        raise SetupError(
                            f"Workers died {retries + 1} times on the frames from "
                            f"{self.outline.frames[span.start]}: {error}. Fix the cause, then add "
                            "--resume to finish."
                        ) from None
                    retries += 1
                    self._joined.discard(number)
                    self._processes[number] = self._start(number)
        finally:
            self._idle.put(number)


@contextmanager
def open_fleet(
    job: Job, earlier: Record | None, workers: int | None, address: str | None
) -> Iterator[Fleet]:
    """Starts workers on the Ray cluster at `address`, or else on this machine."""
    if job.pace:
        raise ConfigError("--pace plays one stream at its recorded rate. Leave out the workers.")
    with ExitStack() as stack:
        cluster, backend = None, job.detector.backend
        if address not in (None, "local") or has_ray_connection():
            cluster = stack.enter_context(closing(Cluster(address)))
        local_gpus = [] if cluster or backend == "cpu" else visible_gpus()
        cpus, gpus = cluster.resources() if cluster else (usable_cores(), len(local_gpus))
        on_gpus = backend != "cpu" and (gpus > 0 or backend != "auto")
        count = workers or max(1, gpus if on_gpus else cpus // _CPUS_PER_WORKER)
        room = gpus if on_gpus else cpus
        if (on_gpus or cluster) and count > room:
            advice = ", or use --backend cpu" if on_gpus else ""
            raise ConfigError(
                f"Each worker needs a {'GPU' if on_gpus else 'CPU'} of its own: {count} wanted, "
                f"and there are {room}. Lower --workers{advice}."
            )

        def start(number: int) -> _Process:
            if cluster:
                return cluster.start(_Served, on_gpus, count, _CPUS_PER_WORKER)
            if on_gpus:
                return Subprocess(_Served, {"CUDA_VISIBLE_DEVICES": local_gpus[number]})
            return Subprocess(_Served, {"OMP_NUM_THREADS": str(max(1, cpus // count))})

        span = _GPU_SPAN if on_gpus else _CPU_SPAN
        fleet = stack.enter_context(closing(Fleet(job, start, count, span)))
        fleet.begin(earlier)
        yield fleet


def has_ray_connection() -> bool:
    """Returns whether the calling program has connected to Ray itself."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


class Cluster:
    """A connection to Ray. One that the calling program made already is used as it is."""

    def __init__(self, address: str | None) -> None:
        self._ray = ray = require("ray", "ray", "Running on a cluster")
        with ExitStack() as stack:
            # Ray reports a dead worker on standard output, which may be carrying the results.
            stack.enter_context(redirect_stdout(sys.stderr))
            if not ray.is_initialized():
                stack.callback(ray.shutdown)
                try:
                    _check_reachable(address or "")
                    ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
                except (OSError, ValueError, ray.exceptions.RayError) as error:
                    raise SetupError(
                        f"Cannot join the Ray cluster at {address} ({error}). Check it with "
                        "`ray status`, or leave --ray out to use this machine."
                    ) from None
            self.close = stack.pop_all().close

    def resources(self) -> tuple[int, int]:
        """Returns the numbers of CPUs and of GPUs in the whole cluster."""
        resources = self._ray.cluster_resources()
        return int(resources.get("CPU", 0)), int(resources.get("GPU", 0))

    def start(self, served: type, on_gpu: bool, workers: int, most_cpus: int) -> "Actor":
        """Starts one of `workers` actors, with a GPU or with its share of the CPUs."""
        needs = {"num_gpus": 1, "num_cpus": 0}
        if not on_gpu:
            needs = {"num_cpus": self._cpu_share(workers, most_cpus)}
        return Actor(self._ray, self._ray.remote(**needs)(served).remote())

    def _cpu_share(self, workers: int, most: int) -> int:
        """Returns the most CPUs that every worker can have, given that each is on one machine."""
        nodes = [node for node in self._ray.nodes() if node["Alive"]]
        machines = [int(node["Resources"].get("CPU", 0)) for node in nodes]
        fitting = (n for n in range(most, 1, -1) if sum(cpus // n for cpus in machines) >= workers)
        return next(fitting, 1)


class Actor:
    """A Ray actor, called in the same way as a `Subprocess`."""

    def __init__(self, ray: ModuleType, handle: Any) -> None:
        self._ray, self._handle = ray, handle

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            return self._ray.get(getattr(self._handle, method).remote(*arguments))
        except self._ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), PointdetError):
                raise cause from None
            self.close()
            raise ProcessDiedError(str(error)) from None

    def close(self) -> None:
        self._ray.kill(self._handle)


def _check_reachable(address: str) -> None:
    """Raises an OSError for a mistyped address, which Ray would retry for minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if url.port:
        socket.create_connection((url.hostname, url.port), timeout=10).close()
