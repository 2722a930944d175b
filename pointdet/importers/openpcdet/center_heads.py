"""OpenPCDet's CenterHead and TransFusionHead, and what VoxelNeXt's head shares with the first."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from pointdet.errors import ConfigError
from pointdet.importers.emitters import heads
from pointdet.importers.emitters.draft import Entry, unless_default
from pointdet.importers.emitters.heads import Branch, Hidden
from pointdet.importers.openpcdet.translation import HeadNms, Module, Translation, each_class
from pointdet.importers.section import Convs, Numbers, Section

BRANCH_CHANNELS, EPS = 64, 1e-5  # fixed in the code of TransFusionHead


class BranchShape(Section):
    out_channels: int
    num_conv: Convs


class Branches(Section):
    HEAD_ORDER: tuple[str, ...]
    HEAD_DICT: Annotated[dict[str, BranchShape], Field(max_length=64)]

    def named(self, names: Sequence[str]) -> dict[str, Branch]:
        shapes = self.HEAD_DICT
        if missing := [name for name in names if name not in shapes]:
            raise ConfigError(f"HEAD_DICT lacks {', '.join(missing)}, which decoding needs.")
        return {
            name: Branch(shapes[name].num_conv - 1, shapes[name].out_channels) for name in names
        }


class CenterTargets(Section):
    refused = ""  # The others serve training alone.
    FEATURE_MAP_STRIDE: float


class CenterPostProcessing(Section):
    SCORE_THRESH: float
    POST_CENTER_LIMIT_RANGE: Numbers
    MAX_OBJ_PER_SAMPLE: int
    NMS_CONFIG: HeadNms
    USE_IOU_TO_RECTIFY_SCORE: bool = False
    IOU_RECTIFIER: tuple[float, ...] = ()


class HeatMapHead(Module):
    """The options and layers that the dense and the sparse centre head share."""

    inert = "LOSS_CONFIG BN_MOM IOU_REG_LOSS CLASS_AGNOSTIC"
    CLASS_NAMES_EACH_HEAD: Annotated[tuple[tuple[str, ...], ...], Field(max_length=64)]
    SHARED_CONV_CHANNEL: int
    USE_BIAS_BEFORE_NORM: bool = False
    NUM_HM_CONV: Convs
    SEPARATE_HEAD_CFG: Branches
    TARGET_ASSIGNER_CONFIG: CenterTargets
    POST_PROCESSING: CenterPostProcessing

    def add_tasks(
        self,
        model: Translation,
        hidden: Hidden,
        nms: Entry | None,
        rectifier: tuple[str, Sequence[float]] | None = None,
        **options: Any,
    ) -> None:
        """Adds the tasks. `rectifier` is an option's name and its number for each class."""
        post, given = self.POST_PROCESSING, self.SEPARATE_HEAD_CFG
        model.check_stride("FEATURE_MAP_STRIDE", self.TARGET_ASSIGNER_CONFIG.FEATURE_MAP_STRIDE)
        post.NMS_CONFIG.check_room(post.MAX_OBJ_PER_SAMPLE)
        tasks, branches = self._tasks(model.classes), self._branches(iou=rectifier is not None)
        decoder: Entry = {
            "max_candidates": post.MAX_OBJ_PER_SAMPLE,
            "center_range": post.POST_CENTER_LIMIT_RANGE,
        }
        if rectifier:
            key, values = rectifier
            listed: list[float] = each_class(key, values, len(model.classes))
            shares = dict(zip(model.classes, listed, strict=True))
            decoder["iou_rectifier"] = "$rectifier"
            options["each"] = [{"rectifier": [shares[label] for label in task]} for task in tasks]
        weights = "dense_head.heads_list"
        heads.center_tasks(model, weights, tasks, branches, hidden, decoder, nms, **options)
        model.settings["score_threshold"] = post.SCORE_THRESH
        # Decoding reads no other branch: they serve training alone.
        model.ignored += [
            f"{weights}.{index}.{name}."
            for index in range(len(tasks))
            for name in given.HEAD_DICT
            if name not in branches
        ]

    def _tasks(self, classes: Sequence[str]) -> list[list[str]]:
        tasks = [
            [label for label in labels if label in classes] for labels in self.CLASS_NAMES_EACH_HEAD
        ]
        if sum(map(len, tasks)) != len(classes) or not all(tasks):
            raise ConfigError("CLASS_NAMES_EACH_HEAD must give each of CLASS_NAMES to one head.")
        return tasks

    def _branches(self, iou: bool) -> dict[str, Branch]:
        optional = {"vel": "vel" in self.SEPARATE_HEAD_CFG.HEAD_ORDER, "iou": iou}
        names = ["center", "center_z", "dim", "rot", *(key for key in optional if optional[key])]
        return {"hm": Branch(self.NUM_HM_CONV - 1)} | self.SEPARATE_HEAD_CFG.named(names)


