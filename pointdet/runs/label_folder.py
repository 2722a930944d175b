"""Writes a run's results as KITTI label files, for `detect --kitti-out`."""

import re
from collections.abc import Sequence
from pathlib import Path

from pointdet.errors import ConfigError
from pointdet.host.files import errors_named_after
from pointdet.recordings.kitti import encode_labels, find_calibration, objects_from_boxes
from pointdet.results import decode_result, printable

# These files are written one by one as a run goes, so no record can list them in time. They are
# known by their exact form: ground truth has no score, and other detectors give it to four
# decimals. A full disk may have cut the last line.
_OWN_FILE = re.compile(rb"((\S+ -1 -1( -?\d+\.\d{4}){12} -?\d+\.\d{5}\n)+[^\n]*)?")
_JUDGED_BYTES = 1 << 20


class LabelFolder:
    """A folder with a KITTI label file for each frame.

    The files are made from the results' lines, so a resumed or split run writes the same bytes.
    """

    def __init__(self, folder: Path, calib: Path, frames: Sequence[str]) -> None:
        self.folder, self._calib = folder, calib
        self.written = self.left_out = 0  # boxes; those outside the image have no KITTI form
        self.others = 0  # label files of other frames, which were there before and stay
        if not calib.exists():
            raise ConfigError(
                f"KITTI label files need calibration, and {calib} does not exist. Name a "
                "calibration file or folder with --calib."
            )
        for frame in map(printable, frames):
            _ = find_calibration(calib, frame).image_size  # fail now, not hours into the run
        self._paths = {self._path(printable(frame)) for frame in frames}

    def prepare(self, *, overwrite: bool, own: bool, replaced: Sequence[str]) -> None:
        """Checks the label files that are there already, and makes the folders.

        `overwrite` clears an earlier run's files, and `own` says that this run has written here.
        `replaced` names that earlier run's inputs, such as drive1/000001, to find its subfolders.
        """
        folders = {path.parent for path in self._paths}
        searched = {self.folder, *folders, *(self._path(name).parent for name in replaced)}
        found = sorted(path for folder in searched for path in folder.glob("*.txt"))
        for path in found:
            if not _is_own(path):
                raise ConfigError(
                    f"{path} exists and is not a label file that pointdet wrote. Give --kitti-out "
                    "a folder of its own."
                )
        if overwrite:
            for path in found:
                path.unlink()
        elif not own and (taken := self._paths.intersection(found)):
            raise ConfigError(
                f"{min(taken)} exists. Name another folder with --kitti-out, or add --overwrite "
                "to replace its files."
            )
        else:
            self.others = len(set(found) - self._paths)
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)

    def write(self, line: bytes) -> None:
        result = decode_result(line)
        objects = objects_from_boxes(result.boxes, find_calibration(self._calib, result.frame))
        path = self._path(result.frame)
        with errors_named_after(path):
            path.write_bytes(encode_labels(objects))
        self.written += len(objects)
        self.left_out += len(result.boxes) - len(objects)

    def __str__(self) -> str:
        text = f"KITTI label files: {self.folder}"
        if self.left_out:
            text += (
                f", with {self.written:,} of {self.written + self.left_out:,} boxes; the rest lie "
                "outside the camera's image"
            )
        if self.others:
            text += f". It also holds another run's files ({self.others:,}), which were kept"
        return text

    def _path(self, frame: str) -> Path:
        return self.folder / f"{frame}.txt"


def _is_own(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_OWN_FILE.fullmatch(file.read(_JUDGED_BYTES)))
