"""The schema of a model's YAML file."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from pointdet.errors import ConfigError, suggestion
from pointdet.graph.tensors import MAX_POINTS
from pointdet.settings import Name, Names, Settings
from pointdet.specs import CONFIDENT_SCORE
from pointdet.weights.sparse_layout import SparseLayout

MAX_CLASSES = 1000
MAX_FILES = 32  # under `include`, and under `weights`
MAX_KEYS = 100  # of an entry, and a block's parameters

Keys = Annotated[dict[str, Any], Field(max_length=MAX_KEYS)]
Entries = Annotated[tuple[Keys, ...], Field(min_length=1)]


class Block(Settings):
    """A reusable list of layers. `$name` in it stands for a parameter."""

    parameters: Keys = Field(default_factory=dict)  # defaults; null means required
    layers: Entries

    @model_validator(mode="after")
    def _check_parameters(self) -> Self:
        for key in self.parameters:
            if re.fullmatch(r"type|name|inputs|repeat|input\d*", key):
                raise ValueError(f"every block has {key!r} already. Rename that parameter")
        return self


class BlockFile(Settings):
    version: Literal[1] = 1
    blocks: dict[str, Block] = Field(default_factory=dict)
    weights: Annotated[Names, Field(max_length=MAX_FILES)] = ()  # relative to this file


class ModelConfig(BlockFile):
    name: Name = ""
    classes: Annotated[tuple[Name, ...], Field(max_length=MAX_CLASSES)] = ()
    point_features: Annotated[tuple[Name, ...], Field(max_length=64)] = ("x", "y", "z", "intensity")
    ground_z: float | None = None
    intensity_max: Annotated[float, Field(gt=0)] = 1.0
    sweeps: Annotated[int, Field(ge=1, le=64)] = 1
    max_points: Annotated[int, Field(ge=1, le=MAX_POINTS)] = 300_000
    score_threshold: float | dict[Name, float] = 0.1
    confident_score: Annotated[float, Field(gt=0, lt=1)] = CONFIDENT_SCORE
    drop_own_vehicle: bool = False
    sparse_layout: SparseLayout | None = None
    ignore_weights: Names = ()
    include: Annotated[Names, Field(max_length=MAX_FILES)] = ()
    layers: Entries
    outputs: Names = ()  # by default `boxes`, or else all that the last layer gives
    extra_outputs: Names = ()

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.point_features[:3] != ("x", "y", "z"):
            raise ValueError(f"point_features is {self.point_features}; it must start x, y, z")
        for key, names in (("classes", self.classes), ("point_features", self.point_features)):
            if len(set(names)) != len(names):
                raise ValueError(f"{key} is {names}; each name may appear once")
        if not all(label.strip() for label in self.classes):
            raise ValueError(f"classes is {self.classes}; each needs a name")
        try:
            self.thresholds  # noqa: B018
        except ConfigError as error:
            raise ValueError(f"score_threshold: {error}") from None
        return self

    @property
    def thresholds(self) -> dict[str, float]:
        return updated_thresholds(dict.fromkeys(self.classes, 0.1), self.score_threshold)


def updated_thresholds(
    thresholds: Mapping[str, float], change: float | Mapping[str, float]
) -> dict[str, float]:
    """Returns `thresholds` with one new value for all classes, or new values for some."""
    changes = change if isinstance(change, Mapping) else dict.fromkeys(thresholds, change)
    for label, value in changes.items():
        if label not in thresholds:
            raise ConfigError(f"The model has no class {label!r}. {suggestion(label, thresholds)}")
        if not 0 <= value <= 1:
            raise ConfigError(f"The score threshold is {value}; expected a number from 0 to 1.")
    return {label: float(changes.get(label, value)) for label, value in thresholds.items()}
