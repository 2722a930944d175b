"""Kernels that make a frame's boxes from its passes'. Their reference is `frames.postprocess`."""

import math

import triton
import triton.language as tl

from pointdet.backends.cuda.frames import tables
from pointdet.backends.cuda.frames.preprocess_kernels import TO_MODEL, moved, number
from pointdet.device_functions import await_inputs, rows_in_use
from pointdet.frames import postprocess as reference
from pointdet.layers.primitives.footprints.kernels import bev_iou, load_footprint

PI, HIGHEST_YAW = tl.constexpr(math.pi), tl.constexpr(3.1415925)  # as in `boxes.wrap_yaw`
MERGE_IOU, ROOF_REACH = tl.constexpr(reference.MERGE_IOU), tl.constexpr(reference.ROOF_REACH)
TO_RESULT = tl.constexpr(tables.word(tables.PLACING, "to_result"))
YAW, SCORE, VELOCITY = tl.constexpr(6), tl.constexpr(7), tl.constexpr(9)


@triton.jit
def _found(count: tl.tensor, voxel_num: tl.tensor, capacity: tl.tensor) -> tl.tensor:
    """Returns a pass's number of boxes. As in `Boxes.from_outputs`, it is 0 with no voxels."""
    return tl.where(tl.load(voxel_num) == 0, 0, rows_in_use(count, capacity))


@triton.jit
def _copy(
    source: tl.tensor, target: tl.tensor, live: tl.tensor, FIRST: tl.constexpr, END: tl.constexpr
) -> None:
    for column in tl.static_range(FIRST, END):
        tl.store(target + column, tl.load(source + column, live), live)


@triton.jit
def _copy_turned(
    source: tl.tensor, target: tl.tensor, live: tl.tensor, TURNS: tl.constexpr
) -> None:
    x, y = tl.load(source, live), tl.load(source + 1, live)
    for _ in tl.static_range(TURNS):
        x, y = -y, x
    tl.store(target, x, live)
    tl.store(target + 1, y, live)


