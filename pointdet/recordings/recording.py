"""A sequence of frames drawn from files."""

from collections.abc import Iterator

import numpy as np

from pointdet.errors import InputError
from pointdet.recordings.frame import Frame
from pointdet.recordings.paths import Paths, find_files, unique_names


class Recording:
    """Frames by index. An unreadable frame comes back with `error` set and no points."""

    def __init__(self, files: list[str]) -> None:
        self.files = files
        self.ids = unique_names(files)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Frame:
        path = self.files[index]
        try:
            values = np.fromfile(path, np.uint8)
            if len(values) % 16:
                raise InputError(f"{path} is truncated.")
        except (OSError, InputError) as error:
            return Frame.failed(self.ids[index], error)
        points = values.view(np.float32).reshape(-1, 4)
        return Frame(self.ids[index], points, ("x", "y", "z", "intensity"))

    def __iter__(self) -> Iterator[Frame]:
        return map(self.__getitem__, range(len(self)))


def open_recording(
    paths: Paths, *, topic: str | None = None, layout: str | None = None
) -> Recording:
    """Open files, folders and globs as one recording."""
    return Recording(find_files(paths, [".bin"]))
