"""Writes a run's results as KITTI label files, for `detect --kitti-out`."""

import re
from collections.abc import Sequence
from pathlib import Path

from pointdet.errors import ConfigError
from pointdet.host.files import errors_named_after
from pointdet.host.outputs import not_own
from pointdet.host.record import HIDDEN, checksum, checksum_of
from pointdet.recordings.kitti import encode_labels, find_calibration, objects_from_boxes
from pointdet.results import decode_result, printable

# Release 0.1 kept no checksums, so when one of its runs is resumed, its files are known by their
# exact form. A full disk may have cut the last line.
_FORM_0_1 = re.compile(rb"((\S+ -1 -1( -?\d+\.\d{4}){12} -?\d+\.\d{5}\n)+[^\n]*)?")


class LabelFolder:
    """A folder with a KITTI label file for each frame.

    The files are made from the results' lines, so a resumed or split run writes the same bytes.
    They appear one by one, so each one's checksum is first appended to a hidden list.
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
        # A folder that is made for the labels holds nothing else, for programs that list it.
        beside = folder.resolve().parent / f".{folder.resolve().name}.checksums"
        made_here = beside.exists() or not folder.exists()
        self._checksums = beside if made_here else folder / f"{HIDDEN}-checksums"

    def prepare(self, *, overwrite: bool, own: bool, replaced: Sequence[str]) -> None:
        """Checks the label files that are there already, and makes the folders.

        `overwrite` clears an earlier run's files, and `own` says that this run has written here.
        `replaced` names that earlier run's inputs, such as drive1/000001, to find its subfolders.
        """
        folders = {path.parent for path in self._paths}
        searched = {self.folder, *folders, *(self._path(name).parent for name in replaced)}
        found = sorted(path for folder in searched for path in folder.glob("*.txt"))
        if own and not self._checksums.exists():
            for path in found:
                if path.is_file() and _FORM_0_1.fullmatch(data := path.read_bytes()):
                    self._list(path, data)
        self._refuse_foreign(found)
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
        path, data = self._path(result.frame), encode_labels(objects)
        with errors_named_after(path):
            self._list(path, data)
            try:
                path.write_bytes(data)
            except OSError:  # A file that a full disk cut short would pass for an edited one.
                path.unlink(missing_ok=True)
                raise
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

    def _name(self, path: Path) -> bytes:
        return bytes(path.relative_to(self.folder))

    def _list(self, path: Path, data: bytes) -> None:
        with self._checksums.open("ab") as file:  # The newline comes first, to end any cut entry.
            file.write(b"\n%s %s" % (checksum_of(data).encode(), self._name(path)))

    def _refuse_foreign(self, found: Sequence[Path]) -> None:
        """Refuses any file that is neither empty nor as pointdet wrote it."""
        entries = self._checksums.read_bytes().split(b"\n") if self._checksums.exists() else []
        listed = {tuple(entry.split(b" ", 1)) for entry in entries}
        for path in found:
            now, name = checksum(path) if path.is_file() else "", self._name(path)
            if now != checksum_of(b"") and (now.encode(), name) not in listed:
                raise not_own(path, was_recorded=any(entry[-1] == name for entry in listed))
