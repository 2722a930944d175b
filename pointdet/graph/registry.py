"""Layer types by name. Ours and users' alike come from the `pointdet.layers` entry points."""

from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pkgutil import iter_modules
from types import ModuleType

from pointdet.errors import ConfigError, SetupError, suggestion
from pointdet.graph.layer import Layer, LayerType

GROUP = "pointdet.layers"


@cache
def layer_types() -> dict[str, type[LayerType]]:
    types: dict[str, type[LayerType]] = {}
    for entry in entry_points(group=GROUP):
        try:
            found = _declared(entry.load())
        except (ImportError, AttributeError) as error:
            raise SetupError(
                f"The layer plugin {entry.value} cannot be loaded ({error}). Reinstall or remove "
                "the package that provides it."
            ) from error
        for layer in found:
            if types.setdefault(layer.type, layer) is not layer:
                raise SetupError(
                    f"Both {types[layer.type].__module__} and {layer.__module__} define the layer "
                    f"type {layer.type!r}. Rename or uninstall one."
                )
    if not types:
        raise SetupError("No layer types are registered. Install pointdet with pip.")
    return types


def _declared(found: ModuleType | type[LayerType]) -> list[type[LayerType]]:
    """Returns an entry point's layer types: a class, a module's `LAYERS`, or its submodules'."""
    if not isinstance(found, ModuleType):
        return [found]
    if hasattr(found, "LAYERS"):
        return list(found.LAYERS)
    parts = iter_modules(found.__path__, f"{found.__name__}.")
    return [layer for part in parts for layer in getattr(import_module(part.name), "LAYERS", ())]


def layer_type(name: str, other_names: tuple[str, ...] = ()) -> type[LayerType]:
    types = layer_types()
    if name not in types:
        raise ConfigError(f"unknown type {name!r}. {suggestion(name, [*types, *other_names])}")
    return types[name]


def layer_class(name: str) -> type[Layer]:
    """Returns the class of a type that is one node. Refuses a type that expands into several."""
    if not issubclass(kind := layer_type(name), Layer):
        raise ConfigError(f"{name!r} expands into other layers; expected a single layer.")
    return kind
