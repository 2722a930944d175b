"""A run, which writes the lines of a job's worker to the results file and the label files."""

import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import orjson

from pointdet.errors import ConfigError, InputError, SetupError
from pointdet.host.outputs import busy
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
from pointdet.runs.results_file import Progress, ResultsFile, progress_of, record_to_resume
from pointdet.runs.tally import Line

if TYPE_CHECKING:
    from pointdet.runs.fleet import Fleet

_HELD_LINES = 20_000  # that were detected again, before the file is rewritten with them


class Run:
    """An open run. Iterating over it does the work, and yields each new line as a dictionary."""

    def __init__(
        self,
        worker: "Worker | Fleet",
        sink: ResultsFile | BinaryIO,
        output: Output,
        earlier: Record | None = None,
    ) -> None:
        self._worker, self._sink, self._progress = worker, sink, Progress()
        self._redone: dict[int, bytes] = {}
        self.outline = worker.outline
        self.path = sink.path if isinstance(sink, ResultsFile) else None
        if isinstance(sink, ResultsFile):
            self._start_file(sink, output, earlier)
        else:
            self.labels = self._label_folder(output)
        self.tally = self._progress.tally
        self.resumed, self.retried = self.tally.frames, len(self._progress.again)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with closing(self.lines()) as lines:
            yield from (orjson.loads(line.text) for line in lines)

    def lines(self) -> Generator[Line, None, None]:
        """Does the work as iterating does, but yields the lines without parsing them."""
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
        """The sentence that tells the user what to do if the run stops now."""
        if self.path is None:
            return f"Stopped after {self.tally.frames:,} frames."
        return (
            f"{self.path} holds {self.tally.frames:,} of {len(self.outline.frames):,} frames. "
            f"To finish, run the command again with --out {self.path} --resume."
        )

    def save(self) -> None:
        """Writes the lines of frames that were detected again into their places in the file."""
        held, end = self._redone, max(self._redone, default=-1) + 1
        if self.outline.sweeps > 1 and end in self._progress.again:
            # Only a failed line tells the next resume that the lines after it lack a sweep.
            while end - 1 in held:
                end -= 1
        lines = {index: held.pop(index) for index in list(held) if index < end}
        if lines and isinstance(self._sink, ResultsFile):
            self._sink.replace_lines(lines)

    def _start_file(self, file: ResultsFile, output: Output, earlier: Record | None) -> None:
        """Begins the results file, or resumes it if `earlier` is the record of its lines."""
        if earlier:
            self._progress = progress_of(file, earlier, self.outline)
        stored = earlier or (read_record(file.path) if output.resume else None)
        own_folder = stored.kitti_out if stored else None
        folder = str(output.kitti_out.resolve()) if output.kitti_out else own_folder
        replaced = _files_labelled_in(folder, file.path) if output.overwrite else []
        self.labels = self._label_folder(output, folder == own_folder, replaced)
        record = replace(self.outline.record, kitti_out=folder)
        if earlier is None:
            file.begin(record)
        elif any(self._progress.remaining(len(self.outline.frames))):
            file.resume(_continued(earlier, record))
        else:  # Its checksum stands, so that a file that was edited since is still not replaced.
            write_record(file.path, replace(earlier, paths=record.paths, kitti_out=folder))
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
                self._redone[index] = line.text
                if len(self._redone) % _HELD_LINES == 0 or index == self._progress.again[-1]:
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


def _continued(earlier: Record, now: Record) -> Record:
    """Returns the record under which a resumed run goes on."""
    readable = {name: fingerprint for name, fingerprint in now.files.items() if fingerprint}
    # The times are renewed only when the run ends, so that a kill hides no modified file.
    modified = earlier.modified or now.modified
    return replace(
        now, identity=earlier.identity, files=earlier.files | readable, modified=modified
    )


def _files_labelled_in(folder: str | None, results: Path) -> list[str]:
    """Returns the input names of the run in `results`, if its label files went to `folder`."""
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
    earlier = record_to_resume(path) if path and output.resume and holds_results(path) else None
    with ExitStack() as stack:
        worker: Worker | Fleet
        job = job.absolute()
        if workers or ray:
            from pointdet.runs.fleet import open_fleet

            worker = stack.enter_context(open_fleet(job, earlier, workers, ray))
        else:
            worker = stack.enter_context(closing(Worker(job, earlier)))
        # Opened last, so that a bad option or model leaves earlier results as they were.
        sink: ResultsFile | BinaryIO
        if path is None:
            sink = stdout.buffer
        elif is_device(path):
            sink = stack.enter_context(path.open("ab", buffering=0))
        else:
            sink = stack.enter_context(closing(ResultsFile(path)))
            # Another run may have begun while the model loaded.
            if not output.resume:
                refuse_existing(path, output.overwrite)
            elif earlier != (read_record(path) if holds_results(path) else None):
                raise busy(path)
        run = Run(worker, sink, output, earlier)
        stack.callback(run.save)
        yield run
