"""Typed sections of another framework's config. Each option is honoured, ignored or refused."""

from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pointdet.errors import ConfigError

MAX_PROBLEMS = 40
_ADVICE = "If one has no effect on inference, delete it from a copy of the file."

Depth = Annotated[int, Field(ge=0, le=100)]
Convs = Annotated[int, Field(ge=1, le=100)]  # in a head's branch, with the last
Stride = Annotated[int, Field(ge=1, le=64)]
Factor = Annotated[float, Field(ge=1 / 64, le=64)]  # by which a map is enlarged
Number = Annotated[int | float, Field(ge=-1e6, le=1e6)]
Step = Annotated[int | float, Field(ge=1e-4, le=1e6)]
Size = tuple[Step, Step, Step]
Range = tuple[Number, Number, Number, Number, Number, Number]
Numbers = tuple[int | float, ...]


class Section(BaseModel):
    """One mapping in another framework's config. Its fields are the keys that are honoured."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    inert: ClassVar[str] = ""  # keys for training, scoring or finding data
    # Outside the network, forks add keys that the framework never reads. A section that sets this
    # ignores unknown keys, except for those listed here, with which some fork changes boxes.
    refused: ClassVar[str | None] = None

    @classmethod
    def unknown_keys(cls, data: dict[Any, Any]) -> list[Any]:
        known = [*cls.model_fields, *cls.inert.split(), *(cls.refused or "").split()]
        return [key for key in data if key not in known]

    @model_validator(mode="before")
    @classmethod
    def _drop_inert_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        dropped = cls.inert.split() + ([] if cls.refused is None else cls.unknown_keys(data))
        return {key: value for key, value in data.items() if key not in dropped}


Kind = TypeVar("Kind", bound=Section)


def parse(kind: type[Kind], data: Any, path: str, problems: list[str]) -> Kind | None:
    """Returns `data` as a `kind`, or None after describing each of its faults in `problems`."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        problems += [line for problem in error.errors() if (line := _describe(problem, path))]
        return None


def unsupported(key: str, name: Any, names: tuple[str, ...]) -> str:
    return f"{key} is {name!r:.80}; supported: {', '.join(map(repr, names)) or 'none'}"


def refusal(problems: list[str], advice: str = _ADVICE) -> ConfigError:
    lines = ["it has modules or options that cannot be imported:", *problems[:MAX_PROBLEMS]]
    return ConfigError("\n  ".join(lines) + f"\n{advice}")


def _describe(problem: Any, path: str) -> str | None:
    key, found = ".".join(map(str, (path, *problem["loc"]))).lstrip("."), problem["input"]
    details = problem.get("ctx", {})
    match problem["type"]:
        case "extra_forbidden":
            return f"{key} is not supported"
        case "missing":
            return f"{key} is missing"
        case "union_tag_invalid":
            return f"{key} is {details['tag']!r:.80}; supported: {details['expected_tags']}"
        case "literal_error":
            return f"{key} is {found!r:.80}; supported: {details['expected']}"
        case "value_error":
            return f"{key} is {found!r:.80}: {details['error']}"
        case "too_short" if found:  # an echo of its items' problems
            return None
    return f"{key} is {found!r:.80}: {problem['msg']}"
