from pathlib import Path
from typing import Annotated

from typer import Option, echo

from pointdet.cli import options


def command(
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The engine to write or replace.")
    ] = None,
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
    tune: Annotated[
        bool,
        Option("--tune", help="Time a few choices of tiles on this GPU, and keep the quickest."),
    ] = False,
    tune_on: Annotated[
        Path | None,
        Option(metavar="PATH", help="A recording to tune on. [default: a generated street]"),
    ] = None,
    sensor: Annotated[
        Path | None,
        Option(
            metavar="FILE.yaml",
            help="Store these sensor settings, for every cloud and recording that the engine gets.",
        ),
    ] = None,
    c_library: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write the engine as a C library, with a CMakeLists.txt."),
    ] = None,
    capacity: Annotated[
        list[str] | None,
        Option(
            metavar="FACTOR|NAME=ROWS",
            help="The C library's buffers: times the model's capacities, or one by name. "
            "[default: 2]",
        ),
    ] = None,
    all_round: Annotated[
        bool | None,
        Option(
            "--all-round/--no-all-round",
            help="The C library runs a forward-only model on four sides, or once. [default: four "
            "with --sensor]",
            show_default=False,
        ),
    ] = None,
    plan: Annotated[
        Path | None,
        Option(metavar="FILE", help="tensorrt: also write the plain plan, for your own program."),
    ] = None,
    workspace_mb: Annotated[
        int | None,
        Option(metavar="MB", help="tensorrt: scratch memory a layer may use. [default: all]"),
    ] = None,
    optimization_level: Annotated[
        int | None,
        Option(metavar="0-5", help="tensorrt: higher tries more kernels. [default: 3]"),
    ] = None,
    timing_cache: Annotated[
        Path | None,
        Option(metavar="FILE", help="tensorrt: reuse and extend these kernel timings."),
    ] = None,
) -> None:
    """Compile a model into a stand-alone engine.

    \b
    pointdet build --out street.engine
    pointdet build --model mine.yaml --weights mine.pth --arch sm_89 --out mine.engine
    pointdet build --sensor roof.yaml --out roof.engine
    pointdet build --arch sm_87 --c-library street
    pointdet build --backend tensorrt --out street.engine --plan street.plan
    """
    from pointdet.backends.building import build_options
    from pointdet.deployment import Targets, deploy
    from pointdet.specs import numbers_by_class

    capacities = numbers_by_class(capacity, "--capacity", "2 or point_size=500000")
    targets = Targets(
        backend, out, c_library, plan, timing_cache, sensor, capacities, all_round, tune, tune_on
    )
    how = build_options(
        "cuda" if c_library or tune else backend,
        precision,
        arch,
        workspace_mb=workspace_mb,
        optimization_level=optimization_level,
        timing_cache=timing_cache,
    )
    for line in deploy(model, weights, how, targets):
        echo(line)
