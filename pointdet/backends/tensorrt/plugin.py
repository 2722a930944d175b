"""One IPluginV3 class and one creator class, which serve every layer."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pointdet.backends.cuda.device import usable_device
from pointdet.backends.tensorrt.launches import Launches, sizes_of
from pointdet.backends.tensorrt.library import data_type, never_free, succeeded
from pointdet.backends.tensorrt.plan import Platform
from pointdet.graph import Layer
from pointdet.graph.plugin_fields import (
    NAMESPACE,
    Fields,
    PluginCall,
    field_types,
    plugin_layers,
    plugin_name,
)

PROGRAM = "@program"  # the field that holds kernels and packed weights in a saved plan


class FieldList:
    """A TensorRT field collection, with the names and data that it only points at."""

    def __init__(self, trt: Any, fields: Mapping[str, str | NDArray]) -> None:
        self._fields, self._arrays = [], []
        for name, value in fields.items():
            text = isinstance(value, str)
            array = np.frombuffer(value.encode(), np.int8) if isinstance(value, str) else value
            kind = getattr(trt.PluginFieldType, "CHAR" if text else array.dtype.name.upper())
            self._arrays.append((name, array))
            self._fields.append(trt.PluginField(name, array, kind))
        self.collection = trt.PluginFieldCollection(self._fields)


def read_fields(trt: Any, collection: Any) -> Fields:
    """Returns copies of a plugin's fields, without the zero that ends the ONNX parser's text."""
    return {
        field.name: field.data.tobytes().rstrip(b"\0").decode()
        if field.type == trt.PluginFieldType.CHAR
        else np.array(field.data)
        for field in collection
    }


class LayerPlugin:
    """The methods of TensorRT's plugin interfaces, which `_classes` adds as bases."""

    trt: ClassVar[Any]

    def __init__(self, kind: type[Layer], fields: Fields, launches: Launches) -> None:
        for interface in type(self).__bases__[1:]:
            interface.__init__(self)  # type: ignore[misc]
        self.plugin_name, self.plugin_version = plugin_name(kind), kind.version
        self.plugin_namespace = NAMESPACE
        self.num_outputs = len(launches.outputs)
        self.kind, self.fields, self.launches = kind, fields, launches

    def get_capability_interface(self, capability: Any) -> Any:
        return self

    def clone(self) -> Any:
        return type(self)(self.kind, self.fields, self.launches)

    def attach_to_context(self, context: Any) -> Any:
        return self.clone()

    def destroy(self) -> None:
        """Lets TensorRT delete the C++ object, and keeps Python from deleting it again."""
        never_free(self)
        vars(self).clear()

    def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
        return [data_type(self.trt, output.dtype) for output in self.launches.outputs]

    def get_output_shapes(self, inputs: Sequence[Any], shapes: Any, builder: Any) -> list[Any]:
        batch = inputs[0][0]
        return [
            self.trt.DimsExprs([batch, *map(builder.constant, sizes_of(output))])
            for output in self.launches.outputs
        ]

    def supports_format_combination(self, position: int, tensors: Sequence[Any], _: int) -> bool:
        found = tensors[position].desc
        wanted = data_type(self.trt, self.launches.tensors[position].dtype)
        return found.type == wanted and found.format == self.trt.TensorFormat.LINEAR

    def get_workspace_size(self, inputs: Any, outputs: Any) -> int:
        return self.launches.workspace_size

    def configure_plugin(self, inputs: Sequence[Any], outputs: Any) -> None:
        self.launches.load(inputs[0].max[0])

    def on_shape_change(self, inputs: Sequence[Any], outputs: Any) -> None:
        self.launches.load(inputs[0].dims[0])

    def set_tactic(self, tactic: int) -> None:
        """Does nothing. There is only one tactic, but TensorRT calls this regardless."""

    def enqueue(
        self,
        input_descs: Sequence[Any],
        output_descs: Any,
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int,
        stream: int,
    ) -> None:
        self.launches.enqueue(input_descs[0].dims[0], [*inputs, *outputs], workspace, stream)

    def get_fields_to_serialize(self) -> Any:
        # TensorRT reads these after the call has returned, and may ask more than once.
        if "_saved" not in vars(self):
            program = np.frombuffer(self.launches.to_bytes(), np.int8)
            self._saved = FieldList(self.trt, self.fields | {PROGRAM: program})
        return self._saved.collection


class LayerCreator:
    """The methods of IPluginCreatorV3One."""

    trt: ClassVar[Any]

    def __init__(self, kind: type[Layer]) -> None:
        self.trt.IPluginCreatorV3One.__init__(self)
        self.kind, self.name = kind, plugin_name(kind)
        self.plugin_version, self.plugin_namespace = kind.version, NAMESPACE
        blanks: Fields = {
            name: "" if dtype in ("text", "json") else np.zeros(0, dtype)
            for name, dtype in field_types(kind).items()
        }
        self._declared = FieldList(self.trt, blanks)
        self.field_names = self._declared.collection

    def create_plugin(self, name: str, collection: Any, phase: Any) -> Any:
        fields = read_fields(self.trt, collection)
        if PROGRAM in fields:
            launches = Launches.from_bytes(np.asarray(fields.pop(PROGRAM)).tobytes())
        else:
            call = PluginCall.from_fields(self.kind, fields)
            launches = Launches.compiled(name, call, usable_device().arch)
        kept = {key: value for key, value in fields.items() if key != "weights" and len(value)}
        return _classes(self.trt)[0](self.kind, kept, launches)


@cache
def _classes(trt: Any) -> tuple[type, type]:
    interfaces = trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime
    return (
        type("Plugin", (LayerPlugin, *interfaces), {"trt": trt}),
        type("Creator", (LayerCreator, trt.IPluginCreatorV3One), {"trt": trt}),
    )


@cache
def creator_for(trt: Any, kind: type[Layer]) -> Any:
    """Returns a layer's plugin creator. The cache keeps it alive, which the registry does not."""
    return _classes(trt)[1](kind)


@cache
def registered_creators(trt: Any) -> dict[str, Any]:
    registry = trt.get_plugin_registry()
    creators = {name: creator_for(trt, kind) for name, kind in plugin_layers().items()}
    for name, creator in creators.items():
        succeeded(registry.register_creator(creator, NAMESPACE), f"register {name}")
    return creators


def create_plugin(trt: Any, name: str, call: PluginCall) -> Any:
    fields, creator = FieldList(trt, call.to_fields()), creator_for(trt, type(call.layer))
    return creator.create_plugin(name, fields.collection, trt.TensorRTPhase.BUILD)


def this_platform(trt: Any, kinds: Iterable[type[Layer]]) -> Platform:
    plugins = sorted(f"{plugin_name(kind)} (version {kind.version})" for kind in kinds)
    return Platform(tensorrt=trt.__version__, gpu=usable_device().name, plugins=plugins)
