"""Options that several verbs share."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import BadParameter, Option

_model_option = partial(Option, rich_help_panel="The model")

Model = Annotated[
    str | None,
    _model_option(
        metavar="NAME|YAML",
        help="A name from `pointdet models`, or a YAML file. [default: centerpoint_street, or the "
        "shipped model that --weights fits]",
    ),
]
Weights = Annotated[
    Path | None,
    _model_option(metavar="FILE", help="A .wts, PyTorch checkpoint or safetensors file."),
]
Engine = Annotated[
    Path | None, _model_option(metavar="FILE", help="An engine from `pointdet build`.")
]
Backend = Annotated[
    Literal["auto", "cuda", "tensorrt", "cpu"],
    _model_option(help="auto is cuda where there is a GPU, else cpu."),
]
Precision = Annotated[
    Literal["fp16", "fp32"] | None,
    _model_option(help="The network's number format. [default: fp16 on a GPU, fp32 on the CPU]"),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace output that pointdet wrote earlier.")
]
Start = Annotated[int, Option(metavar="N", min=0, help="The first frame, counted from 0.")]
Stop = Annotated[int | None, Option(metavar="N", min=0, help="Stop before this frame.")]
Partial = Annotated[
    bool, Option("--partial", help="Accept the results of a run that stopped before its end.")
]
ScoreThreshold = Annotated[
    list[str] | None,
    _model_option(
        metavar="[CLASS=]SCORE",
        help="Lowest score kept, for all classes or one. Repeatable. [default: the model's]",
    ),
]
Calib = Annotated[
    Path | None,
    Option(
        metavar="DIR|FILE",
        help="Calibration, for KITTI's formats. [default: calib beside the labels]",
    ),
]
Renamings = Annotated[
    list[str] | None,
    Option("--map", metavar="OLD=NEW", help="Rename a class; OLD= leaves it out. Repeatable."),
]


def renamings(texts: list[str] | None) -> dict[str, str]:
    if wrong := [text for text in texts or () if "=" not in text]:
        raise BadParameter(f"{wrong[0]!r} is not like Van=Car.", param_hint="--map")
    return dict(text.split("=", 1) for text in texts or ())
