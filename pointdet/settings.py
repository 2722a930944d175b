"""Typed, immutable settings read from YAML. Unknown keys fail, with a suggestion."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from pointdet.errors import ConfigError, LimitError, suggestion

MAX_YAML_BYTES = 1 << 20
MAX_YAML_VALUES = 200_000


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggestion(str(key), cls.model_fields)}")
        return data

    @classmethod
    def checked(cls, data: Any, where: str) -> Self:
        """Validate `data`; `where` names the file or layer in the error."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            problems = "; ".join(_describe(problem) for problem in error.errors()[:10])
            raise ConfigError(f"{where}: {problems}") from None


def _describe(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] not in ("missing", "value_error"):
        message += f" (found {problem['input']!r:.80})"
    return f"{key}: {message}" if key else message


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        # PyYAML would keep the last of two equal keys without a word.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    """The file's plain data. Nothing in it is run."""
    try:
        if (size := path.stat().st_size) > MAX_YAML_BYTES:
            raise LimitError(f"{path} has {size:,} bytes; a YAML file may have {MAX_YAML_BYTES:,}.")
        with path.open("rb") as file:
            loader = _Loader(file)
            node = loader.get_single_node()
            _refuse_runaway_aliases(node, path)
            return None if node is None else loader.construct_document(node)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid YAML: {error}") from None


def _refuse_runaway_aliases(root: yaml.Node | None, path: Path) -> None:
    pending, count = [root], 0
    while pending:
        node = pending.pop()
        if isinstance(node, yaml.CollectionNode):
            count += len(node.value)
            mapping = isinstance(node, yaml.MappingNode)
            pending += [part for pair in node.value for part in pair] if mapping else node.value
        if count > MAX_YAML_VALUES:
            raise LimitError(f"{path} expands to more than {MAX_YAML_VALUES:,} values.")
