"""OpenPCDet's second stages: SECOND-IoU, Voxel R-CNN, and PV-RCNN with its PFE and POINT_HEAD."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from pointdet.errors import ConfigError
from pointdet.importers.emitters.draft import Entry
from pointdet.importers.openpcdet.anchor_heads import AnchorHead
from pointdet.importers.openpcdet.center_heads import CenterHead
from pointdet.importers.openpcdet.translation import Module, Nms, Translation
from pointdet.importers.section import Section

Widths = Annotated[tuple[int, ...], Field(max_length=16)]
STRIDES = {"x_conv1": 1, "x_conv2": 2, "x_conv3": 4, "x_conv4": 8}
CROPPING = "mask_points_and_boxes_outside_range"


def source_layer(model: Translation, name: str) -> str:
    """Returns the name of the layer whose output OpenPCDet calls `name`."""
    if name not in model.features:
        raise ConfigError(f"it reads {name!r:.80}; this model has {', '.join(model.features)}.")
    return model.features[name]


def add_fc(
    model: Translation, source: str, weights: str, widths: Sequence[int], numbers: Sequence[int]
) -> str:
    """Adds linear layers with norms and ReLUs, whose indices in a Sequential are `numbers`."""
    if not widths:
        return source
    linears = list(numbers[: len(widths)])
    entry = {"name": f"{weights}.hidden", "type": "fc", "inputs": source, "weights": weights}
    model.add(entry | {"channels": widths, "linears": linears, "norms": [n + 1 for n in linears]})
    return model.last


class ProposalNms(Nms):
    inert = "USE_FAST_NMS SCORE_THRESH"  # OpenPCDet reads neither
    MULTI_CLASSES_NMS: Literal[False] = False


class Proposals(Section):
    inert = "TRAIN"
    TEST: ProposalNms


class RoiCoder(Section):
    code_size: Literal[7] = 7
    encode_angle_by_sincos: Literal[False] = False


class RoiTargets(Section):
    inert = """
        ROI_PER_IMAGE FG_RATIO SAMPLE_ROI_BY_EACH_CLASS CLS_SCORE_TYPE CLS_FG_THRESH CLS_BG_THRESH
        CLS_BG_THRESH_LO HARD_BG_RATIO REG_FG_THRESH
    """
    BOX_CODER: Literal["ResidualCoder"]
    BOX_CODER_CONFIG: RoiCoder = RoiCoder()


class RoiHead(Module):
    """A second stage, which adds the layers `proposals`, `grid`, `logits`, `codes` and `boxes`."""

    inert = "LOSS_CONFIG"
    CLASS_AGNOSTIC: bool
    SHARED_FC: Annotated[Widths, Field(min_length=1)]
    DP_RATIO: float  # dropout does nothing at inference, but it takes a number among the weights
    NMS_CONFIG: Proposals
    TARGET_CONFIG: RoiTargets

    def add_grid(self, model: Translation, size: int, **fields: str) -> None:
        """Turns the first stage's boxes into proposals, and adds a grid of points in each."""
        if not self.CLASS_AGNOSTIC and len(model.classes) > 1:
            raise ConfigError("ROI_HEAD.CLASS_AGNOSTIC is False; supported for one class only.")
        head, boxes, nms = model.modules.get("DENSE_HEAD"), model.layer("boxes"), self.NMS_CONFIG
        if isinstance(head, AnchorHead):
            model.layer("decoded").update(max_candidates=nms.TEST.NMS_PRE_MAXSIZE, min_score=0)
            boxes.update(nms.TEST.entry())
        elif isinstance(head, CenterHead):  # Its own NMS takes the place of NMS_CONFIG.
            layers = model.blocks["task"]["layers"]
            decoder = next(entry for entry in layers if entry["type"] == "center_decoder")
            decoder["min_score"] = head.POST_PROCESSING.SCORE_THRESH
        else:
            raise ConfigError("a ROI_HEAD is supported after AnchorHeadSingle and CenterHead only.")
        boxes["name"] = "proposals"  # Their fixed min_score keeps the user's threshold off them.
        model.include.append("second_stage")
        model.add(
            {"name": "grid", "type": "box_grid", "inputs": "proposals", "size": size} | fields
        )

    @property
    def numbers(self) -> range:
        """The indices of the linear layers in a Sequential, allowing for dropout after each."""
        return range(0, 100, 4 if self.DP_RATIO > 0 else 3)

    def add_shared(self, model: Translation, pooled: Sequence[str], order: str) -> str:
        weights, (first, *others) = "roi_head.shared_fc_layer", self.SHARED_FC
        model.add(
            {"type": "grid_linear", "inputs": ["proposals", *pooled], "weights": f"{weights}.0"}
            | {"channels": first, "bias": False, "order": order},
            {"type": "batch_norm", "weights": f"{weights}.1"},
            {"name": "flattened", "type": "relu"},
        )
        return add_fc(model, model.last, weights, others, self.numbers[1:])

    def add_branch(
        self, model: Translation, name: str, source: str, module: str, widths: Sequence[int]
    ) -> None:
        """Adds the layers of OpenPCDet's `make_fc_layers`, whose one dropout follows the first."""
        dropouts = 1 if self.DP_RATIO >= 0 else 0
        numbers = [0, *(3 * layer + dropouts for layer in range(1, len(widths) + 1))]
        hidden = add_fc(model, source, f"roi_head.{module}", widths, numbers)
        model.add(_prediction(name, hidden, f"roi_head.{module}.{numbers[-1]}"))

    def add_boxes(self, model: Translation, *predictions: str) -> None:
        nms, threshold = model.post.NMS_CONFIG, model.post.SCORE_THRESH
        if nms is None or threshold is None or nms.MULTI_CLASSES_NMS:
            raise ConfigError(
                "after a ROI_HEAD, MODEL.POST_PROCESSING needs SCORE_THRESH, and an NMS_CONFIG "
                "without MULTI_CLASSES_NMS."
            )
        head, proposal_nms = model.modules["DENSE_HEAD"], self.NMS_CONFIG.TEST
        most = head.max_boxes if isinstance(head, CenterHead) else proposal_nms.NMS_POST_MAXSIZE
        if most > nms.NMS_PRE_MAXSIZE:
            raise ConfigError(
                f"POST_PROCESSING's NMS_PRE_MAXSIZE is {nms.NMS_PRE_MAXSIZE}, below the {most} "
                "proposals, which is not supported. Make them equal."
            )
        model.settings["score_threshold"] = threshold
        model.add(
            {"name": "refined", "type": "refine_boxes", "inputs": ["proposals", *predictions]},
            {"name": "boxes"} | nms.entry() | {"type": "finish"},
        )


