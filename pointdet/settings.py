"""Typed, immutable settings read from YAML. Unknown keys fail, with a suggestion."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from pointdet.errors import ConfigError, LimitError, suggestion
from pointdet.host.files import check_file_size

MAX_YAML_BYTES = 1 << 20
MAX_YAML_VALUES = 200_000
MAX_YAML_TEXT = 16 * MAX_YAML_BYTES  # characters, once aliases are written out
MAX_YAML_DEPTH = 64


# YAML reads a class called 1, or the weight prefix of a torch.nn.Sequential, as a number.
Name = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Names = Annotated[
    tuple[Name, ...],
    BeforeValidator(lambda value: (value,) if isinstance(value, str | int) else value),
]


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
        """Returns `data` as these settings. `where` names the file or layer in an error."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise ConfigError(f"{where}: {describe_problems(error)}") from None


def describe_problems(error: ValidationError) -> str:
    problems = error.errors()
    # A list whose only item is wrong is also reported as too short.
    causes = [problem for problem in problems if problem["type"] != "too_short"]
    return "; ".join(_describe(problem) for problem in (causes or problems)[:10])


def _describe(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ").replace("a valid tuple", "a list")
    if problem["type"] not in ("missing", "value_error"):
        message += f" (found {problem['input']!r:.80})"
    if problem["type"] == "string_type" and isinstance(problem["input"], float | int | None):
        message += ". If that is a name, put it in quotes"
    return f"{key}: {message}" if key else message


class _Loader(yaml.SafeLoader):
    """A YAML loader that keeps `no`, `010` and `1:30` as text, not false, 8 and 90 as in YAML 1.1.

    A field that wants a flag or a number still takes such text as one.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?\.(inf|nan)",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def read_yaml(path: Path) -> Any:
    """Returns a YAML file's plain data. Nothing in it is run."""
    try:
        check_file_size(path, MAX_YAML_BYTES, "a YAML file")
        with path.open("rb") as file:
            loader = _Loader(file)
            node = loader.get_single_node()
            _check_tree(node, path)
            return None if node is None else loader.construct_document(node)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        # PyYAML lets the middle three out for a value that does not suit its tag, as `!!bool 2`.
        raise ConfigError(f"{path} is not valid YAML: {error}") from None


def _check_tree(root: yaml.Node | None, path: Path) -> None:
    """Refuses repeated keys, and a document that is too large once its aliases are followed."""
    pending, values, characters = [(root, 0)], 0, 0
    while pending:
        node, depth = pending.pop()
        if isinstance(node, yaml.ScalarNode):
            characters += len(node.value)
        elif isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            pending += [(part, depth + 1) for pair in node.value for part in pair]
        elif node is not None:
            pending += [(part, depth + 1) for part in node.value]
        values += len(node.value) if isinstance(node, yaml.CollectionNode) else 0
        if values > MAX_YAML_VALUES or characters > MAX_YAML_TEXT or depth > MAX_YAML_DEPTH:
            raise LimitError(
                f"{path} expands to more than {MAX_YAML_VALUES:,} values, {MAX_YAML_TEXT:,} "
                f"characters or {MAX_YAML_DEPTH} levels. Does an alias repeat or contain itself?"
            )


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    # PyYAML would keep the last of two equal keys without a word.
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark
                )
            seen.add(key.value)
