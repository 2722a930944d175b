"""PFE, POINT_HEAD and ROI_HEAD of PV-RCNN: keypoints, their weights, and pooling them."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from pointdet.errors import ConfigError
from pointdet.importers.openpcdet.roi_heads import Balls, RoiHead, Widths, add_fc, source_layer
from pointdet.importers.openpcdet.translation import Module, Translation

CROPPING = "mask_points_and_boxes_outside_range"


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


class Source(SetAbstraction):
    inert = "INPUT_CHANNELS"  # it follows from the source, and the weights must fit that
    DOWNSAMPLE_FACTOR: int = 1
    FILTER_NEIGHBOR_WITH_ROI: Literal[False] = False


class Keypoints(Module):
    POINT_SOURCE: Literal["raw_points"]
    SAMPLE_METHOD: Literal["FPS"]
    NUM_KEYPOINTS: int
    NUM_OUTPUT_FEATURES: int
    FEATURES_SOURCE: Annotated[tuple[str, ...], Field(min_length=1, max_length=6)]
    SA_LAYER: dict[str, Source]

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
