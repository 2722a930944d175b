"""An engine as a C library: the sources in `files`, and the tables that they replay."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pointdet.backends.cuda.c_library.capacities import fixed_capacities, for_each_pass
from pointdet.backends.cuda.c_library.declarations import driver_header
from pointdet.backends.cuda.c_library.inputs import tables_header
from pointdet.backends.cuda.c_library.tables import engine_files
from pointdet.backends.cuda.frames import FramePlans
from pointdet.backends.cuda.program import Program
from pointdet.backends.engine import Engine
from pointdet.errors import ConfigError
from pointdet.frames import FrameInput

FILES = Path(__file__).with_name("files")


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
