"""Builds a graph from a model's layer list, in order, through a name-to-tensor table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import lcm

from numpy.typing import NDArray
from pydantic import ValidationError

from pointdet.errors import ConfigError, LimitError, suggestion
from pointdet.graph.budget import CONNECTIONS, MAP_CELLS, Budget
from pointdet.graph.graph import Graph
from pointdet.graph.kinds import BoxList, Map, Plain, Sites, Space
from pointdet.graph.layer import Layer, Weights
from pointdet.graph.registry import layer_type
from pointdet.graph.tensors import MAX_POINTS, Rows, Spec
from pointdet.graph.weight_store import WeightStore
from pointdet.model.blocks import Entry, expand
from pointdet.model.config import ModelConfig
from pointdet.settings import describe_problems

WITH_BOXES = ("box_num", "dropped_point_num", "voxel_num")  # outputs that `boxes` brings


def frame_inputs(config: ModelConfig) -> dict[str, Spec]:
    points = Rows("point_size", config.max_points, MAX_POINTS)
    specs = {
        "point_data": Spec((points, len(config.point_features)), "float32"),
        "point_size": Spec((), "int32"),
        "score_threshold": Spec((max(len(config.classes), 1),), "float32"),
    }
    return {name: replace(spec, kind=Plain()) for name, spec in specs.items()}


class Network:
    """Builds a model's graph. `inputs` replaces the lidar frame, to build a block on its own."""

    def __init__(
        self,
        config: ModelConfig,
        tensors: Mapping[str, NDArray] | None,
        inputs: dict[str, Spec] | None = None,
    ) -> None:
        self.config, self.classes = config, config.classes
        self.graph = Graph(inputs or frame_inputs(config))
        self.weights = WeightStore(tensors, config.sparse_layout)
        self.budget = Budget()
        self._ports: dict[str, list[str]] = {}  # of layers with several outputs, by short name
        self._names = {name: name for name in self.graph.inputs}

    def build(self) -> Graph:
        last = list(self.graph.inputs)[:1]
        try:
            entries = expand(self.config.layers, self.config.blocks)
        except (ConfigError, LimitError) as error:
            raise type(error)(f"{self.config.name}: {error}") from None
        for entry in entries:
            last = self._add_entry(entry, last[0])
        self._check_range()
        self.weights.check(self.config.name, self.config.ignore_weights)
        try:
            self._mark_outputs(last)
        except ConfigError as error:
            raise ConfigError(f"{self.config.name}, outputs: {error}") from None
        graph = self.graph.rebuilt(self.graph.nodes)
        if not graph.nodes:
            raise ConfigError(f"{self.config.name}: no layer leads to an output. Check `outputs`.")
        if not self.config.outputs and last[0] not in graph.specs:
            raise ConfigError(
                f"{self.config.name}: the last layer, {entries[-1].name!r}, comes after `boxes` "
                "and would have no effect. Call it `boxes` instead, or list it in `extra_outputs`."
            )
        return graph

    def _mark_outputs(self, last: list[str]) -> None:
        default = ["boxes"] if "boxes" in self._names else last
        marked = [*(self.config.outputs or default), *self.config.extra_outputs]
        if "boxes" in marked and "box_num" not in self._names:  # It comes with `boxes`.
            marked = [name for name in marked if name != "box_num"]
        self.graph.outputs = outputs = {name: self.tensor(name) for name in marked}
        if "boxes" not in outputs:
            return
        spec = self.graph.specs[outputs["boxes"]]
        if not isinstance(spec.kind, BoxList) or spec.rows is None:
            raise ConfigError(
                f"`boxes` has the shape {spec}. That name is for detections, as from "
                "rotated_nms; call other layers something else."
            )
        if spec.kind.marked:
            raise ConfigError(
                "the layer `boxes` only marks the boxes to be dropped. Follow it with rotated_nms "
                "or merge_boxes, and call that layer `boxes`."
            )
        implied = {"box_num": spec.rows.count}
        for port in WITH_BOXES[1:]:
            if tensors := self._ports.get(port):
                implied[port] = tensors[0]
        for name, tensor in implied.items():
            if outputs.setdefault(name, tensor) != tensor:
                raise ConfigError(f"{name!r} comes with `boxes`. Call that layer something else.")

    def _add_entry(self, entry: Entry, previous: str) -> list[str]:
        where = f"{self.config.name}, layer {entry.name!r}"
        try:
            kind = layer_type(entry.type, tuple(self.config.blocks))
            layer = kind.checked(entry.fields, entry.type)
            names = [previous] if entry.inputs is None else entry.inputs
            self.budget.spend(CONNECTIONS, len(names))
            outputs = layer.add_to(self, entry.name, [*map(self.tensor, names)], entry.weights)
            for name in (entry.name, *entry.aliases):
                if self._names.setdefault(name, outputs[0]) != outputs[0]:
                    raise ConfigError(f"the name {name!r} is taken. Give it another `name`.")
        except LimitError as error:
            raise LimitError(f"{where}: {error}") from None
        except ValidationError as error:  # Of a layer that this one makes.
            raise ConfigError(f"{where}: {describe_problems(error)}") from None
        except ConfigError as error:
            self._check_range()
            raise ConfigError(f"{where}: {error}") from None
        return outputs

    def add(
        self, name: str, layer: Layer, inputs: Sequence[str], weights: Weights | None = None
    ) -> list[str]:
        outputs = self.graph.add(name, layer, inputs, weights)
        for spec in self.specs(outputs):
            self.budget.spend(MAP_CELLS, spec.cells)
            self._names.setdefault(spec.name, spec.name)
            if len(outputs) > 1:
                self._ports.setdefault(spec.name.removeprefix(f"{name}."), []).append(spec.name)
            if isinstance(spec.kind, Sites) and spec.kind.space not in (None, self._space):
                raise ConfigError(
                    "its range or voxel size differs from the first voxel_generator's. Pillars and "
                    "boxes are placed on one grid, so give both the same."
                )
        return outputs

    def add_once(self, name: str, layer: Layer, inputs: Sequence[str]) -> list[str]:
        for node in self.graph.nodes:
            if node.inputs == tuple(inputs) and node.layer == layer:
                return list(node.outputs)
        return self.add(name, layer, inputs)

    def tensor(self, name: str) -> str:
        """Returns the tensor that a YAML name means. `coords` is short for the only such output."""
        if name in self._names:
            return self._names[name]
        matches = self._ports.get(name, [])
        if len(matches) > 1:
            raise ConfigError(f"{name!r} could be any of {', '.join(matches)}. Name one in full.")
        if not matches:
            hint = suggestion(name, {*self._names, *self._ports})
            raise ConfigError(f"no tensor so far is called {name!r}. {hint}")
        return matches[0]

    def specs(self, tensors: Sequence[str]) -> list[Spec]:
        return [self.graph.specs[tensor] for tensor in tensors]

    def source_of(self, tensor: str) -> tuple[Layer | None, dict[str, str]]:
        if (node := self.graph.producers().get(tensor)) is None:
            return None, {}
        ports = node.layer.infer(self.specs(node.inputs))
        return node.layer, dict(zip(ports, node.outputs, strict=True))

    def inputs_of(self, tensor: str) -> list[str]:
        return list(self.graph.producers()[tensor].inputs)

    def with_counts(self, inputs: Sequence[str]) -> list[str]:
        specs = self.specs(inputs)
        if any(spec.rows is None for spec in specs):
            return list(inputs)
        return [*inputs, *dict.fromkeys(spec.rows.count for spec in specs if spec.rows)]

    @property
    def _space(self) -> Space | None:
        kinds = (spec.kind for spec in self.graph.specs.values())
        return next((kind.space for kind in kinds if isinstance(kind, Sites)), None)

    @property
    def space(self) -> Space:
        if self._space is None:
            raise ConfigError("it needs the range of a voxel_generator earlier in the list.")
        return self._space

    @property
    def point_cloud_range(self) -> tuple[float, ...]:
        return self._space.point_cloud_range if self._space else ()

    def _check_range(self) -> None:
        kinds = [spec.kind for spec in self.graph.specs.values()]
        # Sparse features know their places on any grid. A map's follow from its size.
        if self._space is None or not any(isinstance(kind, Map) for kind in kinds):
            return
        strides = [kind.stride for kind in kinds if isinstance(kind, Map | Sites)]
        y_stride, x_stride = (
            lcm(*(max(round(stride), 1) for stride in axis)) for axis in zip(*strides, strict=True)
        )
        self._space.check_strides(x_stride, y_stride, self.config.name)
