"""Whether a results file was made from a recording, by the record beside it."""

from contextlib import suppress
from pathlib import Path

from pointdet.errors import InputError, PointdetError
from pointdet.recordings import Inputs, open_recording
from pointdet.runs.inputs import first_format_digest, other_files
from pointdet.runs.record import Record


def require_same_source(results: Path, record: Record, inputs: Inputs) -> None:
    """The recording may be a part of the run's inputs, and may have moved."""
    sensor = record.identity.get("sensor", {})  # format 1 has only a topic that was stated
    topics = record.topics or [topic for topic in [sensor.get("topic")] if topic]
    if topics and (other := sorted(set(inputs.topics) - set(topics))):
        raise InputError(
            f"{results} holds the boxes of the topic {', '.join(topics)}, not {other[0]}. Give "
            f"--topic {topics[0]}, or that topic's results."
        )
    if record.format > 1:
        strangers = other_files(record.files, inputs.files)
    else:
        strangers = [] if _has_first_digest(record, inputs) else inputs.files
    if strangers:
        raise InputError(
            f"{results} was made from other data than {strangers[0]}, by its .run.json record. "
            "Give the paths that `pointdet detect` was given, or this recording's results."
        )


def _has_first_digest(record: Record, inputs: Inputs) -> bool:
    """One digest covers all of the run's inputs, so for a part of them their folders are tried."""
    digest, sensor = record.identity.get("inputs"), record.identity.get("sensor", {})
    if first_format_digest(inputs.files, inputs.ids) == digest:
        return True
    with suppress(PointdetError):
        folders = list(dict.fromkeys(Path(file).parent for file in inputs.files))
        whole = open_recording(folders, topic=sensor.get("topic"), layout=sensor.get("layout"))
        return first_format_digest(whole.files, whole.ids) == digest
    return False
