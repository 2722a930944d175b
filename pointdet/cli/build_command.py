from pathlib import Path
from typing import Annotated

from typer import Option, echo

from pointdet.cli import options
from pointdet.detector_spec import DEFAULT_MODEL


def command(
    out: Annotated[Path, Option(metavar="FILE", help="The engine to write.")],
    model: options.Model = None,
    weights: options.Weights = None,
    backend: options.Backend = "auto",
    precision: options.Precision = None,
    arch: Annotated[
        str | None,
        Option(
            metavar="sm_90", help="Build for this GPU; none is needed here. [default: this one]"
        ),
    ] = None,
) -> None:
    """Compile a model into a stand-alone engine.

    \b
    pointdet build --out second.engine
    pointdet build --model mine.yaml --weights mine.pth --arch sm_89 --out mine.engine
    """
    from pointdet.building import build_engine, build_options
    from pointdet.model import load_model

    settled = build_options(backend, precision, arch)
    engine = build_engine(load_model(model or DEFAULT_MODEL, weights), settled)
    engine.save(out)
    echo(
        f"Wrote {out}: {engine.header.info.name}, {settled.backend}, {settled.precision}"
        f"{f', sm_{settled.arch}' if settled.arch else ''}, {out.stat().st_size / 1e6:.1f} MB"
    )
