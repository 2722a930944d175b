"""Layers that inference libraries have natively. Axis 0 is a map's channels, not the batch."""

from pointdet.layers.convolution import Conv, ConvTranspose
from pointdet.layers.pointwise import Add, BatchNorm, LeakyRelu, Mul, Relu, Scale, Sigmoid, Sub
from pointdet.layers.reductions import AveragePool, MaxPool, Softmax
from pointdet.layers.shapes import Concat, Constant, Reshape, Slice, Transpose

LAYERS = (
    Add,
    AveragePool,
    BatchNorm,
    Concat,
    Constant,
    Conv,
    ConvTranspose,
    LeakyRelu,
    MaxPool,
    Mul,
    Relu,
    Reshape,
    Scale,
    Sigmoid,
    Slice,
    Softmax,
    Sub,
    Transpose,
)
