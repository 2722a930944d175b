# SECOND, as in OpenPCDet's kitti_models/second.yaml.
version: 1
classes: [Car, Pedestrian, Cyclist]
point_features: [x, y, z, intensity]
ground_z: -1.73
score_threshold: 0.1
weights: second_kitti.wts.gz
sparse_layout: spconv2
include: [common, openpcdet]

layers:
  - name: voxels
    type: voxel_generator
    inputs: [point_data, point_size]
    point_cloud_range: [0, -40, -3, 70.4, 40, 1]
    voxel_size: [0.05, 0.05, 0.1]
    point_feature_num: 4
    max_point_num_per_voxel: 5
    max_voxel_num: 40000
    extra_z_layers: 1

  - {type: subm, weights: backbone_3d.conv_input, channels: 16}
  - {type: subm, weights: backbone_3d.conv1.0, channels: 16}
  - {type: down, weights: backbone_3d.conv2.0, channels: 32}
  - {type: subm, weights: backbone_3d.conv2.$n, channels: 32, repeat: {n: [1, 2]}}
  - {type: down, weights: backbone_3d.conv3.0, channels: 64}
  - {type: subm, weights: backbone_3d.conv3.$n, channels: 64, repeat: {n: [1, 2]}}
  - {type: down, weights: backbone_3d.conv4.0, channels: 64, padding: [0, 1, 1]}
  - {type: subm, weights: backbone_3d.conv4.$n, channels: 64, repeat: {n: [1, 2]}}
  - {type: down, weights: backbone_3d.conv_out, channels: 128, kernel: [3, 1, 1], stride: [2, 1, 1], padding: 0}
  - {name: bev, type: bev_scatter}

  - {name: level0, type: level, weights: backbone_2d.blocks.0, channels: 128, stride: 1}
  - {name: level1, type: level, weights: backbone_2d.blocks.1, channels: 256, stride: 2}
  - {name: up0, type: deblock, inputs: level0, weights: backbone_2d.deblocks.0, channels: 256, stride: 1}
  - {name: up1, type: deblock, inputs: level1, weights: backbone_2d.deblocks.1, channels: 256, stride: 2}
  - {name: neck, type: concat, inputs: [up0, up1]}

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
