# The network of mmdetection3d's pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py.
version: 1
classes: [Pedestrian, Cyclist, Car]
point_features: [x, y, z, intensity]
ground_z: -1.73
score_threshold: 0.1
include: [common, openpcdet, mmdet3d]

layers:
  - name: voxels
    type: voxel_generator
    inputs: [point_data, point_size]
    point_cloud_range: [0, -39.68, -3, 69.12, 39.68, 1]
    crop: [0, -39.68, -3, 69.12, 39.68, 1]
    voxel_size: [0.16, 0.16, 4]
    point_feature_num: 4
    max_point_num_per_voxel: 32
    max_voxel_num: 40000
    output: points
  - {name: pillars, type: pillar_encoder, weights: voxel_encoder.pfn_layers, channels: [64],
     features: [from_center, extras, from_mean, from_center]}
  - {name: bev, type: bev_scatter}
  - {type: mm_pillar_backbone, weights: backbone}
  - {name: neck, type: mm_pillar_neck, weights: neck}
  - {name: boxes, type: mm_kitti_three_classes, placement: centers}
