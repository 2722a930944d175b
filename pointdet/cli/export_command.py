from pathlib import Path
from typing import Annotated

from typer import Option

from pointdet.cli import options


def command(
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    model: options.Model = None,
    weights: options.Weights = None,
    batch: Annotated[int, Option(metavar="N", help="Frames in a batch.")] = 1,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a model as ONNX, with its own layers as plugin ops.

    \b
    pointdet export --out street.onnx
    pointdet export --model mine.yaml --weights mine.pth --out mine.onnx
    """
    from pointdet.exporter import export_model

    export_model(model, weights, out=out, batch=batch, overwrite=overwrite)
    print(f"Wrote {out}: {out.stat().st_size / 1e6:.1f} MB.")
