"""A digest of all that decides a model's results, by numbered schemes.

Engines and run records store fingerprints, so a released scheme never changes. A layer may gain a
field at any time, provided that its default means what the layer did before. Fields that exist keep
their names and their defaults.
"""

import hashlib
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from pydantic_core import to_json

from pointdet.graph.graph import Graph, Node
from pointdet.graph.layer import Layer
from pointdet.model.config import ModelConfig

SCHEME = 2

_Parts = Iterator[str | memoryview]


def fingerprint(config: ModelConfig, graph: Graph, scheme: int = SCHEME) -> str:
    """Returns the scheme's number, a colon and a SHA-256. Scheme 1 has the SHA-256 alone."""
    digest = hashlib.sha256()
    for part in SCHEMES[scheme](config, graph):
        digest.update(part.encode() if isinstance(part, str) else part)
    return digest.hexdigest() if scheme == 1 else f"{scheme}:{digest.hexdigest()}"


def scheme_of(fingerprint: str) -> int:
    number, colon, _ = fingerprint.partition(":")
    return int(number) if colon and number.isdecimal() else 1


def _second_scheme(config: ModelConfig, graph: Graph) -> _Parts:
    """Yields the input's conventions, then each node's arithmetic, wiring and weights.

    A tensor's order counts, not its name. Score thresholds are left out: they can be changed
    in a running detector.
    """
    conventions = config.ground_z, config.intensity_max, config.sweeps
    yield json.dumps([config.classes, config.point_features, *conventions])
    if config.drop_own_vehicle:
        yield "drop_own_vehicle"
    places = {tensor: place for place, tensor in enumerate(graph.specs)}
    for node in graph.nodes:
        layer, weights = node.layer, sorted(node.weights.items())
        inputs = [places[tensor] for tensor in node.inputs]
        shapes = [(name, array.dtype.name, array.shape) for name, array in weights]
        fields = _deciding_fields(graph, node)
        yield json.dumps([layer.type, layer.version, fields, inputs, shapes], sort_keys=True)
        yield from (np.ascontiguousarray(array).data for _, array in weights)
    yield json.dumps(places.get(graph.outputs.get("boxes", "")))


def _deciding_fields(graph: Graph, node: Node) -> dict[str, Any]:
    fields = node.layer.model_dump(mode="json", exclude_defaults=True)
    rows = graph.specs[node.outputs[0]].rows
    # A capacity that cannot grow, as with `truncate`, cuts the rows short and so does decide.
    if node.layer.capacity_field and rows and rows.limit:
        fields.pop(node.layer.capacity_field, None)
    return fields


def _first_scheme(config: ModelConfig, graph: Graph) -> _Parts:
    """Yields what release 0.1.0 digested, which has every field that a layer then had."""
    yield repr((config.classes, config.point_features))
    for node in graph.nodes:
        yield f"{node.layer.type}{_first_fields(node.layer)}{node.inputs}"
        yield from (np.ascontiguousarray(array).data for array in node.weights.values())


def _first_fields(layer: Layer) -> str:
    if layer.type not in _FIRST_FIELDS:
        return layer.model_dump_json()
    values = layer.model_dump(mode="json")
    fields = {name: values[name] for name in _FIRST_FIELDS[layer.type].split()}
    return to_json(fields | layer.model_dump(mode="json", exclude_defaults=True)).decode()


_HEADING = "convention direction_bins direction_rule direction_offset direction_limit_offset"
_FIRST_FIELDS = {
    **dict.fromkeys(["add", "sub", "mul", "relu", "sigmoid"], ""),
    **dict.fromkeys(["gather_cells", "radial_features"], ""),
    **dict.fromkeys(["concat", "scale", "softmax"], "axis"),
    "average_groups": f"{_HEADING} threshold min_support distances variances",
    "average_pool": "kernel stride padding count_padding",
    "constant": "shape dtype",
    "conv": "channels bias relu kernel stride padding dilation groups",
    "conv_transpose": "channels bias relu kernel stride padding dilation groups output_padding",
    "decode_anchors": f"map_width origin pitch {_HEADING} anchors classes iou",
    "decode_centers": "map_width origin pitch class_ids velocity center_range",
    "encode_pillars": "channels absolute_xyz distance origin voxel_size",
    "gather_conv": "channels bias relu widths table residual wide",
    "group_norm": "groups eps affine",
    "leaky_relu": "slope",
    "max_pool": "kernel stride padding",
    "merge_boxes": "center_range center_margin",
    "prelu": "shared",
    "reshape": "shape",
    "rotated_nms": "threshold max_boxes",
    "scatter_sites": "grid",
    "select_candidates": "max_candidates class_ids best_class",
    "slice": "axis start stop",
    "sparse_neighbours": "grid kernel stride padding",
    "sparse_sites": "grid kernel stride padding max_sites",
    "transpose": "axes",
    "voxel_generator": "max_point_num_per_voxel max_voxel_num point_cloud_range point_feature_num "
    "voxel_size output truncate extra_z_layers",
}

SCHEMES: dict[int, Callable[[ModelConfig, Graph], _Parts]] = {1: _first_scheme, 2: _second_scheme}
