"""mmdetection3d's Anchor3DHead, which runs on every level and ends in NMS within each class."""

import math
from itertools import cycle
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, PositiveInt

from pointdet.errors import ConfigError
from pointdet.graph.wiring import MAX_BOXES
from pointdet.importers.emitters.draft import Entry, unless_default
from pointdet.importers.emitters.heads import (
    anchor,
    anchor_decoder,
    anchor_maps,
    class_nms,
    rotated_nms,
)
from pointdet.importers.mmdet3d.translation import Head, Module, Translation
from pointdet.importers.section import Range, Section, Size, Step


class Anchors(Section):
    inert = "reshape_out size_per_range"
    type: Literal["Anchor3DRangeGenerator", "AlignedAnchor3DRangeGenerator"]
    ranges: Annotated[tuple[Range, ...], Field(min_length=1)]  # z is of the anchors' bottom
    sizes: Annotated[tuple[Size, ...], Field(min_length=1, max_length=256)] = ((3.9, 1.6, 1.56),)
    scales: tuple[Step, ...] = (1,)  # of the sizes, on each level
    rotations: tuple[int | float, ...] = (0, 1.5707963)
    custom_values: tuple[Literal[0], ...] = ()
    align_corner: Literal[False] = False

    @property
    def aligned(self) -> bool:
        return self.type.startswith("Aligned")

    def on_level(self, scale: float) -> list[Entry]:
        if len(self.ranges) not in (1, len(self.sizes)):
            raise ConfigError("anchor_generator needs one range, or one for each size.")
        bottoms = [(r[2] + r[5]) / 2 if self.aligned else r[2] for r in self.ranges]
        return [
            anchor([round(side * scale, 9) for side in size], bottom, list(self.rotations))
            for size, bottom in zip(self.sizes, cycle(bottoms))
        ]

    def span(self) -> list[float]:
        """Returns the area that the anchors cover, as min x, min y, max x and max y in metres."""
        if len(spans := {(r[0], r[1], r[3], r[4]) for r in self.ranges}) > 1:
            raise ConfigError("anchor_generator.ranges differ in x or y; supported: one for all.")
        return list(spans.pop())


class Coder(Section):
    type: Literal["DeltaXYZWLHRBBoxCoder"]
    code_size: Literal[7, 9] = 7


class ClassLoss(Section):
    model_config = ConfigDict(extra="ignore")
    use_sigmoid: Literal[True]


class AnchorTest(Section):
    inert = "nms_across_levels min_bbox_size"  # which upstream does not read either
    use_rotate_nms: Literal[True]
    nms_thr: float
    score_thr: float = 0
    nms_pre: PositiveInt
    max_num: int


class Anchor3DHead(Head):
    inert = f"""{Module.inert} feat_channels assigner_per_size assign_per_class diff_rad_by_sin
        loss_bbox loss_dir pre_anchor_topk bbox_thr gamma alpha"""
    test_options = AnchorTest

    num_classes: PositiveInt
    use_direction_classifier: bool = True
    anchor_generator: Anchors
    dir_offset: float = -math.pi / 2
    dir_limit_offset: int | float = 0
    bbox_coder: Coder = Coder(type="DeltaXYZWLHRBBoxCoder")
    loss_cls: ClassLoss = ClassLoss(use_sigmoid=True)

    @property
    def class_count(self) -> int:
        return self.num_classes

    def emit(self, model: Translation, key: str) -> None:
        test: AnchorTest = model.test_cfg
        generator, bins = self.anchor_generator, 2 if self.use_direction_classifier else 0
        if len(generator.scales) != (levels := len(model.levels)):
            raise ConfigError(f"anchor_generator.scales must have one for each of {levels} levels.")
        bounds = model.voxels.point_cloud_range
        fields: dict[str, Any] = unless_default(
            {"anchor_range": [*bounds[:2], *bounds[3:5]], "velocity": False},
            max_candidates=test.nms_pre,
            placement="centers" if generator.aligned else "ends",
            anchor_range=generator.span(),
            velocity=self.bbox_coder.code_size == 9,
            direction_bins=bins,
            direction_offset=self.dir_offset,
            direction_limit_offset=self.dir_limit_offset,
        )
        weights = [f"{key}.conv_{name}" for name in ("cls", "reg", "dir_cls")]
        widths = {"classes": self.num_classes, "code_size": self.bbox_coder.code_size}
        offered = []
        for source, scale in zip(model.levels, generator.scales, strict=True):
            anchors, prefix = generator.on_level(scale), f"{source}." if levels > 1 else ""
            maps = anchor_maps(
                model, source, weights, anchors, **widths, direction_bins=bins, prefix=prefix
            )
            anchor_decoder(model, maps, anchors, f"{prefix}decoded", **fields)
            offered += [model.last, maps[0]]
        if (lists := levels * self.num_classes) > 1:
            limit = min(lists * test.nms_pre, MAX_BOXES)
            every = {"name": "offered", "type": "every_class", "inputs": offered}
            model.add(every | {"max_candidates": limit})
        nms = class_nms if lists > 1 else rotated_nms
        model.add({"name": "boxes"} | nms(test.nms_thr, test.max_num))
        model.settings["score_threshold"] = test.score_thr