def _prediction(name: str, source: str, weights: str) -> Entry:
    entry = {"name": name, "type": "linear", "inputs": source, "weights": weights}
    return entry | {"channels": 7 if name == "codes" else 1, "fp32": True}


class MapPool(Section):
    inert = "IN_CHANNEL"  # it follows from the map, and the weights must fit that
    GRID_SIZE: int
    DOWNSAMPLE_RATIO: float


class IouHead(RoiHead):
    IOU_FC: Widths
    ROI_GRID_POOL: MapPool

    def emit(self, model: Translation) -> None:
        model.check_stride("DOWNSAMPLE_RATIO", self.ROI_GRID_POOL.DOWNSAMPLE_RATIO)
        self.add_grid(model, self.ROI_GRID_POOL.GRID_SIZE, shape="footprint")
        inputs = ["grid", source_layer(model, "spatial_features_2d")]
        model.add({"name": "pooled", "type": "sample_map", "inputs": inputs})
        shared = self.add_shared(model, ["pooled"], "channels")
        self.add_branch(model, "logits", shared, "iou_layers", self.IOU_FC)
        self.add_boxes(model, "logits")


class Balls(Section):
    """The options of a module that pools neighbours within a radius, with an item for each."""

    MLPS: Annotated[tuple[tuple[int, int], ...], Field(min_length=1, max_length=8)]
    POOL_RADIUS: tuple[float, ...]
    NSAMPLE: tuple[int, ...]
    POOL_METHOD: Literal["max_pool"] = "max_pool"

    def entries(self, kind: str, name: str, inputs: Sequence[str]) -> list[Entry]:
        if not len(self.MLPS) == len(self.POOL_RADIUS) == len(self.NSAMPLE):
            raise ConfigError("MLPS, POOL_RADIUS and NSAMPLE need an item for each radius.")
        return [
            {"name": f"{name}.{i}", "type": kind, "inputs": list(inputs), "channels": channels}
            | {"radius": self.POOL_RADIUS[i], "neighbours": self.NSAMPLE[i]}
            for i, channels in enumerate(self.MLPS)
        ]


