"""Points in, boxes out."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from pointdet.backends import Outputs, Runtime, TimesLayers, backend_module
from pointdet.backends.device_array import as_device_array
from pointdet.backends.engine import Engine, load_engine
from pointdet.backends.given_points import checked_points, names_its_fields
from pointdet.backends.in_flight import IN_FLIGHT, in_flight
from pointdet.backends.intensity_check import intensity_problem
from pointdet.backends.records_port import RecordsPort
from pointdet.boxes import Boxes
from pointdet.errors import (
    ConfigError,
    EngineError,
    InputError,
    PointdetError,
)
from pointdet.model.config import updated_thresholds
from pointdet.specs import DEFAULT_MODEL, DetectorSpec, ModelInfo, RecordingSpec

if TYPE_CHECKING:
    from pointdet.recordings import Frame
    from pointdet.sensor.setup import Setup
    from pointdet.streaming.calls import Calls


class _Thresholds:
    def __init__(self, by_class: dict[str, float]) -> None:
        self.set(by_class)

    def set(self, by_class: dict[str, float]) -> None:
        self.by_class, self.array = by_class, np.array(list(by_class.values()) or [0], np.float32)


class Detector:
    """A model, ready to run. Threads may share one.

    `model` is a name from `pointdet models` or a YAML file. The first use on a GPU builds an engine
    and caches it. `outputs` names further tensors for `tensors` to return.

    `sensor` is a sensor file, its settings, or "auto". Each cloud then gets the set-up that a
    recording would, and what is not stated is settled from the first cloud.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        weights: str | os.PathLike[str] | None = None,
        backend: str = "auto",
        *,
        precision: str | None = None,
        score_threshold: float | Mapping[str, float] | None = None,
        outputs: Sequence[str] = (),
        sensor: Any = None,
    ) -> None:
        from pointdet.backends.building import build_options
        from pointdet.backends.engine_cache import cached_engine
        from pointdet.catalogue import model_file
        from pointdet.model import read_config

        config = read_config(model_file(model, weights), weights, outputs)
        engine = cached_engine(config, build_options(backend, precision))
        self._load(engine, score_threshold, sensor)

    @classmethod
    def from_engine(
        cls,
        engine: str | os.PathLike[str] | Engine,
        *,
        score_threshold: float | Mapping[str, float] | None = None,
        sensor: Any = None,
    ) -> Self:
        """Open a file from `pointdet build`. It holds GPU code, so it must be one you trust."""
        detector = cls.__new__(cls)
        loaded = engine if isinstance(engine, Engine) else load_engine(Path(engine))
        detector._load(loaded, score_threshold, sensor)
        return detector

    def _load(
        self, engine: Engine, score_threshold: float | Mapping[str, float] | None, sensor: Any
    ) -> None:
        self.header = header = engine.header
        self.info, self.backend, self.precision = header.info, header.backend, header.precision
        if sensor is not None:
            self.info = with_sensor(self.info, sensor)
        self._thresholds = _Thresholds(header.thresholds)
        if score_threshold is not None:
            self.score_threshold = score_threshold
        self._runtime: Runtime | None = backend_module(header.backend).load(engine)

    @property
    def runtime(self) -> Runtime:
        if (runtime := self._runtime) is None:
            raise EngineError("This detector has been closed. Make a new one.")
        return runtime

    @property
    def fingerprints(self) -> tuple[str, ...]:
        """`info.fingerprint`, then the same model's by each earlier scheme."""
        return self.info.fingerprint, *self.header.earlier_fingerprints

    @property
    def score_threshold(self) -> dict[str, float]:
        """By class. Set it to one number, or to new values for some classes; nothing is rebuilt."""
        return dict(self._thresholds.by_class)

    @score_threshold.setter
    def score_threshold(self, change: float | Mapping[str, float]) -> None:
        self._thresholds.set(updated_thresholds(self._thresholds.by_class, change))

    @property
    def setup(self) -> "Setup | None":
        """What `sensor` came to, once a cloud has settled it. Its `notes` tell the estimates."""
        return self._calls.setup if self.info.sensor else None

    @property
    def bare(self) -> "Detector":
        """The same engine and thresholds with no set-up, for clouds that have had theirs."""
        if not self.info.sensor:
            return self
        bare = copy.copy(self)
        bare.info = replace(self.info, sensor=None)
        vars(bare).pop("_calls", None)
        return bare

    @property
    def records_port(self) -> RecordsPort | None:
        """For `pointdet.streaming`. None unless the engine applies a set-up itself."""
        intake, thresholds = getattr(self.runtime, "intake", None), self._thresholds
        return intake and RecordsPort(intake, self.info, lambda: thresholds.array)

    def __call__(self, points: Any, *, stream: Any = None) -> Boxes:
        """Detect in (N, features) points, whose columns are `info.point_features`.

        A structured array or a PointCloud2 message gives them by name, in any order and type.

        PyTorch, CuPy and PyCUDA arrays stay on the GPU. They are read once the work queued on
        `stream` has finished; by default that is the array's own or current stream.
        """
        if not (self.info.sensor or names_its_fields(points)):
            return self._boxes(self._start(points, stream)())
        [result] = self._calls.map(self, [self._on_host(points)])
        if isinstance(result, PointdetError):
            raise result
        return result

    def map(self, clouds: Iterable[Any]) -> Iterator[Boxes | PointdetError]:
        """Boxes for each cloud, in order, with several clouds on the GPU at once.

        A cloud that is refused gives its error in place of boxes, and the rest go on.
        """
        source = iter(clouds)
        if self.info.sensor:
            yield from self._calls.map(self, map(self._on_host, source))
            return
        depth = 1 if self.backend == "cpu" else IN_FLIGHT
        yield from in_flight(self._start_boxes, source, depth)

    def batch(self, clouds: Iterable[Any]) -> list[Boxes]:
        """Like `map`, but raises the first error."""
        results = []
        for result in self.map(clouds):
            if isinstance(result, PointdetError):
                raise result
            results.append(result)
        return results

    def stream(self, recording: Any, **options: Any) -> Iterator[tuple["Frame", Boxes]]:
        """Each frame of a recording with its boxes. Options are `pointdet.streaming.stream`'s."""
        from pointdet.streaming import stream

        return stream(self, recording, **options)

    def tensors(self, clouds: Sequence[Any]) -> dict[str, NDArray]:
        """The model's outputs as (batch, ...) arrays, padded with zeros to their capacity."""
        frames = [self._start(points)() for points in clouds]
        batched = {}
        for name, spec in self.header.outputs.items():
            arrays = [frame[name] for frame in frames]
            shape = np.max([spec.sizes, *(array.shape for array in arrays)], 0).astype(int)
            batched[name] = np.zeros(
                (len(arrays), *shape), "int32" if spec.dtype == "int32" else "f4"
            )
            for sample, array in enumerate(arrays):
                batched[name][sample, ...][tuple(slice(n) for n in array.shape)] = array
                if name.rpartition(".")[2] == "coords" and spec.dtype == "int32":
                    batched[name][sample, : len(array), 0] = sample
        return batched

    def trace(self, points: NDArray) -> Outputs:
        """Every tensor of the optimised graph that the backend can show, for one cloud."""
        return self.runtime.trace(self._checked(points), self._thresholds.array)

    def time_layers(self, points: NDArray) -> dict[str, float]:
        """Seconds for each layer, run alone, on one cloud. Empty for a TensorRT engine."""
        if not isinstance(runtime := self.runtime, TimesLayers):
            return {}
        return runtime.time_layers(self._checked(points), self._thresholds.array)

    def close(self) -> None:
        """Free the GPU's memory."""
        runtime, self._runtime = self._runtime, None
        if runtime is not None:
            runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, points: Any, stream: Any = None) -> Callable[[], Outputs]:
        points = self._checked(points, stream)
        finish = self.runtime.start(points, self._thresholds.array)
        # Judged while the GPU is at work, so that it adds nothing to the frame's latency.
        if problem := intensity_problem(points, self.info):
            with suppress(PointdetError):
                finish()
            raise InputError(problem)
        return finish

    def _start_boxes(self, points: Any) -> Callable[[], Boxes]:
        if names_its_fields(points):
            boxes = self(points)
            return lambda: boxes
        finish = self._start(points)
        return lambda: self._boxes(finish())

    def _checked(self, points: Any, stream: Any = None) -> Any:
        """What the model is given. With a set-up, that is the cloud of its first pass."""
        if self.info.sensor or names_its_fields(points):
            points = self._calls.cloud(self._on_host(points))
        return checked_points(points, self.info, stream)

    def _on_host(self, points: Any) -> Any:
        if type(points) is not np.ndarray and as_device_array(points):
            raise ConfigError(
                "The points are on a GPU, but a sensor's set-up starts from host memory. Copy them "
                "to the host, or give points that need no set-up to `detector.bare`."
            )
        return points

    @cached_property
    def _calls(self) -> "Calls":
        from pointdet.streaming.calls import Calls

        return Calls(self.info)

    def _boxes(self, outputs: Outputs) -> Boxes:
        if "boxes" not in outputs:
            raise ConfigError(
                f"{self.info.name} gives {', '.join(outputs)}, but no `boxes`. Name its last layer "
                "`boxes`, or read its outputs with Detector.tensors."
            )
        return Boxes.from_outputs(outputs, self.info.classes)


