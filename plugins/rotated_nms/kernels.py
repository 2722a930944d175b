"""The kernels of rotated NMS: they fill a bit matrix of overlaps, and then walk it greedily."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, rows_in_use
from pointdet.layers.primitives.footprints.kernels import bev_iou, load_footprint
from pointdet.layers.primitives.site_index.kernels import popcount

NONE = tl.constexpr(1 << 30)


@triton.jit
def _lowest_bit(bits: tl.tensor) -> tl.tensor:
    """The position of the lowest set bit, or 32."""
    return popcount(~bits & (bits - 1))


@triton.jit
def _circle(box: tl.tensor, live: tl.tensor) -> tl.tuple:
    """Returns x, y and the radius of a circle that holds the footprint, whatever the rounding."""
    length, width = tl.load(box + 3, live, 0), tl.load(box + 4, live, 0)
    radius = tl.sqrt(length * length + width * width) * 0.501
    return tl.load(box, live, 0), tl.load(box + 1, live, 0), radius


@triton.jit
def _mark(
    boxes: tl.tensor,
    total: tl.tensor,
    overlaps: tl.tensor,
    threshold: tl.tensor,
    COLUMNS: tl.constexpr,
    WORDS: tl.constexpr,
    CLASSES: tl.constexpr,
    ROWS: tl.constexpr,
    EACH: tl.constexpr,
) -> None:
    """Fills the bit matrix in tiles of ROWS boxes by one word.

    A thread takes EACH pairs, and clips only those whose bounding circles meet.
    """
    words = tl.cdiv(total, 32)
    first_bit = tl.arange(0, 32 // EACH)[None, :] * EACH
    for tile in range(tl.program_id(0), tl.cdiv(total, ROWS) * words, tl.num_programs(0)):
        first, word = tile // words * ROWS, tile % words
        if word >= first // 32:
            i = (first + tl.arange(0, ROWS))[:, None]
            x, y, radius = _circle(boxes + i * COLUMNS, i < total)
            better = load_footprint(boxes + i * COLUMNS, i < total)
            counts = tl.load(boxes + i * COLUMNS + 7, i < total, -1) >= 0
            if CLASSES:
                label = tl.load(boxes + i * COLUMNS + 8, i < total, 0)
                own = tl.minimum(tl.maximum(label.to(tl.int32), 0), CLASSES - 1)
                highest = tl.load(threshold + own)
            else:
                highest = threshold
            near = tl.zeros([ROWS, 32 // EACH], tl.int32)
            for pair in tl.range(EACH, loop_unroll_factor=min(EACH, 8)):
                j = word * 32 + first_bit + pair
                other_x, other_y, other_radius = _circle(boxes + j * COLUMNS, j < total)
                dx, dy, reach = other_x - x, other_y - y, other_radius + radius
                meets = counts & (i < j) & (j < total) & (dx * dx + dy * dy <= reach * reach)
                if CLASSES:
                    meets &= tl.load(boxes + j * COLUMNS + 8, j < total, 0) == label
                near |= meets.to(tl.int32) << (first_bit + pair)
            bits = tl.zeros(near.shape, tl.int32)
            for _ in range(tl.max(popcount(near)) if EACH > 1 else 1):
                j = word * 32 + _lowest_bit(near)
                iou = bev_iou(load_footprint(boxes + j * COLUMNS, near != 0), better)
                bits |= tl.where(iou > highest, near & -near, 0)
                near &= near - 1
            itself = tl.where(i // 32 == word, 1 << i % 32, 0)
            tl.store(
                overlaps + i * WORDS + word, tl.sum(bits, 1, keep_dims=True) | itself, i < total
            )


@triton.jit
def mark_overlaps(
    boxes: tl.tensor,  # [capacity, COLUMNS] best first; a negative score means no box
    count: tl.tensor,  # [] boxes in use
    capacity: tl.tensor,
    overlaps: tl.tensor,  # [capacity, WORDS] out: 32 boxes to a word
    threshold: tl.tensor,  # the IoU above which a box is removed, or [CLASSES] of them
    COLUMNS: tl.constexpr,
    WORDS: tl.constexpr,
    CLASSES: tl.constexpr,  # 0 if a box removes those of other classes too
    THREADS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Sets bit j of row i if box i removes the later box j. Every box removes itself.

    Words left of the diagonal are not written, and `keep_greedily` never reads them.
    """
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    # The fewer the boxes, the fewer pairs each thread takes, so that the GPU stays full.
    if total <= 640:
        _mark(boxes, total, overlaps, threshold, COLUMNS, WORDS, CLASSES, THREADS // 32, 1)
    elif total <= 2048:
        _mark(boxes, total, overlaps, threshold, COLUMNS, WORDS, CLASSES, THREADS // 4, 8)
    else:
        _mark(boxes, total, overlaps, threshold, COLUMNS, WORDS, CLASSES, THREADS, 32)


@triton.jit
def _first_alive(alive: tl.tensor, word: tl.tensor) -> tl.tensor:
    """The index of the first set bit in a row of words, or NONE."""
    return tl.min(tl.where(alive != 0, word * 32 + _lowest_bit(alive), NONE))


@triton.jit
def _first_32_alive(alive: tl.tensor, word: tl.tensor) -> tl.tensor:
    """The indices of the first 32 set bits in a row of words. Any that are missing mean nothing."""
    slot, sizes = tl.arange(0, 32), popcount(alive)
    skipped = slot[:, None] - (tl.cumsum(sizes, 0) - sizes)[None, :]  # set bits before it in a word
    holds = (skipped >= 0) & (skipped < sizes[None, :])
    found = tl.sum(tl.where(holds, word[None, :] * 32 + skipped, 0), 1)
    bits = tl.sum(tl.where(holds, alive[None, :], 0), 1)
    before = popcount(bits[:, None] << (31 - slot[None, :])) <= (found & 31)[:, None]
    return (found & ~31) + tl.sum(before.to(tl.int32), 1)


@triton.jit
def _as_bits(flags: tl.tensor) -> tl.tensor:
    return tl.sum(flags.to(tl.int32) << tl.arange(0, 32))


@triton.jit
def _survivors(removers: tl.tensor, live: tl.tensor) -> tl.tensor:
    """Greedy NMS among 32 boxes, each with a bit for every earlier box that would remove it.

    A box stays if none of its removers does. Each pass decides at least the next box, and nearly
    always two or three decide all.
    """
    stays, before = _as_bits(live & (removers == 0)), 0
    while stays != before:
        before = stays
        stays = _as_bits(live & (removers & stays == 0))
    return stays


@triton.jit
def _walk(
    boxes: tl.tensor,
    left: tl.tensor,
    overlaps: tl.tensor,
    output: tl.tensor,
    limit: tl.tensor,
    COLUMNS: tl.constexpr,
    WORDS: tl.constexpr,
    SPAN: tl.constexpr,
) -> tl.tensor:
    """Runs the rounds of `keep_greedily` on `left` boxes in SPAN words. Returns how many stay."""
    word, slot, column = tl.arange(0, SPAN), tl.arange(0, 32), tl.arange(0, 16)[None, :]
    beyond = left - word * 32
    alive = tl.where(beyond >= 32, -1, ~(-1 << tl.minimum(tl.maximum(beyond, 0), 31)))
    kept = 0
    while (left > 0) & (kept < limit):
        best, live = _first_32_alive(alive, word), slot < left
        own, there = best[:, None], live[:, None]
        written = there & (word[None, :] >= own >> 5) & (alive != 0)[None, :]
        removed = tl.load(overlaps + own * WORDS + word[None, :], written, 0)
        later = live[None, :] & (slot[:, None] < slot[None, :])
        pairs = tl.load(overlaps + own * WORDS + (best >> 5)[None, :], later, 0)
        box = tl.load(boxes + own * COLUMNS + column, there & (column < COLUMNS))
        counts = _as_bits(tl.load(boxes + best * COLUMNS + 7, live, -1) >= 0)
        removers = tl.sum((pairs >> (best & 31)[None, :] & 1) << slot[:, None], 0)
        stays = _survivors(removers, live)
        shifted = (stays & counts) << (31 - slot[:, None])
        place = kept + popcount(shifted) - 1
        copies = (shifted < 0) & (place < limit) & (column < COLUMNS)
        tl.store(output + place * COLUMNS + column, box, copies)
        kept += popcount(stays & counts)
        alive &= ~tl.reduce_or(tl.where(stays >> slot[:, None] & 1 != 0, removed, 0), 0)
        left = tl.sum(popcount(alive))
    return kept


@triton.jit
def keep_greedily(
    boxes: tl.tensor,  # [capacity, COLUMNS] best first; a negative score means no box
    count: tl.tensor,  # [] boxes in use
    capacity: tl.tensor,
    overlaps: tl.tensor,  # [capacity, WORDS] from `mark_overlaps`
    output: tl.tensor,  # [limit, COLUMNS] out
    output_count: tl.tensor,  # [] out
    limit: tl.tensor,
    COLUMNS: tl.constexpr,
    WORDS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Greedy NMS in one program, in rounds that each decide the 32 best boxes still alive.

    Taking one box at a time would wait for memory once for each box that stays.
    """
    await_inputs(OVERLAP)
    total = rows_in_use(count, capacity)
    # A round's cost grows with the words that it spans, and most frames fill few of them.
    if total <= 512:
        kept = _walk(boxes, total, overlaps, output, limit, COLUMNS, WORDS, min(WORDS, 16))
    elif total <= 2048:
        kept = _walk(boxes, total, overlaps, output, limit, COLUMNS, WORDS, min(WORDS, 64))
    else:
        kept = _walk(boxes, total, overlaps, output, limit, COLUMNS, WORDS, WORDS)
    tl.store(output_count, tl.minimum(kept, limit))


@triton.jit
def keep_by_class(
    boxes: tl.tensor,  # [capacity, COLUMNS] best first; a negative score means no box
    count: tl.tensor,  # [] boxes in use
    capacity: tl.tensor,
    overlaps: tl.tensor,  # [capacity, WORDS] from `mark_overlaps`
    limits: tl.tensor,  # [classes] the most boxes to keep of each
    kept: tl.tensor,  # [WORDS] out, zeroed: a bit for each box that stays
    COLUMNS: tl.constexpr,
    WORDS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Keeps the best box alive, clears those it removes, and repeats: a warp for each class."""
    await_inputs(OVERLAP)
    label, total = tl.program_id(0), rows_in_use(count, capacity)
    word = tl.arange(0, WORDS)
    alive = tl.zeros([WORDS], tl.int32)
    for bit in tl.range(32, loop_unroll_factor=8):
        box, live = boxes + (word * 32 + bit) * COLUMNS, word * 32 + bit < total
        counts = (tl.load(box + 7, live, -1) >= 0) & (tl.load(box + 8, live, -1) == label)
        alive |= counts.to(tl.int32) << bit
    chosen = tl.zeros([WORDS], tl.int32)
    best, left = _first_alive(alive, word), tl.load(limits + label)
    while (best < NONE) & (left > 0):
        chosen |= tl.where(word == best // 32, 1 << best % 32, 0)
        alive &= ~tl.load(overlaps + best * WORDS + word, alive != 0, 0)
        best = _first_alive(alive, word)
        left -= 1
    tl.atomic_or(kept + word, chosen, chosen != 0, sem="relaxed")


@triton.jit
def copy_kept(
    boxes: tl.tensor,  # [capacity, COLUMNS]
    kept: tl.tensor,  # [WORDS] from `keep_by_class`
    output: tl.tensor,  # [limit, COLUMNS] out
    output_count: tl.tensor,  # [] out
    limit: tl.tensor,
    COLUMNS: tl.constexpr,
    WORDS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Copies the first `limit` boxes that stay, in their order. Each program takes one word."""
    await_inputs(OVERLAP)
    own, word = tl.program_id(0), tl.arange(0, WORDS)
    sizes = popcount(tl.load(kept + word))
    tl.store(output_count, tl.minimum(tl.sum(sizes), limit), own == 0)
    bit, column = tl.arange(0, 32)[:, None], tl.arange(0, 16)[None, :]
    shifted = tl.load(kept + own) << (31 - bit)
    place = tl.sum(tl.where(word < own, sizes, 0)) + popcount(shifted) - 1
    copies = (shifted < 0) & (place < limit) & (column < COLUMNS)
    values = tl.load(boxes + (own * 32 + bit) * COLUMNS + column, copies)
    tl.store(output + place * COLUMNS + column, values, copies)
