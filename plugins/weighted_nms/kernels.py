"""The kernel of weighted NMS. Groups include removed boxes, so all can be found at once."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, rows_in_use
from pointdet.layers.primitives.footprints.kernels import bev_iou, load_footprint
from pointdet.plugins.box_decoding.kernels import yaw_of


@triton.jit
def _log_sum_exp(details: tl.tensor, total: tl.tensor, LENGTH: tl.constexpr) -> tl.tensor:
    """The logarithm of the denominator in a softmax over all boxes' squared shifts."""
    box = tl.arange(0, LENGTH)
    strayed = tl.load(details + box * 4 + 1, box < total, float("-inf"))
    largest = tl.max(strayed)
    return largest + tl.log(tl.sum(tl.exp(strayed - largest)))


@triton.jit
def average_groups(
    boxes: tl.tensor,  # [capacity, 9] best first
    details: tl.tensor,  # [capacity, 4] predicted IoU, squared shift, angle, direction
    means: tl.tensor,  # [capacity, 9] out: each group's box; a negative score means none
    count: tl.tensor,  # [] boxes in use
    capacity: tl.tensor,
    overlaps: tl.tensor,  # [capacity, WORDS] out: bit j of row i is set if box i removes box j
    threshold: tl.tensor,  # the IoU that makes a box a member
    min_support: tl.tensor,  # a group's sum of overlap times predicted IoU must exceed this
    DISTANCES: tl.constexpr,  # where each band of range ends, in metres
    VARIANCES: tl.constexpr,  # of the Gaussian, in each band
    WORDS: tl.constexpr,
    ROWS: tl.constexpr,
    CLOCKWISE: tl.constexpr,
    BINS: tl.constexpr,
    BY_SIGN: tl.constexpr,
    OFFSET: tl.constexpr,
    LIMIT_OFFSET: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """CIA-SSD's distance-variant IoU-weighted NMS, for every box as the leader of a group.

    The boxes that overlap a leader vote on its place and size, weighted by their predicted IoU and
    a Gaussian of the overlap. `keep_greedily` then picks the leaders. See `yaw_of` for the
    heading's constants.
    """
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    if tl.program_id(0) * ROWS < total:
        i = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
        bit, words = tl.arange(0, 32)[None, :], tl.arange(0, WORDS)[None, :]
        live = i < total
        leader = load_footprint(boxes + i * 9, live)
        leader_x, leader_y = leader[:2]
        distance = tl.sqrt(leader_x * leader_x + leader_y * leader_y)
        sharpness = tl.zeros([ROWS, 1], tl.float32)
        for band in tl.static_range(len(DISTANCES) - 1, -1, -1):
            sharpness = tl.where(distance < DISTANCES[band], 1.0 / VARIANCES[band], sharpness)
        normaliser = _log_sum_exp(details, total, WORDS * 32)

        removes = tl.zeros([ROWS, WORDS], tl.int32)
        zeros = tl.zeros([ROWS, 32], tl.float32)
        support, votes, score = zeros, zeros, zeros
        x, y, z, length, width, height, angle = zeros, zeros, zeros, zeros, zeros, zeros, zeros
        for word in range(tl.cdiv(total, 32)):
            j = word * 32 + bit
            box, detail, real = boxes + j * 9, details + j * 4, j < total
            other = load_footprint(box, real)
            other_x, other_y, half_length, half_width = other[:4]
            iou = tl.where(i == j, 1.0, tl.where(real, bev_iou(other, leader), 0.0))
            bits = tl.sum((iou >= threshold).to(tl.int32) << bit, 1, keep_dims=True)
            removes = tl.where(words == word, bits, removes)
            quality = tl.load(detail, real, 0)
            support += iou * quality
            damping = 1 - tl.exp(tl.load(detail + 1, real, 0) - normaliser)
            damped = tl.load(box + 7, real, 0) * damping
            score = tl.maximum(score, tl.where(iou > threshold, damped, 0.0))
            vote = tl.where(iou > threshold, quality * tl.exp((iou - 1) * (1 - iou) * sharpness), 0)
            votes += vote
            x += vote * other_x
            y += vote * other_y
            z += vote * tl.load(box + 2, real, 0)
            length += vote * 2 * half_length
            width += vote * 2 * half_width
            height += vote * tl.load(box + 5, real, 0)
            angle += vote * tl.load(detail + 2, real, 0)

        supported = tl.sum(support, 1, keep_dims=True) > min_support
        itself = tl.where(words == i // 32, 1 << (i % 32), 0)
        tl.store(overlaps + i * WORDS + words, tl.where(supported, removes, itself), live)

        weight = tl.sum(votes, 1, keep_dims=True)
        emits = supported & (sharpness > 0) & (weight > 0)
        weight = tl.where(emits, weight, 1.0)
        sums = (x, y, z, length, width, height)
        for column in tl.static_range(6):
            tl.store(means + i * 9 + column, tl.sum(sums[column], 1, keep_dims=True) / weight, live)
        mean_angle = tl.sum(angle, 1, keep_dims=True) / weight
        direction = tl.load(details + i * 4 + 3, live, 0)
        yaw = yaw_of(mean_angle, direction, CLOCKWISE, BINS, BY_SIGN, OFFSET, LIMIT_OFFSET)
        tl.store(means + i * 9 + 6, yaw, live)
        tl.store(means + i * 9 + 7, tl.where(emits, tl.max(score, 1, keep_dims=True), -1.0), live)
        tl.store(means + i * 9 + 8, tl.load(boxes + i * 9 + 8, live, 0), live)
