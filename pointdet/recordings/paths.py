"""Finds the lidar files in the paths that a user named, and notes what it passed over."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from pointdet.errors import InputError
from pointdet.recordings.formats import (
    FORMATS,
    GENERAL,
    OTHER_CLOUDS,
    is_container,
    is_packed,
    read_file,
    suffix,
    unreadable,
    without_suffix,
)
from pointdet.recordings.names import in_natural_order
from pointdet.recordings.splits import check_splits, listed_splits

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

# Paths stay strings here, because pathlib is slow for tens of thousands of files.
# ruff: noqa: PTH110, PTH111, PTH112, PTH118, PTH119, PTH120, PTH207

_DEEPEST, _MOST_FOLDERS = 3, 1000  # searched below a folder for its frames
_FEWEST_POINTS = 17  # fewer rows of numbers are a calibration or a pose
_COMPANION = re.compile(r"(?i)pose|time|calib|readme|licen[cs]e|note|label|annot|result|image|oxts")


def find_files(paths: Paths) -> list[str]:
    return Search(paths).files


class Search:
    """The lidar `files` in some paths, in the order given, and in natural order within each.

    `notes` name whatever else was seen there that may hold points.
    """

    def __init__(self, paths: Paths, layout: str | None = None) -> None:
        self._layout = layout
        self._passed_over: list[str] = []  # files, and folders with a closing separator
        files: list[str] = []
        for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
            path = os.path.expanduser(given)
            if os.path.isdir(path):
                files += self._in_named_folder(path)
            else:
                files += [path] if os.path.exists(path) else self._matching(path)
        if not files:
            raise InputError("No recording was given. Name a file, a folder or a glob.")
        once = dict.fromkeys(files)  # `zstd -d` leaves a split beside its unpacked copy
        self.files = [f for f in once if not (is_packed(f) and f[: -len(".zstd")] in once)]
        self.notes = self._notes()

    def _in_named_folder(self, folder: str) -> list[str]:
        if files := self._in_folder(folder) or _general(_listing(folder)[0]):
            return files
        raise InputError(
            f"{folder} holds no lidar files. Expected files that end in {' '.join(FORMATS)}."
        )

    def _matching(self, pattern: str) -> list[str]:
        matches = in_natural_order(glob.glob(pattern, recursive=True))
        folders = set(filter(os.path.isdir, matches))
        loose = [match for match in matches if match not in folders]
        chosen, files = set(self._among(loose)), []
        for match in matches:
            if match not in folders:
                files += [match] if match in chosen else []
            elif "**" in pattern:  # which matches the folders inside too
                files += self._own_frames(match, _listing(match)[0])
            else:
                files += self._in_matched_folder(match)
        if "**" not in pattern:
            self._note_deeper(pattern, matches)
        inside = (file for folder in in_natural_order(folders) for file in _listing(folder)[0])
        if files := files or _general([*loose, *inside]) or loose:
            return files
        raise InputError(f"{pattern} does not exist, and no lidar file matches it as a pattern.")

    def _note_deeper(self, pattern: str, matches: list[str]) -> None:
        """Notes drives whose frames lie too deep for a glob such as `drives/*/*.bin`."""
        parent, name = os.path.split(pattern)
        if glob.has_magic(parent):
            for folder in in_natural_order({*glob.glob(parent)} - {*map(os.path.dirname, matches)}):
                deeper = next(glob.iglob(os.path.join(glob.escape(folder), "*", name)), None)
                if deeper and self._frames([deeper]):
                    self._passed_over.append(os.path.join(os.path.dirname(deeper), ""))

    def _in_matched_folder(self, folder: str) -> list[str]:
        """Returns a folder's frames. One with none is noted, unless it holds labels or such."""
        earlier = len(self._passed_over)
        if not (files := self._in_folder(folder)):
            companion = _COMPANION.search(os.path.basename(folder.rstrip(os.sep)))
            self._passed_over[earlier:] = [] if companion else [os.path.join(folder, "")]
        return files

    def _in_folder(self, folder: str) -> list[str]:
        """Returns a folder's own frames, or else those of the one folder below that has any."""
        names, subfolders = _listing(folder)
        own = self._own_frames(folder, names)
        below = list(islice(self._below(subfolders), 6))
        if own or not below:
            self._passed_over += [os.path.join(path, "") for path in below]
            return own
        if len(below) > 1:
            raise InputError(
                f"{folder} holds no lidar files itself, and several folders that do. Name a folder "
                f"inside it, or several with a glob: {', '.join(below)}"
            )
        return self._in_folder(below[0])

    def _own_frames(self, folder: str, files: list[str]) -> list[str]:
        check_splits(folder, files)
        return self._among(files)

    def _below(self, folders: list[str]) -> Iterator[str]:
        """Yields the nearest folders that have frames."""
        for _ in range(_DEEPEST):
            deeper: list[str] = []
            self._passed_over += [os.path.join(path, "") for path in folders[_MOST_FOLDERS:]]
            for folder in folders[:_MOST_FOLDERS]:
                try:
                    names, subfolders = _listing(folder)
                except InputError:  # such as lost+found
                    continue
                if self._frames(names):
                    yield folder
                else:
                    deeper += subfolders
            folders = deeper

    def _among(self, files: list[str]) -> list[str]:
        """Returns the frames among `files`, and notes any others that may hold points."""
        frames = self._frames(files)
        if len(frames) < len(files):
            stems = set(map(without_suffix, frames))  # a frame's labels, or a copy of it
            rest = (file for file in files if without_suffix(file) not in stems)
            self._passed_over += filter(_may_hold_points, rest)
        return frames

    def _frames(self, files: list[str]) -> list[str]:
        """Returns which of the files are frames, by their suffixes.

        Files of a general format, such as text, are as often labels, poses or notes. They count
        only if they hold points and outnumber the files of formats made for points.
        """
        endings = list(map(suffix, files))
        counts = Counter(endings)
        taken = {ending for ending in counts if ending in FORMATS and ending not in GENERAL}
        certain = sum(counts[ending] for ending in taken)
        for ending in GENERAL.intersection(counts):
            group = [file for file, own in zip(files, endings, strict=True) if own == ending]
            tried = dict.fromkeys((group[len(group) // 2], group[0], group[-1]))
            if len(group) > certain and any(map(self._holds_points, tried)):
                taken.add(ending)
        return [file for file, ending in zip(files, endings, strict=True) if ending in taken]

    def _holds_points(self, file: str) -> bool:
        if not os.path.isfile(file):  # noqa: PTH113
            return False
        try:
            frame = read_file(file, self._layout)
        except Exception:  # if it is read as a frame after all, that reports the cause
            return False
        return len(frame.records) >= _FEWEST_POINTS

    def _notes(self) -> list[str]:
        bags = dict.fromkeys(os.path.dirname(file) for file in self.files if is_container(file))
        given = {os.path.normpath(file) for file in self.files} if bags else set()
        for splits in map(listed_splits, bags):
            if not given.isdisjoint(splits):
                self._passed_over += [split for split in splits if split not in given]
        if not self._passed_over:
            return []
        taken = {*self.files, *(os.path.join(os.path.dirname(file), "") for file in self.files)}
        left = [path for path in dict.fromkeys(self._passed_over) if path not in taken]
        more = f" and {len(left) - 5:,} more" if len(left) > 5 else ""
        note = f"Left out {', '.join(left[:5])}{more}. Name any that are lidar data to read them."
        return [note] if left else []


def _listing(folder: str) -> tuple[list[str], list[str]]:
    """Returns the files and the folders in `folder`, without hidden ones."""
    files: list[str] = []
    folders: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.name.startswith("."):
                    (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise unreadable(folder, error) from None
    prefix = os.path.join(folder, "")
    files, folders = ([prefix + n for n in in_natural_order(names)] for names in (files, folders))
    return files, folders


def _general(files: list[str]) -> list[str]:
    """Returns the files of general formats, which are the frames if nothing better is found."""
    return [file for file in files if suffix(file) in GENERAL]


def _may_hold_points(file: str) -> bool:
    """Returns whether a file may be a cloud, if of an unread format or named as a.bag.active."""
    if (ending := suffix(file)) in GENERAL:
        return not _COMPANION.search(os.path.basename(file))
    inner = suffix(file[: -len(ending)])
    sidecar = ending in (".json", ".yaml", ".png", ".jpg", ".md5")
    return ending in OTHER_CLOUDS or (inner in FORMATS and inner not in GENERAL and not sidecar)
