"""Writes an engine as a C library: the sources in `files`, and tables of the launches to replay."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pointdet.backends.cuda.c_library.declarations import driver_header
from pointdet.backends.cuda.c_library.inputs import tables_header
from pointdet.backends.cuda.c_library.tables import engine_files
from pointdet.backends.cuda.frames import FramePlans
from pointdet.backends.cuda.program import LaunchPlan, Program
from pointdet.backends.engine import Engine
from pointdet.errors import ConfigError, suggestion
from pointdet.frames import FrameInput

FILES = Path(__file__).with_name("files")
# Times the model's starting capacities, which suit its own data set and little more.
DEFAULT_FACTOR = 2
MAX_FACTOR = 64


def write_library(
    engine: Engine, fixed: FrameInput, capacities: Mapping[str, float], folder: Path
) -> dict[str, int]:
    """Writes the library into an empty folder, and returns its `fixed_capacities`.

    `fixed` is a frame with no points. Its set-up and its type of record are compiled in.
    """
    header, program = engine.header, Program.from_arrays(engine.arrays)
    if not (plans := FramePlans(engine.arrays)):
        raise ConfigError(
            f"{header.info.name} gives {', '.join(header.outputs)}, and a C library returns only "
            "`boxes`, of which there must be a greatest number. End the model with such a layer."
        )
    rows = fixed_capacities(program.plan, capacities)
    program = replace(program, plan=plans[fixed.setup.passes])
    source, binary = engine_files(header, program, fixed, for_each_pass(program.plan, rows))
    # Not with the package's own times, which would hide a change from make.
    for path in filter(Path.is_file, FILES.rglob("*")):
        (target := folder / path.relative_to(FILES)).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, target)
    (generated := folder / "generated").mkdir()
    sources = "".join(path.read_text("utf-8") for path in FILES.glob("src/*"))
    (generated / "libcuda.h").write_text(driver_header(sources), "ascii")
    (generated / "tables.h").write_text(tables_header(header.info), "ascii")
    (generated / "engine.c").write_text(source, "ascii")
    (generated / "engine.bin").write_bytes(binary)
    return rows


def fixed_capacities(plan: LaunchPlan, asked: Mapping[str, float]) -> dict[str, int]:
    """Returns the rows of each buffer that a frame can outgrow, in the order they are filled.

    `asked` has rows by name, and under "" a factor for the starting capacities of the rest.
    """
    axes = {name: rows for name, rows in plan.variable_axes.items() if rows.limit}
    for name, value in asked.items():
        if not name and not 0.01 <= value <= MAX_FACTOR:
            raise ConfigError(
                f"--capacity {value:g} is a factor for all buffers; expected 0.01 to {MAX_FACTOR}. "
                "Give one buffer's rows by its name, as in point_size=500000."
            )
        if name and name not in axes:
            raise ConfigError(f"The model has no capacity {name!r}. {suggestion(name, axes)}")
        if name and not (1 <= value <= axes[name].limit and value == int(value)):
            raise ConfigError(
                f"The capacity {name} is {value:g}; expected a whole number from 1 to "
                f"{axes[name].limit:,}."
            )
    factor = asked.get("", DEFAULT_FACTOR)
    return {
        name: int(asked.get(name) or min(max(factor * rows.capacity, 1), rows.limit))
        for name, rows in axes.items()
    }


def for_each_pass(plan: LaunchPlan, capacities: Mapping[str, int]) -> dict[str, int]:
    """Returns the capacities of a whole frame's plan: the model's, repeated for each pass."""
    names = [name for name, rows in plan.variable_axes.items() if rows.limit]
    return {name: capacities[re.sub(r" of pass \d+$", "", name)] for name in names}
