"""mmdetection3d's `middle_encoder`, `backbone` and `neck`, which lead from voxels to maps."""

from typing import Annotated, Any, Literal

from pydantic import Field

from pointdet.errors import ConfigError
from pointdet.importers.emitters import backbones as emit
from pointdet.importers.emitters.draft import unless_default
from pointdet.importers.mmdet3d.translation import USUAL_NORM, Module, Norm, Translation
from pointdet.importers.section import Depth, Factor, Section, Stride

Padding = int | tuple[int, int, int]
Widths = Annotated[tuple[int, ...], Field(min_length=1, max_length=16)]


def _expect_levels(key: str, *lists: Any) -> None:
    if len(set(map(len, lists))) > 1:
        raise ConfigError(f"{key}'s lists differ in length; expected one entry for each level.")


class PointPillarsScatter(Module):
    output_shape: tuple[int, int]

    def emit(self, model: Translation, key: str) -> None:
        cells = model.voxel_grid
        model.voxels.check(
            f"{key}.output_shape, with a depth", (1, *self.output_shape), cells[::-1]
        )
        emit.bev_scatter(model)


class SparseEncoder(Module):
    sparse_shape: tuple[int, int, int]  # z, y, x
    order: tuple[Literal["conv"], Literal["norm"], Literal["act"]] = ("conv", "norm", "act")
    norm_cfg: Norm = USUAL_NORM
    base_channels: int = 16
    output_channels: int = 128
    encoder_channels: Annotated[tuple[Widths, ...], Field(min_length=1, max_length=8)] = (
        (16,),
        (32, 32, 32),
        (64, 64, 64),
        (64, 64, 64),
    )
    encoder_paddings: tuple[tuple[Padding, ...], ...] = (
        (1,),
        (1, 1, 1),
        (1, 1, 1),
        ((0, 1, 1), 1, 1),
    )
    block_type: Literal["conv_module", "basicblock"] = "conv_module"
    return_middle_feats: Literal[False] = False

    def emit(self, model: Translation, key: str) -> None:
        (depth, *plane), cells = self.sparse_shape, model.voxel_grid
        model.voxels.check(f"{key}.sparse_shape's y and x", plane, cells[1::-1])
        emit.start_sparse(model, key, depth - cells[2])
        norm = unless_default({"eps": USUAL_NORM.eps}, eps=self.norm_cfg.eps)
        emit.submanifold(model, f"{key}.conv_input", self.base_channels, **norm)
        residual = self.block_type == "basicblock"
        for stage, widths in enumerate(self.encoder_channels):
            if residual:  # Each stage but the last ends with its downsampling.
                down = len(widths) - 1 if stage < len(self.encoder_channels) - 1 else None
            else:  # Each stage but the first starts with it.
                down = 0 if stage else None
            for index, width in enumerate(widths):
                weights = f"{key}.encoder_layers.encoder_layer{stage + 1}.{index}"
                if index == down:
                    padding = unless_default({"padding": 1}, padding=self._padding(stage, index))
                    emit.downsample(model, weights, width, **padding, **norm)
                elif residual:
                    emit.residual(model, weights, width, bias=False, **norm)
                else:
                    emit.submanifold(model, weights, width, **norm)
        window = {"kernel": [3, 1, 1], "stride": [2, 1, 1], "padding": 0}
        emit.downsample(model, f"{key}.conv_out", self.output_channels, **window, **norm)
        emit.bev_scatter(model)

    def _padding(self, stage: int, index: int) -> Padding:
        try:
            return self.encoder_paddings[stage][index]
        except IndexError:
            raise ConfigError("encoder_paddings is shorter than encoder_channels.") from None


class Unbiased(Section):
    type: Literal["Conv2d", "deconv"] = "Conv2d"
    bias: Literal[False]


class Second(Module):
    out_channels: Widths = (128, 128, 256)
    layer_nums: tuple[Depth, ...] = (3, 5, 5)
    layer_strides: tuple[Stride, ...] = (2, 2, 2)
    norm_cfg: Norm = USUAL_NORM
    conv_cfg: Unbiased = Unbiased(bias=False)

    def emit(self, model: Translation, key: str) -> None:
        lists = self.out_channels, self.layer_strides, self.layer_nums
        _expect_levels(key, *lists)
        model.levels = emit.levels(model, f"{key}.blocks", *lists, first=0, eps=self.norm_cfg.eps)


class SecondFpn(Module):
    out_channels: Widths = (256, 256, 256)
    upsample_strides: tuple[Factor, ...] = (1, 2, 4)
    norm_cfg: Norm = USUAL_NORM
    upsample_cfg: Unbiased = Unbiased(bias=False)
    conv_cfg: Unbiased = Unbiased(bias=False)
    use_conv_for_no_stride: bool = False

    def emit(self, model: Translation, key: str) -> None:
        lists = self.out_channels, self.upsample_strides
        _expect_levels(key, model.levels, *lists)
        emit.neck(
            model,
            model.levels,
            f"{key}.deblocks",
            *lists,
            conv_for_no_stride=self.use_conv_for_no_stride,
            eps=self.norm_cfg.eps,
        )
        model.levels = {model.name_last("neck"): model.stride}


class Relu(Section):
    inert = "inplace"
    type: Literal["ReLU"]


class Nearest(Section):
    mode: Literal["nearest"]


class Fpn(Module):
    """A feature pyramid: each level gets the coarser ones, upsampled, added to it."""

    inert = f"{Module.inert} relu_before_extra_convs add_extra_convs"
    out_channels: int
    num_outs: int
    start_level: Depth = 0
    end_level: Literal[-1] = -1
    no_norm_on_lateral: bool = False
    conv_cfg: None = None
    norm_cfg: Norm | None = None
    act_cfg: Relu | None = None
    upsample_cfg: Nearest | None = None

    def emit(self, model: Translation, key: str) -> None:
        sources = list(model.levels.items())[self.start_level :]
        if not sources or self.num_outs != len(sources):
            raise ConfigError(f"{key}.num_outs is {self.num_outs}; supported: {len(sources)}.")
        sums: dict[int, str] = {}
        for index, (source, stride) in reversed(list(enumerate(sources))):
            norm = None if self.no_norm_on_lateral else self.norm_cfg
            self._conv(model, f"lateral{index}", source, f"{key}.lateral_convs.{index}", 1, norm)
            if sums:
                scale = int(sources[index + 1][1] / stride)
                up = {"name": f"up{index}", "type": "upsample", "inputs": sums[index + 1]}
                both = {"name": f"sum{index}", "type": "add", "inputs": [model.last, up["name"]]}
                model.add(up | {"scale": scale}, both)
            sums[index] = model.last
        model.levels = {f"neck{index}": stride for index, (_, stride) in enumerate(sources)}
        for index, name in enumerate(model.levels):
            self._conv(model, name, sums[index], f"{key}.fpn_convs.{index}", 3, self.norm_cfg)
        model.stride = sources[0][1]

    def _conv(
        self, model: Translation, name: str, source: str, key: str, kernel: int, norm: Norm | None
    ) -> None:
        conv = {"type": "conv", "inputs": source, "weights": f"{key}.conv"}
        window = {"kernel": kernel, "padding": kernel // 2}
        model.add(conv | {"channels": self.out_channels, **window, "bias": norm is None})
        if norm:
            model.add({"type": "batch_norm", "weights": f"{key}.bn", "eps": norm.eps})
        if self.act_cfg:
            model.add({"type": "relu"})
        model.name_last(name)
