"""Builds the CUDA graph of one frame: clear, run the launches, download."""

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
    zeroed: tuple[int, int],
    download: tuple[int, int, int],
) -> Any:
    """`zeroed` is an address and a length; `download` a host address, a device one and a length."""
    graph = resources.own(cu.cuGraphCreate(0), cu.cuGraphDestroy)
    clear = _add_clear(graph, *zeroed)
    nodes = [launch.add_to(graph) for launch in launches]
    for node, launch, earlier in zip(nodes, launches, after, strict=True):
        edge = cu.CUgraphEdgeData()
        if earlier and launch.kernel.overlaps:
            edge.from_port = cu.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
            edge.type = int(cu.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
        for source in [nodes[index] for index in earlier] or [clear]:
            checked(_add_edges(graph, [source], [node], [edge], 1))
    awaited = {index for earlier in after for index in earlier}
    _add_download(
        graph, [node for index, node in enumerate(nodes) if index not in awaited], *download
    )
    return resources.own(cu.cuGraphInstantiate(graph, 0), cu.cuGraphExecDestroy)


def _add_clear(graph: Any, address: int, length: int) -> Any:
    clear = cu.CUDA_MEMSET_NODE_PARAMS()
    clear.dst, clear.value = address, 0
    clear.elementSize, clear.width, clear.height = 4, length // 4, 1
    return checked(cu.cuGraphAddMemsetNode(graph, None, 0, clear, context().handle))


def _add_download(graph: Any, after: list[Any], host: int, device: int, length: int) -> None:
    copy = cu.CUDA_MEMCPY3D()
    copy.srcMemoryType, copy.srcDevice = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE, device
    copy.dstMemoryType, copy.dstHost = cu.CUmemorytype.CU_MEMORYTYPE_HOST, host
    copy.WidthInBytes, copy.Height, copy.Depth = length, 1, 1
    checked(cu.cuGraphAddMemcpyNode(graph, after, len(after), copy, context().handle))
