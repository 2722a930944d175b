"""The options by which a user tells an importer what the model's files do not."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal

from pointdet.errors import ConfigError
from pointdet.weights.sparse_layout import SparseLayout

# How a head orders its sizes and gives its heading. mmdetection3d had Autoware's before 1.0.
BoxConvention = Literal["autoware", "det3d", "mmdet3d", "openpcdet"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `pointdet import`, each under the name of its flag."""

    shapes: Sequence[Sequence[int]] = ()  # of a dense network's inputs, without the batch axis
    intensity_max: float | None = None
    sparse_layout: SparseLayout | None = None
    box_convention: BoxConvention | None = None
    classes: Sequence[str] = ()
    point_features: Sequence[str] = ()
    encoder_inputs: Sequence[str] = ()  # as a `pillar_encoder`'s `features`
    tanh: Sequence[str] = ()  # the point features that training passed through it
    point_cloud_range: Sequence[float] = ()
    voxel_size: Sequence[float] = ()
    points_per_pillar: int | None = None
    sweeps: int | None = None
    outputs: Sequence[str] = ()  # what one task's maps are, in the file's order

    @property
    def given(self) -> list[str]:
        return [f.name for f in fields(self) if getattr(self, f.name) not in (None, (), [])]

    def allow(self, kind: str, *names: str) -> None:
        """Refuses the options that are given and not among `names`."""
        if unused := [flag(name) for name in self.given if name not in names]:
            raise ConfigError(f"{' and '.join(unused)}: not for {kind}. Leave that out.")


def flag(name: str) -> str:
    return "--shape" if name == "shapes" else "--" + name.replace("_", "-")
