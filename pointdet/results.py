"""Results as JSON Lines: one line a frame, and nothing else in the file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, NotRequired

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError
from typing_extensions import TypedDict  # pydantic refuses the standard one before Python 3.12

from pointdet.boxes import NO_TRACK, Boxes, compact, wrap_yaw
from pointdet.errors import InputError, LimitError

MAX_LINE_LENGTH = 32 << 20  # about 250,000 boxes in one frame
MAX_MAGNITUDE = 1e9
UNNAMED = "sensor"  # the coordinate frame of points whose file names none
# Pi rounds down at five decimals (and up at four), so a written yaw stays in [-pi, pi).
_SCALE = 1e5
_POSES = "pose", "sensor_pose", "smooth_pose"
_MARKS = "filled", "unconfirmed"  # of tracked boxes; written only where they are true
# Within these, a centre fits float32 and a yaw needs no wrapping, which halves the time to read.
_PLAIN_ROW = np.array([1e4, 1e4, 1e4, np.inf, np.inf, np.inf, 3.14159, np.inf, np.inf])
_LATEST_SECOND = 1e11  # in the year 5138, but in 1973 if it counts milliseconds


@dataclass(frozen=True)
class FrameResult:
    frame: str
    boxes: Boxes
    timestamp: float | None = None  # seconds
    error: str | None = None  # why the frame failed; it then has no boxes
    coordinate_frame: str | None = None  # the name of the boxes' frame, such as ROS's `frame_id`
    recording: str | None = None  # tells one recording's frames from the next one's
    pose: NDArray[np.float64] | None = None  # (4, 4) from the boxes' frame to the world's
    empty: bool = False  # the frame had no points
    # (4, 4) from the points' frame to the boxes', where the two differ.
    sensor_pose: NDArray[np.float64] | None = None
    stamp_ns: int | None = None  # a ROS message's exact stamp, which `timestamp` rounds
    logged_ns: int | None = None  # when a bag's recorder received the message
    missing_lidars: tuple[str, ...] = ()  # the topics that had no usable sweep for a merged frame
    # (4, 4) to a fixed frame that may drift but never jumps, where that differs from `pose`.
    smooth_pose: NDArray[np.float64] | None = None

    def on_its_points(self) -> "FrameResult":
        """The same result with its boxes in the frame of the points, whose name it leaves out."""
        if self.sensor_pose is None:
            return self
        return replace(
            self,
            boxes=self.boxes.transformed(np.linalg.inv(self.sensor_pose)),
            coordinate_frame=None,
            pose=None if self.pose is None else self.pose @ self.sensor_pose,
            sensor_pose=None,
            smooth_pose=None if self.smooth_pose is None else self.smooth_pose @ self.sensor_pose,
        )


def pose_of(result: FrameResult) -> NDArray[np.float64] | None:
    """Returns the pose to track by. A jump of the world's frame would break every track."""
    return result.pose if result.smooth_pose is None else result.smooth_pose


def encode_result(result: FrameResult) -> bytes:
    """Returns the frame's line of JSON, with its newline."""
    boxes = result.boxes
    line: dict[str, object] = {"frame": printable(result.frame), "boxes": _encoded(boxes)}
    if result.timestamp is not None:
        line["timestamp"] = float(result.timestamp)
    if boxes.dropped_points:
        line["dropped_points"] = int(boxes.dropped_points)
    for key in ("error", "coordinate_frame", "recording"):
        if (text := getattr(result, key)) is not None:
            line[key] = printable(text)
    if result.missing_lidars:
        line["missing_lidars"] = [*map(printable, result.missing_lidars)]
    if result.empty:
        line["empty"] = True
    for key in _POSES:
        if (matrix := getattr(result, key)) is not None:
            line[key] = matrix.tolist()
    for key in ("stamp_ns", "logged_ns"):
        if (nanoseconds := getattr(result, key)) is not None:
            line[key] = int(nanoseconds)
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)


