"""Choosing the lidar's topic in files of many frames."""

from collections.abc import Sequence

from pointdet.errors import ConfigError, InputError
from pointdet.recordings.container import Container


class SeveralTopicsError(ConfigError):
    """A file has more than one lidar, and none was chosen."""


def choose_topic(container: Container, asked: str | None) -> str | None:
    """The topic asked for, or the only one with points. None if the file does not have it."""
    if asked:
        return next(
            (name for name in container.frames if name.strip("/") == asked.strip("/")), None
        )
    if len(container.frames) > 1:
        choices = ", ".join(
            f"{name} ({len(at):,} frames)" for name, at in sorted(container.frames.items())
        )
        raise SeveralTopicsError(
            f"{container.path} has several lidars: {choices}. Pick one with --topic."
        )
    return next(iter(container.frames), None)


def is_quiet_part(container: Container, others: Sequence[Container]) -> bool:
    """Whether a file without the lidar's messages is part of a split recording that has them."""
    known = {topic.name for other in others for topic in other.topics}
    return bool(others) and not container.damage and {t.name for t in container.topics} <= known


def no_such_topic(container: Container, asked: str | None) -> InputError:
    listed = [f"{t.name} ({t.type}, {t.messages:,} messages)" for t in container.topics[:40]]
    message = f"{container.path} has no {container.holds}{f' named {asked}' if asked else ''}"
    message += f" with messages. It has: {', '.join(listed)}." if listed else "."
    if container.damage:
        message += f" Also, {container.damage}."
    if not container.frames and any(
        "Packet" in t.type or "Scan" in t.type for t in container.topics
    ):
        message += (
            " To use raw packets, replay them through the sensor's driver and record its points."
        )
    return InputError(message)
