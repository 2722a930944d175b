"""Builds the CUDA graph of one frame: run the launches, then download."""

from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cu

from pointdet.backends.cuda.driver import Resources, checked, context
from pointdet.backends.cuda.launcher import BoundLaunch

# CUDA 13 gave the form with edge data the plain name.
_add_edges = getattr(cu, "cuGraphAddDependencies_v2", cu.cuGraphAddDependencies)


def instantiate(
    resources: Resources,
    launches: Sequence[BoundLaunch],
    after: Sequence[Sequence[int]],
    download: tuple[int, int, int],
) -> Any:
    """`download` is a host address, a device one and a length."""
    graph = resources.own(cu.cuGraphCreate(0), cu.cuGraphDestroy)
    nodes = [launch.add_to(graph) for launch in launches]
    for node, launch, earlier in zip(nodes, launches, after, strict=True):
        edge = cu.CUgraphEdgeData()
        if launch.kernel.overlaps:
            edge.from_port = cu.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
            edge.type = int(cu.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
        for index in earlier:
            checked(_add_edges(graph, [nodes[index]], [node], [edge], 1))
    awaited = {index for earlier in after for index in earlier}
    _add_download(
        graph, [node for index, node in enumerate(nodes) if index not in awaited], *download
    )
    return resources.own(cu.cuGraphInstantiate(graph, 0), cu.cuGraphExecDestroy)


def _add_download(graph: Any, after: list[Any], host: int, device: int, length: int) -> None:
    copy = cu.CUDA_MEMCPY3D()
    copy.srcMemoryType, copy.srcDevice = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE, device
    copy.dstMemoryType, copy.dstHost = cu.CUmemorytype.CU_MEMORYTYPE_HOST, host
    copy.WidthInBytes, copy.Height, copy.Depth = length, 1, 1
    checked(cu.cuGraphAddMemcpyNode(graph, after, len(after), copy, context().handle))