def _encoded(boxes: Boxes) -> orjson.Fragment:
    """The boxes as JSON, from a template for each: a dictionary for each takes twice as long."""
    columns = [boxes.scores[:, None], boxes.centers, boxes.sizes, boxes.yaws[:, None]]
    if boxes.velocities is not None:
        columns.append(boxes.velocities)
    by_class = _templates(tuple(boxes.classes), boxes.velocities is not None)
    templates = [by_class[class_id] for class_id in boxes.class_ids.tolist()]
    if not templates:
        return orjson.Fragment(b"[]")
    if boxes.track_ids is not None:
        templates = [
            template + (b',"track_id":null' if id == NO_TRACK else b',"track_id":%d' % id)
            for template, id in zip(templates, boxes.track_ids.tolist(), strict=True)
        ]
    for mark in _MARKS:
        if (marked := getattr(boxes, mark)) is not None:
            for index in marked.nonzero()[0].tolist():
                templates[index] += b',"%b":true' % mark.encode()
    values = _rounded(np.concatenate(columns, axis=1)).ravel()
    numbers = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
    return orjson.Fragment((b"[{" + b"},{".join(templates) + b"}]") % tuple(numbers))


@lru_cache(maxsize=256)
def _templates(classes: tuple[str, ...], velocity: bool) -> list[bytes]:
    rest = b',"score":%b,"center":[%b,%b,%b],"size":[%b,%b,%b],"yaw":%b'
    if velocity:
        rest += b',"velocity":[%b,%b]'
    return [b'"label":' + orjson.dumps(label).replace(b"%", b"%%") + rest for label in classes]


def rounded(values: ArrayLike) -> Any:
    """Nested lists of numbers with five decimals, as results and their exports hold them."""
    return _rounded(values).tolist()


def _rounded(values: ArrayLike) -> NDArray[np.float64]:
    return np.rint(np.multiply(values, _SCALE, dtype=np.float64)) / _SCALE


def printable(text: str) -> str:
    """`text` with escapes for the bytes of a file name that are not UTF-8, which JSON refuses."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def flat_name(frame: str) -> str:
    """A frame's id as the name of a file that is not hidden and lies in no other folder."""
    return re.sub(r"[/\\\x00-\x1f]|^\.|^$", "_", frame)


_Number = Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
_Length = Annotated[float, Field(ge=0, le=MAX_MAGNITUDE)]
_Row = tuple[_Number, _Number, _Number, _Number]
_STRICT = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


class _Label(TypedDict):
    """Boxes are checked as dictionaries, which is twice as fast as making an object of each."""

    label: Annotated[str, StringConstraints(strip_whitespace=True)]
    score: NotRequired[_Number]
    center: tuple[_Number, _Number, _Number]
    size: tuple[_Length, _Length, _Length]
    yaw: _Number
    velocity: NotRequired[tuple[_Number, _Number] | None]
    track_id: NotRequired[Annotated[int, Field(ge=NO_TRACK, lt=1 << 63)] | None]
    filled: NotRequired[bool]
    unconfirmed: NotRequired[bool]


class _Box(_Label):
    score: _Number  # type: ignore[misc]


class _Line(BaseModel):
    model_config = _STRICT
    frame: str
    boxes: Annotated[list[_Box], Field(fail_fast=True)]
    timestamp: float | None = None
    dropped_points: Annotated[int, Field(ge=0)] = 0
    error: str | None = None
    coordinate_frame: str | None = None
    recording: str | None = None
    pose: tuple[_Row, _Row, _Row, _Row] | None = None
    sensor_pose: tuple[_Row, _Row, _Row, _Row] | None = None
    smooth_pose: tuple[_Row, _Row, _Row, _Row] | None = None
    empty: bool = False
    stamp_ns: int | float | None = None  # pandas may save these two as floats
    logged_ns: int | float | None = None
    missing_lidars: tuple[str, ...] | None = None


class _LabelLine(_Line):
    boxes: Annotated[list[_Label], Field(fail_fast=True)]  # type: ignore[assignment]


