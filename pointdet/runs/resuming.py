"""Which lines of a stopped run stand, and whether this job may go on from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from pointdet.errors import ConfigError
from pointdet.host.record import Record
from pointdet.runs.identity import differences
from pointdet.runs.job import Outline
from pointdet.runs.line import Line
from pointdet.runs.results_file import ResultsFile
from pointdet.runs.tally import Tally


@dataclass
class Progress:
    lines: int = 0  # in the file
    again: list[int] = field(default_factory=list)  # the indices of those to be made again
    tally: Tally = field(default_factory=Tally)  # of the rest

    def remaining(self, frames: int) -> list[range]:
        return [*_ranges(self.again), range(self.lines, frames)]


def progress_of(file: ResultsFile, earlier: Record, outline: Outline) -> Progress:
    """Returns how far a run got, and refuses a job that is not the one that began it.

    A frame is detected again if it failed, if its file was modified, or if it stacks such a frame.
    """
    if changes := differences(earlier.identity, outline.record.identity):
        raise _refusal(file, "; ".join(changes))
    modified = _modified_files(earlier, outline.record)
    progress, again_until = Progress(), 0
    failed: set[str] = set()
    done: set[str] = set()
    for index, text in enumerate(file.finished_lines(outline.frames)):
        if b'"track_id":' in text:  # Release 0.1 left the run's record beside them.
            raise holds_no_run(file.path)
        line, names = Line.parsed(text), _file_names(outline.frames[index])
        (done if line.error is None else failed).update(names)
        if line.error is not None or names & modified:
            again_until = index + outline.sweeps
        if index < again_until:
            progress.again.append(index)
        else:
            progress.tally.add(line)
        progress.lines += 1
    # A file that gave nothing but failures may have been mended since.
    mendable, now = failed - done, outline.record.files
    for name, fingerprint in earlier.files.items():
        if fingerprint and now.get(name) not in (fingerprint, "") and name not in mendable:
            raise _refusal(file, f"inputs changed, first the file of {name}")
    return progress


def holds_no_run(path: Path) -> ConfigError:
    return ConfigError(
        f"Cannot resume {path}: it holds tracks or other output, not what `pointdet detect` wrote. "
        "Name the run's own results, or start again with --overwrite."
    )


def _modified_files(earlier: Record, now: Record) -> set[str]:
    """Returns the names of the inputs that have been written to since the run read them.

    If all have a new time, they were copied, and only their fingerprints can tell.
    """
    times = zip(now.files, earlier.modified, now.modified, strict=False)  # Release 0.1 has none.
    changed = {name: before != after for name, before, after in times if before and after}
    return set() if all(changed.values()) else {name for name in changed if changed[name]}


def _file_names(frame: str) -> set[str]:
    """Returns the names that a frame's file may have. A bag's frames add _000012 to its name."""
    return {frame, frame.rpartition("_")[0]}


def _refusal(file: ResultsFile, reason: str) -> ConfigError:
    return ConfigError(
        f"Cannot resume {file.path}: {reason}. Give the model, options and inputs that began the "
        "run, or start again with --overwrite."
    )


def _ranges(indices: Sequence[int]) -> Iterator[range]:
    for _, group in groupby(enumerate(indices), lambda pair: pair[1] - pair[0]):
        members = [index for _, index in group]
        yield range(members[0], members[-1] + 1)
