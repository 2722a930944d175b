import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from pointdet.cli.options import Overwrite
from pointdet.host.head_start import long_lived


def command(
    results: Annotated[
        Path, Argument(metavar="RESULTS", help="JSON Lines from `pointdet detect`.")
    ],
    out: Annotated[
        Path | None,
        Option(metavar="FILE.jsonl", help="The tracked results. [default: only count the objects]"),
    ] = None,
    poses: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The sensor's poses (KITTI, TUM or CSV). [default: the results' own]",
        ),
    ] = None,
    rate: Annotated[
        float | None,
        Option(
            metavar="HZ",
            help="Frame rate of results without timestamps. [default: 10 frame numbers a second]",
        ),
    ] = None,
    confident_score: Annotated[
        float, Option(metavar="SCORE", help="The score from which the model is mostly right.")
    ] = 0.5,
    as_json: Annotated[bool, Option("--json", help="Print the objects as JSON.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Follow each object through a recording, and give it a number and a velocity.

    \b
    pointdet track results.jsonl --out tracks.jsonl
    pointdet track results.jsonl --poses poses.txt --rate 20 --out tracks.jsonl
    pointdet track results.jsonl --json
    """
    with long_lived():  # A recording's frames are no garbage either.
        from pointdet.tracking import track_file

        summary = track_file(
            results,
            out,
            poses=poses,
            rate=rate,
            confident_score=confident_score,
            overwrite=overwrite,
        )
    echo(json.dumps(summary.as_dict(), indent=2) if as_json else summary)
    if out:
        echo(f"Tracks: {out}", err=as_json)