@triton.jit
def join_passes(
    passes: tl.tuple,  # [capacity, COLUMNS] each
    counts: tl.tuple,  # [] each
    voxel_nums: tl.tuple,  # [] each
    capacity: tl.tensor,
    joined: tl.tensor,  # [passes * capacity, COLUMNS] out: turned back, best first
    joined_count: tl.tensor,  # [] out
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Joins the passes' boxes by falling score. Ties are sorted by pass, then by row."""
    await_inputs(OVERLAP)
    row, total = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 0
    for turn in tl.static_range(len(passes)):
        count = _found(counts[turn], voxel_nums[turn], capacity)
        total += count
        if (tl.program_id(1) == turn) & (tl.program_id(0) * BLOCK < count):
            box, live = passes[turn] + row * COLUMNS, row < count
            score, place = tl.load(box + SCORE, live, 0)[:, None], tl.zeros([BLOCK], tl.int32)
            for other in tl.static_range(len(passes)):
                rivals = _found(counts[other], voxel_nums[other], capacity)
                for start in range(0, rivals, BLOCK):
                    rival = (start + tl.arange(0, BLOCK))[None, :]
                    theirs = tl.load(passes[other] + rival * COLUMNS + SCORE, rival < rivals, 0)
                    earlier = other * capacity + rival < turn * capacity + row[:, None]
                    better = (rival < rivals) & ((theirs > score) | ((theirs == score) & earlier))
                    place += tl.sum(better.to(tl.int32), 1)
            target = joined + place * COLUMNS
            _copy_turned(box, target, live, turn)
            _copy(box, target, live, 2, YAW)
            tl.store(target + YAW, tl.load(box + YAW, live) + turn * PI / 2, live)
            _copy(box, target, live, SCORE, VELOCITY)
            if COLUMNS > VELOCITY:
                _copy_turned(box + VELOCITY, target + VELOCITY, live, turn)
    tl.store(joined_count, total, (tl.program_id(0) == 0) & (tl.program_id(1) == 0))


@triton.jit
def _covers(box: tl.tensor, live: tl.tensor, placing: tl.tensor) -> tl.tensor:
    """Returns whether each box's footprint covers the sensor."""
    x, y, half_x, half_y, cos, sin = load_footprint(box, live)
    dx, dy = number(placing + TO_MODEL + 3) - x, number(placing + TO_MODEL + 7) - y
    return live & (tl.abs(dx * cos + dy * sin) <= half_x) & (tl.abs(dy * cos - dx * sin) <= half_y)


@triton.jit
def _is_own_vehicle(box: tl.tensor, live: tl.tensor, placing: tl.tensor) -> tl.tensor:
    """Returns whether each box covers the sensor and has its top near it."""
    top = tl.load(box + 2, live, 0) + tl.load(box + 5, live, 0) / 2
    near = tl.abs(top - number(placing + TO_MODEL + 11)) <= ROOF_REACH
    return _covers(box, live, placing) & near


@triton.jit
def drop_own_vehicle(
    boxes: tl.tensor,  # [capacity, COLUMNS]
    count: tl.tensor,  # []
    capacity: tl.tensor,
    placing: tl.tensor,
    others: tl.tensor,  # [capacity, COLUMNS] out: the same, with a score of -1 for those dropped
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    total, row = rows_in_use(count, capacity), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if tl.program_id(0) * BLOCK < total:
        box, live = boxes + row * COLUMNS, row < total
        footprint, score = load_footprint(box, live), tl.load(box + SCORE, live, 0)
        dropped = _covers(box, live, placing)
        for start in range(0, total, BLOCK):
            rival = start + tl.arange(0, BLOCK)
            covering = _covers(boxes + rival * COLUMNS, rival < total, placing)
            for _ in range(tl.sum(covering.to(tl.int32))):
                first = tl.min(tl.where(covering, rival, total))
                own = boxes + first * COLUMNS
                same = bev_iou(footprint, load_footprint(own, first < total)) > MERGE_IOU
                dropped |= same & (score < 2 * tl.load(own + SCORE))
                covering &= rival != first
        target = others + row * COLUMNS
        _copy(box, target, live, 0, SCORE)
        tl.store(target + SCORE, tl.where(dropped, -1.0, score), live)
        _copy(box, target, live, SCORE + 1, COLUMNS)


@triton.jit
def _projected(matrix: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """Returns the x and y of a level direction after the matrix."""
    return (
        number(matrix) * x + number(matrix + 1) * y,
        number(matrix + 4) * x + number(matrix + 5) * y,
    )


@triton.jit
def _angle(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Computes atan2, which Triton's interpreter lacks. Each step cubes the first guess's error."""
    upright = tl.where(y > 0, PI / 2, -PI / 2)
    angle = tl.where(tl.abs(x) >= tl.abs(y), tl.where(x >= 0, 0.0, 2 * upright), upright)
    for _ in range(4):
        cos, sin = tl.cos(angle), tl.sin(angle)
        angle += (y * cos - x * sin) / tl.maximum(x * cos + y * sin, 1e-30)
    return angle


@triton.jit
def place_boxes(
    boxes: tl.tensor,  # [capacity, COLUMNS]
    count: tl.tensor,  # []
    voxel_num: tl.tensor,  # []
    capacity: tl.tensor,
    placing: tl.tensor,
    placed: tl.tensor,  # [capacity, COLUMNS] out: as by `Boxes.transformed`
    placed_count: tl.tensor,  # [] out
    DROP_OWN_VEHICLE: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    total, row = _found(count, voxel_num, capacity), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    box, live, place, kept = boxes + row * COLUMNS, row < total, row, total
    if DROP_OWN_VEHICLE:  # Each box moves up by the number of dropped ones before it.
        for start in range(0, total, BLOCK):
            other = start + tl.arange(0, BLOCK)
            dropped = _is_own_vehicle(boxes + other * COLUMNS, other < total, placing)
            place -= tl.sum((dropped[None, :] & (other[None, :] < row[:, None])).to(tl.int32), 1)
            kept -= tl.sum(dropped.to(tl.int32))
        live &= ~_is_own_vehicle(box, live, placing)
    tl.store(placed_count, kept, tl.program_id(0) == 0)
    if tl.program_id(0) * BLOCK < total:
        target = placed + place * COLUMNS
        matrix = placing + TO_RESULT
        x, y, z = moved(matrix, tl.load(box, live), tl.load(box + 1, live), tl.load(box + 2, live))
        tl.store(target, x, live)
        tl.store(target + 1, y, live)
        tl.store(target + 2, z, live)
        _copy(box, target, live, 3, YAW)
        yaw = tl.load(box + YAW, live, 0)
        turns = (number(matrix) != 1) | (number(matrix + 5) != 1)
        if turns | (number(matrix + 1) != 0) | (number(matrix + 4) != 0):
            ahead, left = _projected(matrix, tl.cos(yaw), tl.sin(yaw))
            yaw = _angle(ahead, left)
        yaw -= tl.where(tl.abs(yaw) < PI, 0.0, 2 * PI * tl.floor((yaw + PI) / (2 * PI)))
        tl.store(target + YAW, tl.minimum(tl.maximum(yaw, -HIGHEST_YAW), HIGHEST_YAW), live)
        _copy(box, target, live, SCORE, VELOCITY)
        if COLUMNS > VELOCITY:
            vx, vy = tl.load(box + VELOCITY, live), tl.load(box + VELOCITY + 1, live)
            vz = number(matrix + 8) * vx + number(matrix + 9) * vy
            vx, vy = _projected(matrix, vx, vy)
            stretch = tl.sqrt(1 + vz * vz / tl.maximum(vx * vx + vy * vy, 1e-24))  # keeps the speed
            tl.store(target + VELOCITY, tl.where(vz == 0, vx, vx * stretch), live)
            tl.store(target + VELOCITY + 1, tl.where(vz == 0, vy, vy * stretch), live)