class VoxelBalls(Balls):
    QUERY_RANGES: tuple[tuple[int, int, int], ...]


class VoxelPool(Section):
    inert = "PRE_MLP"
    FEATURES_SOURCE: Annotated[tuple[str, ...], Field(min_length=1, max_length=4)]
    GRID_SIZE: int
    POOL_LAYERS: dict[str, VoxelBalls]


class VoxelHead(RoiHead):
    CLS_FC: Widths
    REG_FC: Widths
    ROI_GRID_POOL: VoxelPool

    def emit(self, model: Translation) -> None:
        pool, pooled = self.ROI_GRID_POOL, []
        self.add_grid(model, pool.GRID_SIZE)
        for index, source in enumerate(pool.FEATURES_SOURCE):
            balls = pool.POOL_LAYERS.get(source)
            if source not in STRIDES or not balls or len(balls.QUERY_RANGES) != len(balls.MLPS):
                raise ConfigError(
                    f"FEATURES_SOURCE has {source!r:.80}; expected x_conv1 to x_conv4, each in "
                    "POOL_LAYERS with QUERY_RANGES for each radius."
                )
            inputs = ["grid", source_layer(model, source)]
            for group, entry in enumerate(balls.entries("voxel_pool", f"pool{index}", inputs)):
                entry |= {"weights": f"roi_head.roi_grid_pool_layers.{index}", "group": group}
                model.add(entry | {"stride": STRIDES[source], "reach": balls.QUERY_RANGES[group]})
                pooled.append(model.last)
        shared = self.add_shared(model, pooled, "points")
        for name, key, widths in (("logits", "cls", self.CLS_FC), ("codes", "reg", self.REG_FC)):
            hidden = add_fc(model, shared, f"roi_head.{key}_fc_layers", widths, self.numbers)
            model.add(_prediction(name, hidden, f"roi_head.{key}_pred_layer"))
        self.add_boxes(model, "logits", "codes")


class SetAbstraction(Balls):
    NAME: Literal["StackSAModuleMSG"] = "StackSAModuleMSG"

    def add(
        self, model: Translation, name: str, inputs: Sequence[str], weights: str, **fields: int
    ) -> list[str]:
        """Adds a set abstraction layer for each radius, and returns their names."""
        entries = self.entries("set_abstraction", name, inputs)
        for index, entry in enumerate(entries):
            model.add(entry | {"weights": f"{weights}.mlps.{index}", **fields})
        return [entry["name"] for entry in entries]


class FeatureSource(SetAbstraction):
    inert = "INPUT_CHANNELS"  # it follows from the source, and the weights must fit that
    DOWNSAMPLE_FACTOR: int = 1
    FILTER_NEIGHBOR_WITH_ROI: Literal[False] = False


