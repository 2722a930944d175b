# PointPillars, as in OpenPCDet's kitti_models/pointpillar.yaml.
version: 1
classes: [Car, Pedestrian, Cyclist]
point_features: [x, y, z, intensity]
ground_z: -1.73
score_threshold: 0.1
include: [common, openpcdet]

layers:
  - name: voxels
    type: voxel_generator
    inputs: [point_data, point_size]
    point_cloud_range: [0, -39.68, -3, 69.12, 39.68, 1]
    voxel_size: [0.16, 0.16, 4]
    point_feature_num: 4
    max_point_num_per_voxel: 32
    max_voxel_num: 40000
    output: points
  - {name: pillars, type: pillar_encoder, weights: vfe.pfn_layers, channels: [64]}
  - {name: bev, type: bev_scatter}

  - {name: level0, type: level, weights: backbone_2d.blocks.0, channels: 64, stride: 2,
     convs: [4, 7, 10], norms: [5, 8, 11]}
  - {name: level1, type: level, weights: backbone_2d.blocks.1, channels: 128, stride: 2}
  - {name: level2, type: level, weights: backbone_2d.blocks.2, channels: 256, stride: 2}
  - {name: up$n, type: deblock, inputs: level$n, weights: backbone_2d.deblocks.$n, channels: 128,
     stride: $stride, repeat: {n: [0, 1, 2], stride: [1, 2, 4]}}
  - {name: neck, type: concat, inputs: [up0, up1, up2]}

  - {name: cls, type: conv, inputs: neck, weights: dense_head.conv_cls, channels: 18, kernel: 1, bias: true}
  - {name: box, type: conv, inputs: neck, weights: dense_head.conv_box, channels: 42, kernel: 1, bias: true}
  - {name: dir, type: conv, inputs: neck, weights: dense_head.conv_dir_cls, channels: 12, kernel: 1, bias: true}
  - name: decoded
    type: anchor_decoder
    inputs: [cls, box, dir]
    max_candidates: 4096
    anchors:
      - {size: [3.9, 1.6, 1.56], z: -1.0}
      - {size: [0.8, 0.6, 1.73], z: 0.265}
      - {size: [1.76, 0.6, 1.73], z: 0.265}
  - {name: boxes, type: rotated_nms, threshold: 0.01, max_boxes: 500}
