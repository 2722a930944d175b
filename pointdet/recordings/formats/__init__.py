"""Which module reads which files, and how a reader's failure is reported."""

from functools import cache
from importlib import import_module
from types import ModuleType

from pointdet.errors import ConfigError, InputError, LimitError, PointdetError, SetupError
from pointdet.frames import Frame
from pointdet.recordings.records import Bytes, read_bytes

_PACKED = (".db3.zstd", ".mcap.zstd")
# A module has `decode(data, path, layout) -> Frame` for files of one frame, or else `Reader`,
# which is a Container.
FORMATS = {
    ".bin": "raw",
    ".npy": "npy",
    ".npz": "npz",
    **dict.fromkeys((".feather", ".arrow", ".parquet"), "arrow"),
    ".pcd": "pcd",
    ".ply": "ply",
    **dict.fromkeys((".las", ".laz"), "las"),
    **dict.fromkeys((".txt", ".csv", ".tsv", ".xyz", ".xyzi", ".asc", ".pts"), "text"),
    ".bag": "rosbag1",
    ".db3": "rosbag2",
    ".mcap": "mcap_file",
    **dict.fromkeys(_PACKED, "packed"),
    **dict.fromkeys((".pcap", ".pcapng"), "pcap"),
}
CONTAINERS = (".bag", ".db3", ".mcap", ".pcap", ".pcapng", *_PACKED)
# Formats that hold other things as often as points.
GENERAL = frozenset(key for key, name in FORMATS.items() if name in ("text", "npz", "arrow"))
OTHER_CLOUDS = frozenset((".e57", ".lvx", ".lvx2", ".osf", ".ptx", ".rxp", ".drc"))  # not read


def suffix(path: str) -> str:
    ending = "." + path.rpartition(".")[2].lower()
    if ending == ".zstd":
        return next((both for both in _PACKED if path.lower().endswith(both)), ending)
    return ending


def without_suffix(path: str) -> str:
    stem = path[: -len(ending := suffix(path))]
    return stem if stem and "/" not in ending else path


def is_packed(path: str) -> bool:
    return path.lower().endswith(_PACKED)


def is_container(path: str) -> bool:
    return path.lower().endswith(CONTAINERS)


def takes_layout(path: str) -> bool:
    return FORMATS.get(suffix(path), "raw") in ("raw", "npy", "npz", "text", "pcap")


def reader_for(path: str, layout: str | None) -> ModuleType:
    """Returns a file's format module. With a layout, an unknown suffix means bare records."""
    ending = suffix(path)
    if ending in (".zstd", ".zst", ".gz", ".zip", ".bz2", ".xz"):
        raise InputError("it is compressed as a whole. Decompress it first")
    if ending not in FORMATS and not layout:
        raise InputError(f"its format is unknown. {_module('raw').advice_for(path)}")
    return _module(FORMATS.get(ending, "raw"))


def read_file(path: str, layout: str | None, data: Bytes | None = None) -> Frame:
    """Returns the frame in a file of one frame. `data` is its content, if that was read ahead."""
    reader = reader_for(path, layout)
    return reader.decode(read_bytes(path) if data is None else data, path, layout)


@cache
def _module(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


def unreadable(path: str, error: BaseException) -> PointdetError:
    """Returns the error to report for a file, and raises any that is not the file's fault.

    Parsers meet damaged files with errors of every kind, and Rust ones with a BaseException.
    """
    if isinstance(error, ConfigError | SetupError | KeyboardInterrupt | SystemExit):
        raise error
    if isinstance(error, PointdetError):
        reason = str(error)
    elif isinstance(error, OSError) and error.strerror:
        reason = error.strerror
    else:
        reason = f"it is damaged or of another format ({type(error).__name__}: {error!s:.200})"
    kind = LimitError if isinstance(error, LimitError) else InputError
    return kind(f"Cannot read {path}: {reason}.")
