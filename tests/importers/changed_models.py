"""Changed OpenPCDet configs, each beside the same model written separately in our YAML."""

from tests.importers import openpcdet_configs as parts

FEATURES = ["intensity", "elongation", "timestamp", "ring"]
HEADER = """
classes: [cone, forklift]
point_features: [x, y, z, intensity, elongation, time, ring]
include: [common, openpcdet]
sparse_layout: spconv2
"""


def data(voxel, points):
    bounds = [-3.2, -4.8, -2, 9.6, 4.8, 2]
    return parts.dataset("CustomDataset", bounds, voxel, points, 9000, FEATURES)


def voxels(size, points, more):
    return f"""
layers:
  - {{name: voxels, type: voxel_generator, point_cloud_range: [-3.2, -4.8, -2, 9.6, 4.8, 2],
     voxel_size: {size}, point_feature_num: 7, max_point_num_per_voxel: {points},
     max_voxel_num: 9000, {more}}}"""


SECOND = (
    parts.config(
        ["cone", "forklift"],
        data([0.1, 0.1, 0.1], 3),
        parts.sparse("VoxelResBackBone8x", USE_BIAS=False, last_pad=[1, 0, 0])
        | parts.bev([2, 0], [1, 2], [24, 40], [1, 2], [24, 16], USE_CONV_FOR_NO_STRIDE=True)
        | parts.anchor_head(
            [
                parts.anchor([[0.5, 0.4, 0.8], [1, 0.6, 1.2]], -1.5, 8, [0.3], True),
                parts.anchor([[2.5, 1.2, 2]], -2, 8, [0, 1, 2], True),
            ],
            parts.nms(0.2, 300, 40),
            score=0.2,
            DIR_OFFSET=0.3,
            DIR_LIMIT_OFFSET=0.5,
            NUM_DIR_BINS=4,
        ),
    ),
    HEADER
    + "score_threshold: 0.2"
    + voxels([0.1, 0.1, 0.1], 3, "extra_z_layers: 1")
    + """
  - {type: subm, weights: backbone_3d.conv_input, channels: 16}
  - {type: residual, weights: backbone_3d.conv1.$i, channels: 16, bias: false, repeat: 2}
  - {type: down, weights: backbone_3d.conv2.0, channels: 32}
  - {type: residual, weights: backbone_3d.conv2.$n, channels: 32, bias: false, repeat: {n: [1, 2]}}
  - {type: down, weights: backbone_3d.conv3.0, channels: 64}
  - {type: residual, weights: backbone_3d.conv3.$n, channels: 64, bias: false, repeat: {n: [1, 2]}}
  - {type: down, weights: backbone_3d.conv4.0, channels: 128, padding: [0, 1, 1]}
  - {type: residual, weights: backbone_3d.conv4.$n, channels: 128, bias: false, repeat: {n: [1, 2]}}
  - {type: down, weights: backbone_3d.conv_out, channels: 128, kernel: [3, 1, 1],
     stride: [2, 1, 1], padding: [1, 0, 0]}
  - {type: bev_scatter}
  - {name: a, type: conv_bn_relu, weights: backbone_2d.blocks.0.$c, norm: backbone_2d.blocks.0.$n,
     channels: 24, repeat: {c: [1, 4, 7], n: [2, 5, 8]}}
  - {type: conv_bn_relu, weights: backbone_2d.blocks.1.1, norm: backbone_2d.blocks.1.2,
     channels: 40, stride: 2}
  - {name: b, type: deblock, weights: backbone_2d.deblocks.1, channels: 16, stride: 2}
  - {name: c, type: conv_bn_relu, inputs: a, weights: backbone_2d.deblocks.0.0,
     norm: backbone_2d.deblocks.0.1, channels: 24, kernel: 1, padding: 0}
  - {name: neck, type: concat, inputs: [c, b]}
  - {name: $n, type: conv, inputs: neck, weights: dense_head.conv_$n, channels: $c, kernel: 1,
     bias: true, repeat: {n: [cls, box, dir_cls], c: [10, 35, 20]}}
  - type: anchor_decoder
    inputs: [cls, box, dir_cls]
    max_candidates: 300
    placement: centers
    direction_bins: 4
    direction_offset: 0.3
    direction_limit_offset: 0.5
    anchors:
      - {size: [0.5, 0.4, 0.8], z: -1.1, rotations: [0.3]}
      - {size: [1, 0.6, 1.2], z: -0.9, rotations: [0.3]}
      - {size: [2.5, 1.2, 2], z: -1, rotations: [0, 1, 2]}
  - {name: boxes, type: rotated_nms, threshold: 0.2, max_boxes: 40}
""",
)

CENTER_PILLARS = (
    parts.config(
        ["cone", "forklift"],
        data([0.2, 0.2, 4], 6),
        parts.pillars([16, 24], absolute=False, distance=True, norm=False)
        | parts.bev([0, 0], [2, 2], [16, 24], [0.5, 1], [8, 16])
        | parts.center_head(
            [["forklift", "absent"], ["cone"]],
            4,
            [-2, -4, -9, 9, 4, 9],
            parts.nms(0.3, 100, 25),
            most=60,
            extra={"iou": 1},
            convs=1,
            SHARED_CONV_CHANNEL=12,
            USE_BIAS_BEFORE_NORM=False,
            NUM_HM_CONV=3,
            BN_EPS=0.3,
        ),
    ),
    HEADER
    + """
blocks:
  task:
    parameters: {label: null}
    layers:
      - {type: conv_bn_relu, weights: $weights.hm.$i.0, norm: $weights.hm.$i.1, channels: 12,
         eps: 0.3, repeat: 2}
      - {name: $name.hm, type: conv, weights: $weights.hm.2, channels: 1, padding: 1, bias: true}
      - {name: $name.$b, type: conv, inputs: $input, weights: $weights.$b.0, channels: $c,
         padding: 1, bias: true, repeat: {b: [center, center_z, dim, rot, iou], c: [2, 1, 3, 2, 1]}}
      - {type: center_decoder, classes: [$label], max_candidates: 60,
         inputs: [$name.hm, $name.center, $name.center_z, $name.dim, $name.rot],
         center_range: [-2, -4, -9, 9, 4, 9]}
      - {type: rotated_nms, threshold: 0.3, max_boxes: 25}
"""
    + voxels([0.2, 0.2, 4], 6, "output: points")
    + """
  - {type: pillar_encoder, weights: vfe.pfn_layers, channels: [16, 24], absolute_xyz: false,
     distance: true, norm: false}
  - {type: bev_scatter}
  - {name: level$n, type: conv_bn_relu, weights: backbone_2d.blocks.$n.1, channels: $c, stride: 2,
     norm: backbone_2d.blocks.$n.2, repeat: {n: [0, 1], c: [16, 24]}}
  - {name: b, type: deblock, weights: backbone_2d.deblocks.1, channels: 16, stride: 1}
  - {name: a, type: conv_bn_relu, inputs: level0, weights: backbone_2d.deblocks.0.0,
     norm: backbone_2d.deblocks.0.1, channels: 8, kernel: 2, stride: 2, padding: 0}
  - {name: neck, type: concat, inputs: [a, b]}
  - {name: shared, type: conv_bn_relu, weights: dense_head.shared_conv.0,
     norm: dense_head.shared_conv.1, channels: 12, eps: 0.3}
  - {name: t$n, type: task, inputs: shared, weights: dense_head.heads_list.$n, label: $label,
     repeat: {n: [0, 1], label: [forklift, cone]}}
  - {name: boxes, type: merge_boxes, inputs: [t0, t1]}
""",
)
