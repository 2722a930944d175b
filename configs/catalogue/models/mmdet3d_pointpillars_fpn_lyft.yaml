# The network of mmdetection3d's pointpillars_hv_fpn_sbn-all_8xb2-2x_lyft-3d.py.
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
  - {name: boxes, type: mm_pyramid_head, cls: 72, box: 56}
