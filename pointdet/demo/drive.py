"""Ray-casts the drive, detects, and leaves the frames, results and a picture on disk."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from numpy.typing import NDArray

from pointdet.boxes import Boxes
from pointdet.demo.folder import refilled
from pointdet.demo.score import MIN_OVERLAP, MIN_SCORE, FrameScore, score_frame
from pointdet.results import FrameResult, encode_result
from pointdet.scenes import street_drive
from pointdet.viewer import save_picture

FRAMES, RESULTS, PICTURE = "frames", "results.jsonl", "picture.png"


@dataclass(frozen=True)
class Demo:
    frames: Path
    results: Path
    picture: Path
    scores: list[FrameScore]

    def __str__(self) -> str:
        errors = [error for score in self.scores for error in score.errors]
        accuracy = f" Median centre error: {median(errors):.2f} m." if errors else ""
        view = ["pointdet", "view", str(self.frames), "--results", str(self.results)]
        return (
            f"Found {len(errors)} of {sum(score.placed for score in self.scores)} placed cars "
            f"(score from {MIN_SCORE}, overlap from {MIN_OVERLAP}).{accuracy}\n"
            f"Frames:  {self.frames}\nResults: {self.results}\nPicture: {self.picture}\n"
            f"Play it: {shlex.join(view)}"
        )


def run_demo(
    detector: Callable[[NDArray], Boxes],
    folder: Path,
    frames: int = 10,
    seed: int = 0,
    on_frame: Callable[[FrameScore], object] = lambda _: None,
) -> Demo:
    ids = [f"{index:06}" for index in range(frames)]
    names = [*(f"{FRAMES}/{frame}.bin" for frame in ids), RESULTS, PICTURE]
    scores = []
    with refilled(folder, names) as scratch, (scratch / RESULTS).open("wb") as results:
        for frame, (points, placed) in zip(ids, street_drive(frames, seed), strict=True):
            found = detector(points)
            points.tofile(scratch / FRAMES / f"{frame}.bin")
            results.write(encode_result(FrameResult(frame, found)))
            if frame == ids[-1]:
                save_picture(scratch / PICTURE, points, found, frame)
            scores.append(score_frame(frame, found, placed))
            on_frame(scores[-1])
    return Demo(folder / FRAMES, folder / RESULTS, folder / PICTURE, scores)
