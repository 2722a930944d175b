"""Builds the CUDA graph of one frame: run the launches, then download."""

from collections.abc import Sequence

from pointdet.backends.cuda import libcuda
from pointdet.backends.cuda.driver import Resources, context
from pointdet.backends.cuda.launcher import BoundLaunch
from pointdet.backends.cuda.libcuda import cu

PROGRAMMATIC_EDGES = 12030  # the first driver that has them


def instantiate(
    resources: Resources,
    launches: Sequence[BoundLaunch],
    after: Sequence[Sequence[int]],
    download: tuple[int, int, int],
    overlap: bool = True,
) -> int:
    """`download` is a host address, a device one and a length.

    With `overlap`, a kernel starts while the one before it is finishing, where the driver can.
    """
    graph = resources.own(cu.cuGraphCreate(0), cu.cuGraphDestroy)
    programmatic = overlap and cu.cuDriverGetVersion() >= PROGRAMMATIC_EDGES
    nodes: list[int] = []
    for launch, indices in zip(launches, after, strict=True):
        earlier = [nodes[index] for index in indices]
        # Behind an ordinary edge, a kernel that waits for its inputs finds them ready.
        early = programmatic and launch.kernel.overlaps
        nodes.append(launch.add_to(graph, [] if early else earlier))
        for node in earlier if early else ():
            edge = libcuda.EdgeData(libcuda.PORT_PROGRAMMATIC, 0, libcuda.TYPE_PROGRAMMATIC)
            ends = libcuda.handles([node]), libcuda.handles(nodes[-1:])
            cu.cuGraphAddDependencies(graph, *ends, edge, 1)
    awaited = {index for earlier in after for index in earlier}
    _add_download(
        graph, [node for index, node in enumerate(nodes) if index not in awaited], *download
    )
    return resources.own(cu.cuGraphInstantiateWithFlags(graph, 0), cu.cuGraphExecDestroy)


def _add_download(graph: int, after: list[int], host: int, device: int, length: int) -> None:
    copy = libcuda.Copy3D()
    copy.srcMemoryType, copy.srcDevice = libcuda.MEMORYTYPE_DEVICE, device
    copy.dstMemoryType, copy.dstHost = libcuda.MEMORYTYPE_HOST, host
    copy.WidthInBytes, copy.Height, copy.Depth = length, 1, 1
    cu.cuGraphAddMemcpyNode(graph, libcuda.handles(after), len(after), copy, context().handle)
