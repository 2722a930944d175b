"""Box decoding, one candidate to a thread, in FP32.

A box is x, y, z, length, width, height, yaw, score, class, and perhaps vx, vy.
"""

import math

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, is_finite, raise_flag, rows_in_use

PI = tl.constexpr(math.pi)


@triton.jit
def wrap_yaw(yaw: tl.tensor) -> tl.tensor:
    """Returns the same heading in [-pi, pi), whatever the rounding."""
    wrapped = yaw - tl.floor(yaw * (0.5 / PI) + 0.5) * (2 * PI)
    return tl.minimum(tl.maximum(wrapped, -3.1415925), 3.1415925)


@triton.jit
def yaw_of(
    angle: tl.tensor,  # the anchor's yaw plus the regressed offset
    direction: tl.tensor,  # the classifier's best bin
    CLOCKWISE: tl.constexpr,  # the angle follows the original SECOND's convention
    BINS: tl.constexpr,  # 0 without a classifier
    BY_SIGN: tl.constexpr,  # bin 1 means a positive angle; otherwise bins are equal arcs
    OFFSET: tl.constexpr,  # OpenPCDet's DIR_OFFSET
    LIMIT_OFFSET: tl.constexpr,  # OpenPCDet's DIR_LIMIT_OFFSET
) -> tl.tensor:
    """Turns a regressed angle to the side that the direction classifier chose."""
    if BINS > 0:
        if BY_SIGN:
            angle = angle + tl.where((angle > 0) != (direction == 1), PI, 0.0)
        else:
            turns = tl.floor((angle - OFFSET) * (BINS / (2 * PI)) + LIMIT_OFFSET)
            angle = angle + (direction - turns) * (2 * PI / BINS)
    return wrap_yaw(-angle - PI / 2 if CLOCKWISE else angle)


@triton.jit
def in_range(x: tl.tensor, y: tl.tensor, z: tl.tensor, RANGE: tl.constexpr) -> tl.tensor:
    """Whether a point lies in RANGE: the lowest x, y, z, then the highest. Empty means anywhere."""
    inside = tl.full(x.shape, 1, tl.int1)
    if len(RANGE) > 0:
        inside = (x >= RANGE[0]) & (y >= RANGE[1]) & (z >= RANGE[2])
        inside &= (x <= RANGE[3]) & (y <= RANGE[4]) & (z <= RANGE[5])
    return inside


@triton.jit
def _atan2(y: tl.tensor, x: tl.tensor) -> tl.tensor:
    # Two Newton steps from a guess that is within 0.072. libdevice's does not interpret.
    scale = tl.maximum(tl.abs(x) + tl.abs(y), 1e-30)
    y, x = y / scale, tl.where(scale > 1e-30, x / scale, 1.0)
    angle = tl.where(y < 0, x - 1, 1 - x) * (PI / 2)
    for _ in tl.static_range(2):
        sin, cos = tl.sin(angle), tl.cos(angle)
        angle += (y * cos - x * sin) / (x * cos + y * sin)
    return angle


@triton.jit
def _power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """Raises a base to an exponent of 0 or more. A negative base counts as 0."""
    return tl.where(base > 0, tl.exp(exponent * tl.log(base)), (exponent == 0).to(tl.float32))


@triton.jit
def _store_columns(first: tl.tensor, columns: tl.tuple, live: tl.tensor, flag: tl.tensor) -> None:
    """Writes `columns` side by side from `first` on, and sets `flag` if one is not finite."""
    finite = live
    for column in tl.static_range(len(columns)):
        tl.store(first + column, columns[column], live)
        finite &= is_finite(columns[column])
    raise_flag(flag, live & ~finite)


