"""One job on many Ray actors, each with its own detector."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from types import ModuleType
from typing import Any

from pointdet.errors import ConfigError, PointdetError, SetupError
from pointdet.runs.cluster import connected
from pointdet.runs.inputs import digest_of
from pointdet.runs.job import Job, Outline, Worker
from pointdet.runs.line import Line
from pointdet.runs.record import Record, differences

RETRIES = 3  # of one part, when its worker dies
_GPU_PART, _CPU_PART = 256, 4  # frames in a part: a fraction of a second, or a few seconds
_CPUS_PER_WORKER = 4  # at most
_PARTS_AHEAD = 16  # for each worker; bounds the results held back behind a slow part


class _Actor:
    def __init__(self, job: Job, earlier: Record | None) -> None:
        self._job, self._earlier = job, earlier

    @cached_property
    def _worker(self) -> Worker:
        # Not in __init__, where Ray would report our own errors as the actor's death.
        return Worker(self._job, self._earlier)

    @cached_property
    def _seen(self) -> dict[str, Any]:
        return _condensed(self._worker.outline.record)

    def outline(self, wanted: bool) -> Outline | None:
        outline = self._worker.outline
        return outline if wanted else None

    def detect(self, part: range, expected: dict[str, Any]) -> tuple[range, list[Line]]:
        if changes := differences(expected, self._seen):
            raise ConfigError(
                f"Ray's workers do not all see the same job: {'; '.join(changes)}. Every machine "
                "needs the same model and recordings under the same paths."
            )
        return part, [line for batch in self._worker.batches([part]) for line in batch]


def _condensed(record: Record) -> dict[str, Any]:
    """Small enough to send with every part."""
    inputs = digest_of([record.identity.get("inputs"), record.files, record.setups])
    return record.identity | {"inputs": inputs}


class Fleet:
    """Gives the lines that one `Worker` would, in the same order."""

    def __init__(self, ray: ModuleType, actors: list[Any], part_size: int) -> None:
        self._ray, self._actors, self._part_size = ray, actors, part_size
        with self._own_errors():
            outlines = [actor.outline.remote(index == 0) for index, actor in enumerate(actors)]
            self.outline: Outline = ray.get(outlines)[0]

    def batches(self, spans: Sequence[range]) -> Generator[list[Line], None, None]:
        size = max(1, min(self._part_size, math.ceil(sum(map(len, spans)) / len(self._actors))))
        parts = [span[at : at + size] for span in spans for at in range(0, len(span), size)]
        expected = _condensed(self.outline.record)
        # Each actor is listed twice, so that its next part is waiting when one ends.
        pool = self._ray.util.ActorPool(self._actors * 2)
        done: dict[range, list[Line]] = {}
        sent = 0
        for index, part in enumerate(parts):
            while sent < min(len(parts), index + _PARTS_AHEAD * len(self._actors)):
                pool.submit(lambda actor, p: actor.detect.remote(p, expected), parts[sent])
                sent += 1
            while part not in done:
                with self._own_errors():
                    done.update([pool.get_next_unordered()])
            yield done.pop(part)

    @contextmanager
    def _own_errors(self) -> Iterator[None]:
        try:
            yield
        except self._ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), PointdetError):
                raise cause from None
            raise SetupError(
                f"A Ray worker failed, and Ray has stopped retrying. Fix the cause below, then "
                f"add --resume to finish.\n{error}"
            ) from None


@contextmanager
def open_fleet(
    job: Job, earlier: Record | None, workers: int | None, address: str | None
) -> Iterator[Fleet]:
    if job.pace:
        raise ConfigError("--pace plays one stream at its recorded rate. Leave it out with Ray.")
    with connected(address, workers) as ray:
        resources = ray.cluster_resources()
        cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        backend = job.detector.backend
        on_gpus = backend != "cpu" and (gpus > 0 or backend != "auto")
        room = gpus if on_gpus else cpus
        count = workers or max(1, gpus if on_gpus else cpus // _CPUS_PER_WORKER)
        if count > room:
            kind = "GPU" if on_gpus else "CPU"
            raise ConfigError(
                f"Each worker needs a {kind} of its own: {count} wanted, and Ray has {room}. "
                f"Lower --workers{', or use --backend cpu' if on_gpus else ''}."
            )
        share = {"num_gpus": 1, "num_cpus": 0} if on_gpus else {"num_cpus": _cpu_share(ray, count)}
        remote = ray.remote(max_restarts=-1, max_task_retries=RETRIES, **share)(_Actor)
        actors = [remote.remote(job, earlier) for _ in range(count)]
        try:
            yield Fleet(ray, actors, _GPU_PART if on_gpus else _CPU_PART)
        finally:
            for actor in actors:
                ray.kill(actor)


def _cpu_share(ray: ModuleType, workers: int) -> int:
    """The most CPUs that each worker can have, given that a worker sits on one machine."""
    machines = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    shares = range(_CPUS_PER_WORKER, 0, -1)
    return next(n for n in shares if sum(cpus // n for cpus in machines) >= workers)