def decode_result(
    text: str | bytes, where: str = "The line", need_scores: bool = True
) -> FrameResult:
    """Parses one line, passing over unknown keys. `where` names the line in an error."""
    line = _validated(text, where, need_scores)
    poses = {key: np.array(rows) for key in _POSES if (rows := getattr(line, key)) is not None}
    if "sensor_pose" in poses and not abs(np.linalg.det(poses["sensor_pose"])) > 0.5:
        raise InputError(f"{where} has a sensor_pose that is not a rotation and a translation.")
    stamp, logged = (ns if isinstance(ns, int) else None for ns in (line.stamp_ns, line.logged_ns))
    return FrameResult(
        line.frame,
        _as_boxes(line, where),
        _in_seconds(line.timestamp),
        line.error,
        line.coordinate_frame,
        line.recording,
        empty=line.empty,
        **poses,
        stamp_ns=stamp,
        logged_ns=logged,
        missing_lidars=line.missing_lidars or (),
    )


def _in_seconds(timestamp: float | None) -> float | None:
    """pandas writes the time since 1970 back in milliseconds, and other tools in finer units."""
    while timestamp is not None and timestamp > _LATEST_SECOND:
        timestamp /= 1000
    return timestamp


def frame_of(text: str | bytes, where: str) -> str:
    """Checks a line, and returns its frame's id without building its boxes."""
    return _validated(text, where, True).frame


def _validated(text: str | bytes, where: str, need_scores: bool) -> _Line:
    try:
        return (_Line if need_scores else _LabelLine).model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        raise InputError(
            f"{where} is not a frame's result ({key + ': ' if key else ''}{problem['msg']}). "
            'Expected one {"frame": ..., "boxes": [...]} a line, as `pointdet detect` writes.'
        ) from None


def _as_boxes(line: _Line, where: str) -> Boxes:
    found = sorted(line.boxes, key=lambda box: -box.get("score", 1.0))
    ids = {label: index for index, label in enumerate(sorted({box["label"] for box in found}))}
    values: list[float] = []
    for box in found:
        values += box["center"]
        values += box["size"]
        values += box["yaw"], box.get("score", 1.0), ids[box["label"]]
    table = np.fromiter(values, np.float64, len(values)).reshape(-1, 9)
    boxes = Boxes.from_rows(table.astype(np.float32), tuple(ids), line.dropped_points)
    extras: dict[str, Any] = {}
    if np.count_nonzero(np.abs(table) > _PLAIN_ROW):
        extras |= {"centers": compact(table[:, :3]), "yaws": wrap_yaw(table[:, 6])}
    if velocities := [box["velocity"] for box in found if box.get("velocity")]:
        if len(velocities) < len(found):
            raise InputError(
                f"{where} gives a velocity for some boxes only. Give it for all or none."
            )
        extras["velocities"] = np.array(velocities, np.float32)
    if any("track_id" in box for box in found):
        tracks = [box.get("track_id") for box in found]
        extras["track_ids"] = np.array([NO_TRACK if id is None else id for id in tracks], np.int64)
        extras |= {mark: np.array([box.get(mark, False) for box in found]) for mark in _MARKS}
    return replace(boxes, **extras) if extras else boxes


def iter_results(path: Path | str, need_scores: bool = True) -> Iterator[FrameResult]:
    """The frames of a results file, one at a time. Each lists only the classes that it holds.

    Without `need_scores`, as for labels, a box with no score gets 1.
    """
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            for number, text in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
                where = f"{path}, line {number}"
                if len(text) > MAX_LINE_LENGTH:
                    raise LimitError(
                        f"{where} is past the limit of {MAX_LINE_LENGTH:,} characters."
                    )
                if not text.endswith("\n"):
                    where += " (cut short? `pointdet detect --resume` finishes a stopped run)"
                if text.strip():
                    yield decode_result(text, where, need_scores)
    except OSError as error:
        raise InputError(f"Cannot read the results file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Expected JSON Lines saved as UTF-8.") from None


def read_results(path: Path | str) -> list[FrameResult]:
    """All frames of a results file, in order. They share one sorted tuple of classes."""
    results = list(iter_results(path))
    classes = tuple(sorted({label for result in results for label in result.boxes.classes}))
    ids = {label: index for index, label in enumerate(classes)}

    def renumbered(boxes: Boxes) -> Boxes:
        class_ids = np.array([ids[label] for label in boxes.labels], np.int32)
        return replace(boxes, class_ids=class_ids, classes=classes)

    return [replace(result, boxes=renumbered(result.boxes)) for result in results]
