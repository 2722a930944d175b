"""What the modules of an mmdetection3d model share while each adds its layers."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from pointdet.errors import ConfigError
from pointdet.importers.emitters.backbones import Levels
from pointdet.importers.emitters.draft import Draft
from pointdet.importers.section import Range, Section, Size


class Norm(Section):
    inert = "momentum requires_grad"
    type: Literal["BN", "BN1d", "BN2d", "SyncBN", "naiveSyncBN1d", "naiveSyncBN2d"]
    eps: float = 1e-5


USUAL_NORM = Norm(type="BN", eps=1e-3)


class Voxels(Section):
    inert = "deterministic"
    max_num_points: int = 35
    max_voxels: int | tuple[int, int] = 20_000  # in training and testing; -1 for no limit
    point_cloud_range: Range
    voxel_size: Size
    voxelize_reduce: Literal[True] = True

    def check(self, key: str, stated: Sequence[float], actual: Sequence[float]) -> None:
        """Refuses a module's option that contradicts the voxel grid."""
        if len(stated) != len(actual) or any(
            abs(a - b) > 1e-6 for a, b in zip(stated, actual, strict=True)
        ):
            raise ConfigError(
                f"{key} is {list(stated)}, but the voxel layer makes it {list(actual)}. Check "
                "that this is the config that the checkpoint was trained with."
            )


class Module(Section):
    """The options of one module of a config's `model`, which can add the layers they describe."""

    inert = "init_cfg pretrained in_channels"  # The weights' shapes are checked instead.
    type: str

    @abstractmethod
    def emit(self, model: "Translation", key: str) -> None:
        """Adds the module's layers. `key` is its name in the config, and its weights' prefix."""


class Head(Module):
    test_options: ClassVar[type[Section]]  # what it reads of test_cfg
    only_since_1_0: ClassVar[bool] = False

    @property
    @abstractmethod
    def class_count(self) -> int: ...


@dataclass(kw_only=True)
class Translation(Draft):
    voxels: Voxels
    test_cfg: Any  # the head's `test_options`
    crop: Sequence[float] = ()  # the range that points must lie strictly inside
    levels: Levels = field(default_factory=dict)  # the maps that the next module reads
