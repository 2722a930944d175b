# The network of mmdetection3d's pointpillars_hv_secfpn_sbn-all_8xb4-2x_nus-3d.py.
version: 1
classes: [car, truck, trailer, bus, construction_vehicle, bicycle, motorcycle, pedestrian, traffic_cone, barrier]
point_features: [x, y, z, time]
ground_z: -1.84
intensity_max: 255
sweeps: 11
max_points: 400000
score_threshold: 0.05
include: [common, openpcdet, mmdet3d]

layers:
  - name: voxels
    type: voxel_generator
    inputs: [point_data, point_size]
    point_cloud_range: [-50, -50, -5, 50, 50, 3]
    crop: [-50, -50, -5, 50, 50, 3]
    voxel_size: [0.25, 0.25, 8]
    point_feature_num: 4
    max_point_num_per_voxel: 64
    max_voxel_num: 40000
    output: points
  - {name: pillars, type: pillar_encoder, weights: pts_voxel_encoder.vfe_layers, channels: [128, 64]}
  - {name: bev, type: bev_scatter}
  - {type: mm_pillar_backbone, weights: pts_backbone}
  - {name: neck, type: mm_pillar_neck, weights: pts_neck}
  - {name: $map, type: conv, inputs: neck, weights: pts_bbox_head.$conv, channels: $channels, kernel: 1, bias: true,
     repeat: {map: [cls, box, dir], conv: [conv_cls, conv_reg, conv_dir_cls], channels: [140, 126, 28]}}
  - name: decoded
    type: anchor_decoder
    inputs: [cls, box, dir]
    max_candidates: 1000
    placement: centers
    direction_offset: -0.7854
    anchor_range: [-49.6, -49.6, 49.6, 49.6]
    velocity: true
    anchors:
      - {size: [4.60718145, 1.95017717, 1.72270761], z: -0.938974145}
      - {size: [6.73778078, 2.4560939, 2.73004906], z: -0.37937912}
      - {size: [12.01320693, 2.87427237, 3.81509561], z: 0.222282765}
      - {size: [1.68452161, 0.60058911, 1.27192197], z: -1.037430125}
      - {size: [0.7256437, 0.66344886, 1.75748069], z: -0.739110375}
      - {size: [0.40359262, 0.39694519, 1.06232151], z: -1.278689105}
      - {size: [0.48578221, 2.49008838, 0.98297065], z: -1.272479675}
  - {type: every_class, inputs: [decoded, cls], max_candidates: 10000}
  - {name: boxes, type: class_nms, threshold: 0.2, max_boxes: 500}
