# mmdetection3d's modules, with its weight names. They build on common.yaml and openpcdet.yaml.
blocks:
  mm_level:
    parameters: {channels: null, stride: null, convs: [3, 6, 9, 12, 15], norms: [4, 7, 10, 13, 16]}
    layers:
      - {type: level, weights: $weights, channels: $channels, stride: $stride, first: 0, first_norm: 1,
         convs: $convs, norms: $norms}

  # The dense backbones leave their maps as level0, level1 and, after pillars, level2.
  mm_pillar_backbone:
    layers:
      - {name: level0, type: mm_level, weights: $weights.blocks.0, channels: 64, stride: 2,
         convs: [3, 6, 9], norms: [4, 7, 10]}
      - {name: level1, type: mm_level, weights: $weights.blocks.1, channels: 128, stride: 2}
      - {name: level2, type: mm_level, weights: $weights.blocks.2, channels: 256, stride: 2}

  mm_voxel_backbone:
    layers:
      - {name: level0, type: mm_level, weights: $weights.blocks.0, channels: 128, stride: 1}
      - {name: level1, type: mm_level, weights: $weights.blocks.1, channels: 256, stride: 2}

  mm_pillar_neck:
    layers:
      - {name: up$n, type: deblock, inputs: level$n, weights: $weights.deblocks.$n, channels: 128,
         stride: $stride, repeat: {n: [0, 1, 2], stride: [1, 2, 4]}}
      - {type: concat, inputs: [up0, up1, up2]}

  # A level of a neck that keeps or reduces its size has a plain convolution.
  mm_reduce:
    parameters: {channels: null, stride: null}
    layers:
      - {type: conv_bn_relu, weights: $weights.0, norm: $weights.1, channels: $channels, kernel: $stride,
         stride: $stride, padding: 0}

  mm_conv_module:
    parameters: {channels: null, kernel: 3, padding: 1, eps: 0.001}
    layers:
      - {type: conv_bn_relu, weights: $weights.conv, norm: $weights.bn, channels: $channels, kernel: $kernel,
         padding: $padding, eps: $eps}

  mm_anchor_head:
    parameters: {cls: null, box: null, dir: null, anchors: null, placement: centers, max_candidates: 100,
                 direction_offset: -1.5707963267948966, velocity: false}
    layers:
      - {name: $name.$map, type: conv, inputs: $input, weights: $weights.$conv, channels: $channels, kernel: 1,
         bias: true, repeat: {map: [cls, box, dir], conv: [conv_cls, conv_reg, conv_dir_cls], channels: [$cls, $box, $dir]}}
      - {type: anchor_decoder, inputs: [$name.cls, $name.box, $name.dir], anchors: $anchors, placement: $placement,
         max_candidates: $max_candidates, direction_offset: $direction_offset, velocity: $velocity}

  # SECOND for KITTI, from its voxels to its neck.
  mm_second:
    layers:
      - {type: subm, weights: middle_encoder.conv_input, channels: 16}
      - {type: subm, weights: middle_encoder.encoder_layers.encoder_layer1.0, channels: 16}
      - {type: mm_plain_stage, weights: middle_encoder.encoder_layers.encoder_layer$n, channels: $channels,
         padding: $padding, repeat: {n: [2, 3, 4], channels: [32, 64, 64], padding: [1, 1, [0, 1, 1]]}}
      - {type: down, weights: middle_encoder.conv_out, channels: 128, kernel: [3, 1, 1], stride: [2, 1, 1], padding: 0}
      - {name: bev, type: bev_scatter}
      - {type: mm_voxel_backbone, weights: backbone}
      - {name: up$n, type: deblock, inputs: level$n, weights: neck.deblocks.$n, channels: 256, stride: $stride,
         repeat: {n: [0, 1], stride: [1, 2]}}
      - {type: concat, inputs: [up0, up1]}

  mm_plain_stage:
    parameters: {channels: null, padding: null}
    layers:
      - {type: down, weights: $weights.0, channels: $channels, padding: $padding}
      - {type: subm, weights: $weights.$n, channels: $channels, repeat: {n: [1, 2]}}

  mm_kitti_three_classes:
    parameters: {placement: null}
    layers:
      - name: head
        type: mm_anchor_head
        weights: bbox_head
        cls: 18
        box: 42
        dir: 12
        placement: $placement
        anchors:
          - {size: [0.8, 0.6, 1.73], z: 0.265}
          - {size: [1.76, 0.6, 1.73], z: 0.265}
          - {size: [3.9, 1.6, 1.56], z: -1.0}
      - {type: every_class, inputs: [head, head.cls], max_candidates: 300}
      - {type: class_nms, threshold: 0.01, max_boxes: 50}

  mm_kitti_cars:
    parameters: {placement: null}
    layers:
      - {name: head, type: mm_anchor_head, weights: bbox_head, cls: 2, box: 14, dir: 4, placement: $placement,
         anchors: [{size: [3.9, 1.6, 1.56], z: -1.0}]}
      - {type: rotated_nms, threshold: 0.01, max_boxes: 50}

  # A feature pyramid on the three pillar levels, and one anchor head on each of its maps.
  mm_pyramid_head:
    parameters: {cls: null, box: null, velocity: false}
    layers:
      - {name: sum2, type: mm_conv_module, inputs: level2, weights: pts_neck.lateral_convs.2, channels: 256,
         kernel: 1, padding: 0}
      - {name: sum$n, type: mm_top_down, inputs: [level$n, sum$coarser], weights: pts_neck.lateral_convs.$n,
         repeat: {n: [1, 0], coarser: [2, 1]}}
      - {name: neck$n, type: mm_conv_module, inputs: sum$n, weights: pts_neck.fpn_convs.$n, channels: 256,
         repeat: {n: [0, 1, 2]}}
      - name: head$n
        type: mm_anchor_head
        inputs: neck$n
        weights: pts_bbox_head
        cls: $cls
        box: $box
        dir: 16
        max_candidates: 1000
        direction_offset: -0.7854
        velocity: $velocity
        anchors: [{size: $long, z: $z}, {size: $short, z: $z}, {size: $cube, z: $z}, {size: $upright, z: $z}]
        repeat:
          n: [0, 1, 2]
          z: [-1.3, -0.8, 0.2]
          long: [[2.5981, 0.866, 1], [5.1962, 1.732, 2], [10.3924, 3.464, 4]]
          short: [[1.7321, 0.5774, 1], [3.4642, 1.1548, 2], [6.9284, 2.3096, 4]]
          cube: [[1, 1, 1], [2, 2, 2], [4, 4, 4]]
          upright: [[0.4, 0.4, 1], [0.8, 0.8, 2], [1.6, 1.6, 4]]
      - {type: every_class, inputs: [head0, head0.cls, head1, head1.cls, head2, head2.cls], max_candidates: 16384}
      - {type: class_nms, threshold: 0.2, max_boxes: 500}

  # Inputs: a level, and the sum at the next coarser one.
  mm_top_down:
    layers:
      - {name: $name.lateral, type: mm_conv_module, inputs: $input, weights: $weights, channels: 256, kernel: 1, padding: 0}
      - {name: $name.up, type: upsample, inputs: $input1, scale: 2}
      - {type: add, inputs: [$name.lateral, $name.up]}

  # CenterPoint on voxels, from those to its neck.
  mm_centerpoint_voxels:
    layers:
      - {type: subm, weights: pts_middle_encoder.conv_input, channels: 16}
      - {type: mm_residual_stage, weights: pts_middle_encoder.encoder_layers.encoder_layer$n, channels: $channels,
         next: $next, padding: $padding,
         repeat: {n: [1, 2, 3], channels: [16, 32, 64], next: [32, 64, 128], padding: [1, 1, [0, 1, 1]]}}
      - {type: residual, weights: pts_middle_encoder.encoder_layers.encoder_layer4.$i, channels: 128, bias: false, repeat: 2}
      - {type: down, weights: pts_middle_encoder.conv_out, channels: 128, kernel: [3, 1, 1], stride: [2, 1, 1], padding: 0}
      - {name: bev, type: bev_scatter}
      - {type: mm_voxel_backbone, weights: pts_backbone}
      - {name: up0, type: mm_reduce, inputs: level0, weights: pts_neck.deblocks.0, channels: 256, stride: 1}
      - {name: up1, type: deblock, inputs: level1, weights: pts_neck.deblocks.1, channels: 256, stride: 2}
      - {type: concat, inputs: [up0, up1]}

  mm_residual_stage:
    parameters: {channels: null, next: null, padding: null}
    layers:
      - {type: residual, weights: $weights.$i, channels: $channels, bias: false, repeat: 2}
      - {type: down, weights: $weights.2, channels: $next, padding: $padding}

  # CenterPoint's six tasks on nuScenes. Each radius is the root of mmdetection3d's `min_radius`.
  mm_center_head:
    layers:
      - {name: shared, type: mm_conv_module, weights: $weights.shared_conv, channels: 64, eps: 0.00001}
      - name: task$n
        type: mm_center_task
        inputs: shared
        weights: $weights.task_heads.$n
        classes: $classes
        class_count: $count
        radius: $radius
        repeat:
          n: [0, 1, 2, 3, 4, 5]
          classes: [[car], [truck, construction_vehicle], [bus, trailer], [barrier], [motorcycle, bicycle],
                    [pedestrian, traffic_cone]]
          count: [1, 2, 2, 1, 2, 2]
          radius: [2, 3.464101615, 3.16227766, 1, 0.921954446, 0.418330013]
      - {type: merge_boxes, inputs: [task0, task1, task2, task3, task4, task5]}

  mm_center_task:
    parameters: {classes: null, class_count: null, radius: null}
    layers:
      - {name: $name.$map, type: mm_center_branch, inputs: $input, weights: $weights.$map, channels: $channels,
         repeat: {map: [heatmap, reg, height, dim, rot, vel], channels: [$class_count, 2, 1, 3, 2, 2]}}
      - type: center_decoder
        inputs: [$name.heatmap, $name.reg, $name.height, $name.dim, $name.rot, $name.vel]
        classes: $classes
        max_candidates: 500
        center_range: [-61.2, -61.2, -10, 61.2, 61.2, 10]
        sine_first: true
      - {type: circle_nms, radius: $radius, max_boxes: 83}

  mm_center_branch:
    parameters: {channels: null}
    layers:
      - {type: mm_conv_module, weights: $weights.0, channels: 64, eps: 0.00001}
      - {type: conv, weights: $weights.1, channels: $channels, padding: 1, bias: true}
