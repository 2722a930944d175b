"""Workers on a Ray cluster that is already running. pointdet never starts one."""

import logging
import socket
import sys
from contextlib import ExitStack, redirect_stdout
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from pointdet.errors import PointdetError, SetupError, require
from pointdet.host.processes import ProcessDiedError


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
