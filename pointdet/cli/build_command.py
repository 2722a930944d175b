from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from pointdet.cli import options
from pointdet.specs import DEFAULT_MODEL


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
    pointdet build --out second.engine
    pointdet build --model mine.yaml --weights mine.pth --arch sm_89 --out mine.engine
    pointdet build --sensor roof.yaml --out roof.engine
    pointdet build --arch sm_87 --c-library second
    pointdet build --backend tensorrt --out second.engine --plan second.plan
    """
    from pointdet.backends.building import build_engine, build_options
    from pointdet.backends.cuda.c_library import write_library
    from pointdet.backends.engine import MAGIC
    from pointdet.backends.tensorrt import save_plan
    from pointdet.backends.tensorrt.library import FILE_START
    from pointdet.catalogue import model_file
    from pointdet.detector import with_sensor
    from pointdet.errors import ConfigError
    from pointdet.host.files import refuse_foreign
    from pointdet.host.folders import own_folder
    from pointdet.host.option_values import numbers_by_class
    from pointdet.model import load_model
    from pointdet.streaming.fixed import fixed_intake

    if not out and not c_library:
        raise ConfigError("Say what to write: --out FILE for an engine, --c-library DIR, or both.")
    if c_library and backend not in ("auto", "cuda"):
        raise ConfigError(f"--c-library is for --backend cuda, not {backend}.")
    if capacity and not c_library:
        raise ConfigError("--capacity is for --c-library. An engine's buffers grow as needed.")
    if all_round is not None and not c_library:
        raise ConfigError("--all-round is for --c-library. With an engine, give it to `detect`.")
    if sensor and plan:
        raise ConfigError("--sensor is stored in an engine file or a C library, not in a plan.")
    if out and c_library and out.resolve().is_relative_to(c_library.resolve()):
        raise ConfigError("--out must lie outside --c-library, which is replaced as a whole.")
    capacities = numbers_by_class(capacity, "--capacity", "2 or point_size=500000")
    if plan and backend != "tensorrt":
        raise ConfigError(f"--plan is for --backend tensorrt, not {backend}.")
    files = [path.resolve() for path in (out, plan, timing_cache) if path]
    if len(set(files)) < len(files):
        raise ConfigError("--out, --plan and --timing-cache must name different files.")
    if out:
        refuse_foreign(out, MAGIC, "a pointdet engine")
    if plan:
        refuse_foreign(plan, FILE_START, "a TensorRT plan")
    settled = build_options(
        "cuda" if c_library else backend,
        precision,
        arch,
        workspace_mb=workspace_mb,
        optimization_level=optimization_level,
        timing_cache=timing_cache,
    )
    with own_folder(c_library, overwrite=True) if c_library else nullcontext() as folder:
        loaded = load_model(model_file(model or DEFAULT_MODEL, weights), weights)
        info = with_sensor(loaded.info, sensor) if sensor else loaded.info
        fixed = fixed_intake(info, all_round) if folder else None
        engine = build_engine(loaded, settled).with_info(info)
        capacity_rows = write_library(engine, fixed, capacities, folder) if folder and fixed else {}
    what = f"{engine.header.info.name}, {settled.backend}, {settled.precision}"
    what += f", sm_{settled.arch}" if settled.arch else ""
    if out:
        engine.save(out)
        echo(f"Wrote {out}: {what}, {out.stat().st_size / 1e6:.1f} MB")
    if fixed:
        echo(f"Wrote {c_library}: {what}, as a C library with these capacities:")
        echo("\n".join(f"{rows:>12,}  {name}" for name, rows in capacity_rows.items()))
        if fixed.intake.passes > 1:
            echo(f"{info.name} only looks forward, so it runs on each of the four sides.")
        elif not info.sees_all_round and all_round is None:
            echo(f"{info.name} only looks forward. For whole sweeps, add --all-round.")
    if plan:
        save_plan(engine, plan)
        echo(f"Wrote {plan}: the plain TensorRT plan")
