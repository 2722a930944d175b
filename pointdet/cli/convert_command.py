from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    checkpoint: Annotated[
        Path, Argument(metavar="CHECKPOINT", help="A PyTorch checkpoint, safetensors or .wts file.")
    ],
    out: Annotated[Path, Option(metavar="FILE.wts", help="Compressed if it ends in .wts.gz.")],
) -> None:
    """Turn a checkpoint into .wts, without running code from it.

    \b
    pointdet convert second_7862.pth --out second.wts
    pointdet convert last.ckpt --out model.wts.gz
    """
    from pointdet.weights import convert

    print(f"Wrote {out}: {convert(checkpoint, out)}.")
