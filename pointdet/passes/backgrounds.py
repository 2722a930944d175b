"""Works out a map's background rows once, since they are the same in every frame.

After many convolutions they are a tenth of a map's rows. `row_maps` explains them.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pointdet.graph.graph import Graph
from pointdet.graph.tensors import Precision, numpy_type
from pointdet.layers.primitives.active_cells import ActiveWindow
from pointdet.layers.primitives.gather_conv import GatherConv


def add_backgrounds(graph: Graph, precision: Precision) -> Graph:
    """Gives the convolutions of a lowered graph their first output rows, as `background`."""
    known: dict[str, NDArray] = {}  # tensors as they are in an empty frame
    nodes = []
    for node in graph.nodes:
        layer, spec = node.layer, graph.specs[node.outputs[0]]
        if isinstance(layer, ActiveWindow):
            _, table, count = node.outputs
            known |= {table: node.weights["table"], count: np.array(layer.background)}
        elif spec.rows and spec.rows.count in known:
            # The background reads no row of a tensor that has none of its own, such as the sites.
            inputs = [
                known.get(one.name, np.zeros((0, *one.sizes[1:]), np.float32))
                for one in graph.input_specs(node)
            ]
            with np.errstate(over="ignore", invalid="ignore"):
                (rows,) = layer.cpu(inputs, node.weights)
                rows = rows.astype(numpy_type(spec.dtype, precision))
            known[spec.name] = rows.astype(np.float32)
            # Rows that overflow are left to the kernel, which has the frame refused.
            if isinstance(layer, GatherConv) and layer.table and np.isfinite(rows).all():
                node = replace(node, weights={**node.weights, "background": rows})
        nodes.append(node)
    return graph.rebuilt(nodes)
