"""Opens labels or results in any format that pointdet reads, as boxes by frame id."""

import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import count, islice
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import Boxes
from pointdet.errors import InputError, LimitError
from pointdet.evaluation import exports
from pointdet.evaluation import label_formats as formats
from pointdet.evaluation.label_formats import parsing, read_json
from pointdet.evaluation.openlabel import OpenLabel
from pointdet.recordings import kitti
from pointdet.recordings.kitti.conversion import in_unlabelled_places
from pointdet.recordings.kitti.labels import (
    MAX_SEQUENCE_BYTES,
    File,
    read_tracking_labels,
    text_rows,
)
from pointdet.results import MAX_LINE_LENGTH, FrameResult, decode_result, flat_name

_FORMATS = (
    "JSON Lines, CSV, Parquet or MCAP as pointdet writes them, or the labels of CVAT, KITTI, "
    "labelCloud, OpenLABEL, OpenPCDet or SUSTechPOINTS: files such as 000001.txt or 000001.json, "
    "in a folder or a ZIP"
)
_SUBFOLDERS = ("label_2", "label_02", "labels", "label", "ds0/ann")
_CLOUD_FOLDERS = ("velodyne", "points", "pointclouds", "lidar", "ds0/pointcloud")
_PLAIN_START = re.compile(r'\{"frame": ?"([^"\\]*)"')  # of a line whose id has no escapes
_TEXT_READERS = {"openpcdet": formats.read_openpcdet, "labelcloud": formats.read_labelcloud_text}
_SAMPLED = 100  # files or lines by which a folder's format is judged


def _file_key(frame: str) -> str:
    """Returns a frame's id as a file's name would have it, on any system."""
    return normalize("NFC", flat_name(frame))


@dataclass(frozen=True, eq=False, repr=False)
class Labels(Mapping[str, Boxes]):
    """Boxes by frame id. Where the format allows, a frame is read only when it is asked for."""

    path: Path
    format: str
    names: Collection[str]  # the labels' own names for their frames
    read: Callable[[str], FrameResult]  # takes what `name_of` returns
    key: Callable[[str], str] = _file_key  # is the same for all ids that mean one frame
    # Some formats have no entry for a frame without boxes. This says whether a key is such a frame.
    is_empty: Callable[[str], bool] = lambda key: False
    camera: "CameraLabels | None" = None  # for labels in KITTI's camera frame

    def name_of(self, frame: str) -> str | None:
        """Returns the labels' name for a frame's id, or None if they do not cover that frame."""
        if frame in self.names:
            return frame
        key = self.key(frame)
        return self._names_by_key.get(key, key if self.is_empty(key) else None)

    def out_of_sight(self, name: str, boxes: Boxes) -> NDArray[np.bool_]:
        """Returns which boxes lie where KITTI labels nothing, so that they cannot be judged."""
        if self.camera and len(boxes) and self.camera.calib.exists():
            objects, calibration = self.camera.objects(name), self.camera.calibration(name)
            # Labels that were converted from another data set may have no image, or go all round.
            converted = (objects.image_heights <= 0) | (objects.bottoms[:, 2] < -5)
            if calibration.known_image_size and not converted[objects.sizes[:, 0] > 0].any():
                return in_unlabelled_places(boxes, objects, calibration)
        return np.zeros(len(boxes), bool)

    @cached_property
    def _names_by_key(self) -> dict[str, str]:
        return {self.key(name): name for name in self.names}

    def __contains__(self, frame: object) -> bool:
        return isinstance(frame, str) and self.name_of(frame) is not None

    def __getitem__(self, frame: str) -> Boxes:
        if (name := self.name_of(frame)) is None:
            raise KeyError(frame)
        return self.read(name).on_its_points().boxes

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True)
class CameraLabels:
    """Labels in KITTI's camera frame, with the calibration that moves them to the lidar's."""

    objects: Callable[[str], kitti.Objects]  # by the frame's name
    calib: Path
    by_sequence: bool = False  # one calibration file serves all of a sequence's frames

    def calibration(self, name: str) -> kitti.Calibration:
        if not self.calib.exists():
            raise InputError(
                f"Boxes in KITTI's camera frame need their calibration, and {self.calib} does not "
                "exist. Name its folder with --calib."
            )
        return kitti.find_calibration(self.calib, name.split("/")[0] if self.by_sequence else name)

    def read(self, name: str) -> FrameResult:
        return FrameResult(
            name, kitti.boxes_from_objects(self.objects(name), self.calibration(name))
        )


