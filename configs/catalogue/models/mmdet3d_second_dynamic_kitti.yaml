# The network of mmdetection3d's second_dv_secfpn_8xb2-cosine-80e_kitti-3d-3class.py.
version: 1
classes: [Pedestrian, Cyclist, Car]
point_features: [x, y, z, intensity]
ground_z: -1.73
score_threshold: 0.1
sparse_layout: spconv2  # unless the checkpoint's shapes show another
include: [common, openpcdet, mmdet3d]

layers:
  - name: voxels
    type: dynamic_voxels
    inputs: [point_data, point_size]
    point_cloud_range: [0, -40, -3, 70.4, 40, 1]
    crop: [0, -40, -3, 70.4, 40, 1]
    voxel_size: [0.05, 0.05, 0.1]
    point_feature_num: 4
    max_voxel_num: 60000
    extra_z_layers: 1
  - {name: neck, type: mm_second}
  - {name: boxes, type: mm_kitti_three_classes, placement: ends}
