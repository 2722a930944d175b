"""Kernels that unpack records, as `frames.preprocess` does. `tables` has their inputs' layout.

Sweeps are cut into blocks, and each program takes a run of blocks. One kernel counts the points
that each program keeps, so that the next can write them side by side in their own order.
"""

import triton
import triton.language as tl

from pointdet.backends.cuda.frames import tables
from pointdet.device_functions import await_inputs, is_finite
from pointdet.frames import preprocess as reference
from pointdet.specs import MAX_SWEEPS

_ROW = tables.row_type(1)
SWEEPS, ROOF = tl.constexpr(MAX_SWEEPS), tl.constexpr(reference.ROOF)
TIME_COLUMN, TO_MODEL = (
    tl.constexpr(tables.word(tables.PLACING, name)) for name in ("time_column", "to_model")
)
COUNT, AGE, MOTION = (
    tl.constexpr(tables.word(_ROW, "sweep", name)) for name in ("count", "age", "motion")
)
STRIDE, DROP_SILENT, RANGES, BOX, PROJECTION, IMAGE = (
    tl.constexpr(tables.word(_ROW, "crop", name)) for name in tables.CROP.names or ()
)
RULES, RULE = (
    tl.constexpr(tables.word(_ROW, "features")),
    tl.constexpr(tables.FEATURE.itemsize // 4),
)


@triton.jit
def number(address: tl.tensor) -> tl.tensor:
    """Loads a float32 from a table of int32."""
    return tl.load(address).to(tl.float32, bitcast=True)


@triton.jit
def _dot(row: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    return number(row) * x + number(row + 1) * y + number(row + 2) * z + number(row + 3)


@triton.jit
def moved(matrix: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tuple:
    return _dot(matrix, x, y, z), _dot(matrix + 4, x, y, z), _dot(matrix + 8, x, y, z)


@triton.jit
def _four_bytes(words: tl.tensor, at: tl.tensor, size: tl.tensor, live: tl.tensor) -> tl.tensor:
    """Loads the uint32 at any byte `at`, by aligned loads. Its first `size` bytes are valid."""
    first = tl.load(words + (at >> 2), live, 0).to(tl.uint64)
    second = tl.load(words + (at >> 2) + 1, live & ((at & 3) + size > 4), 0).to(tl.uint64)
    return ((first | second << 32) >> ((at & 3) * 8).to(tl.uint64)).to(tl.uint32)


@triton.jit
def _feature(row: tl.tensor, index: tl.tensor, point: tl.tensor, live: tl.tensor) -> tl.tensor:
    """Returns one feature of some points, by the rule in their sweep's row."""
    rule = row + RULES + index * RULE
    words = tl.load(row.to(tl.pointer_type(tl.int64))).to(tl.pointer_type(tl.uint32))
    at, kind = point * tl.load(row + STRIDE) + tl.load(rule), tl.load(rule + 1)
    size = tl.where(kind <= 2, 1, tl.where(kind <= 4, 2, 4))
    bits = _four_bytes(words, at, size, live & (kind > 0))
    if kind == 7:
        value = bits.to(tl.float32, bitcast=True)
    elif kind == 8:
        upper = _four_bytes(words, at + 4, size, live).to(tl.uint64) << 32
        value = (upper | bits.to(tl.uint64)).to(tl.float64, bitcast=True).to(tl.float32)
    else:
        spare = 32 - 8 * size
        top = bits << spare.to(tl.uint32)
        signed = (top.to(tl.int32, bitcast=True) >> spare).to(tl.float32)
        value = tl.where(kind % 2 == 1, signed, (top >> spare.to(tl.uint32)).to(tl.float32))
    clipped = tl.minimum(tl.maximum(value, number(rule + 3)), number(rule + 4))
    value = (tl.where(is_finite(value), clipped, value) - number(rule + 5)) * number(rule + 6)
    return tl.where(kind > 0, tl.div_rn(value, number(rule + 7)), number(rule + 2))


@triton.jit
def _in_crop(row: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    distance = tl.sqrt_rn(x * x + y * y + z * z)
    kept = (distance >= number(row + RANGES)) & (distance <= number(row + RANGES + 1))
    kept &= (x >= number(row + BOX)) & (x <= number(row + BOX + 3))
    kept &= (y >= number(row + BOX + 1)) & (y <= number(row + BOX + 4))
    kept &= (z >= number(row + BOX + 2)) & (z <= number(row + BOX + 5))
    width, height = number(row + IMAGE), number(row + IMAGE + 1)
    if width > 0:
        u, v, depth = moved(row + PROJECTION, x, y, z)
        kept &= (u >= 0) & (u < width * depth) & (v >= 0) & (v < height * depth)
    return kept | ~is_finite(x + y + z)


@triton.jit
def _blocks(
    sweeps: tl.tensor, placing: tl.tensor, FEATURES: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tuple:
    """Returns each sweep's number of blocks, and the range of blocks that this program takes."""
    sweep = tl.arange(0, SWEEPS)
    counts = tl.load(
        sweeps + sweep * (RULES + FEATURES * RULE) + COUNT, sweep < tl.load(placing), 0
    )
    blocks = tl.cdiv(counts, BLOCK)
    total = tl.sum(blocks)
    each = tl.cdiv(total, tl.num_programs(0))
    first = tl.program_id(0) * each
    return blocks, first, tl.minimum(first + each, total)


@triton.jit
def _read_block(
    sweeps: tl.tensor,
    blocks: tl.tensor,
    block: tl.tensor,
    FEATURES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """Reads a block of points.

    Returns its sweep's number and row, its points' indices, their x, y and z, which of them are
    kept, and which had no echo.
    """
    passed = tl.cumsum(blocks) <= block
    sweep = tl.sum(passed.to(tl.int32))
    row = sweeps + sweep * (RULES + FEATURES * RULE)
    point = (block - tl.sum(tl.where(passed, blocks, 0))) * BLOCK + tl.arange(0, BLOCK)
    live = point < tl.load(row + COUNT)
    x, y = _feature(row, 0, point, live), _feature(row, 1, point, live)
    z = _feature(row, 2, point, live)
    silent = live & (tl.load(row + DROP_SILENT) != 0) & (x == 0) & (y == 0) & (z == 0)
    kept = live & ~silent & _in_crop(row, x, y, z)
    earlier = tl.load(row + AGE) != 0  # Other lidars' sweeps of the same frame have no age.
    if earlier:
        kept &= (tl.abs(x) >= ROOF) | (tl.abs(y) >= ROOF)
        kept &= is_finite(x) & is_finite(y) & is_finite(z)
        for index in range(3, FEATURES):
            kept &= is_finite(_feature(row, index, point, live))
    return sweep, row, point, x, y, z, kept, silent & ~earlier


@triton.jit
def count_points(
    sweeps: tl.tensor,  # [SWEEPS, row]
    placing: tl.tensor,
    counts: tl.tensor,  # [programs] out: the points that each keeps
    silent_num: tl.tensor,  # [] out, zeroed; counts the points at (0, 0, 0), which had no echo
    FEATURES: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    blocks, first, end = _blocks(sweeps, placing, FEATURES, BLOCK)
    keeps, silences = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32)
    for block in range(first, end):
        read = _read_block(sweeps, blocks, block, FEATURES, BLOCK)
        keeps += read[6].to(tl.int32)
        silences += read[7].to(tl.int32)
    tl.store(counts + tl.program_id(0), tl.sum(keeps))
    silent = tl.sum(silences)
    tl.atomic_add(silent_num, silent, silent > 0, sem="relaxed")


@triton.jit
def write_points(
    sweeps: tl.tensor,  # [SWEEPS, row]
    placing: tl.tensor,
    counts: tl.tensor,  # [PROGRAMS] from `count_points`, on the same grid
    clouds: tl.tuple,  # [capacity, FEATURES] out, for each pass
    capacity: tl.tensor,
    point_size: tl.tensor,  # [] out
    FEATURES: tl.constexpr,
    PROGRAMS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    program = tl.arange(0, PROGRAMS)
    each = tl.load(counts + program)
    tl.store(point_size, tl.sum(each), tl.program_id(0) == 0)
    written = tl.sum(tl.where(program < tl.program_id(0), each, 0))
    blocks, first, end = _blocks(sweeps, placing, FEATURES, BLOCK)
    for block in range(first, end):
        sweep, row, point, x, y, z, kept, _ = _read_block(sweeps, blocks, block, FEATURES, BLOCK)
        place = written + tl.cumsum(kept.to(tl.int32)) - 1
        written += tl.sum(kept.to(tl.int32))
        kept &= place < capacity
        place *= FEATURES
        if sweep > 0:
            x, y, z = moved(row + MOTION, x, y, z)
        x, y, z = moved(placing + TO_MODEL, x, y, z)
        for turn in tl.static_range(len(clouds)):
            tl.store(clouds[turn] + place, x, kept)
            tl.store(clouds[turn] + place + 1, y, kept)
            tl.store(clouds[turn] + place + 2, z, kept)
            x, y = y, -x
        for index in range(3, FEATURES):
            aged = (tl.load(row + AGE) != 0) & (index == tl.load(placing + TIME_COLUMN))
            value = tl.where(aged, number(row + AGE), _feature(row, index, point, kept))
            for turn in tl.static_range(len(clouds)):
                tl.store(clouds[turn] + place + index, value, kept)
