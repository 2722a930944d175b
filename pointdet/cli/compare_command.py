import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option


def command(
    first: Annotated[Path, Argument(metavar="RESULTS", help="JSON Lines from one run.")],
    second: Annotated[Path, Argument(metavar="RESULTS", help="JSON Lines from another.")],
    precision: Annotated[
        Literal["fp16", "fp32"], Option(help="Whose bounds apply: 5 cm for fp16, 1 cm for fp32.")
    ] = "fp16",
    min_score: Annotated[
        float | None,
        Option(metavar="SCORE", help="Lower scores need no match. [default: 0.3; for fp32, 0.15]"),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of text.")] = False,
) -> None:
    """Say how two runs differ. Exits with 1 if they disagree.

    \b
    pointdet compare before.jsonl after.jsonl
    pointdet compare before.jsonl after.jsonl --precision fp32 --json
    """
    from pointdet.evaluation.comparison import compare_results

    comparison = compare_results(first, second, precision, min_score)
    print(json.dumps(comparison.as_dict()) if as_json else comparison)
    if not comparison.agrees:
        raise Exit(1)
