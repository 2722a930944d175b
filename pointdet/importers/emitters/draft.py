"""The layers, settings and weights of a model while an importer is building it."""

from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

from pointdet.errors import ConfigError, WeightsError
from pointdet.importers.imported import Imported
from pointdet.weights.sparse_layout import SparseLayout, detect_sparse_layout
from pointdet.weights.tensors import Tensors

Entry = dict[str, Any]  # one item of a YAML file's `layers`


@dataclass(kw_only=True)
class Draft:
    settings: dict[str, Any]  # the file's plain keys, such as `classes` and `point_features`
    tensors: Tensors  # the checkpoint's, and constants that the importer adds
    layers: list[Entry] = field(default_factory=list)
    blocks: dict[str, Any] = field(default_factory=dict)
    include: list[str] = field(default_factory=lambda: ["common", "openpcdet"])
    ignored: list[str] = field(default_factory=list)  # prefixes of weights that no layer reads
    stride: Fraction = Fraction(1)  # voxels, along x or y, to a cell of the latest features
    sparse_prefix: str | None = None  # of a module with sparse kernels, if there is one

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.settings["classes"])

    @property
    def last(self) -> str:
        """The last layer's name, which is generated if it has none; `point_data` at the start."""
        if not self.layers:
            return "point_data"
        return str(self.layers[-1].setdefault("name", f"layer{len(self.layers)}"))

    @property
    def voxel_grid(self) -> tuple[int, ...]:
        """The number of voxels along x, y and z."""
        bounds, size = (self.layer("voxels")[key] for key in ("point_cloud_range", "voxel_size"))
        axes = zip(bounds[:3], bounds[3:], size, strict=False)
        return tuple(round((high - low) / step) if step else 0 for low, high, step in axes)

    def add(self, *entries: Entry) -> None:
        self.layers += entries

    def name_last(self, name: str) -> str:
        self.layers[-1] = {"name": name} | self.layers[-1] | {"name": name}
        return name

    def layer(self, name: str) -> Entry:
        return next(entry for entry in self.layers if entry.get("name") == name)

    def check_stride(self, key: str, stated: float) -> None:
        """Refuses a config whose option `key` contradicts the layers so far."""
        if stated != (stride := float(self.stride)):
            raise ConfigError(
                f"{key} is {stated:g}, but the backbones' stride is {stride:g}. They must be "
                "equal; check that this is the file that the checkpoint was trained with."
            )

    def record_sparse_layout(self, checkpoint: Path, given: SparseLayout | None) -> None:
        """Records how the sparse kernels are stored, as their shapes show or the user says."""
        if self.sparse_prefix is None:
            return
        if not any(f".{self.sparse_prefix}." in f".{name}" for name in self.tensors):
            raise WeightsError(
                f"{checkpoint} has no {self.sparse_prefix} tensors, which the config needs. Check "
                "that the two files belong together."
            )
        found = detect_sparse_layout(self.tensors)
        if found and given not in (None, found):
            raise ConfigError(f"{checkpoint.name} is {found}. Leave out --sparse-layout.")
        if not (layout := found or given):
            raise ConfigError(
                f"{checkpoint.name} does not show how its sparse kernels are stored. Give the "
                "original checkpoint, or add --sparse-layout spconv2 (or spconv1)."
            )
        self.settings["sparse_layout"] = layout

    def imported(self, sources: list[Path]) -> Imported:
        parts: dict[str, Any] = {"include": list(dict.fromkeys(self.include))}
        parts |= {"ignore_weights": self.ignored, "blocks": self.blocks, "layers": self.layers}
        return Imported(self.settings | parts, self.tensors, sources)


def unless_default(defaults: Entry, **options: Any) -> Entry:
    """Returns the `options` that differ from `defaults`, which keeps the written file short."""
    return {
        key: value
        for key, value in options.items()
        if key not in defaults or value != defaults[key]
    }


def literal(text: str) -> str:
    """Escapes a user's text, such as a class name, for a layer, where $ starts a parameter."""
    return text.replace("$", "$$")