class CenterHead(HeatMapHead):
    BN_EPS: float = 1e-5

    @property
    def max_boxes(self) -> int:
        """The most boxes that all the tasks together can give."""
        nms, most = self.POST_PROCESSING.NMS_CONFIG, self.POST_PROCESSING.MAX_OBJ_PER_SAMPLE
        if nms.NMS_TYPE == "nms_gpu" and isinstance(nms.NMS_POST_MAXSIZE, int):
            most = min(most, nms.NMS_POST_MAXSIZE)
        return most * len(self.CLASS_NAMES_EACH_HEAD)

    def emit(self, model: Translation) -> None:
        post = self.POST_PROCESSING
        hidden = Hidden(self.SHARED_CONV_CHANNEL, self.USE_BIAS_BEFORE_NORM, self.BN_EPS)
        if post.NMS_CONFIG.NMS_TYPE == "class_specific_nms":  # It ignores NMS_POST_MAXSIZE.
            nms = post.NMS_CONFIG.by_class(len(model.classes), post.MAX_OBJ_PER_SAMPLE)
        else:
            nms = post.NMS_CONFIG.entry()
        rectifies = post.USE_IOU_TO_RECTIFY_SCORE and "iou" in self.SEPARATE_HEAD_CFG.HEAD_DICT
        heads.shared_conv(model, "dense_head.shared_conv", hidden)
        self.add_tasks(
            model, hidden, nms, ("IOU_RECTIFIER", post.IOU_RECTIFIER) if rectifies else None
        )


class QueryTargets(Section):
    inert = "GAUSSIAN_OVERLAP MIN_RADIUS HUNGARIAN_ASSIGNER"
    FEATURE_MAP_STRIDE: float
    DATASET: str = "nuScenes"


class ClassLoss(Section):
    inert = "gamma alpha"
    use_sigmoid: Literal[True]  # Otherwise the head has a class for the background.


class QueryLosses(Section):
    inert = "LOSS_WEIGHTS"
    LOSS_CLS: ClassLoss


class QueryPostProcessing(Section):
    SCORE_THRESH: float
    POST_CENTER_RANGE: Numbers


class TransFusionHead(Module):
    inert = "CLASS_AGNOSTIC NUM_CLASSES DROPOUT BN_MOMENTUM"
    USE_BIAS_BEFORE_NORM: bool = False
    NUM_PROPOSALS: int
    HIDDEN_CHANNEL: int
    NUM_HEADS: int
    NMS_KERNEL_SIZE: Literal[3, 5, 7]
    FFN_CHANNEL: int
    ACTIVATION: Literal["relu", "gelu"]
    NUM_HM_CONV: Convs
    SEPARATE_HEAD_CFG: Branches
    TARGET_ASSIGNER_CONFIG: QueryTargets
    LOSS_CONFIG: QueryLosses
    POST_PROCESSING: QueryPostProcessing

    def emit(self, model: Translation) -> None:
        targets, given = self.TARGET_ASSIGNER_CONFIG, self.SEPARATE_HEAD_CFG.HEAD_DICT
        model.check_stride("FEATURE_MAP_STRIDE", targets.FEATURE_MAP_STRIDE)
        names = ["center", "height", "dim", "rot"] + (["vel"] if "vel" in given else [])
        branches = {"heatmap": Branch(self.NUM_HM_CONV - 1)} | self.SEPARATE_HEAD_CFG.named(names)

        width, bias, post = self.HIDDEN_CHANNEL, self.USE_BIAS_BEFORE_NORM, self.POST_PROCESSING
        peaks = self.NUM_PROPOSALS, self.NMS_KERNEL_SIZE, targets.DATASET
        heads.heat_queries(model, "dense_head", Hidden(width, bias, EPS), *peaks)
        options = unless_default({"activation": "relu"}, activation=self.ACTIVATION)
        shape = width, self.NUM_HEADS, self.FFN_CHANNEL
        heads.decoder_layer(model, "dense_head.decoder", *shape, **options)
        weights, hidden = "dense_head.prediction_head", Hidden(BRANCH_CHANNELS, bias, EPS)
        heads.query_boxes(model, weights, branches, hidden, post.POST_CENTER_RANGE)
        model.settings["score_threshold"] = post.SCORE_THRESH
        model.ignored += [f"{weights}.{name}." for name in given if name not in branches]
