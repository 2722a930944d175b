# The lite SECOND of second.pytorch: no submanifold layers, and one BEV level.
version: 1
classes: [Car, Van, Pedestrian, Cyclist]
point_features: [x, y, z, intensity]
ground_z: -1.73
score_threshold: 0.3
sparse_layout: spconv1
include: [common, openpcdet]

layers:
  - name: voxels
    type: voxel_generator
    inputs: [point_data, point_size]
    point_cloud_range: [0, -32, -3, 52.8, 32, 1]
    voxel_size: [0.05, 0.05, 0.1]
    point_feature_num: 4
    max_point_num_per_voxel: 5
    max_voxel_num: 40000
    extra_z_layers: 1
  - {name: features, type: radial_features}

  - type: sparse_bn_relu
    weights: middle_feature_extractor.middle_conv.$conv
    norm: middle_feature_extractor.middle_conv.$norm
    channels: $channels
    kernel: $kernel
    stride: $stride
    padding: $padding
    repeat:
      conv: [0, 3, 6, 9]
      norm: [1, 4, 7, 10]
      channels: [16, 32, 64, 64]
      kernel: [3, 3, 3, [3, 1, 1]]
      stride: [2, 2, 2, [2, 1, 1]]
      padding: [1, 1, [0, 1, 1], 0]
  - {name: bev, type: bev_scatter}

  - {type: level, weights: rpn.blocks.0, channels: 128, stride: 1}
  - {name: neck, type: deblock, weights: rpn.deblocks.0, channels: 128, stride: 1}

  - {name: cls, type: conv, inputs: neck, weights: rpn.conv_cls, channels: 32, kernel: 1, bias: true}
  - {name: box, type: conv, inputs: neck, weights: rpn.conv_box, channels: 56, kernel: 1, bias: true}
  - {name: dir, type: conv, inputs: neck, weights: rpn.conv_dir_cls, channels: 16, kernel: 1, bias: true}
  - name: decoded
    type: anchor_decoder
    inputs: [cls, box, dir]
    max_candidates: 4096
    convention: second
    direction_offset: 0
    anchors:
      - {size: [3.9, 1.6, 1.56], z: -1.0}
      - {size: [5.02808195, 1.87103749, 2.20964255], z: -1.41}
      - {size: [0.8, 0.6, 1.73], z: -0.6}
      - {size: [1.76, 0.6, 1.73], z: -0.6}
  - {name: boxes, type: rotated_nms, threshold: 0.01, max_boxes: 500}
