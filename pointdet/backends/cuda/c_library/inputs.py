"""Generates the C structs, offsets and initial values of the GPU's preprocessing tables."""

from typing import Any

import numpy as np

from pointdet.backends import input_checks
from pointdet.backends.cuda.arena import Arena
from pointdet.backends.cuda.c_library.declarations import (
    ABSENT,
    HEADER_START,
    Array,
    counted,
    struct_lines,
)
from pointdet.backends.cuda.frames import tables
from pointdet.backends.engine import Header
from pointdet.errors import ConfigError
from pointdet.frames import MAX_SWEEP_AGE, FrameInput
from pointdet.graph.tensors import MAX_POINTS
from pointdet.specs import ModelInfo


def tables_header(info: ModelInfo) -> str:
    """Returns the text of tables.h."""
    numbers = {
        "SWEEPS": info.sweeps,
        "OLDEST": MAX_SWEEP_AGE,
        "MAX_POINTS": MAX_POINTS,
        "SAMPLED": input_checks.SAMPLED,
        "FEW": input_checks.FEW,
    }
    names = {
        tables.PLACING: "Placing",
        tables.SWEEP: "Sweep",
        tables.CROP: "Crop",
        tables.FEATURE: "Feature",
        tables.row_type(len(info.point_features)): "Row",
    }
    lines = [HEADER_START, *(f"#define {name} {value}" for name, value in numbers.items())]
    return "\n".join([*lines, *(line for kind in names for line in struct_lines(kind, names)), ""])


def first_inputs(header: Header, fixed: FrameInput, arena: Arena) -> bytes:
    """Returns the bytes at the start of the arena for a frame of one empty sweep."""
    sweep, plan = fixed.sweeps[0], arena.plan
    if (rules := tables.rules_of(sweep, sweep.frame.records)) is None:
        raise ConfigError(
            "The layout gives a field that the model needs as f2, i8 or u8. A C library reads "
            "only the types of a ROS PointField."
        )
    if any(column.wrap for column in fixed.setup.columns):
        raise ConfigError(
            "The sensor settings have an intensity `wrap`, and a C library cannot unwrap. Leave "
            "it out, and give the field as unsigned: in `layout`, or in its `pointdet_field`."
        )
    places = [arena.places[plan.tensors[name]] for name in plan.inputs]
    memory = np.zeros(places[0].end, np.uint8)
    thresholds = np.array(list(header.thresholds.values()), np.float32)
    used = tables.Tables(memory, places).fill(fixed, [tables.row_of(0, 0, rules)], thresholds)
    return memory[:used].tobytes()


def input_members(info: ModelInfo, fixed: FrameInput, arena: Arena) -> dict[str, Any]:
    """Returns the members of engine.h's `Engine` that say where a cloud's description goes."""
    rows, placing, thresholds = (arena.places[arena.plan.tensors[n]] for n in arena.plan.inputs)
    sources = [
        # Only their values would tell the ages of stacked sweeps from a driver's time of each beam.
        counted("names", "name_count", "const char *", [] if column.ages_only else [*column.fields])
        | {"optional": column.constant is not None}
        for column in fixed.setup.features
    ]
    members = {
        "thresholds": thresholds.offset,
        "placing": placing.offset,
        "rows": rows.offset,
        "sources": Array("FeatureFields", sources),
        "time_feature": fixed.setup.time_feature or ABSENT,
        "intensity_feature": ABSENT,
    }
    if "intensity" in info.point_features:
        index = info.point_features.index("intensity")
        if (column := fixed.setup.features[index]).high is None:
            limit = float(info.intensity_max * column.over / column.times)
            members |= {"intensity_feature": index, "intensity_limit": limit}
    return members
