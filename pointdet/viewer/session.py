"""Runs `pointdet view`, and writes the `view` command that shows chosen frames of a run."""

import glob
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path
from typing import Literal

from pointdet.errors import ConfigError, PointdetError
from pointdet.evaluation.labels import clouds_in, open_labels
from pointdet.host.outputs import check_output
from pointdet.host.record import matching_record
from pointdet.specs import DetectorSpec, RecordingSpec
from pointdet.viewer.birds_eye import DEFAULT_SIZE, Area
from pointdet.viewer.display import play, require_window
from pointdet.viewer.export import Rendered, output_kind, render
from pointdet.viewer.sources import open_scenes
from pointdet.viewer.style import SCORE_THRESHOLD, Style


@dataclass(frozen=True, kw_only=True)
class Session:
    """One run of `pointdet view`, whose options are these fields."""

    paths: list[Path]
    recording: RecordingSpec
    detector: DetectorSpec
    results: Path | None = None
    points_only: bool = False
    labels: Path | None = None
    calib: Path | None = None
    compare: Path | None = None
    names: Mapping[str, str] | None = None
    only: Sequence[str] | None = None
    start: int = 0
    stop: int | None = None
    score_threshold: float | None = None
    color: Literal["height", "intensity"] = "height"
    size: tuple[int, int] = DEFAULT_SIZE
    out: Path | None = None
    area: Area | None = None
    overwrite: bool = False

    def run(
        self, on_note: Callable[[str], object], progress: Callable[[range], Iterable[int]]
    ) -> Rendered | None:
        """Returns what was drawn into `out`, or None once the window is closed."""
        self._check()
        with ExitStack() as stack:
            detector = None
            if not (self.results or self.points_only):
                from pointdet.detector import open_detector

                detector = stack.enter_context(open_detector(self.detector))
                # Lowered where the model would hold back boxes that were asked for.
                asked = SCORE_THRESHOLD if self.score_threshold is None else self.score_threshold
                own = detector.score_threshold
                detector.score_threshold = {name: min(own[name], asked) for name in own}
            scenes = open_scenes(
                self.paths,
                detector=detector,
                results=self.results,
                labels=self.labels,
                calib=self.calib,
                compare=self.compare,
                names=self.names,
                recording=self.recording,
                only=self.only,
                start=self.start,
                stop=self.stop,
            )
            for note in scenes.notes:
                on_note(note)
            style = Style(scenes.classes, self.color, self.score_threshold)
            if self.out is not None:
                return render(
                    scenes, self.out, style, self.size, self.area, progress, self.overwrite
                )
            play(scenes, style, self.size, paused=bool(self.only))
            return None

    def _check(self) -> None:
        """Refuses options that cannot work, before the model or the recording is opened."""
        if sum([self.results is not None, self.points_only, self.detector != DetectorSpec()]) > 1:
            raise ConfigError("Give only one of --results, --points-only and the model's options.")
        if self.out is None:
            if self.area:
                raise ConfigError(
                    "--area frames the pictures of --out. In the window, use the mouse."
                )
            require_window()
        elif output_kind(self.out):
            check_output(self.out, self.overwrite, self.paths)


def view_command(
    results: Path,
    labels: Path,
    frames: Sequence[str],
    clouds: Sequence[Path] | None,
    spec: RecordingSpec,
    calib: Path | None = None,
    names: Mapping[str, str] | None = None,
    score_threshold: float | None = None,
) -> tuple[str, bool]:
    """Returns the shell command that shows `frames` with their labels, and whether it is complete.

    Results do not say where their clouds are. Without `clouds`, they are looked for nearby, and
    the command has the word RECORDING in their place if they are not found.
    """
    recordings = [open_labels(results, calib, as_results=True).read(frames[0]).recording]
    if record := matching_record(results.absolute()):
        stated = record.identity.get("sensor", record.identity)  # format 1 nests these
        topic, layout = spec.topic or stated.get("topic"), spec.layout or stated.get("layout")
        spec = replace(spec, topic=topic, layout=layout)
        recordings = [setup["recording"] for setup in record.setups if setup] or recordings

    def try_clouds(paths: Sequence[Path]) -> None:
        open_scenes(paths, results=results, labels=labels, calib=calib, recording=spec, only=frames)

    if clouds:
        try_clouds(clouds)
    for paths in () if clouds else _likely_clouds(results, labels, recordings):
        with suppress(PointdetError, OSError):
            try_clouds(paths)
            clouds = paths
            break
    words = [re.sub("^-", "./-", str(path)) for path in clouds or [Path("RECORDING")]]
    topics = [spec.topic] if isinstance(spec.topic, str) else spec.topic or []
    options = [
        ("--results", results),
        ("--labels", labels),
        ("--calib", calib),
        ("--sensor", spec.sensor),
        *(("--topic", topic) for topic in topics),
        ("--layout", spec.layout),
        *(("--map", f"{old}={new}") for old, new in (names or {}).items()),
        ("--score-threshold", score_threshold),
        *(("--only", frame) for frame in frames),
    ]
    words += [str(word) for option in options if option[1] is not None for word in option]
    return shlex.join(["pointdet", "view", *words]), bool(clouds)


def _likely_clouds(
    results: Path, labels: Path, recordings: Sequence[str | None]
) -> Iterator[list[Path]]:
    """Yields paths that may hold a run's clouds: those named as its recordings come first."""
    folders = dict.fromkeys([labels.parent, results.parent, Path(), labels.parent.parent])
    for folder, depth in product(folders, ("", "*/")):
        patterns = [
            [f"{depth}{glob.escape(name)}{end}" for end in ("", ".*")]
            for name in recordings
            if name
        ]
        matches = [[path for one in both for path in sorted(folder.glob(one))] for both in patterns]
        if matches:
            yield from map(list, islice(product(*matches), 8))
    for folder in (labels, labels.parent):
        if found := clouds_in(folder):
            yield [found]
