"""Results as JSON Lines: one line a frame, and nothing else in the file."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from pointdet.boxes import NO_TRACK, Boxes
from pointdet.errors import InputError, LimitError

MAX_LINE_LENGTH = 32 << 20  # about 250,000 boxes in one frame
MAX_MAGNITUDE = 1e9
UNNAMED = "sensor"  # the coordinate frame of points whose file names none
# Pi rounds down at five decimals (and up at four), so a written yaw stays in [-pi, pi).
_SCALE = 1e5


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
        )


def encode_result(result: FrameResult) -> bytes:
    """The frame's line, with its newline."""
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
    for key in ("pose", "sensor_pose"):
        if (matrix := getattr(result, key)) is not None:
            line[key] = matrix.tolist()
    for key in ("stamp_ns", "logged_ns"):
        if (nanoseconds := getattr(result, key)) is not None:
            line[key] = int(nanoseconds)
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)


def _encoded(boxes: Boxes) -> orjson.Fragment:
    """Numbers are put into a form for each box: a dictionary for each takes twice as long."""
    columns = [boxes.scores[:, None], boxes.centers, boxes.sizes, boxes.yaws[:, None]]
    if boxes.velocities is not None:
        columns.append(boxes.velocities)
    by_class = _forms(tuple(boxes.classes), boxes.velocities is not None)
    forms = [*map(by_class.__getitem__, boxes.class_ids.tolist())]
    if not forms:
        return orjson.Fragment(b"[]")
    if boxes.track_ids is not None:
        for index, track_id in enumerate(boxes.track_ids.tolist()):
            if track_id != NO_TRACK:
                forms[index] += b',"track_id":%d' % track_id
    if boxes.filled is not None:
        for index in np.flatnonzero(boxes.filled).tolist():
            forms[index] += b',"filled":true'
    values = _rounded(np.concatenate(columns, axis=1)).ravel()
    numbers = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
    return orjson.Fragment((b"[{" + b"},{".join(forms) + b"}]") % tuple(numbers))


@lru_cache(maxsize=256)
def _forms(classes: tuple[str, ...], velocity: bool) -> list[bytes]:
    rest = b',"score":%b,"center":[%b,%b,%b],"size":[%b,%b,%b],"yaw":%b'
    rest += b',"velocity":[%b,%b]' * velocity
    return [b'"label":' + orjson.dumps(label).replace(b"%", b"%%") + rest for label in classes]


def rounded(values: ArrayLike) -> Any:
    """Nested lists of numbers with five decimals, as results and their exports hold them."""
    return _rounded(values).tolist()


def _rounded(values: ArrayLike) -> NDArray[np.float64]:
    return np.rint(np.asarray(values, np.float64) * _SCALE) / _SCALE


def printable(text: str) -> str:
    """`text` with escapes for the bytes of a file name that are not UTF-8, which JSON refuses."""
    return text.encode(errors="backslashreplace").decode()


def flat_name(frame: str) -> str:
    """A frame's id as the name of a file that is not hidden and lies in no other folder."""
    return re.sub(r"[/\\\x00-\x1f]|^\.|^$", "_", frame)


_Number = Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
_Length = Annotated[float, Field(ge=0, le=MAX_MAGNITUDE)]
_Row = tuple[_Number, _Number, _Number, _Number]
_STRICT = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


class _Box(BaseModel):
    model_config = _STRICT
    label: Annotated[str, StringConstraints(strip_whitespace=True)]
    score: _Number
    center: tuple[_Number, _Number, _Number]
    size: tuple[_Length, _Length, _Length]
    yaw: _Number
    velocity: tuple[_Number, _Number] | None = None
    track_id: Annotated[int, Field(ge=NO_TRACK, lt=1 << 63)] | None = None
    filled: bool = False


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
    empty: bool = False
    stamp_ns: int | float | None = None  # pandas may save these two as floats
    logged_ns: int | float | None = None
    missing_lidars: tuple[str, ...] | None = None


class _Label(_Box):
    score: _Number = 1.0


class _LabelLine(_Line):
    boxes: Annotated[list[_Label], Field(fail_fast=True)]  # type: ignore[assignment]


def decode_result(
    text: str | bytes, where: str = "The line", need_scores: bool = True
) -> FrameResult:
    """One line. Keys that it does not know are passed over; `where` names it in an error."""
    line = _validated(text, where, need_scores)
    boxes = _as_boxes(line, where)
    pose, sensor_pose = (None if m is None else np.array(m) for m in (line.pose, line.sensor_pose))
    if sensor_pose is not None and not abs(np.linalg.det(sensor_pose)) > 0.5:
        raise InputError(f"{where} has a sensor_pose that is not a rotation and a translation.")
    names = line.coordinate_frame, line.recording
    stamp, logged = (ns if isinstance(ns, int) else None for ns in (line.stamp_ns, line.logged_ns))
    return FrameResult(
        line.frame,
        boxes,
        line.timestamp,
        line.error,
        *names,
        pose,
        line.empty,
        sensor_pose,
        stamp,
        logged,
        line.missing_lidars or (),
    )


def frame_of(text: str | bytes, where: str) -> str:
    """The id in a line that is checked, but whose boxes are not wanted."""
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
    found = sorted(line.boxes, key=attrgetter("score"), reverse=True)
    values: list[float] = []
    for box in found:
        values += (*box.center, *box.size, box.yaw, box.score)
    table = np.fromiter(values, np.float64, len(values)).reshape(-1, 8)
    boxes = Boxes.from_array(table[:, :7], [box.label for box in found], table[:, 7])
    extras: dict[str, Any] = {"dropped_points": line.dropped_points} if line.dropped_points else {}
    if velocities := [box.velocity for box in found if box.velocity is not None]:
        if len(velocities) < len(found):
            raise InputError(
                f"{where} gives a velocity for some boxes only. Give it for all or none."
            )
        extras["velocities"] = np.array(velocities, np.float32)
    if any(box.track_id is not None or box.filled for box in found):
        ids = [NO_TRACK if box.track_id is None else box.track_id for box in found]
        extras["track_ids"] = np.array(ids, np.int64)
        extras["filled"] = np.array([box.filled for box in found])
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


def unique_frames(results: Iterable[FrameResult], path: Path | str) -> Iterator[FrameResult]:
    """`results` as they are, but an id that comes again is refused."""
    seen = set()
    for result in results:
        if result.frame in seen:
            raise InputError(f"{path} holds frame {result.frame!r} twice. Keep one of the lines.")
        seen.add(result.frame)
        yield result


def read_results(path: Path | str) -> list[FrameResult]:
    """All frames of a results file, in order. They share one sorted tuple of classes."""
    results = list(iter_results(path))
    classes = tuple(sorted({label for result in results for label in result.boxes.classes}))
    ids = {label: index for index, label in enumerate(classes)}

    def renumbered(boxes: Boxes) -> Boxes:
        class_ids = np.array([ids[label] for label in boxes.labels], np.int32)
        return replace(boxes, class_ids=class_ids, classes=classes)

    return [replace(result, boxes=renumbered(result.boxes)) for result in results]
