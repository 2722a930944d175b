"""What the C needs to fill in the tables of `cuda.intake`, and those tables' first contents."""

import json
from typing import Any

import numpy as np

from pointdet.backends import intensity_check
from pointdet.backends.cuda.arena import Arena
from pointdet.backends.cuda.c_library.declarations import HEADER_START, struct_lines
from pointdet.backends.cuda.c_library.literals import ABSENT, Array, counted
from pointdet.backends.cuda.intake import tables
from pointdet.backends.cuda.intake.runtime import Tables, row_of
from pointdet.backends.engine import Header
from pointdet.errors import ConfigError
from pointdet.graph.tensors import MAX_POINTS
from pointdet.intake.fixed import FixedIntake
from pointdet.specs import ModelInfo


def tables_header(info: ModelInfo, fixed: FixedIntake) -> str:
    numbers = {
        "SWEEPS": info.sweeps,
        "OLDEST": fixed.oldest,
        "MAX_POINTS": MAX_POINTS,
        "SAMPLED": intensity_check.SAMPLED,
        "FEW": intensity_check.FEW,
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


def first_inputs(header: Header, fixed: FixedIntake, arena: Arena) -> bytes:
    """The start of the arena for a frame of one empty sweep."""
    sweep, plan = fixed.intake.sweep, arena.plan
    if (rules := tables.unpacking_bytes(sweep.unpacking, sweep.records.dtype)) is None:
        raise ConfigError(
            "The layout gives a field that the model needs as f2, i8 or u8. A C library reads "
            "only the types of a ROS PointField."
        )
    if json.loads(header.info.sensor or "{}").get("intensity", {}).get("wrap"):
        raise ConfigError(
            "The sensor settings have an intensity `wrap`, and a C library cannot unwrap. Leave "
            "it out, and give the field as unsigned: in `layout`, or in its `pointdet_field`."
        )
    places = [arena.places[plan.tensors[name]] for name in plan.inputs]
    memory = np.zeros(places[0].end, np.uint8)
    thresholds = np.array(list(header.thresholds.values()), np.float32)
    used = Tables(memory, places).fill(fixed.intake, [row_of(0, 0, rules)], thresholds)
    return memory[:used].tobytes()


def input_members(info: ModelInfo, fixed: FixedIntake, arena: Arena) -> dict[str, Any]:
    rows, placing, thresholds = (arena.places[arena.plan.tensors[n]] for n in arena.plan.inputs)
    sources = [
        counted("names", "name_count", "const char *", list(names)) | {"optional": optional}
        for names, optional in fixed.sources
    ]
    members = {
        "thresholds": thresholds.offset,
        "placing": placing.offset,
        "rows": rows.offset,
        "sources": Array("Source", sources),
        "time_feature": fixed.intake.time_column or ABSENT,
        "intensity_feature": ABSENT,
    }
    if "intensity" in info.point_features:
        index = info.point_features.index("intensity")
        if (feature := fixed.intake.sweep.unpacking.features[index]).high == np.inf:
            limit = float(info.intensity_max * feature.over / feature.times)
            members |= {"intensity_feature": index, "intensity_limit": limit}
    return members
