"""mmdetection3d's `bbox_head`: Anchor3DHead on every level, or CenterHead, each with its NMS."""

import math
from itertools import cycle
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveInt

from pointdet.errors import ConfigError
from pointdet.graph.wiring import MAX_BOXES
from pointdet.importers.emitters import heads
from pointdet.importers.emitters.draft import Entry, unless_default
from pointdet.importers.emitters.heads import Branch, Hidden, center_tasks, shared_conv
from pointdet.importers.mmdet3d.translation import Head, Module, Norm, Translation
from pointdet.importers.section import Convs, Number, Range, Section, Size, Step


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
            heads.anchor([round(side * scale, 9) for side in size], bottom, list(self.rotations))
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
            maps = heads.anchor_maps(
                model, source, weights, anchors, **widths, direction_bins=bins, prefix=prefix
            )
            heads.anchor_decoder(model, maps, anchors, f"{prefix}decoded", **fields)
            offered += [model.last, maps[0]]
        if (lists := levels * self.num_classes) > 1:
            limit = min(lists * test.nms_pre, MAX_BOXES)
            every = {"name": "offered", "type": "every_class", "inputs": offered}
            model.add(every | {"max_candidates": limit})
        nms = heads.class_nms if lists > 1 else heads.rotated_nms
        model.add({"name": "boxes"} | nms(test.nms_thr, test.max_num))
        model.settings["score_threshold"] = test.score_thr


def head_branches(
    model: Translation, key: str, given: dict[str, tuple[int, int]], heat_convs: int, offset: str
) -> dict[str, Branch]:
    """Returns the branches in the decoder's order. `given` has each one's width and depth."""
    names = [offset, "height", "dim", "rot"] + (["vel"] if "vel" in given else [])
    if len(model.levels) != 1 or given.keys() != set(names):
        raise ConfigError(
            f"{key} has the branches {list(given)} on {len(model.levels)} levels; supported: "
            f"{offset}, height, dim, rot and perhaps vel, on one."
        )
    regressions = {name: Branch(given[name][1] - 1, given[name][0]) for name in names}
    return {"heatmap": Branch(heat_convs - 1)} | regressions


class CenterCoder(Section):
    """The options of a centre head's box coder, whose grid must match the voxels."""

    inert = "code_size"
    pc_range: tuple[Number, ...]
    voxel_size: tuple[Number, ...]
    out_size_factor: Number
    post_center_range: Range
    score_threshold: float | None = None

    def check(self, model: Translation, key: str) -> None:
        voxels = model.voxels
        voxels.check(f"{key}.bbox_coder.pc_range", self.pc_range[:2], voxels.point_cloud_range[:2])
        voxels.check(f"{key}.bbox_coder.voxel_size", self.voxel_size[:2], voxels.voxel_size[:2])
        model.check_stride(f"{key}.bbox_coder.out_size_factor", self.out_size_factor)


class CenterPointCoder(CenterCoder):
    type: Literal["CenterPointBBoxCoder"]
    max_num: int = 100


class Task(Section):
    inert = "num_class"
    class_names: Annotated[tuple[str, ...], Field(min_length=1)]  # Only their number counts.


class Conv(Section):
    type: Literal["Conv2d"]


class Convolutions(Section):
    conv_cfg: Conv | None = None
    norm_cfg: Norm = Norm(type="BN2d")
    bias: bool | Literal["auto"] = "auto"

    def hidden(self, channels: int) -> Hidden:
        return Hidden(channels, self.bias is True, self.norm_cfg.eps, ("conv", "bn"))


class SeparateHead(Convolutions):
    inert = "init_bias"
    type: Literal["SeparateHead"]
    head_conv: int = 64
    final_kernel: Literal[3]


class CenterTest(Section):
    inert = "max_per_img max_pool_nms out_size_factor voxel_size pc_range"
    nms_type: Literal["circle", "rotate"]
    post_max_size: int
    min_radius: tuple[NonNegativeFloat, ...] = ()  # squared, for each task
    # Only rotated NMS reads these.
    nms_thr: float | None = None
    pre_max_size: PositiveInt | None = None
    score_threshold: float = 0
    post_center_limit_range: tuple[Number, ...] = ()


class CenterHead(Head, Convolutions):
    inert = f"{Module.inert} loss_cls loss_bbox"
    test_options = CenterTest

    tasks: Annotated[tuple[Task, ...], Field(min_length=1, max_length=64)]
    bbox_coder: CenterPointCoder
    common_heads: dict[str, tuple[int, Convs]]
    separate_head: SeparateHead = SeparateHead(type="SeparateHead", final_kernel=3)
    share_conv_channel: int = 64
    num_heatmap_convs: Convs = 2
    norm_bbox: Literal[True] = True

    @property
    def class_count(self) -> int:
        return sum(len(task.class_names) for task in self.tasks)

    def emit(self, model: Translation, key: str) -> None:
        test: CenterTest = model.test_cfg
        coder = self.bbox_coder
        coder.check(model, key)
        branches = head_branches(model, key, self.common_heads, self.num_heatmap_convs, "reg")
        names = iter(model.classes)
        tasks = [[next(names) for _ in task.class_names] for task in self.tasks]
        threshold, each = coder.score_threshold or 0, []
        if test.nms_type == "circle":
            if len(test.min_radius) < len(tasks):
                raise ConfigError("test_cfg.min_radius must have a value for each task.")
            nms = {"type": "circle_nms", "radius": "$radius", "max_boxes": test.post_max_size}
            each = [{"radius": round(math.sqrt(area), 9)} for area in test.min_radius]
        elif test.nms_thr is None or (test.pre_max_size or math.inf) < coder.max_num:
            raise ConfigError(
                "test_cfg needs nms_thr, and a pre_max_size of at least bbox_coder.max_num."
            )
        else:
            nms = heads.rotated_nms(test.nms_thr, test.post_max_size)
            threshold = max(threshold, test.score_threshold)
        shared_conv(model, f"{key}.shared_conv", self.hidden(self.share_conv_channel))
        hidden = self.separate_head.hidden(self.separate_head.head_conv)
        decoder = {"max_candidates": coder.max_num, "center_range": list(coder.post_center_range)}
        decoder["sine_first"] = True
        center_tasks(model, f"{key}.task_heads", tasks, branches, hidden, decoder, nms, each=each)
        if not each and test.post_center_limit_range not in ((), coder.post_center_range):
            model.layer("boxes")["center_range"] = list(test.post_center_limit_range)
        model.settings["score_threshold"] = threshold
