"""Resolves a program's arena and launches at fixed capacities, as the tables of src/engine.h."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pointdet.backends.cuda.arena import Arena, align
from pointdet.backends.cuda.c_library.declarations import ABSENT, Name, counted, literal
from pointdet.backends.cuda.c_library.inputs import first_inputs, input_members
from pointdet.backends.cuda.launcher import arguments_of, constant_offsets, grid_of
from pointdet.backends.cuda.program import Pointer, Program
from pointdet.backends.cuda.slot import overflow_message
from pointdet.backends.engine import Header
from pointdet.frames import FrameInput
from pointdet.graph.launches import MULTIPROCESSORS
from pointdet.graph.tensors import Rows, Scaled, Size, product, resolve

_BOX_WIDTH = 9  # without a velocity


def engine_files(
    header: Header, program: Program, fixed: FrameInput, capacities: Mapping[str, int]
) -> tuple[str, bytes]:
    """Returns engine.c's text, and engine.bin's bytes: constants, kernels and first inputs."""
    plan = program.plan
    arena = Arena(plan, program.constants, capacities)
    offsets, size = constant_offsets(program)
    binary = bytearray(max(size, 1))
    for index, array in program.constants.items():
        binary[offsets[index] : offsets[index] + array.nbytes] = array.tobytes()
    constants = 0, len(binary)

    def stored(data: bytes) -> tuple[int, int]:
        start = align(len(binary))
        binary.extend(bytes(start - len(binary)) + data)
        return start, len(data)

    kernels = [
        asdict(kernel) | {"code": stored(code + b"\0")[0]}
        for kernel, code in zip(program.kernels, program.cubins, strict=True)
    ]

    def place(tensor: str | None) -> Any:
        return arena.places[plan.tensors[tensor]].offset if tensor else ABSENT

    boxes = plan.tensors[plan.outputs["boxes"]]
    box_rows, (max_boxes, box_width) = plan.buffers[boxes].shape[0], arena.places[boxes].shape
    assert isinstance(box_rows, Rows)
    limits = [
        (name, place(name), rows, plan.variable_axes[name].limit)
        for name, rows in capacities.items()
    ]
    overflows = [(arena.places[i].offset, overflow_message(name)) for i, name in plan.flags.items()]
    engine = {
        "model": _model(header, program, fixed, box_width),
        **asdict(program.needs),
        **counted("kernels", "kernel_count", "Kernel", kernels),
        "constants": constants,
        "arena_size": arena.size,
        "zeroed": (arena.zeroed.start, len(arena.zeroed)),
        "downloaded": (arena.downloaded.start, len(arena.downloaded)),
        **counted("capacities", "capacity_count", "Capacity", limits),
        **counted("overflows", "overflow_count", "Overflow", overflows),
        "inputs": stored(first_inputs(header, fixed, arena)),
        **input_members(header.info, fixed, arena),
        "boxes": arena.places[boxes].offset,
        "box_width": box_width,
        "max_boxes": max_boxes,
        "box_count": place(box_rows.count),
        "silent_count": place(plan.outputs["silent_num"]),
        "dropped_count": place(plan.outputs.get("dropped_point_num")),
        **counted("launches", "launch_count", "Launch", _launches(program, arena, capacities)),
    }
    start = '/* Written by pointdet. */\n#include "engine.h"\n\n'
    return f"{start}const Engine pointdet_engine = {literal(engine)};\n", bytes(binary)


def _model(header: Header, program: Program, fixed: FrameInput, box_width: int) -> dict[str, Any]:
    info = header.info
    return {
        "name": info.name,
        "fingerprint": info.fingerprint,
        "needs": str(program.needs),
        **counted("classes", "class_count", "const char *", list(info.classes)),
        **counted("features", "feature_count", "const char *", list(info.point_features)),
        "has_velocity": box_width > _BOX_WIDTH,
        "sensor": info.sensor,
        "passes": fixed.setup.passes,
        "sweeps": info.sweeps,
        "point_step": fixed.sweeps[0].frame.records.itemsize,
    }


def _launches(program: Program, arena: Arena, capacities: Mapping[str, int]) -> list[Any]:
    launches, (offsets, _) = program.plan.launches, constant_offsets(program)
    last = program.plan.last_launches

    def argument(value: Any) -> tuple[Name, int]:
        if not isinstance(value, Pointer):
            return Name("PLAIN"), int.from_bytes(bytes(value), "little")
        if value.buffer in offsets:
            return Name("IN_CONSTANTS"), offsets[value.buffer]
        return Name("IN_ARENA"), arena.places[value.buffer].offset

    def extent(size: Size) -> tuple[int, int]:
        if isinstance(total := product([size]), Scaled) and total.rows.count == MULTIPROCESSORS:
            return total.times, total.per
        return resolve(size, capacities), 0

    return [
        {
            "kernel": launch.kernel,
            "grid": tuple(map(extent, grid_of(launch))),
            **counted(
                "arguments",
                "argument_count",
                "Argument",
                [argument(value) for value in arguments_of(launch, capacities)],
            ),
            **counted("after", "after_count", "size_t", list(launch.after)),
            "last": index in last,
        }
        for index, launch in enumerate(launches)
    ]
