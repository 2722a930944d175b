# The weights that `pointdet models` describes. Keys are the fields of pointdet.catalogue.Entry.
#
# A published model has a file of its name in models/. That is either a model file, whose weights
# are the one download, or a parameter file with which `pointdet import` takes the downloads.

centerpoint_street:
  licence: CC BY-NC-SA, so non-commercial
  accuracy: moderate 3D AP of 74.0 for cars, on 92 KITTI frames
  tested: true

second_kitti:
  licence: CC BY-NC-SA 3.0, so non-commercial
  accuracy: moderate 3D AP of 78.2 for cars, on 92 KITTI frames
  tested: true

# The revision and the hashes are those of Autoware's installer (ansible/roles/artifacts). Its node
# reads a size as width, length and height, and a yaw as -atan2(rot) - pi/2.
autoware_centerpoint: &autoware
  classes: [CAR, TRUCK, BUS, BICYCLE, PEDESTRIAN]
  point_cloud_range: [-76.8, -76.8, -4, 76.8, 76.8, 6]
  sweeps: 2
  box_convention: autoware
  licence: Apache-2.0, but trained partly on nuScenes, whose terms are non-commercial
  downloads:
    - url: https://huggingface.co/AutowareFoundation/lidar_centerpoint/resolve/v4.1/base/pts_voxel_encoder.onnx
      sha256: dc1a876580d86ee7a341d543f8ade2ede7f43bd032dc5b44155b1f0175405764
    - url: https://huggingface.co/AutowareFoundation/lidar_centerpoint/resolve/v4.1/base/pts_backbone_neck_head.onnx
      sha256: 3fe7e128955646740c41a25be0c8f141d5a94594fe79d7405fe2a859e391542e

autoware_centerpoint_tiny:
  <<: *autoware
  licence: Apache-2.0, but trained partly on Argoverse 2, whose terms are non-commercial
  downloads:
    - url: https://huggingface.co/AutowareFoundation/lidar_centerpoint/resolve/v4.1/tiny/pts_voxel_encoder.onnx
      sha256: 2c53465715c1fd2e9dc5727ef3fca74f4cdf0538f74286b0946e219d0ca5693b
    - url: https://huggingface.co/AutowareFoundation/lidar_centerpoint/resolve/v4.1/tiny/pts_backbone_neck_head.onnx
      sha256: 9bb0b634f3664bd098ce7d6a3d8a9fb7cc8d9b8252b27f302c71e43316bab551

# Addresses and accuracy are from mmdetection3d 1.4.0's metafile.yml files. It publishes only the
# first eight digits of each hash. All these weights were trained after it changed its box
# convention in July 2021, and its changelog or READMEs say so. Those in v0.1.0_models were not.
mmdet3d_pointpillars_kitti:
  box_convention: mmdet3d
  licence: &kitti Apache-2.0, but trained on KITTI, whose terms are non-commercial
  accuracy: KITTI mAP 64.07
  downloads:
    - url: https://download.openmmlab.com/mmdetection3d/v1.0.0_models/pointpillars/hv_pointpillars_secfpn_6x8_160e_kitti-3d-3class/hv_pointpillars_secfpn_6x8_160e_kitti-3d-3class_20220301_150306-37dc2420.pth
      sha256: "37dc2420"

mmdet3d_pointpillars_kitti_car:
  box_convention: mmdet3d
  licence: *kitti
  accuracy: KITTI AP 77.6
  downloads:
    - url: https://download.openmmlab.com/mmdetection3d/v1.0.0_models/pointpillars/hv_pointpillars_secfpn_6x8_160e_kitti-3d-car/hv_pointpillars_secfpn_6x8_160e_kitti-3d-car_20220331_134606-d42d15ed.pth
      sha256: "d42d15ed"

mmdet3d_second_kitti:
  box_convention: mmdet3d
  licence: *kitti
  accuracy: KITTI mAP 65.3
  downloads:
    - url: https://download.openmmlab.com/mmdetection3d/v1.1.0_models/second/second_hv_secfpn_8xb6-80e_kitti-3d-3class/second_hv_secfpn_8xb6-80e_kitti-3d-3class-b086d0a3.pth
      sha256: "b086d0a3"

mmdet3d_second_kitti_car:
  box_convention: mmdet3d
  licence: *kitti
  accuracy: KITTI AP 78.2
  downloads:
    - url: https://download.openmmlab.com/mmdetection3d/v1.1.0_models/second/second_hv_secfpn_8xb6-80e_kitti-3d-car/second_hv_secfpn_8xb6-80e_kitti-3d-car-75d9305e.pth
      sha256: "75d9305e"

