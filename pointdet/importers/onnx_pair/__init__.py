"""Imports a pillar detector in two ONNX files, as Autoware and the TensorRT ports ship it.

One holds the pillar encoder's layers, and the other the backbone, the neck and a centre head. The
program that ran them did the rest, which a `Description` stands for.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pointdet.errors import ConfigError
from pointdet.importers.dense_networks import as_block
from pointdet.importers.emitters.backbones import bev_scatter
from pointdet.importers.emitters.draft import Draft, Entry, literal
from pointdet.importers.emitters.encoders import pillar_encoder, tanh, voxel_generator
from pointdet.importers.imported import Imported
from pointdet.importers.onnx_file import OnnxFile, exported_config, read_onnx
from pointdet.importers.onnx_pair.autoware import describe_autoware
from pointdet.importers.onnx_pair.description import (
    Description,
    checked_inputs,
    describe,
    usual_inputs,
)
from pointdet.importers.onnx_pair.encoder import MAX_POINTS, looks_like_encoder, read_encoder
from pointdet.importers.ops import Builder, Op, Value, blaming
from pointdet.importers.options import Options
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


def read_onnx_files(
    networks: list[Path], parameters: list[Path], name: str, options: Options
) -> Imported:
    """Imports a pair, an encoder alone as a model that ends at its map, or any other one file."""
    if len(networks) > 2:
        raise ConfigError("expected two ONNX files: a pillar encoder and the network after it.")
    # An encoder that looks like none is still told from its head, which is far larger.
    files = sorted(
        map(OnnxFile, networks), key=lambda f: (not looks_like_encoder(f), f.model.ByteSize())
    )
    file, *heads = files
    is_encoder = not (options.shapes or exported_config(file.model)) and looks_like_encoder(file)
    if not (is_encoder or heads or parameters or options.voxel_size):
        options.allow("a dense network", "shapes")
        return read_onnx(file, options.shapes, name)
    points = options.points_per_pillar
    if points is not None and not 2 <= points <= MAX_POINTS:
        raise ConfigError(f"--points-per-pillar is {points}; expected 2 to {MAX_POINTS}.")
    with blaming(f"{file.path.name}, as a pillar encoder"), np.errstate(all="ignore"):
        encoder = read_encoder(file, points)
    known = describe_autoware(parameters, encoder.features) if parameters else {}
    if encoder.points:
        if points not in (None, encoder.points):
            raise ConfigError(f"--points-per-pillar is {points}; the file fixes {encoder.points}.")
        known["points_per_pillar"] = encoder.points
    model, layers = describe(known, options, with_head=bool(heads)), encoder.layers

    draft = Draft(settings=model.settings, tensors={}, include=[])
    tanh(draft, model.tanh)
    grid = list(model.point_cloud_range), list(model.voxel_size)
    voxel_generator(draft, *grid, model.points_per_pillar, model.max_pillars)
    for index, (weight, bias) in enumerate(layers):
        draft.tensors[f"pillars.{index}.linear.weight"] = weight.astype("float32")
        draft.tensors[f"pillars.{index}.linear.bias"] = bias.astype("float32")
    channels = [len(bias) * 2 for _, bias in layers[:-1]] + [len(layers[-1][1])]
    widths, given = (encoder.features, len(model.point_features)), model.encoder_inputs
    features = checked_inputs(given, *widths) if given else usual_inputs(*widths)
    pillar_encoder(draft, "pillars", channels, norm=False, features=features)
    bev_scatter(draft)
    for head in heads:
        with blaming(head.path.name):
            add_head(draft, head, channels[-1], model)
    return draft.imported([source for file in files for source in file.sources])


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
