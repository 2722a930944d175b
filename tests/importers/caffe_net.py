"""A Caffe network with every supported layer."""

import numpy as np

from pointdet.importers import import_model
from pointdet.importers.caffe_schema import message_class
from tests.importers.samples import noise

INPUT = 'input: "bev" input_shape { dim: 1 dim: 4 dim: 13 dim: 18 }\n'


def layer(name, kind, bottoms, tops=None, options=""):
    ends = [f'bottom: "{end}"' for end in bottoms.split()]
    ends += [f'top: "{end}"' for end in (tops or name).split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ends)} {options} }}\n'


PROTOTXT = INPUT + "".join(
    layer(*row)
    for row in [
        (
            *("conv", "Convolution", "bev", None),
            "param { lr_mult: 1 } convolution_param { num_output: 6 kernel_h: 3 kernel_w: 2 pad: 2 "
            'dilation: 2 group: 2 stride_h: 1 stride_w: 2 weight_filler { type: "msra" } }',
        ),
        ("bn", "BatchNorm", "conv", "conv", "batch_norm_param { eps: 0.01 }"),
        ("scale", "Scale", "conv", "conv", "scale_param { bias_term: true }"),
        ("relu", "ReLU", "conv", "conv", "relu_param { negative_slope: 0.1 }"),
        ("pool", "Pooling", "conv", None, "pooling_param { pool: MAX kernel_size: 3 stride: 2 }"),
        (
            *("up", "Deconvolution", "pool", None),
            "convolution_param { num_output: 4 kernel_size: 4 stride: 2 pad: 1 bias_term: false }",
        ),
        ("prelu", "PReLU", "up", "up"),
        ("drop", "Dropout", "up", "up", "dropout_param { dropout_ratio: 0.5 }"),
        ("halves", "Slice", "up", "left right", "slice_param { slice_point: 2 }"),
        ("gate", "Sigmoid", "left"),
        ("product", "Eltwise", "gate right", None, "eltwise_param { operation: PROD }"),
        ("sum", "Eltwise", "left right gate", None, "eltwise_param { coeff: [1, -2, 0.5] }"),
        ("most", "Eltwise", "left right", None, "eltwise_param { operation: MAX }"),
        ("joined", "Concat", "product sum most"),
        ("plain", "ReLU", "joined"),
        (
            "mean",
            "Pooling",
            "plain",
            None,
            "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }",
        ),
        ("cells", "Permute", "mean", None, "permute_param { order: [0, 2, 3, 1] }"),
        ("flat", "Flatten", "cells"),
        ("rows", "Reshape", "flat", None, "reshape_param { shape { dim: 0 dim: -1 dim: 3 } }"),
        ("scores", "Softmax", "rows", None, "softmax_param { axis: 2 }"),
        ("whole", "Pooling", "joined", None, "pooling_param { pool: AVE global_pooling: true }"),
        ("weights", "Flatten", "whole"),
        ("excited", "Scale", "joined weights", None, "scale_param { axis: 0 }"),
    ]
)

BLOBS = {
    "conv": [noise(6, 2, 3, 2) / 3, noise(6)],
    "bn": [noise(6, seed=1), 1 + np.abs(noise(6, seed=2)), np.float32([2.5])],
    "scale": [noise(6, seed=3), noise(6, seed=4)],
    "up": [noise(6, 4, 4, 4) / 5],
    "prelu": [noise(4)],
}


def _length_prefixed(number, payload):
    """Written by hand, so that the field numbers in our schema are not taken on trust."""
    head = bytearray()
    for value in (number << 3 | 2, len(payload)):
        while value > 127:
            head.append(value & 127 | 128)
            value >>= 7
        head.append(value)
    return bytes(head) + payload


def caffemodel(blobs):
    layers = []
    for name, arrays in blobs.items():
        fields = [_length_prefixed(1, name.encode())]
        for array in arrays:
            shape = message_class("Shape")(dim=array.shape).SerializeToString()
            blob = _length_prefixed(7, shape) + _length_prefixed(5, array.tobytes())
            fields.append(_length_prefixed(7, blob))
        layers.append(_length_prefixed(100, b"".join(fields)))
    return b"".join(layers)


def import_caffe(folder, prototxt, model=b"", **options):
    files = folder / "net.prototxt", folder / "net.caffemodel"
    files[0].write_bytes(prototxt.encode() if isinstance(prototxt, str) else prototxt)
    files[1].write_bytes(model)
    return import_model(*files, out=folder / "net.yaml", overwrite=True, **options)
