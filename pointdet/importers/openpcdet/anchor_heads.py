"""OpenPCDet's AnchorHeadSingle, and what AnchorHeadMulti shares with it."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from pointdet.errors import ConfigError
from pointdet.importers.emitters.draft import Entry, literal, unless_default
from pointdet.importers.emitters.heads import anchor, anchor_decoder, anchor_maps
from pointdet.importers.openpcdet.translation import Module, Nms, Translation
from pointdet.importers.section import Numbers, Section


class Anchors(Section):
    inert = "class_name matched_threshold unmatched_threshold"
    anchor_sizes: Annotated[tuple[tuple[float, float, float], ...], Field(max_length=64)]
    anchor_rotations: Annotated[Numbers, Field(max_length=64)]
    anchor_bottom_heights: tuple[float]
    align_center: bool = False
    feature_map_stride: float

    @property
    def entries(self) -> list[Entry]:
        bottom = self.anchor_bottom_heights[0]
        return [anchor(size, bottom, self.anchor_rotations) for size in self.anchor_sizes]


class BoxCoder(Section):
    code_size: Literal[7, 9] = 7
    encode_angle_by_sincos: bool = False


class AnchorTargets(Section):
    refused = ""  # The others serve training alone.
    BOX_CODER: Literal["ResidualCoder"]
    BOX_CODER_CONFIG: BoxCoder = BoxCoder()


class AnchorOptions(Module):
    """The options and layers that the single and the multiple anchor head share."""

    inert = "LOSS_CONFIG"
    CLASS_AGNOSTIC: bool = False
    USE_DIRECTION_CLASSIFIER: bool | None = None  # OpenPCDet takes False, too, to mean yes
    DIR_OFFSET: float = 0.78539
    DIR_LIMIT_OFFSET: float = 0.0
    NUM_DIR_BINS: PositiveInt = 2
    ANCHOR_GENERATOR_CONFIG: Annotated[tuple[Anchors, ...], Field(min_length=1)]
    TARGET_ASSIGNER_CONFIG: AnchorTargets

    @property
    def bins(self) -> int:
        return 0 if self.USE_DIRECTION_CLASSIFIER is None else self.NUM_DIR_BINS

    @property
    def code_size(self) -> int:
        coder = self.TARGET_ASSIGNER_CONFIG.BOX_CODER_CONFIG
        return coder.code_size + (1 if coder.encode_angle_by_sincos else 0)

    def start(self, model: Translation) -> Nms:
        """Checks the options against the model so far, and sets its score threshold."""
        post, groups = model.post, self.ANCHOR_GENERATOR_CONFIG
        if post.NMS_CONFIG is None or post.SCORE_THRESH is None:
            raise ConfigError("MODEL.POST_PROCESSING needs SCORE_THRESH and NMS_CONFIG.")
        if self.CLASS_AGNOSTIC and len(model.classes) > 1:
            raise ConfigError("CLASS_AGNOSTIC is True, which is supported for one class only.")
        if len({group.align_center for group in groups}) > 1:
            raise ConfigError("align_center differs between anchors; supported: one value for all.")
        for group in groups:
            model.check_stride("feature_map_stride", group.feature_map_stride)
        model.settings["score_threshold"] = post.SCORE_THRESH
        return post.NMS_CONFIG

    def add_maps(
        self,
        model: Translation,
        source: str,
        weights: str,
        anchors: Sequence[Entry],
        classes: int,
        prefix: str = "",
    ) -> list[str]:
        return anchor_maps(
            model,
            source,
            [f"{weights}.conv_{key}" for key in ("cls", "box", "dir_cls")],
            anchors,
            classes=classes,
            code_size=self.code_size,
            direction_bins=self.bins,
            prefix=prefix,
        )

    def add_decoder(
        self,
        model: Translation,
        maps: Sequence[str],
        anchors: Sequence[Entry],
        nms: Nms,
        name: str = "decoded",
        classes: Sequence[str] = (),
    ) -> None:
        coder = self.TARGET_ASSIGNER_CONFIG.BOX_CODER_CONFIG
        options = unless_default(
            {"classes": [], "per_class": False, "sincos": False, "velocity": False},
            classes=list(map(literal, classes)),
            per_class=nms.MULTI_CLASSES_NMS,
            sincos=coder.encode_angle_by_sincos,
            velocity=coder.code_size == 9,
        )
        anchor_decoder(
            model,
            maps,
            anchors,
            name,
            **options,
            max_candidates=nms.NMS_PRE_MAXSIZE,
            placement="centers" if self.ANCHOR_GENERATOR_CONFIG[0].align_center else "ends",
            direction_bins=self.bins,
            direction_offset=self.DIR_OFFSET,
            direction_limit_offset=self.DIR_LIMIT_OFFSET,
        )


class AnchorHead(AnchorOptions):
    USE_MULTIHEAD: Literal[False] = False

    def emit(self, model: Translation) -> None:
        nms = self.start(model)
        anchors = [entry for group in self.ANCHOR_GENERATOR_CONFIG for entry in group.entries]
        maps = self.add_maps(model, model.last, "dense_head", anchors, len(model.classes))
        self.add_decoder(model, maps, anchors, nms)
        model.add({"name": "boxes"} | nms.entry(len(model.classes)))
