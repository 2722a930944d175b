from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from pointdet.cli.options import Calib, Overwrite, Partial, Renamings, renamings
from pointdet.cli.recording_options import Layout, SensorFile, Topic
from pointdet.host.outputs import check_output
from pointdet.specs import RecordingSpec, numbers_by_class


def command(
    source: Annotated[
        Path,
        Argument(
            metavar="RESULTS|LABELS|CHECKPOINT",
            help="Results; labels that eval reads; or a checkpoint, safetensors or .wts file.",
        ),
    ],
    out: Annotated[
        Path,
        Option(
            metavar="FILE|DIR",
            help="Results: .csv, .parquet or .mcap; with --to, a folder or .zip. "
            "A checkpoint: .wts or .wts.gz.",
        ),
    ],
    to: Annotated[
        str | None,
        Option(
            metavar="FORMAT",
            help="For labels: cvat, kitti_tracking, labelcloud, openlabel, openpcdet or "
            "sustechpoints. spreadsheet is a CSV that keeps an id's leading zeros there. "
            "[default: by the suffix of --out]",
        ),
    ] = None,
    clouds: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Add the clouds of the recording that was run. Repeatable."),
    ] = None,
    score_threshold: Annotated[
        list[str] | None,
        Option(
            metavar="[CLASS=]SCORE",
            help="Lowest score kept; a track is kept or dropped whole. Repeatable.",
        ),
    ] = None,
    names: Renamings = None,
    calib: Calib = None,
    sensor: SensorFile = None,
    topic: Topic = None,
    layout: Layout = None,
    rate: Annotated[
        float, Option(metavar="HZ", help="For MCAP, the rate of frames without timestamps.")
    ] = RecordingSpec.rate,
    partial: Partial = False,
    overwrite: Overwrite = False,
) -> None:
    """Turn results or labels into another format, or a checkpoint into .wts.

    \b
    pointdet convert results.jsonl --out boxes.csv
    pointdet convert results.jsonl --out boxes.mcap --clouds drive.mcap
    pointdet convert results.jsonl --to cvat --out labels.zip --clouds drive/ --score-threshold 0.5
    pointdet convert corrected.zip --to openpcdet --out custom --clouds drive/ --map Van=Car
    pointdet convert second_7862.pth --out second.wts
    """
    from pointdet.conversion import export_results
    from pointdet.weights import convert, is_wts_name

    recording = RecordingSpec(sensor=sensor, topic=topic, layout=layout, rate=rate)
    if is_wts_name(out):
        if to or clouds or score_threshold or names or calib or recording != RecordingSpec():
            raise BadParameter("A checkpoint takes only --out and --overwrite.")
        check_output(out, overwrite, [source])
        print(f"Wrote {out}: {convert(source, out)}.")
        return
    floors = numbers_by_class(score_threshold, "--score-threshold")
    summary = export_results(
        source,
        out,
        to,
        clouds=clouds,
        recording=recording,
        score_threshold=floors,
        names=renamings(names),
        calib=calib,
        partial=partial,
        overwrite=overwrite,
    )
    print(f"Wrote {out}: {summary}.")
