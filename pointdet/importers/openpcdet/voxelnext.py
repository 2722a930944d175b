"""VoxelNeXt, which is sparse from end to end: its two BACKBONE_3D and its DENSE_HEAD."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from pointdet.errors import ConfigError
from pointdet.importers.emitters.backbones import downsample, residual, start_sparse, submanifold
from pointdet.importers.emitters.draft import unless_default
from pointdet.importers.emitters.heads import Hidden
from pointdet.importers.openpcdet.center_heads import HeatMapHead
from pointdet.importers.openpcdet.pillarnet import start_pillars
from pointdet.importers.openpcdet.points import NoFlipping
from pointdet.importers.openpcdet.translation import Module, Translation

EPS = 1e-5  # PyTorch's default, which the shared convolution and the heads keep
Four = Annotated[tuple[PositiveInt, ...], Field(min_length=4, max_length=4)]


class NextBackbone(Module):
    SPCONV_KERNEL_SIZES: Four = (3, 3, 3, 3)  # of the strided convolutions; the last serves two

    def add_stages(
        self,
        model: Translation,
        channels: Sequence[int],
        depths: Sequence[int],
        out: int,
        flat: bool,
    ) -> None:
        """Adds six stages of residual blocks, and sums the last three at the fourth's stride."""

        def kernel(size: int) -> dict[str, Any]:
            return unless_default({"kernel": 3}, kernel=[size, size] if flat else size)

        residual(model, "backbone_3d.conv1", channels[0], range(depths[0]), **kernel(3))
        sizes = (*self.SPCONV_KERNEL_SIZES, self.SPCONV_KERNEL_SIZES[-1])
        stages = zip(range(2, 7), sizes, channels[1:], depths[1:], strict=True)
        for stage, size, width, depth in stages:
            weights = f"backbone_3d.conv{stage}"
            padding = {} if size == 3 else {"padding": size // 2}
            downsample(model, f"{weights}.0", width, **kernel(size), **padding)
            residual(model, weights, width, range(1, depth + 1), name=f"stage{stage}", **kernel(3))
        model.add({"name": "flat", "type": "merge_sites", "inputs": ["stage4", "stage5", "stage6"]})
        model.stride /= 4
        downsample(model, "backbone_3d.conv_out", out, kernel=[3, 3], stride=1)
        submanifold(model, "backbone_3d.shared_conv", out, kernel=[3, 3], bias=True, eps=EPS)
        model.name_last("shared")


class NextBackbone3d(NextBackbone):
    CHANNELS: Annotated[tuple[int, ...], Field(min_length=5, max_length=5)] = (16, 32, 64, 128, 128)
    OUT_CHANNEL: int = 128

    def emit(self, model: Translation) -> None:
        start_sparse(model, "backbone_3d")
        submanifold(model, "backbone_3d.conv_input", self.CHANNELS[0])
        channels = (*self.CHANNELS, self.CHANNELS[-1])
        self.add_stages(model, channels, [2] * 6, self.OUT_CHANNEL, flat=False)


class NextBackbone2d(NextBackbone):
    def emit(self, model: Translation) -> None:
        start_pillars(model, self.NAME)
        self.add_stages(model, (32, 64, 128, 256, 256, 256), (3, 4, 6, 3, 3, 3), 256, flat=True)


class NextHead(HeatMapHead):
    inert = f"{HeatMapHead.inert} INPUT_FEATURES GAUSSIAN_RATIO GAUSSIAN_TYPE"
    SHARED_CONV_CHANNEL: int = 128
    KERNEL_SIZE_HEAD: PositiveInt = 3
    IOU_BRANCH: bool = False
    RECTIFIER: tuple[float, ...] = ()
    DOUBLE_FLIP: NoFlipping = False

    def emit(self, model: Translation) -> None:
        if not isinstance(model.modules.get("BACKBONE_3D"), NextBackbone):
            raise ConfigError(f"{self.NAME} needs one of VoxelNeXt's backbones.")
        hidden = Hidden(
            self.SHARED_CONV_CHANNEL,
            self.USE_BIAS_BEFORE_NORM,
            EPS,
            sparse_kernel=self.KERNEL_SIZE_HEAD,
        )
        nms = self.POST_PROCESSING.NMS_CONFIG
        if not self.IOU_BRANCH:
            self.add_tasks(model, hidden, nms.entry(), final_kernel=1)
            return
        rectifier = "RECTIFIER", self.RECTIFIER
        self.add_tasks(model, hidden, None, rectifier, final_kernel=1, name="candidates")
        model.add({"name": "boxes"} | nms.by_class(len(model.classes)))
