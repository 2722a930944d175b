# CenterPoint, as in OpenPCDet's nuscenes_models/cbgs_voxel0075_res3d_centerpoint.yaml.
version: 1
classes: [car, truck, construction_vehicle, bus, trailer, barrier, motorcycle, bicycle, pedestrian, traffic_cone]
point_features: [x, y, z, intensity, time]
ground_z: -1.84
intensity_max: 255
sweeps: 10
max_points: 400000
score_threshold: 0.1
sparse_layout: spconv2
include: [common, openpcdet]

blocks:
  task:
    parameters: {classes: null, class_count: null}
    layers:
      - {name: $name.$branch, type: center_branch, inputs: $input, weights: $weights.$branch,
         channels: $channels,
         repeat: {branch: [hm, center, center_z, dim, rot, vel], channels: [$class_count, 2, 1, 3, 2, 2]}}
      - name: $name.decoded
        type: center_decoder
        inputs: [$name.hm, $name.center, $name.center_z, $name.dim, $name.rot, $name.vel]
        classes: $classes
        max_candidates: 500
        center_margin: [7.2, 7.2, 5, 7.2, 7.2, 7]
      - {name: $name.nms, type: rotated_nms, threshold: 0.2, max_boxes: 83}

layers:
  - name: voxels
    type: voxel_generator
    inputs: [point_data, point_size]
    point_cloud_range: [-54, -54, -5, 54, 54, 3]
    voxel_size: [0.075, 0.075, 0.2]
    point_feature_num: 5
    max_point_num_per_voxel: 10
    max_voxel_num: 160000
    extra_z_layers: 1

  - {type: subm, weights: backbone_3d.conv_input, channels: 16}
  - {type: residual, weights: backbone_3d.conv1.$n, channels: 16, repeat: {n: [0, 1]}}
  - {type: down, weights: backbone_3d.conv2.0, channels: 32}
  - {type: residual, weights: backbone_3d.conv2.$n, channels: 32, repeat: {n: [1, 2]}}
  - {type: down, weights: backbone_3d.conv3.0, channels: 64}
  - {type: residual, weights: backbone_3d.conv3.$n, channels: 64, repeat: {n: [1, 2]}}
  - {type: down, weights: backbone_3d.conv4.0, channels: 128, padding: [0, 1, 1]}
  - {type: residual, weights: backbone_3d.conv4.$n, channels: 128, repeat: {n: [1, 2]}}
  - {type: down, weights: backbone_3d.conv_out, channels: 128, kernel: [3, 1, 1], stride: [2, 1, 1], padding: 0}
  - {name: bev, type: bev_scatter}

  - {name: level0, type: level, weights: backbone_2d.blocks.0, channels: 128, stride: 1}
  - {name: level1, type: level, weights: backbone_2d.blocks.1, channels: 256, stride: 2}
  - {name: up0, type: deblock, inputs: level0, weights: backbone_2d.deblocks.0, channels: 256, stride: 1}
  - {name: up1, type: deblock, inputs: level1, weights: backbone_2d.deblocks.1, channels: 256, stride: 2}
  - {name: neck, type: concat, inputs: [up0, up1]}

  - {name: shared, type: conv_bn_relu, weights: dense_head.shared_conv.0, norm: dense_head.shared_conv.1,
     channels: 64, bias: true, eps: 0.00001}
  - name: task$n
    type: task
    inputs: shared
    weights: dense_head.heads_list.$n
    classes: $classes
    class_count: $count
    repeat:
      n: [0, 1, 2, 3, 4, 5]
      classes: [[car], [truck, construction_vehicle], [bus, trailer], [barrier], [motorcycle, bicycle],
                [pedestrian, traffic_cone]]
      count: [1, 2, 2, 1, 2, 2]
  - {name: boxes, type: merge_boxes, inputs: [task0, task1, task2, task3, task4, task5]}
