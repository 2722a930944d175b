"""Imports the ONNX network that follows the pillars as a block, and decodes its centre head."""

import re
from collections.abc import Sequence

from pointdet.errors import ConfigError
from pointdet.importers.dense_networks import as_block
from pointdet.importers.emitters.draft import Draft, Entry, literal
from pointdet.importers.onnx_file import OnnxFile
from pointdet.importers.onnx_pair.description import Description
from pointdet.importers.ops import Builder, Op, Value
from pointdet.layers import Sigmoid, Slice

# A task's maps in the decoder's order, with their channels. The last may be absent.
_WIDTHS = {"heatmap": None, "reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2}
_ROLES = {role: role for role in _WIDTHS} | {"hm": "heatmap", "center": "reg", "center_z": "height"}
_SECOND: Entry = {"sine_first": True, "convention": "second"}
_CONVENTIONS: dict[str, Entry] = {
    "autoware": _SECOND,
    "det3d": _SECOND,
    "mmdet3d": {"sine_first": True},
}


def add_head(draft: Draft, file: OnnxFile, channels: int, model: Description) -> None:
    depth, *plane = draft.voxel_grid[::-1]
    shape = (channels * depth, *plane)
    for dims in file.inputs.values():
        if len(dims) != 4 or any(n not in (0, m) for n, m in zip(dims[1:], shape, strict=True)):
            raise ConfigError(
                f"it takes {dims[1:]}, but the encoder, the range and the voxel size give a map of "
                f"{list(shape)}. Check that they belong together."
            )
    graph, outputs = file.dense_network([shape])
    tasks = _tasks(file.outputs, model)
    maps = {
        f"{role}{index}": _map(graph, name, outputs[name], _WIDTHS[role], model)
        for index, task in enumerate(tasks)
        for role, name in task.items()
        if role != "vel" or model.velocity
    }
    heats = [graph.shape(maps[f"heatmap{index}"]) for index in range(len(tasks))]
    if (count := sum(heat[1] for heat in heats)) != len(model.classes):
        raise ConfigError(f"it has {count} classes, but {len(model.classes)} are named.")
    if model.stride and model.stride * heats[0][-1] != plane[1]:
        raise ConfigError(
            f"downsample_factor is {model.stride}, but its maps are {heats[0][-1]} cells wide for "
            f"{plane[1]} pillars. Check that the files belong together."
        )
    if any(cells % size for heat in heats for cells, size in zip(plane, heat[2:], strict=True)):
        raise ConfigError(
            f"its maps have {list(heats[0][2:])} cells for {plane} pillars; expected a whole "
            "number of pillars to a cell. Check the range and the voxel size."
        )

    block = as_block(graph, maps, "head")
    draft.blocks |= block.settings["blocks"]
    draft.tensors |= block.tensors
    draft.add({"name": "net", "type": "head"})
    labels, ends = map(literal, model.classes), []
    for index, heat in enumerate(heats):
        inputs = [f"net.{role}{index}" for role in _WIDTHS if f"{role}{index}" in maps]
        draft.add(
            {"name": f"decoded{index}", "type": "center_decoder", "inputs": inputs}
            | {"classes": [next(labels) for _ in range(heat[1])]}
            | _CONVENTIONS.get(model.box_convention or "", {})
            | model.decoder,
            *({"name": f"{step['type']}{index}"} | step for step in model.suppression),
        )
        ends.append(draft.last)
    draft.add({"name": "boxes", "type": "merge_boxes", "inputs": ends})


def _role(name: str) -> str | None:
    return _ROLES.get(name.lower().removeprefix("task").strip("0123456789_./"))


def _tasks(names: Sequence[str], model: Description) -> list[dict[str, str]]:
    """Returns each task's output names by role, from the given order or else from the names."""
    if model.outputs or (model.positions and not all(map(_role, names))):
        order = model.outputs or model.positions
        roles = [*map(_role, order)] * max(len(names) // len(order), 1)
    else:  # Numbers in the names say which task each belongs to.
        names = sorted(names, key=lambda name: [*map(int, re.findall("[0-9]{1,9}", name))])
        roles = [*map(_role, names)]
    found = {role: [n for n, r in zip(names, roles, strict=False) if r == role] for role in _WIDTHS}
    if not found["vel"]:
        del found["vel"]
    if None in roles or len(roles) != len(names) or len(set(map(len, found.values()))) != 1:
        raise ConfigError(
            f"its outputs are {list(names)!r:.300}; expected, for each task of a centre head, "
            "heatmap, reg, height, dim, rot and perhaps vel. Give one task's order, as in "
            "--outputs reg,height,dim,rot,vel,heatmap. For another kind of head, import each "
            "file on its own."
        )
    return [dict(zip(found, task, strict=True)) for task in zip(*found.values(), strict=True)]


def _map(graph: Builder, name: str, value: Value, width: int | None, model: Description) -> str:
    """Returns an output as the decoder takes it: logits, or a regression without its variances."""
    op = Op(name, "Identity", [])
    tensor = graph.tensor(op, value)
    if width is None:
        sigmoid = graph.producer(tensor, Sigmoid.type)
        return sigmoid.inputs[0] if sigmoid else tensor
    found, expected = graph.shape(tensor)[1], 2 * width if model.variances else width
    if found != expected:
        raise ConfigError(f"its output {name!r:.80} has {found} channels; expected {expected}.")
    return graph.add(op, Slice, [tensor], stop=width) if model.variances else tensor
