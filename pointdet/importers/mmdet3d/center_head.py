"""mmdetection3d's CenterHead: a heat map and regressions for each task, then NMS."""

import math
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from pointdet.errors import ConfigError
from pointdet.importers.emitters.heads import Branch, Hidden, center_tasks, rotated_nms, shared_conv
from pointdet.importers.mmdet3d.translation import Head, Module, Norm, Translation
from pointdet.importers.section import Convs, Number, Range, Section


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


class Coder(CenterCoder):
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
    bbox_coder: Coder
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
            nms = rotated_nms(test.nms_thr, test.post_max_size)
            threshold = max(threshold, test.score_threshold)
        shared_conv(model, f"{key}.shared_conv", self.hidden(self.share_conv_channel))
        hidden = self.separate_head.hidden(self.separate_head.head_conv)
        decoder = {"max_candidates": coder.max_num, "center_range": list(coder.post_center_range)}
        decoder["sine_first"] = True
        center_tasks(model, f"{key}.task_heads", tasks, branches, hidden, decoder, nms, each=each)
        if not each and test.post_center_limit_range not in ((), coder.post_center_range):
            model.layer("boxes")["center_range"] = list(test.post_center_limit_range)
        model.settings["score_threshold"] = threshold
