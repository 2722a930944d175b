from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from pointdet.cli import options


def _shape(text: str) -> list[int]:
    try:
        return [int(size) for size in text.lower().replace("x", ",").split(",")]
    except ValueError:
        raise BadParameter(f"--shape is {text!r}; expected sizes such as 64,496,432.") from None


def command(
    source: Annotated[
        Path, Argument(metavar="FILE", help="An OpenPCDet .yaml, an .onnx or a Caffe .prototxt.")
    ],
    out: Annotated[Path, Option(metavar="FILE.yaml", help="The .wts file is written beside it.")],
    weights: Annotated[
        Path | None, Argument(metavar="WEIGHTS", help="The checkpoint or caffemodel.")
    ] = None,
    intensity_max: Annotated[
        float | None,
        Option(help="OpenPCDet: the top of the training data's intensity scale, 1 or 255."),
    ] = None,
    sparse_layout: Annotated[
        Literal["spconv1", "spconv2", "spconv2.1-native"] | None,
        Option(help="OpenPCDet: for a .wts file that does not record its layout."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        Option(metavar="C,H,W", help="ONNX, Caffe: an input's shape. [default: the file's]"),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn an OpenPCDet, ONNX or Caffe model into a YAML and a .wts file.

    \b
    pointdet import cfgs/kitti_models/second.yaml checkpoint.pth --out mine.yaml
    pointdet import head.onnx --out head.yaml
    pointdet import deploy.prototxt trained.caffemodel --out head.yaml
    """
    from pointdet.importers import import_model

    written = import_model(
        source,
        weights,
        out=out,
        shapes=[_shape(text) for text in shape or ()],
        intensity_max=intensity_max,
        sparse_layout=sparse_layout,
        overwrite=overwrite,
    )
    print(written)
