import json
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Exit, Option

from pointdet.cli.eval_command import LABELS_HELP, MistakeThreshold, Rules
from pointdet.cli.options import Calib, Renamings, renamings
from pointdet.cli.recording_options import Layout, SensorFile, Topic
from pointdet.specs import RecordingSpec


def command(
    first: Annotated[Path, Argument(metavar="A", help="The results of one run.")],
    second: Annotated[Path, Argument(metavar="B", help="The results of another.")],
    precision: Annotated[
        Literal["fp16", "fp32"], Option(help="Boxes must agree to 5 cm (fp16) or 1 cm (fp32).")
    ] = "fp16",
    min_score: Annotated[
        float | None,
        Option(metavar="SCORE", help="Lower scores need no match. [default: 0.3; for fp32, 0.15]"),
    ] = None,
    labels: Annotated[Path | None, Option(metavar="DIR|FILE", help=LABELS_HELP)] = None,
    calib: Calib = None,
    names: Renamings = None,
    rules: Rules = None,
    score_threshold: MistakeThreshold = None,
    clouds: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="The recording, for the view command. [default: found nearby]"),
    ] = None,
    sensor: SensorFile = None,
    topic: Topic = None,
    layout: Layout = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of text.")] = False,
) -> None:
    """Say how two runs differ or, with labels, where B is worse than A.

    Exits with 1 if they disagree or, with labels, if B makes more mistakes.

    \b
    pointdet compare before.jsonl after.jsonl
    pointdet compare before.jsonl after.jsonl --precision fp32 --json
    pointdet compare before.jsonl after.jsonl --labels labels/ --map Van=Car
    """
    from pointdet.evaluation.comparison import compare_results, compare_with_labels

    spec = RecordingSpec(sensor=sensor, topic=topic, layout=layout)
    if labels is None:
        for_labels = calib or names or rules or clouds or score_threshold is not None
        if for_labels or spec != RecordingSpec():
            raise BadParameter("Without --labels, give only --precision, --min-score and --json.")
        comparison = compare_results(first, second, precision, min_score)
        print(json.dumps(comparison.as_dict()) if as_json else comparison)
        raise Exit(0 if comparison.agrees else 1)
    if min_score is not None or precision != "fp16":
        raise BadParameter("With --labels, give --score-threshold, not --min-score or --precision.")
    from pointdet.viewer.session import view_command

    shared: dict[str, Any] = {
        "calib": calib,
        "names": renamings(names),
        "score_threshold": score_threshold,
    }
    scored = compare_with_labels(first, second, labels, rules=rules, **shared)
    view, is_complete = None, False
    if scored.worst:
        view, is_complete = view_command(second, labels, scored.worst, clouds, spec, **shared)
    print(json.dumps(scored.as_dict() | {"view_command": view}) if as_json else scored)
    if view and not as_json:
        missing = "" if is_complete else ", with your recording's path (or give --clouds)"
        print(f"\nTo see the worst of them{missing}:\n{view}")
    raise Exit(1 if scored.is_worse else 0)
