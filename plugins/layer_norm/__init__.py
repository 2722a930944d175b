"""Layer normalisation of rows."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import Field

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, Spec, Weights
from pointdet.graph.layer import expect_inputs
from pointdet.graph.wiring import rows_of
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Variable
from pointdet.layers.strided import row_tiles


class LayerNorm(Layer):
    """Normalises each row, as `torch.nn.LayerNorm` does. Weights: `weight` and `bias`.

    Given two inputs, it normalises their sum, which is then never rounded or stored.
    """

    type: ClassVar[str] = "layer_norm"

    eps: Annotated[float, Field(gt=0)] = 1e-5

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("weight", "bias"), (inputs[0].channels,))

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        optional = ["a residual"] if len(inputs) > 1 else []
        expect_inputs(inputs, "rows", *optional)
        if len({rows_of(spec) for spec in inputs}) > 1:
            raise ConfigError(
                f"its inputs have the shapes {inputs[0]} and {inputs[1]}; expected the same rows "
                "and channels."
            )
        return {"result": Spec(inputs[0].shape)}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        output = compiled.empty(inputs[0].shape)
        arguments = tuple(inputs), weights["weight"], weights["bias"], output
        compiled.launch(_normalise, len(output), 64, *arguments, EPS=self.eps)
        return [output]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.layer_norm import kernels

        grid, tiles = row_tiles(gpu, outputs[0])
        gpu.launch(
            kernels.layer_norm,
            grid,
            terms=tuple(inputs),
            eps=self.eps,
            weight=gpu.constant(weights["weight"]),
            bias=gpu.constant(weights["bias"]),
            **tiles,
        )


def _normalise(
    span: Span, terms: tuple[Array, ...], weight: Array, bias: Array, output: Array, EPS: float
) -> None:
    channels = output.shape[1]
    for index in span:
        row, total, squares = output[index], Variable(0.0), Variable(0.0)
        for channel in cl.loop(channels):
            row[channel] = sum(term[index, channel] for term in terms)
        for channel in cl.loop(channels):
            total.set(total.add_in_any_order(row[channel]))
        mean = total / channels
        for channel in cl.loop(channels):
            squares.set(squares.add_in_any_order((row[channel] - mean) * (row[channel] - mean)))
        scale = 1 / cl.sqrt(squares / channels + EPS)
        for channel in cl.loop(channels):
            row[channel] = (row[channel] - mean) * scale * weight[channel] + bias[channel]


LAYERS = (LayerNorm,)
