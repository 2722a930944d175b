"""DSVT's modules: its BACKBONE_3D, and the MAP_TO_BEV and BACKBONE_2D that follow it."""

import math
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from pointdet.errors import ConfigError
from pointdet.importers.emitters.backbones import Levels, bev_scatter
from pointdet.importers.emitters.draft import unless_default
from pointdet.importers.openpcdet.backbones import BevBackbone
from pointdet.importers.openpcdet.translation import Module, Translation
from pointdet.importers.section import Depth, Section

# OpenPCDet writes these as x, y, z, and our layers take z, y, x.
Cells = tuple[PositiveInt, PositiveInt, PositiveInt]
Shift = tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]
SetInfo = Annotated[tuple[tuple[PositiveInt, Depth], ...], Field(min_length=1, max_length=16)]


class InputLayer(Section):
    sparse_shape: Cells
    downsample_stride: tuple[Cells, ...]
    d_model: tuple[int, ...]
    set_info: SetInfo  # for each stage, the rows in a set and the number of blocks
    window_shape: tuple[Cells, ...]
    hybrid_factor: Cells
    shifts_list: tuple[tuple[Shift, Shift], ...]
    normalize_pos: Literal[False]

    def windows(self, stage: int, height: int) -> tuple[list[list[int]], list[list[int]]]:
        """Returns a stage's two windows and shifts. One as high as the grid has no z shift."""
        plain = self.window_shape[stage][::-1]
        hybrid = [size * times for size, times in zip(plain, self.hybrid_factor[::-1], strict=True)]
        windows = [list(plain), hybrid]
        pairs = zip(windows, self.shifts_list[stage], strict=True)
        return windows, [[0 if size[0] == height else z, y, x] for size, (x, y, z) in pairs]


class Dsvt(Module):
    inert = "dropout output_shape conv_out_channel USE_CHECKPOINT"
    INPUT_LAYER: InputLayer
    block_name: tuple[Literal["DSVTBlock"], ...]
    set_info: SetInfo
    d_model: tuple[int, ...]
    nhead: tuple[int, ...]
    dim_feedforward: tuple[int, ...]
    activation: Literal["relu", "gelu"]
    reduction_type: Literal["attention"] = "attention"

    def emit(self, model: Translation) -> None:
        given, blocks = self.INPUT_LAYER, 0
        self._check(model)
        height = given.sparse_shape[2]
        model.include.append("dsvt")
        for stage, (set_size, count) in enumerate(given.set_info):
            windows, shifts = given.windows(stage, height)
            for block in range(count):
                own = blocks % 2  # The windows alternate across the stages too.
                model.add(
                    {"name": f"block{blocks}", "type": "dsvt_block", "weights": "backbone_3d"}
                    | {"stage": stage, "block": block, "window": windows[own], "shift": shifts[own]}
                    | {"windows": windows, "shifts": shifts, "set_size": set_size}
                    | {"channels": self.d_model[stage], "heads": self.nhead[stage]}
                    | {"hidden": self.dim_feedforward[stage]}
                    | unless_default({"activation": "gelu"}, activation=self.activation)
                )
                blocks += 1
            if stage < len(given.downsample_stride):
                x, y, z = given.downsample_stride[stage]
                entry = {"name": f"pooled{stage}", "type": "attention_pool", "stride": [z, y, x]}
                model.add(entry | {"weights": f"backbone_3d.stage_{stage}_reduction"})
                model.stride, height = model.stride * x, math.ceil(height / z)

    def _check(self, model: Translation) -> None:
        given = self.INPUT_LAYER
        lists = self.block_name, self.d_model, self.nhead, self.dim_feedforward, given.set_info
        lengths = {*map(len, lists), len(given.window_shape), len(given.shifts_list)}
        if lengths != {len(given.downsample_stride) + 1}:
            raise ConfigError(
                "BACKBONE_3D's lists differ in length; expected one entry for each stage, and one "
                "downsample_stride between each two."
            )
        if (self.set_info, self.d_model) != (given.set_info, given.d_model):
            raise ConfigError("BACKBONE_3D and its INPUT_LAYER differ in set_info or d_model.")
        if given.sparse_shape != model.voxel_grid:
            raise ConfigError(
                f"sparse_shape is {list(given.sparse_shape)}, but the range and voxel size give "
                f"{list(model.voxel_grid)}. They must be equal."
            )


class Scatter3d(Module):
    inert = "NUM_BEV_FEATURES"  # it follows from the grid, and the weights must fit that
    INPUT_SHAPE: Cells

    def emit(self, model: Translation) -> None:
        size = [float(cells / model.stride) for cells in model.voxel_grid[:2]]
        if list(self.INPUT_SHAPE[:2]) != size:
            raise ConfigError(
                f"INPUT_SHAPE is {list(self.INPUT_SHAPE)}, but the features lie on "
                f"{size[0]:g} x {size[1]:g} cells. They must be equal."
            )
        bev_scatter(model)
        model.features["spatial_features"] = model.last


class ResidualBevBackbone(BevBackbone):
    USE_CONV_FOR_NO_STRIDE: Literal[False] = False

    def add_levels(self, model: Translation, weights: str) -> Levels:
        model.include.append("dsvt")
        shapes = zip(self.NUM_FILTERS, self.LAYER_STRIDES, self.LAYER_NUMS, strict=True)
        made = {}
        for index, (channels, stride, depth) in enumerate(shapes):
            model.add(
                {"name": f"level{index}", "type": "residual_level", "weights": f"{weights}.{index}"}
                | {"channels": channels, "stride": stride, "blocks": list(range(1, depth + 1))}
            )
            made[model.last] = model.stride = model.stride * stride
        return made
