"""Imports a pillar detector in two ONNX files, as Autoware and the TensorRT ports ship it.

One holds the pillar encoder's layers, and the other the backbone, the neck and a centre head. The
program that ran them did the rest, which a `Description` stands for.
"""

from pathlib import Path

import numpy as np

from pointdet.errors import ConfigError
from pointdet.importers.emitters.backbones import bev_scatter
from pointdet.importers.emitters.draft import Draft
from pointdet.importers.emitters.encoders import pillar_encoder, tanh, voxel_generator
from pointdet.importers.imported import Imported
from pointdet.importers.onnx_file import OnnxFile, exported_config, read_onnx
from pointdet.importers.onnx_pair.autoware import describe_autoware
from pointdet.importers.onnx_pair.description import checked_inputs, describe, usual_inputs
from pointdet.importers.onnx_pair.encoder import MAX_POINTS, looks_like_encoder, read_encoder
from pointdet.importers.onnx_pair.head import add_head
from pointdet.importers.ops import blaming
from pointdet.importers.options import Options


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
