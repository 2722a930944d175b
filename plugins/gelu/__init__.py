"""The Gaussian error linear unit."""

from math import pi
from typing import ClassVar

from pointdet.graph import Arrays, Weights
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span
from pointdet.layers.pointwise import Pointwise


class Gelu(Pointwise):
    """The exact GELU, with the error function, which is PyTorch's default."""

    type: ClassVar[str] = "gelu"

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        values = inputs[0].reshape(-1)
        output = compiled.empty(values.shape)
        compiled.launch(_gelu, len(values), 8192, values, output)
        return [output.reshape(inputs[0].shape)]


def _gelu(span: Span, values: Array, output: Array) -> None:
    """Computes the GELU to 1e-7, by formula 26.2.17 of Abramowitz and Stegun."""
    for index in span:
        value = values[index]
        base, series = 1 / cl.fma(cl.absolute(value), 0.2316419, 1), cl.constant(0.0)
        for factor in (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530):
            series = (series + factor) * base
        tail = series * cl.exp(value * value / -2) * (2 * pi) ** -0.5
        output[index] = value * cl.where(value < 0, tail, 1 - tail)


LAYERS = (Gelu,)