mmdet3d_second_dynamic_kitti:
  box_convention: mmdet3d
  licence: *kitti
  accuracy: KITTI mAP 65.27
  downloads:
    - url: https://download.openmmlab.com/mmdetection3d/v1.0.0_models/dynamic_voxelization/dv_second_secfpn_2x8_cosine_80e_kitti-3d-3class/dv_second_secfpn_2x8_cosine_80e_kitti-3d-3class_20210831_054106-e742d163.pth
      sha256: "e742d163"

mmdet3d_pointpillars_nuscenes:
  box_convention: mmdet3d
  licence: &nuscenes Apache-2.0, but trained on nuScenes, whose terms are non-commercial
  accuracy: nuScenes mAP 34.33, NDS 49.1
  downloads:
    - url: https://download.openmmlab.com/mmdetection3d/v1.0.0_models/pointpillars/hv_pointpillars_secfpn_sbn-all_4x8_2x_nus-3d/hv_pointpillars_secfpn_sbn-all_4x8_2x_nus-3d_20210826_225857-f19d00a3.pth
      sha256: "f19d00a3"

mmdet3d_pointpillars_fpn_nuscenes:
  box_convention: mmdet3d
  licence: *nuscenes
  accuracy: nuScenes mAP 39.71, NDS 53.15
  downloads:
    - url: https://download.openmmlab.com/mmdetection3d/v1.0.0_models/pointpillars/hv_pointpillars_fpn_sbn-all_4x8_2x_nus-3d/hv_pointpillars_fpn_sbn-all_4x8_2x_nus-3d_20210826_104936-fca299c1.pth
      sha256: "fca299c1"

mmdet3d_centerpoint_pillar02_nuscenes:
  box_convention: mmdet3d
  licence: *nuscenes
  accuracy: nuScenes mAP 48.70, NDS 59.62
  downloads:
    - url: https://download.openmmlab.com/mmdetection3d/v1.0.0_models/centerpoint/centerpoint_02pillar_second_secfpn_circlenms_4x8_cyclic_20e_nus/centerpoint_02pillar_second_secfpn_circlenms_4x8_cyclic_20e_nus_20220811_031844-191a3822.pth
      sha256: "191a3822"

mmdet3d_centerpoint_voxel01_nuscenes:
  box_convention: mmdet3d
  licence: *nuscenes
  accuracy: nuScenes mAP 56.11, NDS 64.61
  downloads:
    - url: https://download.openmmlab.com/mmdetection3d/v1.0.0_models/centerpoint/centerpoint_01voxel_second_secfpn_circlenms_4x8_cyclic_20e_nus/centerpoint_01voxel_second_secfpn_circlenms_4x8_cyclic_20e_nus_20220810_030004-9061688e.pth
      sha256: "9061688e"

mmdet3d_centerpoint_voxel0075_nuscenes:
  box_convention: mmdet3d
  licence: *nuscenes
  accuracy: nuScenes mAP 56.54, NDS 65.17
  downloads:
    - url: https://download.openmmlab.com/mmdetection3d/v1.0.0_models/centerpoint/centerpoint_0075voxel_second_secfpn_circlenms_4x8_cyclic_20e_nus/centerpoint_0075voxel_second_secfpn_circlenms_4x8_cyclic_20e_nus_20220810_011659-04cb3a3b.pth
      sha256: "04cb3a3b"

mmdet3d_pointpillars_lyft:
  box_convention: mmdet3d
  licence: &lyft Apache-2.0, but trained on Lyft, whose terms are non-commercial
  accuracy: Lyft public score 14.1
  downloads:
    - url: https://download.openmmlab.com/mmdetection3d/v1.0.0_models/pointpillars/hv_pointpillars_secfpn_sbn-all_2x8_2x_lyft-3d/hv_pointpillars_secfpn_sbn-all_2x8_2x_lyft-3d_20210829_100455-82b81c39.pth
      sha256: "82b81c39"

mmdet3d_pointpillars_fpn_lyft:
  box_convention: mmdet3d
  licence: *lyft
  accuracy: Lyft public score 15.0
  downloads:
    - url: https://download.openmmlab.com/mmdetection3d/v1.0.0_models/pointpillars/hv_pointpillars_fpn_sbn-all_2x8_2x_lyft-3d/hv_pointpillars_fpn_sbn-all_2x8_2x_lyft-3d_20210822_095429-0b3d6196.pth
      sha256: "0b3d6196"