def with_sensor(info: ModelInfo, sensor: Any) -> ModelInfo:
    """`sensor` is as `Detector` takes it."""
    from pointdet.streaming import stated_sensor

    stated = stated_sensor(RecordingSpec(sensor={} if sensor == "auto" else sensor))
    if stated.crop and stated.crop.camera_view:
        stated = stated.with_camera_view(stated.crop.camera_view.absolute())
    return replace(info, sensor=stated.model_dump_json(exclude_none=True))


def open_detector(spec: DetectorSpec) -> Detector:
    general, by_class = spec.thresholds
    if spec.engine is None:
        model = spec.model or DEFAULT_MODEL
        detector = Detector(model, spec.weights, spec.backend, precision=spec.precision)
    else:
        detector = _open_engine(spec, spec.engine)
    if general is not None:
        detector.score_threshold = general
    if by_class:
        detector.score_threshold = by_class
    return detector


def _open_engine(spec: DetectorSpec, path: Path) -> Detector:
    if spec.model or spec.weights:
        raise ConfigError(
            "An engine holds its own model and weights: give --engine, or --model and "
            "--weights, not both."
        )
    engine = load_engine(path)
    for option, asked, built in (
        ("--backend", spec.backend, engine.header.backend),
        ("--precision", spec.precision, engine.header.precision),
    ):
        if asked not in (None, "auto", built):
            raise ConfigError(
                f"{path} was built with {option} {built}, not {asked}. Leave {option} out, or "
                "give --model and --weights in place of --engine."
            )
    return Detector.from_engine(engine)
