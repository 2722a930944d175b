"""Typed layer graphs. What a custom layer needs is exported here."""

from pointdet.graph.kinds import BoxList, Index, Sites
from pointdet.graph.launches import Buffer, Gpu
from pointdet.graph.layer import Arrays, Buffers, Layer, LayerType, Network, Weights
from pointdet.graph.tensors import Rows, Spec, ceil_div, power_of_two

__all__ = [
    "Arrays",
    "BoxList",
    "Buffer",
    "Buffers",
    "Gpu",
    "Index",
    "Layer",
    "LayerType",
    "Network",
    "Rows",
    "Sites",
    "Spec",
    "Weights",
    "ceil_div",
    "power_of_two",
]
