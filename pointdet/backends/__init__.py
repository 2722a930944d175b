"""A backend is a module with `build(model, options) -> arrays` and `load(engine) -> Runtime`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from pointdet.errors import ConfigError, suggestion
from pointdet.frames import FrameInput, Sweep
from pointdet.graph.tensors import Precision

BACKENDS = ("cuda", "tensorrt", "cpu")

Outputs = dict[str, NDArray]


@dataclass(frozen=True)
class BuildOptions:
    backend: str
    precision: Precision
    arch: int | None = None  # cuda: 90 for sm_90
    ptx: bool = False  # cuda: leave the kernels as PTX, which later GPUs run too
    multiprocessors: int | None = None  # cuda: the GPU's own, in place of a typical card's
    tune_on: Sequence[NDArray] = field(default=(), repr=False)  # cuda: clouds to time layers on
    workspace_mb: int | None = None  # this and the rest: tensorrt
    optimization_level: int | None = None
    timing_cache: Path | None = None


class Runtime(Protocol):
    def start(self, points: Any, thresholds: NDArray) -> Callable[[], Outputs]:
        """Starts a frame, after which `points` may be reused. Call the result exactly once.

        `points` is a NumPy array or a `DeviceArray`. The outputs have no batch axis, and their
        variable axes are cut to the frame's lengths.
        """

    def trace(self, points: NDArray, thresholds: NDArray) -> Outputs:
        """Returns every tensor that the backend can show for a frame, by its name in the graph."""

    def close(self) -> None: ...


@runtime_checkable
class AppliesSetups(Protocol):
    """A runtime that takes a frame's own records, and applies their set-up on the GPU."""

    pinned_memory: Callable[[int], NDArray]  # gives the memory from which records upload soonest
    upload: Callable[[Sweep], object]  # Any thread may call it, ahead of the sweep's frame.

    def can_apply(self, frame: FrameInput) -> bool: ...

    def start_frame(self, frame: FrameInput, thresholds: NDArray) -> Callable[[], Outputs]:
        """Does as `Runtime.start`, but the boxes are the frame's final ones."""


@runtime_checkable
class TimesLayers(Protocol):
    def time_layers(self, points: NDArray, thresholds: NDArray) -> dict[str, float]:
        """Seconds that each layer of the optimised graph takes for one frame."""


def backend_module(name: str) -> ModuleType:
    if name not in BACKENDS:
        raise ConfigError(f"There is no backend {name!r}. {suggestion(name, ['auto', *BACKENDS])}")
    return import_module(f"pointdet.backends.{name}")
