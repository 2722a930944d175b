"""Runs the default model on a simulated drive, and checks it against the cars that were placed."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from numpy.typing import NDArray

from pointdet.boxes import Boxes
from pointdet.demo.folder import refilled
from pointdet.demo.score import MIN_OVERLAP, MIN_SCORE, FrameScore, score_frame, speed_errors
from pointdet.results import FrameResult, encode_result
from pointdet.scenes import FRAME_SECONDS, sensor_pose, street_drive
from pointdet.tracking import Summary, track
from pointdet.viewer import open_scenes, render

FRAMES, RESULTS, TRACKS, PICTURE = "frames", "results.jsonl", "tracks.jsonl", "picture.png"
_AREA = (-7.0, -14.0, 45.0, 17.0)  # metres of the street that the picture shows


@dataclass(frozen=True)
class Demo:
    frames: Path
    results: Path
    tracks: Path
    picture: Path
    scores: list[FrameScore]
    summary: Summary
    speed_errors: list[float]

    def __str__(self) -> str:
        errors = [error for score in self.scores for error in score.errors]
        accuracy = f" Median centre error: {median(errors):.2f} m." if errors else ""
        view = ["pointdet", "view", str(self.frames), "--results", str(self.tracks)]
        speeds = ""
        if self.speed_errors and len(self.scores) > 1:
            speeds = f" The largest error is {max(self.speed_errors):.2f} m/s."
        return (
            f"Found {len(errors)} of {sum(score.placed for score in self.scores)} placed cars "
            f"(score from {MIN_SCORE}, overlap from {MIN_OVERLAP}).{accuracy}\n"
            f"Tracked {self.summary}{speeds}\n"
            f"Frames:  {self.frames}\nResults: {self.results}\nTracks:  {self.tracks}\n"
            f"Picture: {self.picture}\nPlay it: {shlex.join(view)}"
        )


def run_demo(
    detector: Callable[[NDArray], Boxes],
    folder: Path,
    frames: int = 10,
    seed: int = 0,
    on_frame: Callable[[FrameScore], object] = lambda _: None,
) -> Demo:
    ids = [f"{index:06}" for index in range(frames)]
    names = [*(f"{FRAMES}/{frame}.bin" for frame in ids), RESULTS, TRACKS, PICTURE]
    scores, results, truth = [], [], []
    with refilled(folder, names) as scratch:
        for index, (points, placed) in enumerate(street_drive(frames, seed, velocities=True)):
            found, seconds = detector(points), round(index * FRAME_SECONDS, 6)
            points.tofile(scratch / FRAMES / f"{ids[index]}.bin")
            results.append(FrameResult(ids[index], found, seconds, pose=sensor_pose(index)))
            truth.append(placed)
            scores.append(score_frame(ids[index], found, placed))
            on_frame(scores[-1])
        (scratch / RESULTS).write_bytes(b"".join(map(encode_result, results)))
        tracked = track(results)
        tracked.save(scratch / TRACKS)
        last = open_scenes(scratch / FRAMES, results=scratch / TRACKS, start=frames - 1)
        render(last, scratch / PICTURE, area=_AREA)
    pairs = zip(tracked.frames, truth, strict=True)
    errors = [error for result, placed in pairs for error in speed_errors(result.boxes, placed)]
    paths = folder / FRAMES, folder / RESULTS, folder / TRACKS, folder / PICTURE
    return Demo(*paths, scores, tracked.summary, errors)
