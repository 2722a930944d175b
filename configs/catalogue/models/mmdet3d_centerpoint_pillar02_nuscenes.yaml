# The network of mmdetection3d's centerpoint_pillar02_second_secfpn_head-circlenms_8xb4-cyclic-20e_nus-3d.py.
version: 1
classes: [car, truck, construction_vehicle, bus, trailer, barrier, motorcycle, bicycle, pedestrian, traffic_cone]
point_features: [x, y, z, intensity, time]
ground_z: -1.84
intensity_max: 255
sweeps: 10
max_points: 400000
score_threshold: 0.1
include: [common, openpcdet, mmdet3d]

layers:
  - name: voxels
    type: voxel_generator
    inputs: [point_data, point_size]
    point_cloud_range: [-51.2, -51.2, -5, 51.2, 51.2, 3]
    voxel_size: [0.2, 0.2, 8]
    point_feature_num: 5
    max_point_num_per_voxel: 20
    max_voxel_num: 40000
    output: points
  - {name: pillars, type: pillar_encoder, weights: pts_voxel_encoder.pfn_layers, channels: [64]}
  - {name: bev, type: bev_scatter}
  - {type: mm_pillar_backbone, weights: pts_backbone}
  - {name: up0, type: mm_reduce, inputs: level0, weights: pts_neck.deblocks.0, channels: 128, stride: 2}
  - {name: up1, type: mm_reduce, inputs: level1, weights: pts_neck.deblocks.1, channels: 128, stride: 1}
  - {name: up2, type: deblock, inputs: level2, weights: pts_neck.deblocks.2, channels: 128, stride: 2}
  - {name: neck, type: concat, inputs: [up0, up1, up2]}
  - {name: boxes, type: mm_center_head, weights: pts_bbox_head}
