# The network of mmdetection3d's pointpillars_hv_fpn_sbn-all_8xb4-2x_nus-3d.py.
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
  - {name: boxes, type: mm_pyramid_head, cls: 80, box: 72, velocity: true}
