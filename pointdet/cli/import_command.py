from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from typer import Argument, BadParameter, Option

from pointdet.cli import options

Item = TypeVar("Item")


def _items(text: str | None, kind: Callable[[str], Item], flag: str) -> list[Item]:
    try:
        return [kind(part.strip()) for part in text.strip("[]").split(",")] if text else []
    except ValueError:
        raise BadParameter(f"{flag} is {text!r}; expected numbers with commas between.") from None


def command(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="The model's files, in any order.")
    ],
    out: Annotated[Path, Option(metavar="FILE.yaml", help="The .wts file is written beside it.")],
    intensity_max: Annotated[
        float | None,
        Option(metavar="N", help="The top of the training data's intensity scale, 1 or 255."),
    ] = None,
    sparse_layout: Annotated[
        Literal["spconv1", "spconv2", "spconv2.1-native"] | None,
        Option(help="For a .wts file that does not record its layout."),
    ] = None,
    box_convention: Annotated[
        Literal["autoware", "det3d", "mmdet3d", "openpcdet"] | None,
        Option(help="The framework whose order of sizes and whose yaw the head uses."),
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B", help="The classes, in the order of training.")
    ] = None,
    point_features: Annotated[
        str | None, Option(metavar="x,y,z,...", help="The values of a point, in order.")
    ] = None,
    encoder_inputs: Annotated[
        str | None,
        Option(metavar="xyz,extras,...", help="ONNX pair: what the encoder takes for a point."),
    ] = None,
    tanh: Annotated[
        str | None,
        Option(metavar="intensity,...", help="ONNX pair: what training put through tanh, or none."),
    ] = None,
    point_cloud_range: Annotated[
        str | None, Option(metavar="X,Y,Z,X,Y,Z", help="ONNX pair: min, then max, in metres.")
    ] = None,
    voxel_size: Annotated[str | None, Option(metavar="X,Y,Z", help="ONNX pair: in metres.")] = None,
    points_per_pillar: Annotated[
        int | None,
        Option(
            metavar="N",
            help="ONNX pair: the points kept in a pillar. [default: the file's, or Autoware's]",
        ),
    ] = None,
    sweeps: Annotated[
        int | None, Option(metavar="N", help="ONNX pair: sweeps stacked in training.")
    ] = None,
    outputs: Annotated[
        str | None,
        Option(metavar="heatmap,reg,...", help="ONNX pair: one task's maps. [default: by name]"),
    ] = None,
    shape: Annotated[
        list[str] | None,
        Option(metavar="C,H,W", help="ONNX, Caffe: an input's shape. [default: the file's]"),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn an OpenPCDet, mmdetection3d, ONNX or Caffe model into a YAML and a .wts file.

    If the files do not say all that is needed, it names the options to add.

    \b
    pointdet import cfgs/kitti_models/second.yaml checkpoint.pth --out mine.yaml
    pointdet import epoch_20.pth --out mine.yaml
    pointdet import encoder.onnx head.onnx *.param.yaml --box-convention autoware --out mine.yaml
    pointdet import head.onnx --out head.yaml
    pointdet import deploy.prototxt trained.caffemodel --out head.yaml
    """
    from pointdet.importers import import_model

    written = import_model(
        *files,
        out=out,
        overwrite=overwrite,
        shapes=[_items(text.lower().replace("x", ","), int, "--shape") for text in shape or ()],
        intensity_max=intensity_max,
        sparse_layout=sparse_layout,
        box_convention=box_convention,
        classes=_items(classes, str, "--classes"),
        point_features=_items(point_features, str, "--point-features"),
        encoder_inputs=_items(encoder_inputs, str, "--encoder-inputs"),
        tanh=_items(tanh, str, "--tanh"),
        point_cloud_range=_items(point_cloud_range, float, "--point-cloud-range"),
        voxel_size=_items(voxel_size, float, "--voxel-size"),
        points_per_pillar=points_per_pillar,
        sweeps=sweeps,
        outputs=_items(outputs, str, "--outputs"),
    )
    print(written)
