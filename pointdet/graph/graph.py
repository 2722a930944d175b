"""A list of layers in running order, with every tensor's type."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod

from pointdet.errors import ConfigError, LimitError
from pointdet.graph.kinds import MAX_STRIDE, BoxList, Kind, Map, Plain, Sites, Stride, renamed
from pointdet.graph.layer import Layer, Weights
from pointdet.graph.tensors import MAX_ELEMENTS, Rows, Spec


@dataclass(frozen=True, eq=False)
class Node:
    """One layer in a graph, with its weights and the names of its input and output tensors."""

    name: str
    layer: Layer
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    weights: Weights


@dataclass
class Graph:
    """A model's nodes in running order. `specs` has the type of every tensor, by its name."""

    inputs: dict[str, Spec]
    nodes: list[Node] = field(default_factory=list)
    specs: dict[str, Spec] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)  # the user's name to the tensor's

    def __post_init__(self) -> None:
        self.specs = {n: replace(spec, name=n) for n, spec in self.inputs.items()} | self.specs

    def add(
        self,
        name: str,
        layer: Layer,
        inputs: Sequence[str],
        weights: Weights | None = None,
        outputs: Sequence[str] | None = None,
    ) -> list[str]:
        """Appends a node, and returns its outputs: `name`, or `name.port` if there are several."""
        sources = [self.specs[tensor] for tensor in inputs]
        ports = layer.infer(sources)
        if outputs is None:
            outputs = [name] if len(ports) == 1 else [f"{name}.{port}" for port in ports]
        names = dict(zip(ports, outputs, strict=True))
        for port, spec in ports.items():
            if names[port] in self.specs:
                raise ConfigError(f"the name {names[port]!r} is taken. Give it another `name`.")
            if min(spec.sizes, default=1) < 1:
                raise ConfigError(f"its output would have the empty shape {spec}.")
            if prod(spec.sizes) > MAX_ELEMENTS:
                raise LimitError(
                    f"{name!r} would have the shape {spec.sizes}; a tensor may hold "
                    f"{MAX_ELEMENTS:,} values. Use a smaller range or larger voxels."
                )
            shape = tuple(
                replace(dim, count=names.get(dim.count, dim.count))
                if isinstance(dim, Rows)
                else dim
                for dim in spec.shape
            )
            kind = renamed(_kind_of(spec, sources, layer) or self._sites_along(spec), names)
            self.specs[names[port]] = Spec(shape, spec.dtype, kind, names[port])
        self.nodes.append(Node(name, layer, tuple(inputs), tuple(outputs), weights or {}))
        return list(outputs)

    def _sites_along(self, spec: Spec) -> Sites | Plain:
        """Returns the `Sites` that index a tensor's rows, or else `Plain`."""
        if spec.shape and isinstance(rows := spec.shape[0], Rows):
            for other in self.specs.values():
                if isinstance(other.kind, Sites) and other.kind.count == rows.count:
                    return other.kind
        return Plain()

    def append(self, node: Node) -> None:
        self.add(node.name, node.layer, node.inputs, node.weights, node.outputs)

    def rebuilt(self, nodes: Sequence[Node]) -> "Graph":
        """Returns a graph with the same inputs and outputs, made of the `nodes` that they need."""
        needed, kept = set(self.outputs.values()), []
        for node in reversed(nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        graph = Graph(self.inputs, outputs=self.outputs)
        for node in reversed(kept):
            graph.append(node)
        return graph

    def input_specs(self, node: Node) -> list[Spec]:
        return [self.specs[tensor] for tensor in node.inputs]

    def producers(self) -> dict[str, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    def uses(self) -> Counter[str]:
        """Counts each tensor's readers. Being an output counts too, so that no pass removes it."""
        read = [tensor for node in self.nodes for tensor in node.inputs]
        return Counter([*read, *self.outputs.values()])


def _kind_of(output: Spec, inputs: Sequence[Spec], layer: Layer) -> Kind | None:
    """Returns an output's kind: the one that its layer states, or else one from the inputs."""
    kind = output.kind
    if output.is_map:
        return Map(_stride_after(inputs, layer))
    if isinstance(kind, Sites) and not any(kind == spec.kind for spec in inputs):
        spaces = (spec.kind.space for spec in inputs if isinstance(spec.kind, Sites))
        space = kind.space or next(spaces, None)
        return replace(kind, stride=_stride_after(inputs, layer), space=space)
    if kind is not None:
        return kind
    for spec in inputs:
        alike = (output.shape[1:], output.dtype) == (spec.shape[1:], spec.dtype)
        if isinstance(spec.kind, BoxList) and output.rows and alike:
            return spec.kind
    return None


def _stride_after(inputs: Sequence[Spec], layer: Layer) -> Stride:
    # A map that is broadcast, such as a global mean, does not set the result's stride.
    cells = max((spec.cells for spec in inputs), default=0)
    kinds = [spec.kind for spec in inputs if spec.cells == cells]
    strides = [kind.stride for kind in kinds if isinstance(kind, Map | Sites)] or [(1, 1)]
    y, x = (
        min(max(stride[axis] for stride in strides) * step, 2 * MAX_STRIDE)
        for axis, step in enumerate(layer.downsampling)
    )
    return y, x
