"""Options that say how to read a recording, shared by the verbs that take one."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pointdet.specs import RecordingSpec

Paths = Annotated[
    list[Path],
    Argument(metavar="PATH...", help="Point files, bags or packet captures; folders; globs."),
]
Pace = Annotated[bool, Option("--pace", help="Play at the recorded rate, not as fast as possible.")]
Rate = Annotated[float, Option(metavar="HZ", help="Frame rate of files without timestamps.")]
BoxFrame = Annotated[
    str | None,
    Option(metavar="base_link|map", help="Give boxes in this frame. [default: the sensor's]"),
]
SensorFile = Annotated[
    Path | None, Option(metavar="YAML", help="Sensor settings, as `pointdet inspect` writes them.")
]
Topic = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="The lidar's topic in a bag. Repeat it to merge several lidars."),
]
Layout = Annotated[
    str | None,
    Option(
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
        Option(
            "--auto-setup/--no-auto-setup",
            help="Always level the ground, or take the points as given. [default: correct units, "
            "mount and intensity where they do not suit the model]",
            show_default=False,
        ),
    ],
    "camera_view": Annotated[
        Path | None,
        Option(metavar="CALIB", help="Crop to the camera of a KITTI calibration file or folder."),
    ],
    "all_round": Annotated[
        bool | None,
        Option(
            "--all-round/--no-all-round",
            help="Run a forward-only model on four sides, or once. [default: four, where points "
            "lie behind the sensor]",
            show_default=False,
        ),
    ],
    "poses": Annotated[
        Path | None,
        Option(
            metavar="FILE", help="The sensor's poses (KITTI, TUM or CSV). [default: a bag's own]"
        ),
    ],
    "static": Annotated[bool, Option("--static", help="Stack sweeps of a sensor standing still.")],
    "sweeps": Annotated[
        int | None, Option(metavar="N", help="Sweeps to stack. [default: the model's]")
    ],
    "rate": Rate,
}


def with_recording_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a verb the options above, gathered into its parameter `recording: RecordingSpec`.

    @with_recording_options
    def command(paths: Paths, recording: RecordingSpec, model: Model = None) -> None:
        playback = Playback(detector.engine, paths, recording)
    """

    @wraps(command)
    def gathering(**values: Any) -> None:
        spec = RecordingSpec(**{name: values.pop(name) for name in _OPTIONS})
        command(recording=spec, **values)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "recording"]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=getattr(RecordingSpec, name),
            annotation=annotation,
        )
        for name, annotation in _OPTIONS.items()
    ]
    gathering.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    gathering.__annotations__ = {p.name: p.annotation for p in own + added}
    return gathering
