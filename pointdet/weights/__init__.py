"""Reads .wts files, PyTorch checkpoints and safetensors files, as float32 arrays by name."""

from pointdet.weights.conversion import convert
from pointdet.weights.reader import read_checkpoint, read_weights
from pointdet.weights.sparse_layout import LAYOUT_KEY, SparseLayout, detect_sparse_layout, to_taps
from pointdet.weights.tensors import Tensors
from pointdet.weights.wts import write_wts

__all__ = [
    "LAYOUT_KEY",
    "SparseLayout",
    "Tensors",
    "convert",
    "detect_sparse_layout",
    "read_checkpoint",
    "read_weights",
    "to_taps",
    "write_wts",
]