@triton.jit
def _candidates(
    cells: tl.tensor,
    channels: tl.tensor,
    count: tl.tensor,
    capacity: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """Returns this program's rows, which of them are in use, and their cells and channels."""
    box = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = box < rows_in_use(count, capacity)
    return box, live, tl.load(cells + box, live, 0), tl.load(channels + box, live, 0)


@triton.jit
def decode_anchors(
    rows: tl.tensor,  # [capacity, COLUMNS] the regression maps at each candidate's cell
    cells: tl.tensor,  # [capacity] y * WIDTH + x
    channels: tl.tensor,  # [capacity] anchor * CLASSES + class
    scores: tl.tensor,  # [capacity]
    count: tl.tensor,  # [] candidates in use
    capacity: tl.tensor,
    anchors: tl.tensor,  # [ANCHORS, 5] length, width, height, z, yaw
    class_ids: tl.tensor,  # [CLASSES] the model's number for each
    boxes: tl.tensor,  # [capacity, 9 or 11] out
    details: tl.tensor,  # [capacity, 4] out, or None: IoU, squared shift, angle, direction
    flag: tl.tensor,  # [] out: set if a value is not finite
    ANCHORS: tl.constexpr,
    CLASSES: tl.constexpr,
    SINCOS: tl.constexpr,  # residuals of the cosine and sine take the angle's place
    VELOCITY: tl.constexpr,  # vx and vy follow the residuals
    CLOCKWISE: tl.constexpr,
    BINS: tl.constexpr,
    BY_SIGN: tl.constexpr,
    OFFSET: tl.constexpr,
    LIMIT_OFFSET: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDTH: tl.constexpr,  # of the map, in cells
    ORIGIN: tl.constexpr,  # x, y of cell (0, 0), in metres
    PITCH: tl.constexpr,  # x, y from one cell to the next, in metres
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Applies each candidate's residuals to its anchor, as SECOND and PointPillars do.

    A row holds a code of residuals for each anchor, then BINS direction logits for each, then
    perhaps a predicted IoU for each. See `yaw_of` for the heading's constants.
    """
    CODE: tl.constexpr = 7 + SINCOS + 2 * VELOCITY
    await_inputs(OVERLAP)
    box, live, cell, channel = _candidates(cells, channels, count, capacity, BLOCK)
    score = tl.load(scores + box, live, 0)
    which = tl.minimum(tl.maximum(channel // CLASSES, 0), ANCHORS - 1)
    anchor, row = anchors + which * 5, rows + box * COLUMNS
    code = row + which * CODE
    length, width, height = tl.load(anchor), tl.load(anchor + 1), tl.load(anchor + 2)
    diagonal = tl.sqrt(length * length + width * width)
    dx, dy = tl.load(code, live, 0) * diagonal, tl.load(code + 1, live, 0) * diagonal
    z = tl.load(anchor + 3) + tl.load(code + 2, live, 0) * height
    length *= tl.exp(tl.load(code + (4 if CLOCKWISE else 3), live, 0))
    width *= tl.exp(tl.load(code + (3 if CLOCKWISE else 4), live, 0))
    height *= tl.exp(tl.load(code + 5, live, 0))
    angle, turn = tl.load(code + 6, live, 0), tl.load(anchor + 4)
    if SINCOS:
        angle = _atan2(tl.load(code + 7, live, 0) + tl.sin(turn), angle + tl.cos(turn))
    else:
        angle += turn

    direction = tl.zeros([BLOCK], tl.float32)
    if BINS > 0:
        best = tl.full([BLOCK], float("-inf"), tl.float32)
        for option in tl.static_range(BINS):
            logit = tl.load(row + CODE * ANCHORS + which * BINS + option, live, 0)
            direction = tl.where(logit > best, option, direction)
            best = tl.maximum(best, logit)
    yaw = yaw_of(angle, direction, CLOCKWISE, BINS, BY_SIGN, OFFSET, LIMIT_OFFSET)

    if details is not None:
        quality = (tl.load(row + (CODE + BINS) * ANCHORS + which, live, 0) + 1) * 0.5
        _store_columns(
            details + box * 4, (quality, dx * dx + dy * dy, angle, direction), live, flag
        )
    x = (cell % WIDTH) * PITCH[0] + ORIGIN[0] + dx
    y = (cell // WIDTH) * PITCH[1] + ORIGIN[1] + dy
    label = tl.load(class_ids + tl.maximum(channel, 0) % CLASSES).to(tl.float32)
    columns: tl.tuple = (x, y, z, length, width, height, yaw, score, label)
    if VELOCITY:
        columns += (tl.load(code + CODE - 2, live, 0), tl.load(code + CODE - 1, live, 0))
    _store_columns(boxes + box * len(columns), columns, live, flag)


@triton.jit
def decode_centers(
    rows: tl.tensor,  # [capacity, COLUMNS] the regression maps at each candidate's cell
    cells: tl.tensor,  # [capacity] y * WIDTH + x
    channels: tl.tensor,  # [capacity] in the score map
    scores: tl.tensor,  # [capacity]
    count: tl.tensor,  # [] candidates in use
    capacity: tl.tensor,
    class_ids: tl.tensor,  # [classes] the model's class for each channel
    classes: tl.tensor,
    rectifiers: tl.tensor,  # [classes] the predicted IoU's share in the score, or None
    least_norms: tl.tensor,  # [classes] the shortest (cosine, sine) that counts, or None
    boxes: tl.tensor,  # [capacity, 9 or 11] out
    flag: tl.tensor,  # [] out: set if a value is not finite
    RANGE: tl.constexpr,
    VELOCITY: tl.constexpr,
    SINE_FIRST: tl.constexpr,
    CLOCKWISE: tl.constexpr,  # sizes and angle follow the original SECOND's convention
    COLUMNS: tl.constexpr,
    WIDTH: tl.constexpr,  # of the map, in cells
    ORIGIN: tl.constexpr,  # x, y of cell (0, 0), in metres
    PITCH: tl.constexpr,  # x, y from one cell to the next, in metres
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Makes a box from the values regressed at each heat-map candidate, as CenterPoint does.

    A row holds the x and y offsets in cells, z, three log sizes, the yaw's cosine and sine, perhaps
    vx, vy, and perhaps an IoU in [-1, 1]. A box whose centre is outside RANGE, or whose heading is
    too short, gets the score -1.
    """
    await_inputs(OVERLAP)
    box, live, cell, channel = _candidates(cells, channels, count, capacity, BLOCK)
    channel = tl.minimum(tl.maximum(channel, 0), classes - 1)
    row = rows + box * COLUMNS
    x = (cell % WIDTH + tl.load(row, live, 0)) * PITCH[0] + ORIGIN[0]
    y = (cell // WIDTH + tl.load(row + 1, live, 0)) * PITCH[1] + ORIGIN[1]
    z = tl.load(row + 2, live, 0)
    cos = tl.load(row + (7 if SINE_FIRST else 6), live, 0)
    sin = tl.load(row + (6 if SINE_FIRST else 7), live, 0)
    score, counts = tl.load(scores + box, live, 0), in_range(x, y, z, RANGE)
    if least_norms is not None:
        counts &= tl.sqrt_rn(cos * cos + sin * sin) >= tl.load(least_norms + channel)
    if rectifiers is not None:
        share = tl.load(rectifiers + channel)
        quality = (tl.load(row + COLUMNS - 1, live, 0) + 1) * 0.5
        score = _power(score, 1 - share) * _power(tl.minimum(quality, 1.0), share)
    angle = _atan2(sin, cos)
    columns: tl.tuple = (
        x,
        y,
        z,
        tl.exp(tl.load(row + (4 if CLOCKWISE else 3), live, 0)),
        tl.exp(tl.load(row + (3 if CLOCKWISE else 4), live, 0)),
        tl.exp(tl.load(row + 5, live, 0)),
        wrap_yaw(-angle - PI / 2 if CLOCKWISE else angle),
        tl.where(counts, score, -1.0),
        tl.load(class_ids + channel).to(tl.float32),
    )
    if VELOCITY:
        columns += (tl.load(row + 8, live, 0), tl.load(row + 9, live, 0))
    _store_columns(boxes + box * len(columns), columns, live, flag)
