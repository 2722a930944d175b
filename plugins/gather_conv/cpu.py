"""`gather_conv` on the CPU: cache-sized gathers into ONNX Runtime's matrix product."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from pointdet.graph import Arrays, Weights

if TYPE_CHECKING:
    from pointdet.plugins.gather_conv import GatherConv

CHUNK_VALUES = 1 << 18


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """One pool a process: threads do not survive a fork."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return ThreadPoolExecutor((int(limit) if limit.isdigit() else 0) or cores)


def _product(weight: NDArray, bias: NDArray) -> onnxruntime.InferenceSession:
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["x", "weight", "bias"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, len(weight)])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, len(bias)])],
        [numpy_helper.from_array(weight, "weight"), numpy_helper.from_array(bias, "bias")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


class CpuGatherConv:
    def __init__(self, layer: "GatherConv", weights: Weights) -> None:
        self.layer = layer
        bias = weights["bias"] if layer.bias else np.zeros(layer.channels, np.float32)
        self.product = _product(weights["weight"], bias)
        self.chunk = max(CHUNK_VALUES // max(weights["weight"].shape), 192)

    def __call__(self, inputs: Arrays) -> Arrays:
        layer, parts = self.layer, len(self.layer.widths)
        sources = [s.reshape(-1, width) for s, width in zip(inputs, layer.widths, strict=False)]
        count = int(inputs[parts])
        output = np.empty((count, layer.channels), np.float32)
        tables = np.split(inputs[parts + 1], parts) if layer.table else []
        if tables:  # An entry of -1 then reads a last row of zeros.
            sources = [np.pad(source, [(0, 1), (0, 0)]) for source in sources]

        def fill(start: int) -> None:
            rows = slice(start, min(start + self.chunk, count))
            gathered = [
                source.take(tables[part][:, rows].T, 0) if tables else source[rows]
                for part, source in enumerate(sources)
            ]
            flat = [values.reshape(len(values), -1) for values in gathered]
            values = flat[0] if parts == 1 else np.concatenate(flat, 1)
            (total,) = self.product.run(None, {"x": values})
            if layer.residual:
                total += inputs[-1][rows]
            np.maximum(total, 0 if layer.relu else -np.inf, out=output[rows])

        list(_threads(os.getpid()).map(fill, range(0, count, self.chunk)))
        return [output]
