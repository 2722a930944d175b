"""Expands blocks and repeats into a flat list of named layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import Template
from typing import Any

from pointdet.errors import ConfigError, LimitError, suggestion
from pointdet.model.config import Block, Name, Names
from pointdet.settings import MAX_YAML_DEPTH, MAX_YAML_VALUES, Settings

MAX_LAYERS = 2000
MAX_DEPTH = 16
MAX_NAME = 300


class CommonKeys(Settings):
    """The keys that every entry takes. The rest are the layer's fields or block's parameters."""

    type: str
    name: Name | None = None
    inputs: Names | None = None
    weights: Name | None = None


@dataclass
class Entry:
    """One layer of the flat list, with its blocks expanded and its parameters filled in."""

    type: str
    name: str
    inputs: tuple[str, ...] | None  # None: the layer before
    weights: str
    fields: dict[str, Any]
    aliases: list[str] = field(default_factory=list)  # names of the blocks that end here


def expand(layers: Sequence[Mapping[str, Any]], blocks: Mapping[str, Block]) -> list[Entry]:
    expansion = _Expansion(blocks)
    expansion.add_all(layers, {}, None, 0)
    return expansion.entries


class _Expansion:
    def __init__(self, blocks: Mapping[str, Block]) -> None:
        self.blocks = blocks
        self.entries: list[Entry] = []
        self.values = 0

    def add_all(
        self,
        layers: Sequence[Mapping[str, Any]],
        scope: dict[str, Any],
        inputs: tuple[str, ...] | None,
        depth: int,
    ) -> None:
        if depth > MAX_DEPTH:
            raise LimitError(f"Blocks nest more than {MAX_DEPTH} deep. Does one contain itself?")
        for layer in layers:
            body = {key: value for key, value in layer.items() if key != "repeat"}
            try:
                rounds = _rounds(self.substitute(layer.get("repeat", 1), scope))
                items = [self.substitute(body, scope | variables) for variables in rounds]
            except ConfigError as error:
                raise ConfigError(f"{_where(layer)}: {error}") from None
            for item in items:
                if item is not items[-1] and item.get("name") == items[-1].get("name"):
                    item.pop("name", None)  # One name for all rounds means the last one.
                self.add(item, inputs, depth)
                inputs = None

    def add(self, item: dict[str, Any], inputs: tuple[str, ...] | None, depth: int) -> None:
        where = _where(item)
        header = CommonKeys.checked(
            {k: v for k, v in item.items() if k in CommonKeys.model_fields}, where
        )
        fields = {key: value for key, value in item.items() if key not in CommonKeys.model_fields}
        inputs = inputs if header.inputs is None else header.inputs
        if header.type in self.blocks:
            self.add_block(header, fields, inputs, depth, where)
            return
        if len(self.entries) >= MAX_LAYERS:
            raise LimitError(f"The model has more than {MAX_LAYERS:,} layers.")
        name = header.name or header.weights or f"{header.type}_{len(self.entries)}"
        if "@" in name:
            raise ConfigError(f"{where}: names with @ are kept for the optimiser. Rename it.")
        self.entries.append(Entry(header.type, name, inputs, header.weights or name, fields))

    def add_block(
        self,
        header: CommonKeys,
        given: dict[str, Any],
        inputs: tuple[str, ...] | None,
        depth: int,
        where: str,
    ) -> None:
        block = self.blocks[header.type]
        if unknown := given.keys() - block.parameters.keys():
            key = min(unknown)
            raise ConfigError(f"{where}: unknown key {key!r}. {suggestion(key, block.parameters)}")
        name = header.name or header.weights or f"{header.type}_{len(self.entries)}"
        prefix = header.weights or block.parameters.get("weights", name)
        scope = block.parameters | given | {"name": name, "weights": prefix}
        if missing := [key for key, value in scope.items() if value is None]:
            raise ConfigError(f"{where}: the block {header.type!r} needs {', '.join(missing)}.")
        sources = inputs or [entry.name for entry in self.entries[-1:]]
        scope |= {f"input{index or ''}": source for index, source in enumerate(sources)}
        before = len(self.entries)
        self.add_all(block.layers, scope, inputs, depth + 1)
        if len(self.entries) == before:
            raise ConfigError(f"{where}: the block {header.type!r} has no layers to run.")
        if header.name:
            self.entries[-1].aliases.append(header.name)

    def substitute(self, value: Any, scope: Mapping[str, Any] | None, depth: int = 0) -> Any:
        """Returns a copy with parameters filled in. With no scope, it only checks the limits."""
        self.values += 1
        if self.values > MAX_YAML_VALUES or depth > MAX_YAML_DEPTH:
            raise LimitError(
                f"The layer list expands to more than {MAX_YAML_VALUES:,} values or "
                f"{MAX_YAML_DEPTH} levels."
            )
        if isinstance(value, dict):
            return {str(k): self.substitute(item, scope, depth + 1) for k, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.substitute(item, scope, depth + 1) for item in value]
        if not isinstance(value, str):
            return value
        if len(value) > MAX_NAME:
            raise LimitError(f"{value[:60]!r}... is longer than {MAX_NAME:,} characters.")
        if scope is None or "$" not in value:
            return value
        whole = value.startswith("$") and (name := value[1:].strip("{}")) in scope
        return self.substitute(scope[name] if whole else _filled(value, scope), None, depth)


def _where(entry: Mapping[str, Any]) -> str:
    return f"layer {entry.get('name') or entry.get('weights') or entry.get('type')!r:.{MAX_NAME}}"


def _filled(text: str, scope: Mapping[str, Any]) -> str:
    template = Template(text)
    if not template.is_valid():
        raise ConfigError(f"{text!r} has a stray $. Write $name, ${{name}} or $$.")
    for key in template.get_identifiers():
        if key not in scope:
            hint = suggestion(key, scope)
            raise ConfigError(f"{text!r} uses the unknown parameter {key!r}. {hint}")
        if not isinstance(scope[key], str | int | float):
            raise ConfigError(f"{text!r} uses {key!r} as text, but it is not a name or a number.")
    return template.substitute(scope)


def _rounds(repeat: Any) -> list[dict[str, Any]]:
    """Returns each repetition's variables: `repeat: 3` gives $i, and lists go side by side."""
    if type(repeat) is int and 0 <= repeat <= MAX_LAYERS:
        return [{"i": index} for index in range(repeat)]
    lists = list(repeat.values()) if isinstance(repeat, dict) else []
    if not lists or any(not isinstance(one, list) or len(one) != len(lists[0]) for one in lists):
        raise ConfigError(
            f"repeat is {repeat!r:.80}; expected a count up to {MAX_LAYERS:,}, or lists of equal "
            "length, as in {conv: [4, 7], norm: [5, 8]}."
        )
    return [dict(zip(repeat, values, strict=True)) for values in zip(*lists, strict=True)]
