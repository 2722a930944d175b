"""The test dataset of an mmdetection3d config: its classes, and what is done to its points."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from pointdet.errors import ConfigError
from pointdet.importers.emitters.encoders import point_format, tanh
from pointdet.importers.mmdet3d.translation import Translation
from pointdet.importers.options import Options
from pointdet.importers.section import Range, Section

_FILES = "backend_args file_client_args load_dim"
_TIME = 4  # the column in which LoadPointsFromMultiSweeps writes a point's age

Columns = Annotated[
    tuple[Annotated[int, Field(ge=0, lt=64)], ...],
    BeforeValidator(lambda value: range(64)[:value] if isinstance(value, int) else value),
]


class Load(Section):
    inert = _FILES
    type: Literal["LoadPointsFromFile"]
    coord_type: Literal["LIDAR"] = "LIDAR"
    use_dim: Columns = (0, 1, 2)
    shift_height: Literal[False] = False
    use_color: Literal[False] = False
    norm_intensity: bool = False
    norm_elongation: bool = False


class Sweeps(Section):
    inert = f"{_FILES} pad_empty_sweeps remove_close test_mode"
    type: Literal["LoadPointsFromMultiSweeps"]
    sweeps_num: int = 10  # before the current one
    use_dim: Columns = (0, 1, 2, 4)


class Crop(Section):
    type: Literal["PointsRangeFilter"]
    point_cloud_range: Range


class Unmoved(Section):
    type: Literal["GlobalRotScaleTrans"]
    rot_range: tuple[Literal[0], Literal[0]]
    scale_ratio_range: tuple[Literal[1], Literal[1]]
    translation_std: tuple[Literal[0], Literal[0], Literal[0]] = (0, 0, 0)


class Unflipped(Section):
    inert = "sync_2d"
    type: Literal["RandomFlip3D"]
    flip_ratio_bev_horizontal: Literal[0] = 0
    flip_ratio_bev_vertical: Literal[0] = 0


class Packing(Section):
    model_config = ConfigDict(extra="ignore")
    type: Literal[
        "Pack3DDetInputs", "DefaultFormatBundle3D", "Collect3D", "LoadAnnotations3D", "PointShuffle"
    ]


class OnePass(Section):
    """Test-time augmentation that makes one pass, with the points as they are."""

    inert = "img_scale flip_direction pcd_horizontal_flip pcd_vertical_flip"
    type: Literal["MultiScaleFlipAug3D"]
    flip: Literal[False] = False
    pts_scale_ratio: Literal[1] | tuple[Literal[1]] = 1
    transforms: tuple["Step", ...]


Step = Annotated[
    Load | Sweeps | Crop | Unmoved | Unflipped | Packing | OnePass, Field(discriminator="type")
]


def _flat(steps: tuple[Step, ...]) -> Iterator[Step]:
    for step in steps:
        yield from _flat(step.transforms) if isinstance(step, OnePass) else [step]


class Dataset(Section):
    model_config = ConfigDict(extra="ignore")  # The rest is for finding data and scoring.
    type: str
    pipeline: tuple[Step, ...]
    metainfo: dict[str, Any] | None = None
    classes: tuple[str, ...] | None = None  # before 1.1

    @property
    def class_names(self) -> tuple[str, ...]:
        names = (self.metainfo or {}).get("classes", self.classes)
        return tuple(map(str, names)) if isinstance(names, list | tuple) else ()

    def emit(self, model: Translation, options: Options) -> None:
        steps = list(_flat(self.pipeline))
        features, tanh_columns, sweeps = self._loaded(steps)
        if len(named := options.point_features) not in (0, len(features)):
            raise ConfigError(f"--point-features has {len(named)} names; expected {len(features)}.")
        if not named and "" in features:
            raise ConfigError(
                f"its config does not say what each column of a {self.type!r:.80} holds. Name the "
                f"{len(features)} that are used, as in --point-features x,y,z,intensity,ring."
            )
        model.settings |= point_format(self.type, named or features, sweeps, options.intensity_max)
        tanh(model, (named or features)[tanh_columns])
        if ranges := [step.point_cloud_range for step in steps if isinstance(step, Crop)]:
            bounds = list(zip(*ranges, strict=True))
            model.crop = [*map(max, bounds[:3]), *map(min, bounds[3:])]

    def _loaded(self, steps: list[Step]) -> tuple[list[str], slice, int]:
        """Returns the point features, the slice of them that goes through tanh, and the sweeps."""
        match [step for step in steps if isinstance(step, Load | Sweeps)]:
            case [Load() as load]:
                tanh_columns = slice(
                    3 if load.norm_intensity else 4, 5 if load.norm_elongation else 4
                )
                return [self._column(index) for index in load.use_dim], tanh_columns, 1
            case [Load() as load, Sweeps()] if load.norm_intensity or load.norm_elongation:
                raise ConfigError(
                    "its test pipeline has norm_intensity or norm_elongation before "
                    "LoadPointsFromMultiSweeps, which normalises only the newest sweep. That is "
                    "not supported."
                )
            case [Load(use_dim=stored), Sweeps(use_dim=used, sweeps_num=earlier)]:
                if len(stored) > max([_TIME, *used]):
                    names = ["time" if at == _TIME else self._column(stored[at]) for at in used]
                    return names, slice(0), 1 + earlier
        raise ConfigError(
            "its test pipeline must have one LoadPointsFromFile, then perhaps one "
            "LoadPointsFromMultiSweeps that uses its five or more columns."
        )

    def _column(self, index: int) -> str:
        """Returns the name of a column of the dataset's files, or "" if it is not known."""
        names = ["x", "y", "z", "intensity", "elongation" if self.type == "WaymoDataset" else ""]
        return names[index] if index < len(names) else ""
