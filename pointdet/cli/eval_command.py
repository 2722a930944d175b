import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from pointdet.cli.options import Calib, Renamings, renamings
from pointdet.specs import numbers_by_class

LABELS_HELP = "JSON Lines, any export, or labels from a labelling tool or KITTI."
Rules = Annotated[
    Literal["kitti", "general"] | None,
    Option(help="How to score. [default: kitti for KITTI's object labels, else general]"),
]
MistakeThreshold = Annotated[
    float | None,
    Option(
        metavar="SCORE",
        help="Count misses and false boxes from this score. [default: 0.3, or any in a track]",
    ),
]


def command(
    results: Annotated[
        Path, Argument(metavar="RESULTS", help="JSON Lines, an export, or KITTI result files.")
    ],
    labels: Annotated[Path, Option(metavar="DIR|FILE", help=LABELS_HELP)],
    calib: Calib = None,
    split: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Score these frame ids; those without results count as missed."
        ),
    ] = None,
    names: Renamings = None,
    rules: Rules = None,
    iou: Annotated[
        list[str] | None,
        Option(
            metavar="[CLASS=]IOU",
            help="The overlap that a match needs. Repeatable. [default: 0.7 for a class at least "
            "3 m long, else 0.5]",
        ),
    ] = None,
    ranges: Annotated[
        str | None,
        Option(metavar="M,M", help="Also report AP between these distances. [default: 30,50]"),
    ] = None,
    score_threshold: MistakeThreshold = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw precision-recall curves (.png, .svg, .pdf).")
    ] = None,
) -> None:
    """Score results against labels, and list the frames with the most mistakes.

    \b
    pointdet eval results.jsonl --labels labels/ --map Vehicle=Car --iou Car=0.5
    pointdet eval results.jsonl --labels training/label_2
    pointdet eval result_files/ --labels training/label_2 --split val.txt --plot curves.png
    """
    from pointdet.evaluation import evaluate
    from pointdet.evaluation.plot import save_plot
    from pointdet.evaluation.report import format_table

    evaluation = evaluate(
        results,
        labels,
        calib,
        split,
        rules=rules,
        names=renamings(names),
        iou=numbers_by_class(iou, "--iou"),
        ranges=_metres(ranges) if ranges else None,
        score_threshold=score_threshold,
    )
    print(json.dumps(evaluation.as_dict()) if as_json else format_table(evaluation))
    if plot:
        save_plot(evaluation, plot)


def _metres(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise BadParameter(f"{text!r} is not like 30,50.", param_hint="--ranges") from None
