"""DATA_CONFIG: what OpenPCDet's dataset classes do to points before the network sees them."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveInt

from pointdet.errors import ConfigError
from pointdet.importers.emitters.draft import Draft
from pointdet.importers.emitters.encoders import point_format, tanh
from pointdet.importers.section import Numbers, Section


def _refuse_flipping(wanted: bool) -> bool:
    if wanted:
        raise ValueError(
            "test-time flipping is not supported. The checkpoint also runs without it: delete "
            "DOUBLE_FLIP"
        )
    return wanted


NoFlipping = Annotated[bool, AfterValidator(_refuse_flipping)]


class Encoding(Section):
    inert = "src_feature_list"
    encoding_type: Literal["absolute_coordinates_encoding"]
    used_feature_list: tuple[str, ...]
    filter_sweeps: bool = False
    max_sweeps: PositiveInt | None = None


class Tidying(Section):
    inert = "REMOVE_OUTSIDE_BOXES USE_CENTER_TO_FILTER min_num_corners SHUFFLE_ENABLED STRICT_MASK"
    NAME: Literal["mask_points_and_boxes_outside_range", "shuffle_points"]


class VoxelCount(Section):
    inert = "train"
    test: int


class Grid(Section):
    """The voxel size alone, which is all that a dynamic encoder needs."""

    inert = "MAX_POINTS_PER_VOXEL MAX_NUMBER_OF_VOXELS"
    NAME: Literal["transform_points_to_voxels_placeholder"]
    VOXEL_SIZE: Numbers


class Voxels(Section):
    NAME: Literal["transform_points_to_voxels"]
    VOXEL_SIZE: Numbers
    MAX_POINTS_PER_VOXEL: int
    MAX_NUMBER_OF_VOXELS: VoxelCount
    DOUBLE_FLIP: NoFlipping = False


class Sweeps(Section):
    ENABLED: bool
    SAMPLE_OFFSET: tuple[int, Literal[0]] = (0, 0)


class Data(Section):
    inert = """
        BALANCED_RESAMPLING CLOUD_DATA_PATH DATA_AUGMENTOR DATA_PATH DATA_SPLIT
        DISABLE_NLZ_FLAG_ON_POINTS EVAL_LYFT_IOU_LIST FILTER_EMPTY_BOXES_FOR_TRAIN
        FILTER_MIN_POINTS_IN_GT FOV_POINTS_ONLY GET_ITEM_LIST INFO_PATH LIDAR_DEVICE
        MAP_CLASS_TO_KITTI PRED_VELOCITY PROCESSED_DATA_TAG SAMPLED_INTERVAL SEQUENCES
        SET_NAN_VELOCITY_TO_ZEROS SHARED_MEMORY_FILE_LIMIT TRAINING_CATEGORIES TRAIN_WITH_SPEED
        USE_SHARED_MEMORY VERSION
    """
    refused = "SHIFT_COOR"  # ST3D and its successors move the points by it
    DATASET: str
    POINT_CLOUD_RANGE: Numbers
    POINT_FEATURE_ENCODING: Encoding
    DATA_PROCESSOR: tuple[Annotated[Tidying | Grid | Voxels, Field(discriminator="NAME")], ...]
    MAX_SWEEPS: int = 1
    SEQUENCE_CONFIG: Sweeps = Sweeps(ENABLED=False)
    POINTS_TANH_DIM: tuple[Annotated[int, Field(ge=3)], ...] | None = None

    @property
    def voxels(self) -> Grid | Voxels:
        steps = [step for step in self.DATA_PROCESSOR if not isinstance(step, Tidying)]
        if len(steps) != 1:
            raise ConfigError(
                f"DATA_PROCESSOR has {len(steps)} transform_points_to_voxels steps; expected one."
            )
        return steps[0]


def point_settings(data: Data, intensity_max: float | None) -> dict[str, Any]:
    encoding, sequence = data.POINT_FEATURE_ENCODING, data.SEQUENCE_CONFIG
    used = [name for name in encoding.used_feature_list if name not in ("x", "y", "z")]
    features = ["x", "y", "z", *("time" if name == "timestamp" else name for name in used)]
    sweeps = 1 - sequence.SAMPLE_OFFSET[0] if sequence.ENABLED else data.MAX_SWEEPS
    if encoding.filter_sweeps:
        sweeps = min(sweeps, encoding.max_sweeps or sweeps)
    return point_format(data.DATASET, features, sweeps, intensity_max)


def add_tanh(draft: Draft, data: Data) -> None:
    """Adds the tanh through which Waymo's loader passes some of a point's features."""
    if data.DATASET != "WaymoDataset":
        if data.POINTS_TANH_DIM:
            raise ConfigError("POINTS_TANH_DIM is supported for a WaymoDataset only.")
        return
    stored = {3: "intensity", 4: "elongation"}
    columns = (3,) if data.POINTS_TANH_DIM is None else data.POINTS_TANH_DIM
    names = [stored[column] for column in columns if column in stored]
    tanh(draft, names)
