# The network of mmdetection3d's second_hv_secfpn_8xb6-80e_kitti-3d-car.py.
version: 1
classes: [Car]
point_features: [x, y, z, intensity]
ground_z: -1.73
score_threshold: 0.1
sparse_layout: spconv2  # unless the checkpoint's shapes show another
include: [common, openpcdet, mmdet3d]

layers:
  - name: voxels
    type: voxel_generator
    inputs: [point_data, point_size]
    point_cloud_range: [0, -40, -3, 70.4, 40, 1]
    crop: [0, -40, -3, 70.4, 40, 1]
    voxel_size: [0.05, 0.05, 0.1]
    point_feature_num: 4
    max_point_num_per_voxel: 5
    max_voxel_num: 40000
    extra_z_layers: 1
  - {name: neck, type: mm_second}
  - {name: boxes, type: mm_kitti_cars, placement: ends}
