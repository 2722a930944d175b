"""Builds a graph from a model's layer list, in order, through a name-to-tensor table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import lcm

from numpy.typing import NDArray

from pointdet.errors import ConfigError, suggestion
from pointdet.graph.blocks import Entry, expand
from pointdet.graph.config import MAX_POINTS, ModelConfig
from pointdet.graph.graph import Graph
from pointdet.graph.layer import Layer, Weights
from pointdet.graph.registry import layer_type
from pointdet.graph.tensors import Rows, Spec
from pointdet.graph.weight_store import WeightStore


@dataclass(frozen=True)
class Sites:
    """Where a sparse tensor's rows lie: the names of four tensors, and the grid (z, y, x)."""

    coords: str
    count: str
    occupancy: str
    ranks: str
    grid: tuple[int, int, int]


@dataclass(frozen=True)
class Space:
    """The voxel generator's grid, from which anchors and box centres derive. All are x, y, z."""

    point_cloud_range: tuple[float, ...]
    voxel_size: tuple[float, ...]
    cells: tuple[int, ...]


def frame_inputs(config: ModelConfig) -> dict[str, Spec]:
    points = Rows("point_size", config.max_points, MAX_POINTS)
    return {
        "point_data": Spec((points, len(config.point_features)), "float32"),
        "point_size": Spec((), "int32"),
        "score_threshold": Spec((max(len(config.classes), 1),), "float32"),
    }


class Network:
    """`inputs` replaces the lidar frame, to build a part of a model on its own."""

    def __init__(
        self,
        config: ModelConfig,
        tensors: Mapping[str, NDArray] | None,
        inputs: dict[str, Spec] | None = None,
    ) -> None:
        self.config = config
        self.graph = Graph(inputs or frame_inputs(config))
        self.weights = WeightStore(tensors, config.sparse_layout)
        self.sites: dict[str, Sites] = {}  # by the count tensor's name
        self._space: Space | None = None
        self._names = {name: name for name in self.graph.inputs}
        self._strides = dict.fromkeys(self.graph.inputs, (1.0, 1.0))

    def build(self) -> Graph:
        last = list(self.graph.inputs)[:1]
        for entry in expand(self.config.layers, self.config.blocks):
            last = self._add_entry(entry, last[0])
        self._check_range()
        self.weights.check(self.config.name, self.config.ignore_weights)
        default = ["boxes"] if "boxes" in self._names else last
        marked = [*(self.config.outputs or default), *self.config.extra_outputs]
        self.graph.outputs = {name: self.tensor(name) for name in marked}
        if "boxes" in marked:
            self._finish_detector()
        return self.graph.rebuilt(self.graph.nodes)

    def _finish_detector(self) -> None:
        spec = self.graph.specs[self.graph.outputs["boxes"]]
        if spec.rows is None or spec.sizes[1:] not in ((9,), (11,)):
            raise ConfigError(
                f"{self.config.name}: the output `boxes` has the shape {spec}. That name is for "
                "detections, as from rotated_nms; call other layers something else."
            )
        self.graph.outputs["box_num"] = spec.rows.count
        for tensor in self.graph.specs:
            if tensor.endswith(".dropped_point_num"):
                self.graph.outputs.setdefault("dropped_point_num", tensor)

    def _add_entry(self, entry: Entry, previous: str) -> list[str]:
        try:
            kind = layer_type(entry.type, tuple(self.config.blocks))
            layer = kind.checked(entry.fields, entry.type)
            names = [previous] if entry.inputs is None else entry.inputs
            outputs = layer.add_to(self, entry.name, [*map(self.tensor, names)], entry.weights)
            for name in (entry.name, *entry.aliases):
                if self._names.setdefault(name, outputs[0]) != outputs[0]:
                    raise ConfigError(f"the name {name!r} is taken. Give it another `name`.")
        except ConfigError as error:
            self._check_range()
            raise ConfigError(f"{self.config.name}, layer {entry.name!r}: {error}") from None
        return outputs

    def add(
        self, name: str, layer: Layer, inputs: Sequence[str], weights: Weights | None = None
    ) -> list[str]:
        outputs = self.graph.add(name, layer, inputs, weights)
        y, x = max((self._strides[tensor] for tensor in inputs), default=(1.0, 1.0))
        for tensor in outputs:
            self._names.setdefault(tensor, tensor)
            self._strides[tensor] = (y * layer.downsampling[0], x * layer.downsampling[1])
        return outputs

    def add_once(self, name: str, layer: Layer, inputs: Sequence[str]) -> list[str]:
        """Like `add`, but reuses an equal node, as layers of one stage do a neighbour table."""
        for node in self.graph.nodes:
            if node.inputs == tuple(inputs) and node.layer == layer:
                return list(node.outputs)
        return self.add(name, layer, inputs)

    def tensor(self, name: str) -> str:
        """The tensor that a YAML name means. `coords` is short for the only `*.coords`."""
        if name in self._names:
            return self._names[name]
        matches = [tensor for tensor in self.graph.specs if tensor.endswith(f".{name}")]
        if len(matches) != 1:
            hint = suggestion(name, matches or self._names)
            raise ConfigError(f"no tensor so far is called {name!r}. {hint}")
        return matches[0]

    def specs(self, tensors: Sequence[str]) -> list[Spec]:
        return [self.graph.specs[tensor] for tensor in tensors]

    def sites_of(self, tensor: str) -> Sites:
        spec = self.graph.specs[tensor]
        if spec.rows is None or spec.rows.count not in self.sites or spec.dtype == "int32":
            raise ConfigError(
                f"its input {tensor!r} has shape {spec}; expected sparse features, as from "
                "voxel_generator or sparse_conv."
            )
        return self.sites[spec.rows.count]

    @property
    def space(self) -> Space:
        if self._space is None:
            raise ConfigError("it needs the range of a voxel_generator earlier in the list.")
        return self._space

    @space.setter
    def space(self, space: Space) -> None:
        self._space = self._space or space

    @property
    def point_cloud_range(self) -> tuple[float, ...]:
        return self._space.point_cloud_range if self._space else ()

    def _check_range(self) -> None:
        if self._space is None:
            return
        bounds, voxel, cells = self.point_cloud_range, self.space.voxel_size, self.space.cells
        y_stride, x_stride = (
            lcm(*(max(round(stride), 1) for stride in axis))
            for axis in zip(*self._strides.values(), strict=True)
        )
        if cells[0] % x_stride == cells[1] % y_stride == 0:
            return
        nearest = list(bounds)
        for axis, stride in enumerate((x_stride, y_stride)):
            extent = max(round(cells[axis] / stride), 1) * stride * voxel[axis]
            if bounds[axis] == -bounds[axis + 3]:
                nearest[axis] = round(-extent / 2, 6)
            nearest[axis + 3] = round(nearest[axis] + extent, 6)
        raise ConfigError(
            f"{self.config.name}: point_cloud_range {list(bounds)} is {cells[0]} x {cells[1]} "
            f"voxels, which the network's strides of {x_stride} x {y_stride} do not divide. "
            f"The nearest valid range is {nearest}."
        )
