"""The gather-and-multiply kernel for sm_90, in Gluon: Triton with explicit layouts and warps.

It computes what `kernels.gather_conv` does, with one persistent, warp-specialised program on each
multiprocessor. A producer warpgroup copies weights into a ring of stages in shared memory. Each
consumer warpgroup takes a tile of 64 rows at a time, and gathers them straight into the registers
that wgmma reads. `S` is the layer's `hopper.Schedule`.

Steps are numbered on through the rounds of tiles. Step i uses the stage s = i % stages, whose two
mbarriers are then in phase p = i // stages:

    producer                                   each consumer
    wait for empty[s], phase p - 1  <------+   gather the rows of step i
    cp.async the weights to weights[s]     |
    arrive at full[s] as they land  -------|-> wait for full[s], phase p
                                           |   wgmma with weights[s], gathering step i + 1
                                           +-- arrive at empty[s]

`full` counts the producer's 128 threads, and `empty` the consumers. Where all the weights fit (not
`S.streams`), they are copied once, `full` stays in phase 0, and `empty` is not used.
"""

from typing import NamedTuple

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier

from pointdet.device_functions import await_inputs, rows_in_use
from pointdet.layers.primitives.gather_conv.hopper import PRODUCER_REGISTERS, TILE_ROWS

ROWS = gl.constexpr(TILE_ROWS)


class Ring(NamedTuple):
    """The stages in shared memory."""

    weights: gl.shared_memory_descriptor  # [stages, columns, depth]
    full: gl.shared_memory_descriptor  # [stages] mbarriers: the weights have arrived
    empty: gl.shared_memory_descriptor  # [stages] mbarriers: every consumer is done with them


class Operands(NamedTuple):
    """The kernel's arguments, for its warpgroups."""

    sources: gl.tuple
    sizes: gl.tuple
    count: gl.tensor
    capacity: gl.tensor
    table: gl.tensor
    weight: gl.tensor
    bias: gl.tensor
    residual: gl.tensor
    output: gl.tensor
    flag: gl.tensor
    background: gl.tensor
    known: gl.tensor
    relu: gl.constexpr


@gluon.constexpr_function
def _fragment_layout(*shape: int) -> gl.DistributedLinearLayout:
    """The tensor cores' layout, but with each thread's values side by side in memory.

    The last axis may be given as two. Four threads share each 32 columns of two rows.
    """
    last = shape[-1]
    columns = last * shape[1] if len(shape) == 3 else last
    run = min(columns, 32) // 4
    steps = {1 << bit: [0, *divmod(1 << bit, last)[3 - len(shape) :]] for bit in range(8)}
    down = {step: [step] + [0] * (len(shape) - 1) for step in (1, 2, 4, 8, 16, 32)}
    registers = [basis for step, basis in steps.items() if step < run or 32 <= step < columns]
    lanes = [steps[run], steps[2 * run], down[1], down[2], down[4]]
    return gl.DistributedLinearLayout(
        [*registers, down[8]], lanes, [down[16], down[32]], [], list(shape)
    )


