"""Options that say how to read a recording, shared by the verbs that take one."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pointdet.specs import RecordingSpec

_reading_option = partial(Option, rich_help_panel="Reading the recording")
_sensor_option = partial(Option, rich_help_panel="Fitting the points to the model")
_motion_option = partial(Option, rich_help_panel="Poses and sweeps")

Paths = Annotated[
    list[Path],
    Argument(
        metavar="PATH...", help="Point files, bags or packet captures, or folders or globs of them."
    ),
]
Pace = Annotated[
    bool, _reading_option("--pace", help="Play at the recorded rate, not as fast as possible.")
]
Rate = Annotated[
    float, _reading_option(metavar="HZ", help="Frame rate of files without timestamps.")
]
BoxFrame = Annotated[
    str | None,
    _motion_option(
        metavar="sensor|base_link|map",
        help="Give boxes in this frame. [default: sensor, or base_link for merged lidars]",
    ),
]
SensorFile = Annotated[
    Path | None,
    _sensor_option(metavar="YAML", help="Sensor settings, as `pointdet inspect` writes them."),
]
Topic = Annotated[
    list[str] | None,
    _reading_option(
        metavar="NAME", help="The lidar's topic in a bag. Repeat it to merge several lidars."
    ),
]
Layout = Annotated[
    str | None,
    _reading_option(
        metavar="NAME|FIELDS",
        help="Columns of files that do not name them: kitti, nuscenes, waymo, or a list such as "
        "x,y,z,intensity,ring:u2.",
    ),
]

_OPTIONS: dict[str, Any] = {
    "sensor": SensorFile,
    "topic": Topic,
    "layout": Layout,
    "auto_setup": Annotated[
        bool | None,
        _sensor_option(
            "--auto-setup/--no-auto-setup",
            help="Always level the ground, or take the points as given. [default: correct units, "
            "mount and intensity where they do not suit the model]",
            show_default=False,
        ),
    ],
    "camera_view": Annotated[
        Path | None,
        _sensor_option(
            metavar="CALIB", help="Crop to the camera of a KITTI calibration file or folder."
        ),
    ],
    "all_round": Annotated[
        bool | None,
        _sensor_option(
            "--all-round/--no-all-round",
            help="Run a forward-only model on four sides, or once. [default: four, where points "
            "lie behind the sensor]",
            show_default=False,
        ),
    ],
    "poses": Annotated[
        Path | None,
        _motion_option(
            metavar="FILE", help="The sensor's poses (KITTI, TUM or CSV). [default: a bag's own]"
        ),
    ],
    "static": Annotated[
        bool, _motion_option("--static", help="The sensor stands still, so it needs no poses.")
    ],
    "sweeps": Annotated[
        int | None, _motion_option(metavar="N", help="Sweeps to stack. [default: the model's]")
    ],
    "rate": Rate,
}


def with_recording_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a verb the options above, gathered into its parameter `recording: RecordingSpec`.

    @with_recording_options
    def command(paths: Paths, recording: RecordingSpec, model: Model = None) -> None:
        playback = Playback(detector.engine, paths, recording)

    An option that the verb declares itself is not gathered.
    """
    declared = inspect.signature(command).parameters
    gathered = {name: option for name, option in _OPTIONS.items() if name not in declared}

    @wraps(command)
    def gathering(**values: Any) -> None:
        spec = RecordingSpec(**{name: values.pop(name) for name in gathered})
        command(recording=spec, **values)

    own = [p for p in declared.values() if p.name != "recording"]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=getattr(RecordingSpec, name),
            annotation=annotation,
        )
        for name, annotation in gathered.items()
    ]
    gathering.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    gathering.__annotations__ = {p.name: p.annotation for p in own + added}
    return gathering