class Keypoints(Module):
    POINT_SOURCE: Literal["raw_points"]
    SAMPLE_METHOD: Literal["FPS"]
    NUM_KEYPOINTS: int
    NUM_OUTPUT_FEATURES: int
    FEATURES_SOURCE: Annotated[tuple[str, ...], Field(min_length=1, max_length=6)]
    SA_LAYER: dict[str, FeatureSource]

    def emit(self, model: Translation) -> None:
        if "POINT_HEAD" not in model.modules:
            raise ConfigError("a PFE is supported with a POINT_HEAD and a PVRCNNHead only.")
        if not any(step.NAME == CROPPING for step in model.data.DATA_PROCESSOR):
            raise ConfigError(f"a PFE is supported with {CROPPING} in DATA_PROCESSOR only.")
        if missing := {*self.FEATURES_SOURCE} - {"bev", *self.SA_LAYER}:
            raise ConfigError(f"PFE.SA_LAYER lacks {min(missing)!r:.80}, one of FEATURES_SOURCE.")
        model.add(
            {"name": "cloud", "type": "crop_points", "inputs": model.layer("voxels")["inputs"][0]},
            {"name": "keypoints", "type": "farthest_points", "samples": self.NUM_KEYPOINTS},
        )
        parts = []
        if "bev" in self.FEATURES_SOURCE:
            inputs = ["keypoints", source_layer(model, "spatial_features")]
            model.add({"name": "at_bev", "type": "sample_map", "inputs": inputs, "edges": "zero"})
            parts.append(model.last)
        if "raw_points" in self.FEATURES_SOURCE:
            balls = self.SA_LAYER["raw_points"]
            parts += balls.add(model, "at_cloud", ["keypoints", "cloud"], "pfe.SA_rawpoints")
        stages = [name for name in self.FEATURES_SOURCE if name not in ("bev", "raw_points")]
        for index, name in enumerate(stages):
            balls, layer = self.SA_LAYER[name], source_layer(model, name)
            inputs, weights = ["keypoints", layer, *_order(model, name)], f"pfe.SA_layers.{index}"
            parts += balls.add(
                model, f"at_{layer}", inputs, weights, stride=balls.DOWNSAMPLE_FACTOR
            )
        model.add({"name": "described", "type": "concat", "inputs": parts, "axis": 1})
        model.features["point_features_before_fusion"] = model.last
        model.features["point_features"] = add_fc(
            model, model.last, "pfe.vsa_point_feature_fusion", [self.NUM_OUTPUT_FEATURES], [0]
        )


def _order(model: Translation, source: str) -> list[str]:
    """Returns the input that orders x_conv1's sites, which spconv lists as points reach them."""
    if source != "x_conv1":
        return []
    if model.layer("voxels")["type"] != "voxel_generator":
        raise ConfigError("x_conv1 in PFE.FEATURES_SOURCE is not supported with dynamic voxels.")
    return ["cloud"]


class PointHead(Module):
    inert = "TARGET_CONFIG LOSS_CONFIG"
    CLS_FC: Widths
    CLASS_AGNOSTIC: bool
    USE_POINT_FEATURES_BEFORE_FUSION: bool = False

    def emit(self, model: Translation) -> None:
        roi_head = model.modules.get("ROI_HEAD")
        if "PFE" not in model.modules or not isinstance(roi_head, KeypointHead):
            raise ConfigError("a POINT_HEAD is supported between a PFE and a PVRCNNHead only.")
        if not self.CLASS_AGNOSTIC and len(model.classes) > 1:
            raise ConfigError("POINT_HEAD.CLASS_AGNOSTIC is False; supported for one class only.")
        early = self.USE_POINT_FEATURES_BEFORE_FUSION
        key = "point_features_before_fusion" if early else "point_features"
        weights, numbers = "point_head.cls_layers", range(0, 3 * len(self.CLS_FC) + 1, 3)
        hidden = add_fc(model, model.features[key], weights, self.CLS_FC, numbers)
        inputs = [model.features["point_features"], "foreground"]
        model.add(
            {"type": "linear", "inputs": hidden, "weights": f"{weights}.{numbers[-1]}"}
            | {"channels": 1},
            {"name": "foreground", "type": "sigmoid"},
            {"name": "weighted", "type": "mul", "inputs": inputs},
        )


class GridBalls(SetAbstraction):
    GRID_SIZE: int


class KeypointHead(RoiHead):
    CLS_FC: Widths
    REG_FC: Widths
    ROI_GRID_POOL: GridBalls

    def emit(self, model: Translation) -> None:
        if "POINT_HEAD" not in model.modules:
            raise ConfigError("a PVRCNNHead needs a PFE and a POINT_HEAD.")
        self.add_grid(model, self.ROI_GRID_POOL.GRID_SIZE)
        inputs = ["grid", "keypoints", "weighted"]
        pooled = self.ROI_GRID_POOL.add(model, "pool", inputs, "roi_head.roi_grid_pool_layer")
        shared = self.add_shared(model, pooled, "channels")
        self.add_branch(model, "logits", shared, "cls_layers", self.CLS_FC)
        self.add_branch(model, "codes", shared, "reg_layers", self.REG_FC)
        self.add_boxes(model, "logits", "codes")