@gluon.jit
def _regrouped(values: gl.tensor, PAIRS: gl.constexpr) -> gl.tensor:
    """Renumbers columns between the two layouts, and moves nothing. See `hopper.interleaved`."""
    COLUMNS: gl.constexpr = values.shape[1]
    SPAN: gl.constexpr = min(COLUMNS, 32)
    pairs = values.reshape([ROWS, COLUMNS // SPAN, PAIRS, SPAN // PAIRS // 2, 2])
    return pairs.permute(0, 1, 3, 2, 4).reshape([ROWS, COLUMNS])


@gluon.jit
def _as_halves(values: gl.tensor, RELU: gl.constexpr) -> gl.tensor:
    """One instruction rounds two values and applies their ReLU. A NaN stays one."""
    if RELU:
        CONVERT: gl.constexpr = "cvt.rn.relu.f16x2.f32 $0, $2, $1;"
        return gl.inline_asm_elementwise(CONVERT, "=r,r,r", [values], gl.float16, True, 2)
    else:
        return values.to(gl.float16)


@gluon.jit
def _larger_sizes(a: gl.tensor, b: gl.tensor) -> gl.tensor:
    """Of two pairs of halves, the larger in each place whatever its sign, or a NaN."""
    LARGER: gl.constexpr = "max.NaN.xorsign.abs.f16x2 $0, $1, $2;"
    return gl.inline_asm_elementwise(LARGER, "=r,r,r", [a, b], gl.int32, True, 1)


@gluon.jit
def _not_finite(halves: gl.tensor) -> gl.tensor:
    """For each row, whether it has a value whose exponent bits are all set."""
    even, odd = gl.split(halves.reshape([ROWS, halves.shape[1] // 2, 2]))
    JOIN: gl.constexpr = "mov.b32 $0, {$1, $2};"
    pairs = gl.inline_asm_elementwise(JOIN, "=r,h,h", [even, odd], gl.int32, True, 1)
    unset = ~gl.reduce(pairs, 1, _larger_sizes)
    return (unset & 0x7C00 == 0) | (unset & 0x7C000000 == 0)


@gluon.jit
def _share(operands: Operands, S: gl.constexpr) -> gl.tuple:
    """This program's first row, the end of its rows, and its rounds of a tile for each consumer.

    Shares are even, so a frame with few rows leaves consumers idle and not multiprocessors.
    """
    await_inputs(True)
    used = rows_in_use(operands.count, operands.capacity)
    each = gl.cdiv(used - operands.known, gl.num_programs(0) // S.across * ROWS) * ROWS
    first = operands.known + gl.program_id(0) // S.across * each
    end = gl.minimum(first + each, used)
    return first, end, gl.cdiv(end - first, S.consumers * ROWS)


@gluon.jit
def _load_weights(weight: gl.tensor, ring: Ring, index: gl.tensor, S: gl.constexpr) -> None:
    """Starts the copy of step `index`'s weights. The stage's `full` barrier sees it finish."""
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    column = gl.arange(0, S.columns, gl.SliceLayout(1, LAYOUT))[:, None]
    place = column * S.depth + gl.arange(0, S.depth, gl.SliceLayout(0, LAYOUT))[None, :]
    weight += (gl.program_id(0) % S.across * S.steps + index % S.steps) * (S.columns * S.depth)
    async_copy.async_copy_global_to_shared(ring.weights.index(index % S.stages), weight + place)
    async_copy.mbarrier_arrive(ring.full.index(index % S.stages), increment_count=False)


@gluon.jit
def _copy_background(operands: Operands, S: gl.constexpr) -> None:
    """Copies this program's share of the output rows that are known beforehand."""
    BLOCK: gl.constexpr = 1024
    size = operands.known * S.channels
    for start in range(gl.program_id(0) * BLOCK, size, gl.num_programs(0) * BLOCK):
        place = start + gl.arange(0, BLOCK, gl.BlockedLayout([8], [32], [4], [0]))
        values = gl.load(operands.background + place, place < size)
        gl.store(operands.output + place, values, place < size)


@gluon.jit
def _produce(operands: Operands, ring: Ring, S: gl.constexpr) -> None:
    """Fills every stage, copies the background, then refills the stages as they are released."""
    for index in range(S.stages):  # Weights never change, so these need not wait for the inputs.
        _load_weights(operands.weight, ring, index, S)
    _, _, rounds = _share(operands, S)
    if operands.background is not None:
        _copy_background(operands, S)
    if S.streams:
        for index in range(S.stages, rounds * S.steps):
            mbarrier.wait(ring.empty.index(index % S.stages), (index // S.stages - 1) & 1)
            _load_weights(operands.weight, ring, index, S)
    async_copy.commit_group()
    async_copy.wait_group(0)


@gluon.jit
def _look_up(
    table: gl.tensor,
    capacity: gl.tensor,
    row: gl.tensor,
    end: gl.tensor,
    step: gl.tensor,
    S: gl.constexpr,
) -> gl.tensor:
    """The source rows of one step, as (rows, taps, 1). Unsigned, so -1 is past any source's end."""
    TAPS: gl.constexpr = max(S.depth // S.width, 1)
    tap = gl.arange(0, TAPS, gl.SliceLayout(0, gl.SliceLayout(2, row.type.layout)))
    tap = tap[None, :][:, :, None] + step // max(S.width // S.depth, 1) * TAPS
    wanted = (row < end) & (tap < S.taps)
    if table is None:
        found = gl.where(wanted, row, -1)
    else:
        found = gl.load(table + row + tap * capacity, wanted, -1)
    return found.to(gl.uint32)


@gluon.jit
def _prefetch(
    table: gl.tensor, capacity: gl.tensor, start: gl.tensor, end: gl.tensor, S: gl.constexpr
) -> None:
    """Brings a tile's entries for the first 32 taps into the L2 cache."""
    thread = gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
    row = gl.minimum(start + thread % 4 * (ROWS // 3), end - 1)  # at least one in each cache line
    entry = table + gl.minimum(thread // 4, S.taps - 1) * capacity + row
    gl.inline_asm_elementwise("prefetch.global.L2 [$1]; // $0", "=r,l", [entry], gl.int32, False, 1)


@gluon.jit
def _gather(
    sources: gl.tuple, sizes: gl.tuple, found: gl.tensor, step: gl.tensor, S: gl.constexpr
) -> gl.tensor:
    """The [ROWS, depth] input values of one step, with zeros where a row has no neighbour."""
    source, size = sources[0], sizes[0]
    for part in gl.static_range(1, len(sources)):
        if step >= part * (S.steps // len(sources)):
            source, size = sources[part], sizes[part]
    ALONG: gl.constexpr = gl.SliceLayout(0, gl.SliceLayout(1, found.type.layout))
    channel = gl.arange(0, min(S.width, S.depth), ALONG)[None, :][:, None, :]
    source += step % max(S.width // S.depth, 1) * S.depth
    present = found < (size // S.width).to(gl.uint32)
    values = gl.load(source + channel + found.to(gl.int64) * S.width, present, 0)
    return values.reshape([ROWS, S.depth])


@gluon.jit
def _await_weights(ring: Ring, index: gl.tensor, S: gl.constexpr) -> gl.tensor:
    """Waits until step `index`'s weights are in shared memory, and returns their stage."""
    stage = (index.to(gl.uint32) % S.stages).to(gl.int32)
    phase = (index.to(gl.uint32) // S.stages & 1).to(gl.int32) if S.streams else 0
    # As in Triton's own pipelines, no proxy fence lies between these copies and the product.
    mbarrier.wait(ring.full.index(stage), phase)
    return stage


@gluon.jit
def _consume(CONSUMER: gl.constexpr, operands: Operands, ring: Ring, S: gl.constexpr) -> None:
    """Computes and stores this consumer's tile of each round."""
    sources, sizes = operands.sources, operands.sizes
    table, capacity = operands.table, operands.capacity
    READ: gl.constexpr = _fragment_layout(ROWS, max(S.depth // S.width, 1), min(S.width, S.depth))
    WRITE: gl.constexpr = _fragment_layout(ROWS, S.columns)
    MMA: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, S.columns, 16])
    column = gl.arange(0, S.columns, gl.SliceLayout(0, WRITE))[None, :]
    column += gl.program_id(0) % S.across * S.columns
    first, end, rounds = _share(operands, S)
    steps_done = 0
    for start in range(first + CONSUMER * ROWS, end, S.consumers * ROWS):
        row = start + gl.arange(0, ROWS, gl.SliceLayout(1, gl.SliceLayout(2, READ)))
        row = row[:, None][:, :, None]
        if S.prefetch:
            _prefetch(table, capacity, start, end, S)
        # The rows are gathered one step ahead of the product, and the table is read two ahead.
        values = _gather(sources, sizes, _look_up(table, capacity, row, end, 0, S), 0, S)
        found = _look_up(table, capacity, row, end, 1, S)
        # Adding -0.0 spreads the bias over the rows, and compiles to nothing.
        shift = gl.load(operands.bias + column) + gl.full(
            [ROWS, S.columns], -0.0, gl.float32, WRITE
        )
        total = gl.convert_layout(_regrouped(shift, 4), MMA)
        for step in range(S.steps):
            factor = gl.convert_layout(_regrouped(values, 4), gl.DotOperandLayout(0, MMA, 2))
            stage = _await_weights(ring, steps_done + step, S)
            weights = ring.weights.index(stage).permute([1, 0])
            product = hopper.warpgroup_mma(factor, weights, total, is_async=True)
            # Reading further ahead gains nothing: a wait for one load waits for all.
            values = _gather(sources, sizes, found, step + 1, S)
            found = _look_up(table, capacity, row, end, step + 2, S)
            total, factor = hopper.warpgroup_mma_wait(0, deps=[product, factor])
            if S.streams:
                mbarrier.arrive(ring.empty.index(stage))
        if S.streams:
            steps_done += S.steps
        result = gl.convert_layout(_regrouped(total, min(S.columns, 32) // 8), WRITE)
        _store(result, start, end, column, operands, S)
    if S.streams:  # The producer waits for every consumer, also one with no rows left.
        for idle in range(steps_done, rounds * S.steps):
            mbarrier.arrive(ring.empty.index(_await_weights(ring, idle, S)))


@gluon.jit
def _store(
    total: gl.tensor,
    start: gl.tensor,
    end: gl.tensor,
    column: gl.tensor,
    operands: Operands,
    S: gl.constexpr,
) -> None:
    """The epilogue: adds the residual, applies the ReLU, stores, and checks for overflow."""
    residual, output, flag = operands.residual, operands.output, operands.flag
    row = start + gl.arange(0, ROWS, gl.SliceLayout(1, total.type.layout))[:, None]
    place, present = row * S.channels + column, row < end
    if S.channels % S.columns != 0:
        present = present & (column < S.channels)
    if residual is not None:
        total += gl.load(residual + place, present, 0)
    if flag is None:
        if operands.relu:
            total = gl.maximum(total, 0.0, propagate_nan=tl.PropagateNan.ALL)
        gl.store(output + place, total, present)
    else:
        halves = _as_halves(total, operands.relu)
        gl.store(output + place, halves, present)
        overflowed = _not_finite(halves)
        each = start + gl.arange(0, ROWS, overflowed.type.layout)
        gl.store(flag + each * 0, 1, (each < end) & overflowed)


@gluon.jit
def _run_warpgroup(
    WARPGROUP: gl.constexpr, operands: Operands, ring: Ring, S: gl.constexpr
) -> None:
    if S.consumers > WARPGROUP:
        _consume(WARPGROUP, operands, ring, S)
    else:
        _produce(operands, ring, S)


@gluon.constexpr_function
def _worker_registers(consumers: int, registers: int) -> tuple[int, ...]:
    """The first consumer is not among Gluon's workers: it gets the registers that are left."""
    return (registers,) * (consumers - 1) + (PRODUCER_REGISTERS,)


@gluon.jit
def gather_conv_hopper(
    sources: gl.tuple,  # each [its rows, its width]
    sizes: gl.tuple,  # values in each source
    count: gl.tensor,  # [] output rows in use
    capacity: gl.tensor,
    table: gl.tensor,  # [all sources' taps, capacity] source rows or -1; None reads row r
    weight: gl.tensor,  # [across, steps, columns, depth] from `Schedule.packed`
    bias: gl.tensor,  # [across * columns]
    residual: gl.tensor,  # [capacity, channels], or None
    output: gl.tensor,  # [capacity, channels] out
    flag: gl.tensor,  # [] out: set on FP16 overflow; None for an FP32 output
    background: gl.tensor,  # [known, channels] the first output rows, or None
    known: gl.tensor,  # at most `count`
    S: gl.constexpr,
    RELU: gl.constexpr,
    OVERLAP: gl.constexpr,  # always true on sm_90
) -> None:
    """Sets up the ring and starts the warpgroups: the consumers, then the producer."""
    STAGES: gl.constexpr = S.stages
    SWIZZLED: gl.constexpr = gl.NVMMASharedLayout(128, 16)
    weights = gl.allocate_shared_memory(gl.float16, [STAGES, S.columns, S.depth], SWIZZLED)
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(full.index(stage), 4 * 32)  # each of the producer's threads
        if S.streams:
            mbarrier.init(empty.index(stage), S.consumers)
    operands = Operands(
        sources,
        sizes,
        count,
        capacity,
        table,
        weight,
        bias,
        residual,
        output,
        flag,
        background,
        known,
        RELU,
    )
    gl.warp_specialize(
        [
            (_run_warpgroup, (warpgroup, operands, Ring(weights, full, empty), S))
            for warpgroup in (0, 1, 2, 3, 4, 5, 6, 7)[: S.consumers + 1]
        ],
        (4, 4, 4, 4, 4, 4, 4)[: S.consumers],  # warps in each worker
        _worker_registers(S.consumers, S.registers),
    )
