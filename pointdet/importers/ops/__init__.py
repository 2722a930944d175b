"""The table of rules that turn ONNX ops into layers. The Caffe importer uses it too."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pointdet.errors import ConfigError, LimitError
from pointdet.importers.ops import arithmetic, shapes, windows
from pointdet.importers.ops.builder import MAX_OPS, Builder, Op, Rule, Value

__all__ = ["MAX_OPS", "OPS", "Builder", "Op", "Value", "apply", "blaming"]

_DAMAGE = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)

OPS: dict[str, Rule] = {
    **dict.fromkeys(arithmetic.ON_CONSTANTS, arithmetic.on_constants),
    **dict.fromkeys([*arithmetic.BINARY, "Div"], arithmetic.binary),
    **dict.fromkeys(arithmetic.UNARY, arithmetic.unary),
    "ATen": arithmetic.aten,
    "BatchNormalization": arithmetic.batch_norm,
    "GroupNormalization": arithmetic.group_norm,
    "InstanceNormalization": arithmetic.instance_norm,
    "LeakyRelu": arithmetic.leaky_relu,
    "PRelu": arithmetic.prelu,
    "Softmax": arithmetic.softmax,
    **dict.fromkeys(("Conv", "ConvTranspose"), windows.convolution),
    **dict.fromkeys(("AveragePool", "MaxPool"), windows.pool),
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean"), windows.global_pool),
    **dict.fromkeys(("GlobalMaxPool", "ReduceMax"), windows.global_pool),
    "Pad": windows.pad,
    "Resize": windows.resize,
    **dict.fromkeys(shapes.RESHAPES, shapes.reshape),
    "Cast": shapes.cast,
    "Concat": shapes.concat,
    "Constant": shapes.constant,
    "ConstantOfShape": shapes.constant_of_shape,
    "Dropout": shapes.dropout,
    "Expand": shapes.expand,
    "Gather": shapes.gather,
    "Identity": shapes.identity,
    "Shape": shapes.shape,
    "Slice": shapes.slice_,
    "Split": shapes.split,
    "Transpose": shapes.transpose,
}


def apply(graph: Builder, op: Op, rules: dict[str, Rule] = OPS) -> list[Value]:
    with np.errstate(all="ignore"):  # Weights that are not finite are refused later, by name.
        result = rules[op.type](graph, op)
    if op.attributes:
        raise ConfigError(f"it has unsupported attributes: {', '.join(op.attributes):.200}.")
    return result if isinstance(result, list) else [result]


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Puts `where` before any refusal, and turns the errors of a damaged file into refusals."""
    try:
        yield
    except (ConfigError, LimitError) as error:
        raise type(error)(f"{where}: {error}") from None
    except _DAMAGE as error:
        raise ConfigError(
            f"{where}: it is malformed ({error!s:.200}). Export the network again."
        ) from error
