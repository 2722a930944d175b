"""Rules for ONNX's convolution, pooling, padding and resizing ops."""

from typing import Any

import numpy as np

from pointdet.errors import ConfigError
from pointdet.graph.layer import dense_shape
from pointdet.importers.ops.builder import Builder, Op
from pointdet.layers import AveragePool, Conv, ConvTranspose, MaxPool
from pointdet.layers.convolution import Convolution, nearest_upsampling

# The rules of Resize under which, at a whole scale, an output cell reads the cell that covers it.
_REPEATING = (("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"))


def _window(op: Op, kernel: list[int], dilation: list[int]) -> dict[str, Any]:
    if len(kernel) != 2:
        raise ConfigError(f"its kernel is {kernel}; supported: two dimensions.")
    stride, padding = op.take("strides", [1, 1]), op.take("pads", [0] * 4)
    same = ("SAME_UPPER", "SAME_LOWER") if stride == [1, 1] and op.type != "ConvTranspose" else ()
    if (mode := op.only("auto_pad", "NOTSET", "VALID", *same)) in same:
        totals = [(size - 1) * step for size, step in zip(kernel, dilation, strict=True)]
        less, more = [total // 2 for total in totals], [(total + 1) // 2 for total in totals]
        padding = less + more if mode == "SAME_UPPER" else more + less
    return {"kernel": kernel, "stride": stride, "padding": padding}


def convolution(graph: Builder, op: Op) -> str:
    source, weight, groups = graph.first(op), op.weight(1), op.take("group", 1)
    dilation = op.take("dilations", [1, 1])
    fields = _window(op, op.only("kernel_shape", list(weight.shape[2:])), dilation)
    weights = {"weight": weight} | ({"bias": op.weight(2)} if op.has(2) else {})
    kind: type[Convolution] = Conv
    if op.type == "ConvTranspose":
        kind, channels = ConvTranspose, weight.shape[1] * groups
        fields["output_padding"] = op.take("output_padding", 0)
    else:
        channels = len(weight)
        if (pad := graph.producer(source, Conv.type)) and _only_pads(pad.layer, pad.weights):
            (source,) = pad.inputs
            fields["padding"] = np.add(
                fields["padding"], pad.layer.model_dump()["padding"]
            ).tolist()
    fields |= {"channels": channels, "dilation": dilation, "groups": groups, "bias": op.has(2)}
    return graph.add(op, kind, [source], weights, **fields)


def _padded(graph: Builder, op: Op, source: str, padding: list[int]) -> str:
    """Pads a map with zeros by a convolution that copies it, since there is no padding layer."""
    channels = dense_shape(graph.graph.specs[source])[0]
    fields = {"channels": channels, "groups": channels, "kernel": 1, "padding": padding}
    return graph.add(op, Conv, [source], {"weight": np.broadcast_to(1, channels)}, **fields)


def _only_pads(layer: Any, weights: Any) -> bool:
    ones = weights["weight"].shape[1:] == (1, 1, 1) and (weights["weight"] == 1).all()
    return bool(
        ones and layer.groups == layer.channels and layer.stride == (1, 1) and not layer.bias
    )


def pad(graph: Builder, op: Op) -> str:
    op.only("mode", "constant")
    pads = op.take("pads", index=1)
    if np.any(op.take("value", 0, 2)) or op.has(3) or len(pads) != 8 or any(pads[:2] + pads[4:6]):
        raise ConfigError("supported: zeros around the height and width of a map.")
    return _padded(graph, op, graph.first(op), pads[2:4] + pads[6:])


def resize(graph: Builder, op: Op) -> str:
    source = graph.first(op)
    shape = graph.shape(source)
    op.only("mode", "nearest")
    for key in ("cubic_coeff_a", "exclude_outside", "extrapolation_value"):  # of other modes
        op.take(key, None)
    op.only("antialias", 0)
    op.only("keep_aspect_ratio_policy", "stretch")
    rule = (
        op.take("coordinate_transformation_mode", "half_pixel"),
        op.take("nearest_mode", "round_prefer_floor"),
    )
    scales = op.constant(3) / shape if op.has(3) else op.constant(2 if op.opset > 10 else 1)
    whole = len(scales) == 4 and (scales[:2] == 1).all() and not (scales % 1).any()
    if not whole or rule not in _REPEATING:
        raise ConfigError("supported: repeating each cell of a map a whole number of times.")
    layer, weights = nearest_upsampling(shape[1], [int(scale) for scale in scales[2:]])
    return graph.add_all(op, layer, [source], weights)[0]


def pool(graph: Builder, op: Op) -> str:
    source, average = graph.first(op), op.type == "AveragePool"
    op.only("storage_order", 0, 1)
    fields = _window(op, op.take("kernel_shape"), op.only("dilations", [1, 1]))
    kernel, stride, pads = fields["kernel"], fields["stride"], fields["padding"]
    counts_padding = op.only("count_include_pad", 0, 1) == 1 and average and any(pads)
    if op.only("ceil_mode", 0, 1):
        # Rounding up is, at any input size, padding the far end by stride - 1, short of adding a
        # window that would start in the padding.
        extra = [max(min(stride[a] - 1, kernel[a] - 1 - pads[a + 2]), 0) for a in (0, 1)]
        if counts_padding and any(extra):  # The stated padding counts, and the extra does not.
            source, pads, counts_padding = _padded(graph, op, source, pads), [0] * 4, False
        fields["padding"] = [*pads[:2], pads[2] + extra[0], pads[3] + extra[1]]
    if average:
        return graph.add(op, AveragePool, [source], count_padding=counts_padding, **fields)
    return graph.add(op, MaxPool, [source], **fields)


def global_pool(graph: Builder, op: Op) -> str:
    source = graph.first(op)
    channels, height, width = dense_shape(graph.graph.specs[source])
    flatten = False
    if op.type.startswith("Reduce"):
        op.only("noop_with_empty_axes", 0)
        flatten, axes = not op.only("keepdims", 1, 0), op.take("axes", index=1)
        if sorted(graph.axis(source, axis) for axis in axes) != [1, 2]:
            raise ConfigError(f"its axes are {axes}; supported: a map's height and width.")
    for kernel in ((height, 1), (1, width)):  # Two passes take far fewer steps than one.
        source = graph.add(
            op, MaxPool if "Max" in op.type else AveragePool, [source], kernel=kernel
        )
    return graph.reshaped(op, source, (graph.batch, channels)) if flatten else source
