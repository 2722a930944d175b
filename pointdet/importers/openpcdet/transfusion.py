"""OpenPCDet's TransFusionHead."""

from typing import Literal

from pointdet.importers.emitters.draft import unless_default
from pointdet.importers.emitters.heads import Branch, Hidden
from pointdet.importers.emitters.queries import decoder_layer, heat_queries, query_boxes
from pointdet.importers.openpcdet.center_heads import Branches
from pointdet.importers.openpcdet.translation import Module, Translation
from pointdet.importers.section import Convs, Numbers, Section

BRANCH_CHANNELS = 64
EPS = 1e-5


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
        heat_queries(model, "dense_head", Hidden(width, bias, EPS), *peaks)
        options = unless_default({"activation": "relu"}, activation=self.ACTIVATION)
        shape = width, self.NUM_HEADS, self.FFN_CHANNEL
        decoder_layer(model, "dense_head.decoder", *shape, **options)
        weights, hidden = "dense_head.prediction_head", Hidden(BRANCH_CHANNELS, bias, EPS)
        query_boxes(model, weights, branches, hidden, post.POST_CENTER_RANGE)
        model.settings["score_threshold"] = post.SCORE_THRESH
        model.ignored += [f"{weights}.{name}." for name in given if name not in branches]
