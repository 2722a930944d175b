"""The lidar-only BEVFusion: a sparse encoder whose axes are x, y, z, and TransFusion's head."""

from typing import Literal

from pydantic import ConfigDict, PositiveInt

from pointdet.errors import ConfigError
from pointdet.importers.emitters.heads import Hidden, decoder_layer, heat_queries, query_boxes
from pointdet.importers.mmdet3d.backbones import Relu, SparseEncoder
from pointdet.importers.mmdet3d.heads import CenterCoder, ClassLoss, head_branches
from pointdet.importers.mmdet3d.translation import Head, Module, Norm, Translation
from pointdet.importers.section import Convs, Section
from pointdet.weights.sparse_layout import detect_sparse_layout

BRANCH_CHANNELS = 64
_TRANSPOSED = "_zyx"  # ends the sparse weights' prefix
_PARTS = {
    "self_attention": "self_attn.attn",
    "cross_attention": "cross_attn.attn",
    "widen": "ffn.layers.0.0",
    "narrow": "ffn.layers.1",
    **{f"norm{index + 1}": f"norms.{index}" for index in range(3)},
}


class TransposedEncoder(SparseEncoder):
    """BEVFusion's sparse encoder, whose axes are x, y, z. Its kernels are transposed on import."""

    def emit(self, model: Translation, key: str) -> None:
        shaped = any(tensor.ndim == 5 for tensor in model.tensors.values())
        if not shaped or not (layout := detect_sparse_layout(model.tensors)):
            raise ConfigError("BEVFusion's kernels must be transposed. Give the .pth checkpoint.")
        # The axes of x and y in a dense kernel, and of x and z in a sparse one, by its rank.
        axes = {4: (2, 3), 5: (1, 3) if layout == "spconv2" else (0, 2)}
        # Under a new prefix, so that --weights refuses a checkpoint that is not transposed.
        model.tensors = {
            name.replace(key, key + _TRANSPOSED): t.swapaxes(*axes[t.ndim]) if t.ndim in axes else t
            for name, t in model.tensors.items()
        }
        paddings = [
            [one if isinstance(one, int) else one[::-1] for one in stage]
            for stage in self.encoder_paddings
        ]
        upright = {"sparse_shape": self.sparse_shape[::-1], "encoder_paddings": paddings}
        SparseEncoder.emit(self.model_copy(update=upright), model, key + _TRANSPOSED)


class Attention(Section):
    inert = "embed_dims dropout"
    num_heads: PositiveInt = 8


class FeedForward(Section):
    inert = "embed_dims ffn_drop"
    feedforward_channels: int = 1024
    num_fcs: Literal[2] = 2
    act_cfg: Relu = Relu(type="ReLU")


class LayerNorm(Section):
    type: Literal["LN"]


class DecoderLayer(Section):
    inert = "pos_encoding_cfg"
    type: Literal["TransformerDecoderLayer"]
    self_attn_cfg: Attention = Attention()
    cross_attn_cfg: Attention = Attention()
    ffn_cfg: FeedForward = FeedForward()
    norm_cfg: LayerNorm | None = None


class QueryCoder(CenterCoder):
    type: Literal["TransFusionBBoxCoder"]


class QueryTest(Section):
    model_config = ConfigDict(extra="ignore")  # The rest is for NMS, or repeats the coder.
    dataset: str
    nms_type: None


class TransFusionHead(Head):
    inert = f"""{Module.inert} auxiliary bn_momentum num_heads loss_bbox loss_heatmap train_cfg
        test_cfg"""
    test_options = QueryTest
    only_since_1_0 = True

    num_proposals: int = 128
    hidden_channel: int = 128
    num_classes: PositiveInt = 4
    num_decoder_layers: Literal[1]
    decoder_layer: DecoderLayer
    nms_kernel_size: Literal[3, 5, 7]
    common_heads: dict[str, tuple[int, Convs]]
    num_heatmap_convs: Convs = 2
    norm_cfg: Norm = Norm(type="BN1d")  # of the branches
    bias: Literal["auto"] = "auto"
    loss_cls: ClassLoss
    bbox_coder: QueryCoder

    @property
    def class_count(self) -> int:
        return self.num_classes

    def emit(self, model: Translation, key: str) -> None:
        coder, layer, width = self.bbox_coder, self.decoder_layer, self.hidden_channel
        coder.check(model, key)
        if (heads := layer.self_attn_cfg.num_heads) != layer.cross_attn_cfg.num_heads:
            raise ConfigError(f"{key}'s attentions differ in num_heads; supported: one for both.")
        branches = head_branches(model, key, self.common_heads, self.num_heatmap_convs, "center")
        peaks = self.num_proposals, self.nms_kernel_size, model.test_cfg.dataset
        heat_queries(model, key, Hidden(width, False, 1e-5), *peaks)
        inner = layer.ffn_cfg.feedforward_channels
        decoder_layer(model, f"{key}.decoder.0", width, heads, inner, **_PARTS)
        hidden = Hidden(BRANCH_CHANNELS, False, self.norm_cfg.eps, ("conv", "bn"))
        weights = f"{key}.prediction_heads.0"
        query_boxes(model, weights, branches, hidden, list(coder.post_center_range))
        model.settings["score_threshold"] = coder.score_threshold or 0
