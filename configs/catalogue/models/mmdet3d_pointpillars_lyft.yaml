# The network of mmdetection3d's pointpillars_hv_secfpn_sbn-all_8xb2-2x_lyft-3d.py.
version: 1
classes: [car, truck, bus, emergency_vehicle, other_vehicle, motorcycle, bicycle, pedestrian, animal]
point_features: [x, y, z, time]
sweeps: 11
score_threshold: 0.05
include: [common, openpcdet, mmdet3d]

layers:
  - name: voxels
    type: voxel_generator
    inputs: [point_data, point_size]
    point_cloud_range: [-80, -80, -5, 80, 80, 3]
    crop: [-80, -80, -5, 80, 80, 3]
    voxel_size: [0.25, 0.25, 8]
    point_feature_num: 4
    max_point_num_per_voxel: 20
    max_voxel_num: 60000
    output: points
  - {name: pillars, type: pillar_encoder, weights: pts_voxel_encoder.vfe_layers, channels: [64]}
  - {name: bev, type: bev_scatter}
  - {type: mm_pillar_backbone, weights: pts_backbone}
  - {name: neck, type: mm_pillar_neck, weights: pts_neck}
  - {name: $map, type: conv, inputs: neck, weights: pts_bbox_head.$conv, channels: $channels, kernel: 1, bias: true,
     repeat: {map: [cls, box, dir], conv: [conv_cls, conv_reg, conv_dir_cls], channels: [162, 126, 36]}}
  - name: decoded
    type: anchor_decoder
    inputs: [cls, box, dir]
    max_candidates: 1000
    placement: centers
    direction_offset: -0.7854
    anchors:
      - {size: [4.75, 1.92, 1.71], z: -0.2165024}
      - {size: [10.24, 2.84, 3.44], z: 1.4166263}
      - {size: [12.7, 2.92, 3.42], z: 1.3580595}
      - {size: [6.52, 2.42, 2.34], z: 0.2828576}
      - {size: [8.17, 2.75, 3.2], z: 0.9723659}
      - {size: [2.35, 0.96, 1.59], z: -0.5270503}
      - {size: [1.76, 0.63, 1.44], z: -0.3509302}
      - {size: [0.8, 0.76, 1.76], z: -0.0322268}
      - {size: [0.73, 0.35, 0.5], z: -1.5512227}
  - {type: every_class, inputs: [decoded, cls], max_candidates: 9000}
  - {name: boxes, type: class_nms, threshold: 0.2, max_boxes: 500}
