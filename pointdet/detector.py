"""The Python API: points in, boxes out."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from pointdet.backends import Outputs, TimesLayers
from pointdet.backends.device_array import as_device_array
from pointdet.backends.engine import Engine, load_engine
from pointdet.backends.input_checks import checked_points
from pointdet.backends.loaded_engine import LoadedEngine, in_flight
from pointdet.boxes import Boxes
from pointdet.errors import ConfigError, PointdetError
from pointdet.frames import Frame, Setup
from pointdet.frames.preprocess import model_cloud
from pointdet.specs import DetectorSpec, ModelInfo, RecordingSpec

if TYPE_CHECKING:
    from pointdet.streaming import Feed


class Detector:
    """A model that is ready to run. Threads may share one.

    `model` is a name from `pointdet models` or a YAML file. Without it, the model is the shipped
    one that `weights` fits, or else the default. The first use on a GPU builds an engine and caches
    it. `outputs` names further tensors for `tensors` to return.

    `sensor` is a sensor file, its settings, or "auto". Each cloud then gets the set-up that a
    recording would, and what is not stated is estimated from the first good clouds. For a model
    that stacks sweeps, the calls must then be one lidar's sweeps in order.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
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
        self._open(LoadedEngine.load(engine), score_threshold, sensor)

    @classmethod
    def from_engine(
        cls,
        engine: str | os.PathLike[str] | Engine | LoadedEngine,
        *,
        score_threshold: float | Mapping[str, float] | None = None,
        sensor: Any = None,
    ) -> Self:
        """Opens a file from `pointdet build`. It holds GPU code, so it must be one you trust."""
        if isinstance(engine, str | os.PathLike):
            engine = load_engine(Path(engine))
        if isinstance(engine, Engine):
            engine = LoadedEngine.load(engine)
        detector = cls.__new__(cls)
        detector._open(engine, score_threshold, sensor)
        return detector

    def _open(
        self, engine: LoadedEngine, score_threshold: float | Mapping[str, float] | None, sensor: Any
    ) -> None:
        self.engine, self.header = engine, engine.header
        self.backend, self.precision = engine.header.backend, engine.header.precision
        self.info = engine.info if sensor is None else with_sensor(engine.info, sensor)
        if score_threshold is not None:
            self.score_threshold = score_threshold

    @property
    def fingerprints(self) -> tuple[str, ...]:
        """The model's fingerprint by the current scheme, and then by each earlier one."""
        return self.info.fingerprint, *self.header.earlier_fingerprints

    @property
    def score_threshold(self) -> dict[str, float]:
        """Each class's lowest score. Set it to one number, or to new values for some classes."""
        return dict(self.engine.thresholds)

    @score_threshold.setter
    def score_threshold(self, change: float | Mapping[str, float]) -> None:
        self.engine.set_thresholds(change)

    @property
    def setup(self) -> Setup | None:
        """The set-up for `sensor`, once a cloud has fixed it. Its `notes` give the estimates."""
        return self._feed.setup if self.info.sensor else None

    @property
    def bare(self) -> "Detector":
        """A detector with the same engine and thresholds, but with no set-up."""
        bare = Detector.from_engine(self.engine)
        bare.info = replace(self.info, sensor=None)
        return bare

    def __call__(self, points: Any, *, stream: Any = None) -> Boxes:
        """Detects in (N, features) points, whose columns are `info.point_features`.

        A structured array or a PointCloud2 message gives them by name, in any order and type.

        PyTorch, CuPy and PyCUDA arrays stay on the GPU. They are read once the work queued on
        `stream` has finished; by default that is the array's own or current stream.
        """
        return self._start(points, stream)()

    def map(self, clouds: Iterable[Any]) -> Iterator[Boxes | PointdetError]:
        """Yields each cloud's boxes in order, with several clouds on the GPU at once.

        A cloud that is refused gives its error in place of boxes, and the rest go on.
        """
        # On Python 3.12.3, closing a generator expression would leave the frames in flight.
        with closing(in_flight(self._start, clouds, self.engine.depth)) as answers:
            yield from (boxes for _, boxes in answers)

    def batch(self, clouds: Iterable[Any]) -> list[Boxes]:
        """Returns what `map` yields as a list, but raises the first error."""
        results = []
        for result in self.map(clouds):
            if isinstance(result, PointdetError):
                raise result
            results.append(result)
        return results

    def stream(
        self,
        recording: Any,
        *,
        start: int = 0,
        stop: int | None = None,
        pace: bool = False,
        **options: Any,
    ) -> Iterator[tuple[Frame, Boxes]]:
        """Yields each frame of files, or of any iterable of clouds, with its boxes.

        `options` are the fields of `RecordingSpec`. A frame that cannot be read or detected has
        `error` set and no boxes, and the stream goes on.
        """
        from pointdet.streaming import stream

        return stream(self.engine, recording, self._spec(**options), start, stop, pace)

    def tensors(self, clouds: Sequence[Any]) -> dict[str, NDArray]:
        """Returns the model's outputs as (batch, ...) arrays, padded with zeros."""
        frames = [self.engine.start(self._model_points(points))() for points in clouds]
        batched = {}
        for name, spec in self.header.outputs.items():
            arrays = [frame[name] for frame in frames]
            shape = np.max([spec.sizes, *(array.shape for array in arrays)], 0).astype(int)
            dtype = "int32" if spec.dtype == "int32" else "float32"
            batched[name] = np.zeros((len(arrays), *shape), dtype)
            for sample, array in enumerate(arrays):
                batched[name][sample, ...][tuple(slice(n) for n in array.shape)] = array
                if name.rpartition(".")[2] == "coords" and spec.dtype == "int32":
                    batched[name][sample, : len(array), 0] = sample
        return batched

    def trace(self, points: NDArray) -> Outputs:
        """Returns every tensor of the optimised graph that the backend can show, for one cloud."""
        return self.engine.runtime.trace(self._model_points(points), self.engine.threshold_array)

    def time_layers(self, points: NDArray) -> dict[str, float]:
        """Returns the seconds that each layer takes alone. TensorRT engines give none."""
        if not isinstance(runtime := self.engine.runtime, TimesLayers):
            return {}
        return runtime.time_layers(self._model_points(points), self.engine.threshold_array)

    def close(self) -> None:
        """Frees the GPU's memory."""
        self.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, points: Any, stream: Any = None) -> Callable[[], Boxes]:
        if not self._needs_setup(points):
            return self.engine.start_cloud(points, stream)
        with self._feed.called_with(points) as now:
            finish = self._feed.pipeline.start(now)
        return lambda: finish().boxes

    def _spec(self, **options: Any) -> RecordingSpec:
        return RecordingSpec(**options).with_sensor_of(self.info)

    def _model_points(self, points: Any) -> Any:
        """Returns what the model is given. With a set-up, that is the cloud of its first pass."""
        if self._needs_setup(points):
            with self._feed.called_with(points) as now:
                points = model_cloud(self._feed.pipeline.frame_input(now))
        return checked_points(points, self.info)

    def _needs_setup(self, points: Any) -> bool:
        """Returns whether the points must be fitted to the model, or their fields found by name."""
        if isinstance(points, np.ndarray):
            return bool(self.info.sensor or points.dtype.names)
        if self.info.sensor and as_device_array(points):
            raise ConfigError(
                "The points are on a GPU, but a sensor's set-up starts from host memory. Copy them "
                "to the host, or give points that need no set-up to `detector.bare`."
            )
        return bool(self.info.sensor) or hasattr(points, "point_step")

    @cached_property
    def _feed(self) -> "Feed":
        from pointdet.streaming import Feed

        if self.info.sensor:
            return Feed(self.engine, self._spec())
        as_given = RecordingSpec(auto_setup=False, all_round=False, sweeps=1)
        return Feed(self.engine, as_given, check_range=False)


def with_sensor(info: ModelInfo, sensor: Any) -> ModelInfo:
    """Returns `info` with sensor settings stored in it. `sensor` is as `Detector` takes it."""
    from pointdet.sensor.settings import stated_sensor

    stated = stated_sensor(RecordingSpec(sensor={} if sensor == "auto" else sensor))
    if stated.crop and stated.crop.camera_view:
        stated = stated.with_camera_view(stated.crop.camera_view.absolute())
    return replace(info, sensor=stated.model_dump_json(exclude_none=True))


def open_detector(spec: DetectorSpec) -> Detector:
    """Returns the detector that a command's options describe."""
    general, by_class = spec.thresholds
    if spec.engine is None:
        detector = Detector(spec.model, spec.weights, spec.backend, precision=spec.precision)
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
