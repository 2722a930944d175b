# The network of mmdetection3d's centerpoint_voxel0075_second_secfpn_head-circlenms_8xb4-cyclic-20e_nus-3d.py.
version: 1
classes: [car, truck, construction_vehicle, bus, trailer, barrier, motorcycle, bicycle, pedestrian, traffic_cone]
point_features: [x, y, z, intensity, time]
ground_z: -1.84
intensity_max: 255
sweeps: 10
max_points: 400000
score_threshold: 0.1
sparse_layout: spconv2  # unless the checkpoint's shapes show another
include: [common, openpcdet, mmdet3d]

layers:
  - name: voxels
    type: voxel_generator
    inputs: [point_data, point_size]
    point_cloud_range: [-54, -54, -5, 54, 54, 3]
    crop: [-54, -54, -5, 54, 54, 3]
    voxel_size: [0.075, 0.075, 0.2]
    point_feature_num: 5
    max_point_num_per_voxel: 10
    max_voxel_num: 120000
    extra_z_layers: 1
  - {name: neck, type: mm_centerpoint_voxels}
  - {name: boxes, type: mm_center_head, weights: pts_bbox_head}
