"""Which lines of a stopped run stand, and whether this job may go on from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from pointdet.errors import ConfigError
from pointdet.runs.inputs import names_of
from pointdet.runs.job import Outline
from pointdet.runs.line import Line
from pointdet.runs.record import Record, differences
from pointdet.runs.results_file import ResultsFile
from pointdet.runs.tally import Tally


@dataclass
class Progress:
    lines: int = 0  # in the file
    again: list[int] = field(default_factory=list)  # the indices of those to be made again
    tally: Tally = field(default_factory=Tally)  # of the rest

    def remaining(self, frames: int) -> list[range]:
        return [*_ranges(self.again), range(self.lines, frames)]


def progress_of(file: ResultsFile, earlier: Record | None, outline: Outline) -> Progress:
    """Failed frames are made again, and so are those that would have stacked their sweeps."""
    if earlier is None:
        raise _refusal(file, "its .run.json record is missing")
    if changes := differences(earlier.identity, outline.record.identity):
        raise _refusal(file, "; ".join(changes))
    progress, again_until = Progress(), 0
    failed: set[str] = set()
    done: set[str] = set()
    for index, text in enumerate(file.finished_lines(outline.frames)):
        line = Line.parsed(text)
        (done if line.error is None else failed).update(names_of(outline.frames[index]))
        if line.error is not None:
            again_until = index + outline.sweeps
        if index < again_until:
            progress.again.append(index)
        else:
            progress.tally.add(line)
        progress.lines += 1
    # A file that gave nothing but failures may have been mended since.
    mendable, marks = failed - done, outline.record.files
    for name, mark in earlier.files.items():
        if mark and marks.get(name) not in (mark, "") and name not in mendable:
            raise _refusal(file, f"inputs changed, first the file of {name}")
    return progress


def _refusal(file: ResultsFile, reason: str) -> ConfigError:
    return ConfigError(
        f"Cannot resume {file.path}: {reason}. Give the model, options and inputs that began the "
        "run, or start again with --overwrite."
    )


def _ranges(indices: Sequence[int]) -> Iterator[range]:
    for _, group in groupby(enumerate(indices), lambda pair: pair[1] - pair[0]):
        members = [index for _, index in group]
        yield range(members[0], members[-1] + 1)
