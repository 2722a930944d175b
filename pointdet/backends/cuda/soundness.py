"""Refuses a launch plan that the host would trip over. What kernels do cannot be checked."""

from collections.abc import Iterator
from itertools import chain

from pointdet.backends.cuda.program import Program, Storage
from pointdet.errors import EngineError
from pointdet.graph.tensors import MAX_ELEMENTS, Rows, Scaled
from pointdet.model_info import ModelInfo

_DTYPES = ("float16", "float32", "int32", "int64")


def check_program(program: Program, info: ModelInfo) -> None:
    # Each check may rely on those before it, since only the first fault is asked for.
    faults = chain(_buffers(program), _tensors(program, info), _launches(program), _sizes(program))
    if fault := next(faults, None):
        raise EngineError(
            f"The engine's launch plan is unsound: {fault}. "
            "Make a new engine with `pointdet build`."
        )


def _buffers(program: Program) -> Iterator[str]:
    plan, buffers = program.plan, program.plan.buffers
    pointers = (index for launch in plan.launches for index in launch.buffers)
    written = {*plan.tensors.values(), *plan.flags}
    if any(not 0 <= index < len(buffers) for index in (*written, *program.constants, *pointers)):
        yield "it refers to a buffer that it does not have"
    if any(buffer.dtype not in _DTYPES for buffer in buffers):
        yield f"a buffer's type is not one of {', '.join(_DTYPES)}"
    for index, array in program.constants.items():
        if index in written or buffers[index] != Storage(array.shape, array.dtype.name):
            yield f"constant {index} does not fit its buffer"
    if any(buffers[index] != Storage((), "int32", zeroed=True) for index in plan.flags):
        yield "an overflow flag is not a zeroed int32"


def _tensors(program: Program, info: ModelInfo) -> Iterator[str]:
    plan, axes = program.plan, program.plan.variable_axes
    inputs = {
        "point_data": ((axes.get("point_size"), len(info.point_features)), "float32"),
        "point_size": ((), "int32"),
        "score_threshold": ((max(len(info.classes), 1),), "float32"),
    }
    if plan.inputs != list(inputs) or {*inputs, *axes, *plan.outputs.values()} - {*plan.tensors}:
        yield "an input, an output or a count is missing"
    for name, wanted in (dict.fromkeys(axes, ((), "int32")) | inputs).items():
        buffer = plan.buffers[plan.tensors[name]]
        if (buffer.shape, buffer.dtype) != wanted:
            yield f"{name} has the wrong shape or type"


def _launches(program: Program) -> Iterator[str]:
    for number, launch in enumerate(program.plan.launches):
        if not 0 <= launch.kernel < len(program.kernels) or not 1 <= len(launch.grid) <= 3:
            yield f"launch {number} has no such kernel, or no grid"
        if any(not 0 <= earlier < number for earlier in launch.after):
            yield f"launch {number} waits for one that does not come before it"


def _sizes(program: Program) -> Iterator[str]:
    sizes = {size for buffer in program.plan.buffers for size in buffer.shape}
    for launch in program.plan.launches:
        sizes.update(launch.grid, (a for a in launch.arguments if isinstance(a, Rows | Scaled)))
    numbers = [n for kernel in program.kernels for n in (kernel.threads, kernel.shared_memory)]
    for size in sizes:
        if isinstance(size, Scaled):
            numbers += [size.times, size.per - 1]
        rows = size.rows if isinstance(size, Scaled) else size
        numbers += [rows] if isinstance(rows, int) else [rows.capacity - 1, rows.limit]
    if not 0 <= min(numbers) <= max(numbers) <= MAX_ELEMENTS:
        yield f"a size is outside 0 to {MAX_ELEMENTS:,}"
