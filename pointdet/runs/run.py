"""A job joined to the places where its results go."""

import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import orjson

from pointdet.errors import ConfigError, InputError, SetupError
from pointdet.host.outputs import busy, refuse_foreign
from pointdet.host.record import Record, read_record, write_record
from pointdet.runs.destination import (
    Output,
    checked_path,
    holds_results,
    is_device,
    refuse_existing,
)
from pointdet.runs.job import Job, Worker
from pointdet.runs.label_folder import LabelFolder
from pointdet.runs.line import Line
from pointdet.runs.results_file import ResultsFile
from pointdet.runs.resuming import Progress, holds_no_run, progress_of

if TYPE_CHECKING:
    from pointdet.runs.fleet import Fleet

_HELD_LINES = 20_000  # made again, before the file is rewritten with them


class Run:
    """Iterate to do the work: the line of each frame that is detected comes, parsed."""

    def __init__(
        self,
        worker: "Worker | Fleet",
        sink: ResultsFile | BinaryIO,
        output: Output,
        earlier: Record | None = None,
    ) -> None:
        self._worker, self._sink, self._progress = worker, sink, Progress()
        self._made_again: dict[int, bytes] = {}
        self.outline = worker.outline
        self.path = sink.path if isinstance(sink, ResultsFile) else None
        if isinstance(sink, ResultsFile):
            self._take_up(sink, output, earlier)
        else:
            self.labels = self._label_folder(output)
        self.tally = self._progress.tally
        self.resumed, self.retried = self.tally.frames, len(self._progress.again)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with closing(self.lines()) as lines:
            yield from (orjson.loads(line.text) for line in lines)

    def lines(self) -> Generator[Line, None, None]:
        """The same work, without the time that parsing takes."""
        parts = self._progress.remaining(len(self.outline.frames))
        indices = chain.from_iterable(parts)
        with closing(self._worker.batches(parts)) as batches:
            for batch in batches:
                self._write(zip(islice(indices, len(batch)), batch, strict=True))
                for line in batch:
                    self.tally.add(line)
                yield from batch
        if isinstance(self._sink, ResultsFile) and any(parts):
            self._sink.finish(modified=self.outline.record.modified)

    @property
    def advice(self) -> str:
        """What to tell the user when the run stops early."""
        if self.path is None:
            return f"Stopped after {self.tally.frames:,} frames."
        return (
            f"{self.path} holds {self.tally.frames:,} of {len(self.outline.frames):,} frames. "
            f"To finish, run the command again with --out {self.path} --resume."
        )

    def save(self) -> None:
        """Puts into the file the lines that were made again and are still held."""
        held, end = self._made_again, max(self._made_again, default=-1) + 1
        if self.outline.sweeps > 1 and end in self._progress.again:
            # Only a failed line tells the next resume that the lines after it lack a sweep.
            while end - 1 in held:
                end -= 1
        lines = {index: held.pop(index) for index in list(held) if index < end}
        if lines and isinstance(self._sink, ResultsFile):
            self._sink.replace_lines(lines)

    def _take_up(self, file: ResultsFile, output: Output, earlier: Record | None) -> None:
        record, begun = self.outline.record, output.resume and holds_results(file.path)
        if begun and earlier:
            self._progress = progress_of(file, earlier, self.outline)
        own_folder = earlier.kitti_out if earlier else None
        folder = str(output.kitti_out.resolve()) if output.kitti_out else own_folder
        replaced = _files_labelled_in(folder, file.path) if output.overwrite else []
        self.labels = self._label_folder(output, folder == own_folder, replaced)
        record = replace(record, kitti_out=folder)
        if begun and earlier:
            readable = {name: mark for name, mark in record.files.items() if mark}
            record = replace(
                record,
                identity=earlier.identity,
                files=earlier.files | readable,
                # The times change only when the run ends, so that a kill hides no modification.
                modified=earlier.modified or record.modified,
            )
            if any(self._progress.remaining(len(self.outline.frames))):
                file.resume(record)
            else:
                write_record(file.path, replace(earlier, paths=record.paths, kitti_out=folder))
        else:
            file.begin(record)
        if self.labels:
            again = set(self._progress.again)
            for index, line in enumerate(file.lines()):
                if index not in again:
                    self.labels.write(line)

    def _write(self, numbered: Iterable[tuple[int, Line]]) -> None:
        try:
            for index, line in numbered:
                if self.labels:
                    self.labels.write(line.text)
                if index >= self._progress.lines:
                    self._sink.write(line.text)
                    continue
                self._made_again[index] = line.text
                if len(self._made_again) % _HELD_LINES == 0 or index == self._progress.again[-1]:
                    self.save()
            self._sink.flush()
        except BrokenPipeError:
            raise  # the reader has had enough, as `head` does
        except OSError as error:
            place = error.filename or self.path or "the results"
            raise SetupError(f"Cannot write {place}: {error.strerror}. {self.advice}") from None

    def _label_folder(
        self, output: Output, own: bool = False, replaced: Sequence[str] = ()
    ) -> LabelFolder | None:
        if output.kitti_out is None:
            return None
        calib = output.calib or self.outline.calibration
        labels = LabelFolder(output.kitti_out, calib, self.outline.frames)
        labels.prepare(overwrite=output.overwrite, own=own, replaced=replaced)
        return labels


def _files_labelled_in(folder: str | None, results: Path) -> list[str]:
    """The names of the inputs of the run in `results`, if its label files went to `folder`."""
    with suppress(InputError):
        if folder and (record := read_record(results)) and record.kitti_out == folder:
            return list(record.files)
    return []


@contextmanager
def open_run(
    job: Job, output: Output, *, workers: int | None = None, ray: str | None = None
) -> Iterator[Run]:
    """Opens a run. `workers`, or a `ray` address, shares it out and gives the same results."""
    path, stdout = checked_path(output), sys.stdout
    if output.kitti_out and job.recording.frame not in (None, "sensor"):
        raise ConfigError(
            "KITTI's calibration starts from the sensor's frame. Leave out --frame or --kitti-out."
        )
    earlier = read_record(path) if path and output.resume else None
    begun = path is not None and holds_results(path)
    if path and begun and output.resume:
        if earlier is None:
            raise ConfigError(
                f"Cannot resume {path}: its .run.json record is missing. Name another file."
            )
        if earlier.starts_with is None:
            raise holds_no_run(path)
    with ExitStack() as stack:
        worker: Worker | Fleet
        job, continued = job.absolute(), earlier if begun else None
        if workers or ray:
            from pointdet.runs.fleet import open_fleet

            worker = stack.enter_context(open_fleet(job, continued, workers, ray))
        else:
            worker = stack.enter_context(closing(Worker(job, continued)))
        # Opened last, so that a bad option or model leaves earlier results as they were.
        sink: ResultsFile | BinaryIO
        if path is None:
            sink = stdout.buffer
        elif is_device(path):
            sink = stack.enter_context(path.open("ab", buffering=0))
        else:
            sink = stack.enter_context(closing(ResultsFile(path)))
            # Another run may have begun while the model loaded.
            if output.resume and (read_record(path), holds_results(path)) != (earlier, begun):
                raise busy(path)
            if not output.resume and not begun:
                refuse_foreign(path)
            if not (output.resume or output.overwrite):
                refuse_existing(path)
        run = Run(worker, sink, output, earlier)
        stack.callback(run.save)
        yield run
