import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    results: Annotated[
        Path, Argument(metavar="RESULTS", help="JSON Lines, or a folder of KITTI result files.")
    ],
    labels: Annotated[Path, Option(metavar="DIR", help="KITTI label files.")],
    calib: Annotated[
        Path | None,
        Option(metavar="DIR", help="Calibration, for JSON Lines. [default: calib beside --labels]"),
    ] = None,
    split: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Score these frame ids; those without results count as missed."
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw precision-recall curves (.png, .svg, .pdf).")
    ] = None,
) -> None:
    """Score results by the rules of KITTI's object benchmark.

    \b
    pointdet eval results.jsonl --labels training/label_2
    pointdet eval result_files/ --labels training/label_2 --split val.txt --plot curves.png
    """
    from pointdet.evaluation import evaluate
    from pointdet.evaluation.plot import save_plot
    from pointdet.evaluation.table import format_table

    evaluation = evaluate(results, labels, calib, split)
    print(json.dumps(evaluation.as_dict()) if as_json else format_table(evaluation))
    if plot:
        save_plot(evaluation, plot)
