"""Building what is deployed: an engine file, a C library or a plain TensorRT plan."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pointdet.backends import BuildOptions
from pointdet.backends.building import build_engine
from pointdet.backends.cuda.c_library import write_library
from pointdet.backends.cuda.device import usable_device
from pointdet.backends.engine import MAGIC, Engine
from pointdet.backends.loaded_engine import LoadedEngine
from pointdet.backends.sample_cloud import sample_cloud
from pointdet.backends.tensorrt import save_plan
from pointdet.backends.tensorrt.library import FILE_START
from pointdet.catalogue import model_file
from pointdet.detector import with_sensor
from pointdet.errors import ConfigError, InputError
from pointdet.frames import CameraView, Cloud, Column, Frame, FrameInput, Sweep
from pointdet.host.files import refuse_other_format
from pointdet.host.outputs import output_folder
from pointdet.model import PathLike, load_model
from pointdet.recordings.layouts import parse_layout
from pointdet.recordings.records import field_name
from pointdet.sensor.estimate import Estimator
from pointdet.sensor.settings import Intensity, Sensor
from pointdet.specs import ModelInfo, RecordingSpec
from pointdet.streaming import Playback


@dataclass(frozen=True)
class Targets:
    """The files to build, and the choices that are fixed in them. Conflicting ones are refused."""

    backend: str = "auto"
    engine: Path | None = None
    c_library: Path | None = None
    plan: Path | None = None
    timing_cache: Path | None = None
    sensor: Path | None = None
    capacities: Mapping[str, float] = field(default_factory=dict)  # of the C library
    all_round: bool | None = None  # of the C library
    tune: bool = False
    tune_on: Path | None = None  # a recording; by default a generated street

    def __post_init__(self) -> None:
        if problem := next(self._problems(), None):
            raise ConfigError(problem)
        if self.engine:
            refuse_other_format(self.engine, MAGIC, "a pointdet engine")
        if self.plan:
            refuse_other_format(self.plan, FILE_START, "a TensorRT plan")

    def _problems(self) -> Iterator[str]:
        engine, c_library = self.engine, self.c_library
        if not engine and not c_library:
            yield "Say what to write: --out FILE for an engine, --c-library DIR, or both."
        if c_library and self.backend not in ("auto", "cuda"):
            yield f"--c-library is for --backend cuda, not {self.backend}."
        if self.capacities and not c_library:
            yield "--capacity is for --c-library. An engine's buffers grow as needed."
        if self.all_round is not None and not c_library:
            yield "--all-round is for --c-library. With an engine, give it to `detect`."
        if self.sensor and self.plan:
            yield "--sensor is stored in an engine file or a C library, not in a plan."
        if engine and c_library and engine.resolve().is_relative_to(c_library.resolve()):
            yield "--out must lie outside --c-library, which is replaced as a whole."
        if self.plan and self.backend != "tensorrt":
            yield f"--plan is for --backend tensorrt, not {self.backend}."
        if self.tune_on and not self.tune:
            yield "--tune-on gives the frames for --tune. Add that."
        if self.tune and self.backend not in ("auto", "cuda"):
            yield f"--tune is for --backend cuda, not {self.backend}."
        files = [path.resolve() for path in (engine, self.plan, self.timing_cache) if path]
        if len(set(files)) < len(files):
            yield "--out, --plan and --timing-cache must name different files."


def deploy(
    model: PathLike | None, weights: Path | None, options: BuildOptions, targets: Targets
) -> Iterator[str]:
    """Builds the model and writes the targets. Yields a line for the user on each."""
    library = targets.c_library
    options = _for_this_gpu(options) if targets.tune else options
    with output_folder(library, overwrite=True) if library else nullcontext() as folder:
        loaded = load_model(model_file(model, weights), weights)
        info = with_sensor(loaded.info, targets.sensor) if targets.sensor else loaded.info
        fixed = fixed_input(info, targets.all_round) if folder else None
        engine = build_engine(loaded, options).with_info(info)
        if targets.tune:
            options = replace(options, tune_on=_tuning_clouds(engine, targets.tune_on))
            engine = build_engine(loaded, options).with_info(info)
        if folder and fixed:
            capacities = write_library(engine, fixed, targets.capacities, folder)
    what = f"{info.name}, {options.backend}, {options.precision}"
    what += f", sm_{options.arch}" if options.arch else ""
    what += ", tuned" if targets.tune else ""
    if targets.engine:
        engine.save(targets.engine)
        yield f"Wrote {targets.engine}: {what}, {targets.engine.stat().st_size / 1e6:.1f} MB"
    if fixed:
        yield f"Wrote {library}: {what}, as a C library with these capacities:"
        yield from (f"{rows:>12,}  {name}" for name, rows in capacities.items())
        if fixed.setup.passes > 1:
            yield f"{info.name} only looks forward, so it runs on each of the four sides."
        elif not info.sees_all_round and targets.all_round is None:
            yield f"{info.name} only looks forward. For whole sweeps, add --all-round."
    if targets.plan:
        save_plan(engine, targets.plan)
        yield f"Wrote {targets.plan}: the plain TensorRT plan"


def _for_this_gpu(options: BuildOptions) -> BuildOptions:
    device = usable_device()
    if options.arch != device.arch and not options.ptx:
        raise ConfigError(
            f"--tune times the kernels on this GPU, which is sm_{device.arch} and not "
            f"sm_{options.arch}. Tune on the GPU that will run the engine, or leave out --arch."
        )
    return replace(options, multiprocessors=device.multiprocessors)


def _tuning_clouds(engine: Engine, recording: Path | None) -> list[Cloud]:
    """Returns what the model is given for three frames of a recording, or a generated cloud."""
    info = engine.header.info
    if recording is None:
        return [sample_cloud(info)]
    with closing(LoadedEngine.load(engine)) as loaded:
        playback = Playback(loaded, recording, RecordingSpec().with_sensor_of(info))
        indices = {len(playback) * quarter // 4 for quarter in (1, 2, 3)}
        return [playback.clouds(index)[0] for index in sorted(indices)]


def fixed_input(info: ModelInfo, all_round: bool | None) -> FrameInput:
    """Returns an empty frame with the set-up of a C library, which cannot estimate one.

    With no sensor settings, points reach the model as they do in `detector(points)`. With them, a
    model that looks forward runs all round, unless `all_round` is False.
    """
    has_settings = info.sensor is not None
    all_round = has_settings if all_round is None else all_round
    spec = RecordingSpec(json.loads(info.sensor or "{}"), auto_setup=False, all_round=all_round)
    estimator = Estimator(info, spec)
    stated = estimator.stated
    if has_settings:
        _require_complete(stated, info)
    setup = replace(estimator.estimate([]), drop_no_echo=has_settings)
    record = np.dtype([(name, "<f4") for name in info.point_features])
    record = parse_layout(stated.layout) if stated.layout else record
    sources = tuple(_source_of(column, record) for column in setup.features)
    view = _view(stated.crop.camera_view) if stated.crop and stated.crop.camera_view else None
    sweep = Sweep(Frame("", np.zeros(0, record), record.names or ()), setup, sources, view)
    return FrameInput([sweep], to_result=setup.model_to_sensor)


def _source_of(column: Column, record: np.dtype) -> int | None:
    """Returns which of the record's fields holds a feature. None stands for its constant."""
    written = record.names or ()
    names = [field_name(name) for name in written]
    wanted = ("time",) if column.name == "time" else column.fields
    source = next((names.index(name) for name in wanted if name in names), None)
    if source is not None or column.constant is not None:
        return source
    if column.name in written:  # The settings name a field of the driver's.
        return written.index(column.name)
    raise ConfigError(f"The model needs the field {wanted[0]}; the layout has {', '.join(names)}.")


def _require_complete(stated: Sensor, info: ModelInfo) -> None:
    """Refuses settings that do not fully describe one lidar."""
    if len(stated.topics) > 1:
        raise ConfigError(
            f"The sensor settings describe {len(stated.topics)} lidars, and a C library takes one "
            "cloud. Give one lidar's settings, or those of a cloud that your program has merged."
        )
    intensity = stated.intensity or Intensity()
    unscaled = intensity.full_scale is None and intensity.constant is None
    missing = {
        "`units`": stated.units is None,
        "the intensity's `full_scale`": "intensity" in info.point_features and unscaled,
        "the mount's `to`": stated.mount is not None and stated.mount.to is None,
    }
    if lacking := [what for what, is_missing in missing.items() if is_missing]:
        raise ConfigError(
            f"The sensor settings leave out {' and '.join(lacking)}, which a C library cannot "
            "estimate. State that, or let `pointdet inspect RECORDING --out FILE` write them all."
        )


def _view(calibration: Path) -> CameraView:
    from pointdet.recordings.kitti import find_calibration

    try:
        return find_calibration(calibration, "FRAME").view
    except InputError as error:
        raise ConfigError(f"A C library needs one calibration for all frames. {error}") from None
