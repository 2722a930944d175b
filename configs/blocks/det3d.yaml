# The network that CIA-SSD and SE-SSD share, with Det3D's weight names. It builds on common.yaml.
blocks:
  sparse_stage:
    parameters: {channels: null, down: null, norm: null, padding: 1, convs: null, norms: null, eps: null}
    layers:
      - {type: sparse_bn_relu, weights: $weights.$down, norm: $weights.$norm, channels: $channels,
         padding: $padding, eps: $eps}
      - {type: submanifold_bn_relu, weights: $weights.$c, norm: $weights.$n, channels: $channels,
         eps: $eps, repeat: {c: $convs, n: $norms}}

  middle_backbone:
    parameters: {eps: 0.001}
    layers:
      - {type: submanifold_bn_relu, weights: $weights.$c, norm: $weights.$n, channels: 16, eps: $eps,
         repeat: {c: [0, 3], n: [1, 4]}}
      - {type: sparse_stage, weights: $weights, channels: 32, eps: $eps,
         down: 6, norm: 7, convs: [9, 12], norms: [10, 13]}
      - {type: sparse_stage, weights: $weights, channels: 64, eps: $eps,
         down: 15, norm: 16, convs: [18, 21, 24], norms: [19, 22, 25]}
      - {type: sparse_stage, weights: $weights, channels: 64, eps: $eps, padding: [0, 1, 1],
         down: 27, norm: 28, convs: [30, 33, 36], norms: [31, 34, 37]}
      - {type: sparse_bn_relu, weights: $weights.39, norm: $weights.40, channels: 64, eps: $eps,
         kernel: [3, 1, 1], stride: [2, 1, 1], padding: 0}

  # Spatial-semantic feature aggregation: a fine and a coarse branch, blended by a learnt gate.
  ssfa:
    parameters: {fine: 128, coarse: 256, eps: 0.001}
    layers:
      - {name: $name.fine, type: conv_bn_relu, weights: $weights.bottom_up_block_0.$c,
         norm: $weights.bottom_up_block_0.$n, channels: $fine, eps: $eps,
         repeat: {c: [1, 4, 7], n: [2, 5, 8]}}
      - {name: $name.coarse, type: conv_bn_relu, weights: $weights.bottom_up_block_1.$c,
         norm: $weights.bottom_up_block_1.$n, channels: $coarse, stride: $stride, eps: $eps,
         repeat: {c: [0, 3, 6], n: [1, 4, 7], stride: [2, 1, 1]}}
      - {name: $name.trans$i, type: conv_bn_relu, inputs: $name.$branch, weights: $weights.trans_$i.0,
         norm: $weights.trans_$i.1, channels: $channels, kernel: 1, padding: 0, eps: $eps,
         repeat: {i: [0, 1], branch: [fine, coarse], channels: [$fine, $coarse]}}
      - {name: $name.up$i, type: deconv_bn_relu, inputs: $name.trans1, weights: $weights.deconv_block_$i.0,
         norm: $weights.deconv_block_$i.1, channels: $fine, kernel: 3, stride: 2, padding: 1,
         output_padding: 1, eps: $eps, repeat: 2}
      - {name: $name.sum, type: add, inputs: [$name.up0, $name.trans0]}
      - {name: $name.f$i, type: conv_bn_relu, inputs: $name.$source, weights: $weights.conv_$i.0,
         norm: $weights.conv_$i.1, channels: $fine, eps: $eps, repeat: {i: [0, 1], source: [sum, up1]}}
      - {type: conv, inputs: $name.f$i, weights: $weights.w_$i.0, channels: 1, kernel: 1, repeat: 2}
      - {type: batch_norm, inputs: $weights.w_$i.0, weights: $weights.w_$i.1, eps: $eps, repeat: 2}
      # A softmax over the two gates gives f1 + sigmoid(gate 0 - gate 1) * (f0 - f1).
      - {type: sub, inputs: [$weights.w_0.1, $weights.w_1.1]}
      - {name: $name.share, type: sigmoid}
      - {name: $name.gap, type: sub, inputs: [$name.f0, $name.f1]}
      - {name: $name.step, type: mul, inputs: [$name.gap, $name.share]}
      - {name: $name.blend, type: add, inputs: [$name.f1, $name.step]}
