"""The kernels that find queries on a heat map, and score them afterwards."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, is_finite, raise_flag, rows_in_use, within


@triton.jit
def keep_peaks(
    logits: tl.tensor,  # [CHANNELS, HEIGHT, WIDTH]
    reaches: tl.tensor,  # [CHANNELS] from the middle of a channel's window to its edge: REACH or 0
    output: tl.tensor,  # [CHANNELS, HEIGHT, WIDTH] out
    hottest: tl.tensor,  # [programs] out: the largest logit that each has kept
    CHANNELS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    REACH: tl.constexpr,
    NO_PEAK: tl.constexpr,
    LAYERS: tl.constexpr,  # channels at a time
    RUN: tl.constexpr,  # cells at a time
    OVERLAP: tl.constexpr,
) -> None:
    """Keeps a heat map's peaks, and any value that is not finite, so that it is refused later."""
    await_inputs(OVERLAP)
    largest = tl.full([LAYERS, RUN], NO_PEAK, tl.float32)
    for start in range(tl.program_id(0) * RUN, HEIGHT * WIDTH, tl.num_programs(0) * RUN):
        cell = start + tl.arange(0, RUN)[None, :]
        y, x = cell // WIDTH, cell % WIDTH
        for first in range(0, CHANNELS, LAYERS):
            channel = first + tl.arange(0, LAYERS)[:, None]
            place = channel * HEIGHT * WIDTH + cell
            live = (channel < CHANNELS) & (cell < HEIGHT * WIDTH)
            reach = tl.load(reaches + channel, channel < CHANNELS, 0)
            peak = within(y - reach, x - reach, HEIGHT - 2 * reach, WIDTH - 2 * reach)
            value, compared = tl.load(logits + place, live, NO_PEAK), peak & (reach > 0)
            for down in tl.static_range(-REACH, REACH + 1):
                for across in tl.static_range(-REACH, REACH + 1):
                    other = logits + place + down * WIDTH + across
                    peak &= value >= tl.load(other, compared, float("-inf"))
            value = tl.where(peak | ~is_finite(value), value.to(tl.float32), NO_PEAK)
            tl.store(output + place, value, live)
            largest = tl.maximum(largest, value)
    tl.store(hottest + tl.program_id(0), tl.max(largest))


@triton.jit
def least_heat(
    hottest: tl.tensor,  # [groups]
    groups: tl.tensor,
    count: tl.tensor,
    thresholds: tl.tensor,  # [CHANNELS] out
    CHANNELS: tl.constexpr,
    NO_PEAK: tl.constexpr,
    MARGIN: tl.constexpr,
    LEAST: tl.constexpr,
    PADDED: tl.constexpr,  # at least `groups`
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Writes the threshold that the `count` hottest groups pass. Programs that tie agree on it."""
    await_inputs(OVERLAP)
    own, other = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, PADDED)
    value = tl.load(hottest + own, own < groups, NO_PEAK)
    others = tl.load(hottest + other, other < groups, NO_PEAK)[None, :]
    above = tl.sum((others > value[:, None]).to(tl.int32), 1)
    reached = tl.sum((others >= value[:, None]).to(tl.int32), 1) >= count
    chosen = (above < count) & (reached | (value == NO_PEAK))
    if tl.max(chosen.to(tl.int32)) > 0:
        heat = tl.sigmoid(tl.max(tl.where(chosen, value, NO_PEAK)))
        for channel in range(CHANNELS):
            tl.store(thresholds + channel, tl.maximum(heat * MARGIN, LEAST))


@triton.jit
def score_queries(
    logits: tl.tensor,  # [capacity, CLASSES]
    channels: tl.tensor,  # [capacity] each query's class
    heat: tl.tensor,  # [capacity]
    count: tl.tensor,  # [] queries in use
    capacity: tl.tensor,
    scores: tl.tensor,  # [capacity] out
    flag: tl.tensor,  # [] out: set if a logit is not finite
    CLASSES: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Multiplies each query's heat by the probability of its own class."""
    await_inputs(OVERLAP)
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = row < rows_in_use(count, capacity)
    own = tl.load(channels + row, live, -1)
    logit = tl.load(logits + row * CLASSES + own, (own >= 0) & (own < CLASSES), 0).to(tl.float32)
    raise_flag(flag, ~is_finite(logit))
    tl.store(scores + row, tl.sigmoid(logit) * tl.load(heat + row, live, 0), live)
