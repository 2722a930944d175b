"""Lets FP16 tensor cores multiply a few FP32 features, such as voxel means, at full precision.

A value is its nearest half plus a remainder, and so is a weight. Three of their four products
matter, so a row becomes (halves, remainders, halves) and the weights (halves, halves, remainders).
"""

import numpy as np
from numpy.typing import NDArray

from pointdet.graph import Buffer, Gpu

WIDTH = 16
MOST_FEATURES = WIDTH // 3
HEADROOM = 64  # how far past FP16's range a product may go, for a bias to bring it back
BLOCK = 128


def split_features(gpu: Gpu, source: Buffer, weight: NDArray) -> tuple[Buffer, NDArray]:
    """Splits a source's rows, and returns them with weights (taps * WIDTH, channels) to match."""
    from pointdet.layers.primitives.gather_conv import kernels

    capacity, features = source.shape[0], source.sizes[1]
    weight = weight.reshape(-1, features, weight.shape[1])
    # Each feature takes over its weights' size, so it fits FP16 whenever its products do.
    largest = np.abs(weight).max((0, 2))
    scales = np.ldexp(np.float32(1 / HEADROOM), np.frexp(largest)[1])
    weight = weight / scales[:, None]
    halves = weight.astype(np.float16)
    parts = np.concatenate([halves, halves, weight - halves], 1)
    parts = np.pad(parts, [(0, 0), (0, WIDTH - 3 * features), (0, 0)])

    rows = gpu.scratch([capacity, WIDTH], "float16")
    gpu.launch(
        kernels.split_halves,
        gpu.target.programs(capacity, BLOCK),
        source=source,
        count=source.count,
        capacity=capacity,
        scales=gpu.constant(np.where(largest > 0, scales, 0).astype(np.float32)),
        output=rows,
        FEATURES=features,
        WIDTH=WIDTH,
        BLOCK=BLOCK,
        warps=8,
    )
    return rows.read_only, parts.reshape(-1, parts.shape[2])
