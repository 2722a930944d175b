"""OpenPCDet's options. Each is honoured, listed as having no effect on boxes, or refused."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from pointdet.errors import ConfigError

Depth = Annotated[int, Field(ge=0, le=100)]
Stride = Annotated[int, Field(ge=1, le=64)]
Numbers = tuple[int | float, ...]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    inert: ClassVar[str] = ""  # keys for training, scoring or finding data

    @model_validator(mode="before")
    @classmethod
    def _drop_inert_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if key not in cls.inert.split()}


class Encoding(Section):
    inert = "src_feature_list"
    encoding_type: Literal["absolute_coordinates_encoding"]
    used_feature_list: tuple[str, ...]
    filter_sweeps: bool = False
    max_sweeps: PositiveInt | None = None


class Tidying(Section):
    inert = "REMOVE_OUTSIDE_BOXES USE_CENTER_TO_FILTER min_num_corners SHUFFLE_ENABLED"
    NAME: Literal["mask_points_and_boxes_outside_range", "shuffle_points"]


class VoxelCount(Section):
    inert = "train"
    test: int


class Voxels(Section):
    NAME: Literal["transform_points_to_voxels"]
    VOXEL_SIZE: Numbers
    MAX_POINTS_PER_VOXEL: int
    MAX_NUMBER_OF_VOXELS: VoxelCount
    DOUBLE_FLIP: Literal[False] = False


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
    DATASET: str
    POINT_CLOUD_RANGE: Numbers
    POINT_FEATURE_ENCODING: Encoding
    DATA_PROCESSOR: tuple[Annotated[Tidying | Voxels, Field(discriminator="NAME")], ...]
    MAX_SWEEPS: int = 1
    SEQUENCE_CONFIG: Sweeps = Sweeps(ENABLED=False)
    POINTS_TANH_DIM: tuple[Annotated[int, Field(ge=3)], ...] | None = None


class MeanVfe(Section):
    NAME: Literal["MeanVFE"]


class PillarVfe(Section):
    NAME: Literal["PillarVFE"]
    WITH_DISTANCE: bool
    USE_ABSLOTE_XYZ: bool
    USE_NORM: bool
    NUM_FILTERS: Annotated[tuple[int, ...], Field(min_length=1, max_length=2)]


class SparseBackbone(Section):
    NAME: Literal["VoxelBackBone8x", "VoxelResBackBone8x"]
    USE_BIAS: bool | None = None
    last_pad: int | tuple[int, int, int] = 0


class MapToBev(Section):
    inert = "NUM_BEV_FEATURES"  # it follows from the grid, and the weights must fit that
    NAME: Literal["HeightCompression", "PointPillarScatter"]


class BevBackbone(Section):
    NAME: Literal["BaseBEVBackbone"]
    LAYER_NUMS: Annotated[tuple[Depth, ...], Field(min_length=1, max_length=16)]
    LAYER_STRIDES: tuple[Stride, ...]
    NUM_FILTERS: tuple[int, ...]
    UPSAMPLE_STRIDES: tuple[Annotated[float, Field(ge=1 / 64, le=64)], ...]
    NUM_UPSAMPLE_FILTERS: tuple[int, ...]
    USE_CONV_FOR_NO_STRIDE: bool = False


class Nms(Section):
    MULTI_CLASSES_NMS: Literal[False] = False
    NMS_TYPE: Literal["nms_gpu"]
    NMS_THRESH: float
    NMS_PRE_MAXSIZE: int
    NMS_POST_MAXSIZE: int


class Anchors(Section):
    inert = "class_name matched_threshold unmatched_threshold"
    anchor_sizes: Annotated[tuple[tuple[float, float, float], ...], Field(max_length=64)]
    anchor_rotations: Annotated[Numbers, Field(max_length=64)]
    anchor_bottom_heights: tuple[float]
    align_center: bool = False
    feature_map_stride: float


class BoxCoder(Section):
    code_size: Literal[7] = 7
    encode_angle_by_sincos: Literal[False] = False


class AnchorTargets(Section):
    inert = "NAME POS_FRACTION SAMPLE_SIZE NORM_BY_NUM_EXAMPLES MATCH_HEIGHT TOPK NUM_DIR_BINS"
    BOX_CODER: Literal["ResidualCoder"]
    BOX_CODER_CONFIG: BoxCoder = BoxCoder()


class AnchorHead(Section):
    inert = "LOSS_CONFIG"
    NAME: Literal["AnchorHeadSingle"]
    CLASS_AGNOSTIC: bool = False
    USE_MULTIHEAD: Literal[False] = False
    USE_DIRECTION_CLASSIFIER: bool | None = None  # OpenPCDet takes False, too, to mean yes
    DIR_OFFSET: float = 0.78539
    DIR_LIMIT_OFFSET: float = 0.0
    NUM_DIR_BINS: PositiveInt = 2
    ANCHOR_GENERATOR_CONFIG: Annotated[tuple[Anchors, ...], Field(min_length=1)]
    TARGET_ASSIGNER_CONFIG: AnchorTargets


class Branch(Section):
    out_channels: int
    num_conv: Annotated[int, Field(ge=1, le=100)]


class Branches(Section):
    HEAD_ORDER: tuple[str, ...]
    HEAD_DICT: Annotated[dict[str, Branch], Field(max_length=64)]


class CenterTargets(Section):
    inert = "NUM_MAX_OBJS GAUSSIAN_OVERLAP MIN_RADIUS DENSE_REG"
    FEATURE_MAP_STRIDE: float


class CenterPostProcessing(Section):
    inert = "IOU_RECTIFIER"
    SCORE_THRESH: float
    POST_CENTER_LIMIT_RANGE: Numbers
    MAX_OBJ_PER_SAMPLE: int
    NMS_CONFIG: Nms
    USE_IOU_TO_RECTIFY_SCORE: Literal[False] = False


class CenterHead(Section):
    inert = "LOSS_CONFIG BN_MOM IOU_REG_LOSS CLASS_AGNOSTIC"
    NAME: Literal["CenterHead"]
    CLASS_NAMES_EACH_HEAD: Annotated[tuple[tuple[str, ...], ...], Field(max_length=64)]
    SHARED_CONV_CHANNEL: int
    USE_BIAS_BEFORE_NORM: bool = False
    NUM_HM_CONV: Annotated[int, Field(ge=1, le=100)]
    BN_EPS: float = 1e-5
    SEPARATE_HEAD_CFG: Branches
    TARGET_ASSIGNER_CONFIG: CenterTargets
    POST_PROCESSING: CenterPostProcessing


class PostProcessing(Section):
    """A centre head has its own threshold and NMS, and does not read these."""

    inert = "RECALL_THRESH_LIST EVAL_METRIC"
    SCORE_THRESH: float | None = None
    OUTPUT_RAW_SCORE: Literal[False] = False
    NMS_CONFIG: Nms | None = None


class Model(Section):
    NAME: Literal["SECONDNet", "PointPillar", "CenterPoint"]
    VFE: Annotated[MeanVfe | PillarVfe, Field(discriminator="NAME")]
    BACKBONE_3D: SparseBackbone | None = None
    MAP_TO_BEV: MapToBev
    BACKBONE_2D: BevBackbone | None = None
    DENSE_HEAD: Annotated[AnchorHead | CenterHead, Field(discriminator="NAME")]
    POST_PROCESSING: PostProcessing = PostProcessing()


class Config(Section):
    inert = "OPTIMIZATION HOOK"
    CLASS_NAMES: tuple[str, ...]
    DATA_CONFIG: Data
    MODEL: Model


def parse_config(data: Any) -> Config:
    try:
        return Config.model_validate(data)
    except ValidationError as error:
        lines = [line for problem in error.errors() if (line := _describe(problem))]
        raise ConfigError(
            "\n  ".join(["it has modules or options that cannot be imported:", *lines[:40]])
            + "\nIf one has no effect on inference, delete it from a copy of the file."
        ) from None


def _describe(problem: Any) -> str | None:
    key, found = ".".join(map(str, problem["loc"])), problem["input"]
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
        case "too_short" if found:  # an echo of its items' problems
            return None
    return f"{key} is {found!r:.80}: {problem['msg']}"
