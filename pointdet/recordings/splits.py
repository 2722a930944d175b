"""The files of a ROS 2 bag, as its metadata.yaml lists them."""

from pathlib import Path, PurePosixPath

from pointdet.errors import InputError
from pointdet.recordings.formats import is_container, unreadable
from pointdet.recordings.records import read_bytes

METADATA = "metadata.yaml"


def listed_splits(folder: str) -> list[str]:
    """Returns the splits that a bag's folder lists, even missing ones. Other folders have none."""
    path = Path(folder, METADATA)
    if not path.is_file():
        return []
    import yaml

    try:
        text = read_bytes(str(path)).tobytes()
        if b"rosbag2_bagfile_information" not in text:
            return []
        content = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        # Up to version 3 the paths begin with the bag's folder, which may have been renamed since.
        listed = content["rosbag2_bagfile_information"]["relative_file_paths"]
        names = [PurePosixPath(name).name for name in listed]
    except Exception as error:
        raise InputError(
            f"{unreadable(str(path), error)} `ros2 bag reindex` rewrites it."
        ) from None
    return [_as_stored(Path(folder, name)) for name in names]


def check_splits(folder: str, files: list[str]) -> None:
    """Refuses a bag's folder if some of its splits are not among its `files`."""
    listed = {Path(split).name for split in listed_splits(folder)}
    found = {Path(file).name for file in files if is_container(file)} if listed else set()
    if (missing := sorted(listed - found)) and len(found) < len(listed):  # else they were renamed
        raise InputError(
            f"{folder} lacks {len(missing)} of the {len(listed)} files that its {METADATA} lists: "
            f"{', '.join(missing[:5])}. Copy them there, or name the files that you want read."
        )


def _as_stored(path: Path) -> str:
    """Returns a split's path on disk, where it may have been packed or unpacked since."""
    plain = str(path).removesuffix(".zstd")
    return next((name for name in (plain, f"{plain}.zstd") if Path(name).exists()), str(path))
