"""Graph passes. Each is exact, and keeps every tensor that is marked as an output."""

from pointdet.graph.graph import Graph
from pointdet.passes.deferring import defer_sparse_heads
from pointdet.passes.fusion import fuse
from pointdet.passes.lowering import lower_maps
from pointdet.passes.merging import merge_branches
from pointdet.passes.row_maps import add_backgrounds

__all__ = ["add_backgrounds", "fuse", "lower_maps", "merge_branches", "optimise"]


def optimise(graph: Graph) -> Graph:
    """Applies the passes that the cuda and cpu backends share."""
    return lower_maps(defer_sparse_heads(merge_branches(fuse(graph))))