def open_labels(
    path: Path | str,
    calib: Path | str | None = None,
    *,
    recording: str | None = None,
    as_results: bool = False,
) -> Labels:
    """Opens a file, a folder or a ZIP of labels, and works out their format.

    Only KITTI's labels need `calib`, which defaults to the folder `calib` beside them. Where labels
    hold several numbered sequences, `recording` names the one that plain frame numbers refer to.
    With `as_results`, JSON Lines must have scores, and their failed frames are kept.
    """
    path = Path(path)
    open_folder = partial(_open_folder, path, calib=calib, recording=recording)
    if path.is_dir():
        return open_folder(path)
    if is_json_lines(path):
        return _open_lines(path, as_results)
    start = _start_of(path)
    if start.startswith(b"PK"):
        return open_folder(_zip_root(path))
    if start.startswith(b"\x89MCAP"):
        return _held(path, "mcap", exports.read_mcap(path))
    if start.startswith(b"PAR1") or path.suffix.lower() in (".csv", ".tsv"):
        table = _held(path, "table", exports.read_table(path, start.startswith(b"PAR1")))
        return replace(table, key=_table_key, is_empty=lambda key: True)
    if re.search(rb'\{\s*"openlabel"\s*:', start):
        return _open_openlabel(path, recording)
    return open_folder(path.parent, only=path)


def is_json_lines(path: Path) -> bool:
    """Returns whether to read a path as JSON Lines. A pipe, which cannot be tried, is read so."""
    if not path.is_file() or path.suffix.lower() == ".jsonl":
        return not path.is_dir()
    return bool(re.match(rb'(\xef\xbb\xbf)?\s*\{.*"boxes"\s*:', _start_of(path)))


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1 << 16)


def clouds_in(folder: Path) -> Path | None:
    """Returns the subfolder in which a labelling tool or a data set keeps its clouds, if any."""
    return next((folder / name for name in _CLOUD_FOLDERS if (folder / name).is_dir()), None)


def _no_format(path: File, found: str = "") -> InputError:
    return InputError(
        f"{path} is in no label format that pointdet reads{found}. Expected {_FORMATS}."
    )


def _held(path: Path, format: str, results: Iterable[FrameResult]) -> Labels:
    """Returns labels for frames that have all been read already."""
    frames = {result.frame: result for result in results}
    if not frames:
        raise InputError(f"{path} holds no box, and so names no frame.")
    nothing = FrameResult("", Boxes.empty())
    return Labels(path, format, frames, lambda name: frames.get(name, nothing))


def _table_key(frame: str) -> str:
    """Returns a frame's id without the leading zeros that a spreadsheet may have removed."""
    return (frame.lstrip("0") or "0") if frame.isdecimal() else _file_key(frame)


def _open_lines(path: Path, as_results: bool) -> Labels:
    """Indexes JSON Lines by frame, without decoding most of them."""
    places: dict[str, tuple[str, int | str]] = {}  # a line's name, and its offset or else its text
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number in count(1):
                offset = file.tell() if file.seekable() else None
                line, where = file.readline(MAX_LINE_LENGTH + 1), f"{path}, line {number}"
                if not line:
                    break
                if len(line) > MAX_LINE_LENGTH:
                    raise LimitError(
                        f"{where} is past the limit of {MAX_LINE_LENGTH:,} characters."
                    )
                if not line.endswith("\n"):
                    where += " (cut short? `pointdet detect --resume` finishes a stopped run)"
                plain = _PLAIN_START.match(line)
                if plain and line.endswith("}\n") and '"error"' not in line:
                    frame = plain[1]
                elif line.strip():
                    result = decode_result(line, where, as_results)
                    frame = result.frame
                    if result.error is not None and not as_results:
                        continue
                else:
                    continue
                if frame in places:
                    raise InputError(f"{path} holds frame {frame!r} twice. Keep one of the lines.")
                places[frame] = where, line if offset is None else offset
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Expected JSON Lines saved as UTF-8.") from None
    if not places:
        raise InputError(f"{path} has no usable frame. Expected one a line.")

    def read(name: str) -> FrameResult:
        where, line = places[name]
        if isinstance(line, int):
            with path.open(encoding="utf-8-sig") as file:
                file.seek(line)
                line = file.readline()
        return decode_result(line, where, as_results)

    return Labels(path, "jsonl", places, read)


