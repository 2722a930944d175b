"""Layer types by name. Ours and users' alike come from the `pointdet.layers` entry points."""

from functools import cache
from importlib.metadata import entry_points
from types import ModuleType

from pointdet.errors import ConfigError, SetupError, suggestion
from pointdet.graph.layer import LayerType

GROUP = "pointdet.layers"


@cache
def layer_types() -> dict[str, type[LayerType]]:
    """An entry point names a class, or a module whose `LAYERS` lists several."""
    types: dict[str, type[LayerType]] = {}
    for entry in entry_points(group=GROUP):
        try:
            found = entry.load()
        except (ImportError, AttributeError) as error:
            raise SetupError(
                f"The layer plugin {entry.value} cannot be loaded ({error}). Reinstall or remove "
                "the package that provides it."
            ) from error
        for layer in found.LAYERS if isinstance(found, ModuleType) else [found]:
            if types.setdefault(layer.type, layer) is not layer:
                raise SetupError(
                    f"Both {types[layer.type].__module__} and {layer.__module__} define the layer "
                    f"type {layer.type!r}. Rename or uninstall one."
                )
    if not types:
        raise SetupError("No layer types are registered. Install pointdet with pip.")
    return types


def layer_type(name: str, other_names: tuple[str, ...] = ()) -> type[LayerType]:
    types = layer_types()
    if name not in types:
        raise ConfigError(f"unknown type {name!r}. {suggestion(name, [*types, *other_names])}")
    return types[name]
