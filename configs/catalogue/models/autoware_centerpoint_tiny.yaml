# The settings with which Autoware's lidar_centerpoint node runs its tiny model.
/**:
  ros__parameters:
    class_names: [CAR, TRUCK, BUS, BICYCLE, PEDESTRIAN]
    point_cloud_range: [-76.8, -76.8, -4, 76.8, 76.8, 6]
    voxel_size: [0.32, 0.32, 10]
    max_voxel_size: 40000
    encoder_in_feature_size: 9
    downsample_factor: 2
    num_past_frames: 1
    score_threshold: 0.35  # for every class, at every distance
    yaw_norm_thresholds: [0.3, 0.3, 0.3, 0.3, 0]
    circle_nms_dist_threshold: 0.5
    iou_nms_search_distance_2d: 10
    iou_nms_threshold: 0.1
