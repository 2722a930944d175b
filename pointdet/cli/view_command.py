from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option, echo

from pointdet.cli import options
from pointdet.cli.recording_options import Paths, with_recording_options
from pointdet.specs import DetectorSpec, RecordingSpec


@with_recording_options
def command(
    paths: Paths,
    recording: RecordingSpec,
    results: Annotated[
        Path | None, Option(metavar="FILE", help="Show saved results instead of detecting.")
    ] = None,
    points_only: Annotated[bool, Option("--points-only", help="Do not detect.")] = False,
    out: Annotated[
        Path | None,
        Option(metavar="DIR|FILE.png|FILE.mp4", help="Write bird's-eye pictures, with no window."),
    ] = None,
    overwrite: options.Overwrite = False,
    labels: Annotated[
        Path | None,
        Option(
            metavar="DIR|FILE", help="Lay labels over the boxes, in any format that eval reads."
        ),
    ] = None,
    calib: options.Calib = None,
    compare: Annotated[
        Path | None, Option(metavar="FILE", help="Lay a second run's results over the boxes.")
    ] = None,
    names: options.Renamings = None,
    score_threshold: Annotated[
        float | None,
        Option(
            metavar="SCORE",
            min=0,
            max=1,
            help="Lowest score shown. [default: 0.3, or any in a track]",
        ),
    ] = None,
    color: Annotated[
        Literal["height", "intensity"], Option(help="What the points' colour shows.")
    ] = "height",
    only: Annotated[
        list[str] | None,
        Option(metavar="FRAME", help="Show only the frame with this id. Repeatable."),
    ] = None,
    start: options.Start = 0,
    stop: options.Stop = None,
    size: Annotated[
        tuple[int, int],
        Option(metavar="WIDTH HEIGHT", help="The window's or pictures' size in pixels."),
    ] = (1280, 720),
    area: Annotated[
        tuple[float, float, float, float] | None,
        Option(
            metavar="XMIN YMIN XMAX YMAX",
            help="The area that --out draws, in metres. [default: fitted to the scene]",
        ),
    ] = None,
    model: options.Model = None,
    weights: options.Weights = None,
    engine: options.Engine = None,
    backend: options.Backend = "auto",
    precision: options.Precision = None,
) -> None:
    """Play a recording with its detections, or draw it with no display.

    \b
    pointdet view recording/
    pointdet view recording/ --results results.jsonl
    pointdet view recording/ --results after.jsonl --compare before.jsonl
    pointdet view recording/ --out video.mp4
    pointdet view training/velodyne --labels training/label_2 --start 8 --out picture.png
    """
    from tqdm import tqdm

    from pointdet.viewer.export import LISTED
    from pointdet.viewer.session import Session

    session = Session(
        paths=paths,
        recording=recording,
        detector=DetectorSpec(model, weights, engine, backend, precision),
        results=results,
        points_only=points_only,
        labels=labels,
        calib=calib,
        compare=compare,
        names=options.renamings(names),
        only=only,
        start=start,
        stop=stop,
        score_threshold=score_threshold,
        color=color,
        size=size,
        out=out,
        area=area,
        overwrite=overwrite,
    )
    progress = partial(tqdm, unit="frame", disable=None, leave=False)
    if (rendered := session.run(partial(echo, err=True), progress)) is None:
        return
    echo(rendered)
    for frame, problem in list(rendered.problems.items())[:LISTED]:
        echo(f"{frame}: {problem}", err=True)
    if rendered.problems:
        echo(f"error: {len(rendered.problems)} of the pictures are incomplete.", err=True)
        raise Exit(1)