def split_frame_id(frame: str) -> tuple[str, int] | None:
    """Splits an id such as `drive/000012` into its sequence, which may be "", and its number."""
    start = frame.rstrip("0123456789")
    if not 0 < len(frame) - len(start) < 100:
        return None
    return start.rstrip("/_-."), int(frame[len(start) :])


def _sequence_key(sequences: Collection[str], recording: str | None, frame: str) -> str:
    """Returns a frame's id as SEQUENCE/NUMBER, for labels that only number their frames."""
    if (parts := split_frame_id(frame)) is None:
        return flat_name(frame)
    sequence, number = parts
    if len(sequences) == 1 and "/" not in frame:
        [sequence] = sequences
    return f"{_file_key(sequence or recording or '')}/{number:06}"


def _open_openlabel(path: Path, recording: str | None) -> Labels:
    """Opens one OpenLABEL file. A frame that states no id is named by its number."""
    document = OpenLabel(path, {})
    numbers = {id or path.stem: number for number, id in document.stated_ids.items()}
    key: Callable[[str], str] = _file_key
    if len(numbers) < len(document.frames):
        numbers = {f"{path.stem}/{number:06}": number for number in document.frames}
        key = partial(_sequence_key, [path.stem], recording)
    return Labels(path, "openlabel", numbers, lambda name: document.read(numbers[name]), key)


def _zip_root(path: Path) -> zipfile.Path:
    """Returns the top of a ZIP archive, or the folder that holds all of it."""
    try:
        root = zipfile.Path(path)
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(f"{path} is a damaged ZIP archive: {error}.") from None
    entries = [entry for entry in root.iterdir() if entry.name != "__MACOSX"]
    wrapped = len(entries) == 1 and entries[0].is_dir() and entries[0].name != "ds0"
    return entries[0] if wrapped else root


def _walk(folder: File, prefix: str = "") -> Iterator[tuple[str, File]]:
    """Yields each file below a folder that is not hidden, with its path from there."""
    for entry in folder.iterdir():
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            yield prefix + entry.name, entry
        elif not (isinstance(entry, Path) and entry.is_symlink()):
            yield from _walk(entry, f"{prefix}{entry.name}/")


def _open_folder(
    path: Path,
    root: File,
    calib: Path | str | None,
    recording: str | None,
    only: Path | None = None,
) -> Labels:
    """Opens the text or JSON files below `root`, or `only` one of them."""
    folders = [] if only else [root / name for name in _SUBFOLDERS]
    folder = next((one for one in folders if one.exists() and one.is_dir()), root)
    found = {only.name: only} if only else dict(_walk(folder))
    found.pop("_classes.json", None)
    texts, documents = (
        {name[: -len(end)]: found[name] for name in sorted(found) if name.lower().endswith(end)}
        for end in (".txt", ".json")
    )
    if not texts and not documents:
        raise _no_format(path)
    stated = _stated(folder / "_classes.json", "format")  # by labelCloud
    if len(documents) > len(texts):
        files = {name.removesuffix(".pcd"): file for name, file in documents.items()}
        format, read = _json_reader(files.values(), folder, stated)
        return Labels(path, format, files, lambda name: read(files[name]))
    calib = Path(calib or kitti.calibration_beside(folder if isinstance(folder, Path) else path))
    format = _text_format(texts.values(), stated, calib)
    if format == "kitti_tracking":
        return _open_sequences(path, texts, calib, recording)
    if format == "kitti":
        camera = CameraLabels(lru_cache(1)(lambda name: kitti.read_labels(texts[name])), calib)
        return Labels(path, format, texts, camera.read, camera=camera)
    reader = _TEXT_READERS[format]
    return Labels(path, format, texts, lambda name: FrameResult(name, reader(texts[name])))


