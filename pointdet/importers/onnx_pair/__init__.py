"""A pillar detector in two ONNX files, as Autoware and the TensorRT ports ship it.

One holds the pillar encoder's layers, and the other the backbone, the neck and a centre head. The
program that ran them did the rest, which a `Description` stands for.
"""

from pathlib import Path

from pointdet.errors import ConfigError
from pointdet.importers.emitters.backbones import bev_scatter
from pointdet.importers.emitters.draft import Draft
from pointdet.importers.emitters.encoders import pillar_encoder, tanh, voxel_generator
from pointdet.importers.imported import Imported
from pointdet.importers.onnx_file import OnnxFile, read_onnx
from pointdet.importers.onnx_pair.autoware import describe_autoware
from pointdet.importers.onnx_pair.description import checked_inputs, describe, usual_inputs
from pointdet.importers.onnx_pair.head import add_head
from pointdet.importers.onnx_pair.pillar_net import PillarNet, is_pillar_encoder
from pointdet.importers.ops import Builder, blaming
from pointdet.importers.options import Options


def read_onnx_files(
    networks: list[Path], parameters: list[Path], name: str, options: Options
) -> Imported:
    """A pair; or an encoder alone, as a model that ends at its map; or any other single file."""
    files = [OnnxFile(path) for path in networks]
    encoders = [file for file in files if is_pillar_encoder(file)]
    if len(files) == 1 and not parameters and not encoders:
        options.allow("a dense network", "shapes")
        return read_onnx(files[0], options.shapes, name)
    heads = [file for file in files if file not in encoders]
    if len(encoders) != 1 or len(heads) > 1:
        raise ConfigError(
            "expected a pillar encoder, which takes (pillars, points, features), and one network "
            f"that takes a map. The inputs are {[file.inputs for file in files]!r:.300}."
        )
    encoder = encoders[0]
    with blaming(encoder.path.name):
        net = PillarNet(*encoder.inputs.values())
        inputs = dict.fromkeys(encoder.inputs, net.INPUT)
        layers = net.layers(*encoder.run(Builder({}), inputs, encoder.outputs, net.rules).values())
    known = describe_autoware(parameters, net.features) if parameters else {}
    model = describe(known, options, with_head=bool(heads))

    draft = Draft(settings=model.settings, tensors={}, include=[])
    tanh(draft, model.tanh)
    voxel_generator(
        draft, list(model.point_cloud_range), list(model.voxel_size), net.slots, model.max_pillars
    )
    for index, (weight, bias) in enumerate(layers):
        draft.tensors[f"pillars.{index}.linear.weight"] = weight.astype("float32")
        draft.tensors[f"pillars.{index}.linear.bias"] = bias.astype("float32")
    channels = [len(bias) * 2 for _, bias in layers[:-1]] + [len(layers[-1][1])]
    widths, given = (net.features, len(model.point_features)), model.encoder_inputs
    features = checked_inputs(given, *widths) if given else usual_inputs(*widths)
    pillar_encoder(draft, "pillars", channels, norm=False, features=features)
    bev_scatter(draft)
    for head in heads:
        with blaming(head.path.name):
            add_head(draft, head, channels[-1], model)
    return draft.imported([source for file in files for source in file.sources])
