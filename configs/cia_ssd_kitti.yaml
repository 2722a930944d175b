# CIA-SSD, as in Vegeta2020/CIA-SSD, with the weight names of the CIA-SSD-AI-TRT port's .wts file.
version: 1
classes: [Car]
point_features: [x, y, z, intensity]
ground_z: -1.73
score_threshold: 0.3  # on the class score, before the predicted IoU rectifies it
sparse_layout: spconv1
include: [common, det3d]

layers:
  - name: voxels
    type: voxel_generator
    inputs: [point_data, point_size]
    point_cloud_range: [0, -40, -3, 70.4, 40, 1]
    voxel_size: [0.05, 0.05, 0.1]
    point_feature_num: 4
    max_point_num_per_voxel: 5
    max_voxel_num: 20000
    extra_z_layers: 1
  - {type: middle_backbone, weights: backbone.middle_conv, eps: 0.001}
  - {name: bev, type: bev_scatter}
  - {name: neck, type: ssfa, weights: neck, eps: 0.001}

  - {name: $head, type: conv, inputs: neck, weights: bbox_head.tasks.0.conv_$head, channels: $channels,
     kernel: 1, bias: true, repeat: {head: [cls, box, dir, iou], channels: [2, 14, 4, 2]}}
  - name: decoded
    type: anchor_decoder
    inputs: [cls, box, dir, iou]
    max_candidates: 1000
    anchors: [{size: [3.9, 1.6, 1.56], z: -1.0}]
    placement: centers
    convention: second
    direction_rule: sign
  - name: boxes
    type: weighted_nms
    threshold: 0.3
    min_support: 2.6
    distances: [20, 40, 60]
    variances: [0.0009, 0.009, 0.1]
    center_margin: [0, 0, 2, 0, 0, 4]