def _stated(file: File, key: str) -> Any:
    """Returns one entry of a tool's JSON file of settings, or None if there is no such file."""
    with parsing(file, "a JSON object"):
        return read_json(file, MAX_SEQUENCE_BYTES).get(key) if file.exists() else None


def _json_reader(
    files: Collection[File], folder: Any, stated: str | None
) -> tuple[str, Callable[[File], FrameResult]]:
    """Returns the format of the first file that has a known one, and a reader for that format."""
    for file in islice(files, _SAMPLED):
        document = read_json(file, MAX_SEQUENCE_BYTES)
        first = document[0] if isinstance(document, list) and document else document
        keys = set(first) if isinstance(first, dict) else set()
        read: Callable[[File], Boxes]
        if "openlabel" in keys:
            return "openlabel", partial(_read_only_frame, {})
        if document == [] or keys & {"psr", "objs"}:
            format, read = "sustechpoints", formats.read_sustechpoints
        elif "figures" in keys:
            object_ids = _stated(folder.parent.parent / "key_id_map.json", "objects") or {}
            format, read = "cvat", partial(formats.read_cvat, object_ids=object_ids)
        elif {"filename", "objects"} <= keys:
            unit = formats.labelcloud_angle_unit(files, stated)
            format, read = "labelcloud", partial(formats.read_labelcloud, radians_per_unit=unit)
        else:
            continue
        return format, lambda file: FrameResult(file.name, read(file))  # noqa: B023
    raise _no_format(next(iter(files)))


def _read_only_frame(track_ids: dict[str, int], file: File) -> FrameResult:
    document = OpenLabel(file, track_ids)
    if len(document.frames) > 1:
        raise InputError(
            f"{file} has {len(document.frames):,} frames, and in a folder each file is one frame. "
            "Name that file itself."
        )
    return document.read(*document.frames)


def _text_format(files: Collection[File], stated: str | None, calib: Path) -> str:
    """Returns the format of text files, judged by their first lines."""
    rows = (fields for file in files for _, fields in text_rows(file, MAX_SEQUENCE_BYTES))
    sample = list(islice(rows, _SAMPLED))
    if not sample:
        return "kitti" if calib.exists() else "openpcdet"
    first = next((fields for fields in sample if len(fields) >= 8), sample[0])
    if 8 <= len(first) < 12:
        return "openpcdet"
    if len(first) in (17, 18) and first[0].isdecimal():
        return "kitti_tracking"
    if len(first) not in (15, 16):
        raise _no_format(next(iter(files)), f": a line starts {' '.join(first)!r:.60}")
    if stated in ("kitti", "kitti_untransformed"):
        return "kitti" if stated == "kitti" else "labelcloud"
    if any(fields[1:8] != ["0"] * 7 for fields in sample):
        return "kitti"
    # labelCloud writes those seven zeros in either frame. In a camera's, objects lie further ahead
    # (z) than below (y). In a lidar's, they lie further to the side (y) than above (z).
    with parsing(next(iter(files)), "KITTI's 15 fields in every line"):
        y, z = np.array([fields[12:14] for fields in sample], np.float64).T
    return "kitti" if z.max() > np.abs(y).max() else "labelcloud"


def _open_sequences(
    path: Path, files: Mapping[str, File], calib: Path, recording: str | None
) -> Labels:
    """Opens KITTI's tracking labels, which have a file for each sequence."""
    sequences = {_file_key(name): read_tracking_labels(file) for name, file in files.items()}
    frames = {
        f"{sequence}/{number:06}": objects
        for sequence, numbered in sequences.items()
        for number, objects in numbered.items()
    }
    nothing = kitti.Objects.joined([])
    camera = CameraLabels(lambda name: frames.get(name, nothing), calib, by_sequence=True)
    key = partial(_sequence_key, sequences, recording)

    def is_empty(key: str) -> bool:
        return key.rpartition("/")[0] in sequences

    return Labels(path, "kitti_tracking", frames, camera.read, key, is_empty, camera)
