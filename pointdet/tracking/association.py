"""The online tracker: a Kalman filter for each track, and each frame's boxes assigned to them.

The live tracker and the offline one both run this. Nothing here knows a class: a box's size stands
in for it. Costs are negative log-likelihoods. The loops are compiled, since a frame is too little
work for NumPy, whose calls alone would take longer than reading the frame's line.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from pointdet.boxes import NO_TRACK
from pointdet.tracking.table import ROW, Table, compiled

# The measurement noise, as standard deviations.
POSITION_NOISE = 0.03  # metres on each axis, for a small box of full confidence
POSITION_NOISE_BY_LENGTH = 0.01
WEAK_NOISE = 3.5  # how many times more a box of no confidence is off
PARTIAL_VIEW = 0.25  # of its length, by which a box slides when its object is too near to see whole
SIZE_NOISE = 0.15  # of the logarithm of a side
HEIGHT_NOISE = 0.35  # metres
NO_CONFIDENCE = -2.2  # log-odds
HALF_CONFIDENCE = 5.0  # above those

# The process noise.
ACCELERATION_NOISE = 2.0  # m²/s³: the variance that a velocity gains in a second
YAW_NOISE = 0.0025  # rad²/s³: the same for the yaw rate of a sensor that has no poses

# By how many m/s a new track's velocity may differ from that of the others.
FIRST_SPEED = 6.0
FIRST_SPEED_BY_LENGTH = 5.0  # more along its heading, for each metre of its length up to 5
SENSOR_SPEED = 10.0  # more in any direction, until it is known how the others move

GATE = 9.0  # the highest cost of the distance alone
MATCH_GAIN = 2.0  # what a match saves over a new track
CONFIDENT_GAIN = 3.5  # and more, for the confidence of either box
FIRST_GAIN = 0.5  # and for a track's first two boxes, if confident: their match is never sharp
# Between slow frames every match is less sharp, and still better than a new track.
SLOW_GAIN = 1.0  # times the logarithm of the step, in `USUAL_STEP`s
MISS_COST = 0.5  # for each frame since the track's last box
MOST_COUNTED_MISSES = 3  # an object that stays away longer is hidden, which is no less likely
TURN_COST = 2.0  # of a quarter turn
CLASS_COST = 3.5
HIGHEST_SHAPE_COST = 6.0  # one badly shaped box need not end a track
MOST_PROVEN_MISSES = 20  # frames, for a track with `LIVE_PROOF`; offline, `linking` bridges more
MOST_MISSES = 5
MOST_FIRST_MISSES = 2  # for a track of one box, which could be anywhere soon after
LONGEST_STEP = 2.5  # seconds
USUAL_STEP = 0.1
_BID_STEP = 0.02  # the assignment's cost is within this of the lowest, for each match

# The evidence that a track is an object. A box gives any log-odds above 0, and the following.
BOX_EVIDENCE = 1.75
TURN_EVIDENCE = -6.0  # for a quarter turn since the last box: a false box has no steady axis
SIZE_EVIDENCE = -4.0  # for each factor of e by which a side changes: nor has it a steady size
MISS_EVIDENCE = -3.5  # for a gap, and again for each frame of it: false tracks flicker
MOTION_EVIDENCE, WALKING = 1.0, 1.0  # from this many m/s over the ground, unlike a post or a hedge
# The blind spot around a lidar gives weak false boxes that travel with it, so there they prove
# nothing, unless they pass it by. A true box changes its size there, since it is partly seen.
BLIND_SPOT = 1.5  # box lengths from the sensor
PASSING = 3.0  # m/s, relative to the sensor
LIVE_PROOF = 7.0  # confirms a track frame by frame; less than offline, since boxes cannot wait
ESTABLISHED = 60.0  # a track with this much loses no more, however it fades

# A track's box is its last one, steadied by the earlier ones.
SIZE_MEMORY = 3.0  # the weight of the track's size against that of a box which is as confident
SHORT_MEMORY = 0.11  # seconds, for the height and the axis, which really change

# A constant-velocity filter, whose covariance is the same on both axes.
FILTER = np.dtype(
    [
        ("position", "c16"),
        # A model's own velocities move a track first, and this is what they leave unexplained:
        # all of its motion where there are none, and the sensor's where there are no poses.
        ("velocity", "c16"),
        ("position_variance", "f8"),
        ("covariance", "f8"),
        ("velocity_variance", "f8"),
        ("time", "f8"),  # of the track's last box
        ("evidence", "f8"),
        ("confident", "?"),  # one of its boxes was
        ("id", "i8"),  # for the caller's use; it starts as `NO_TRACK`
        ("hits", "i8"),
        ("misses", "i8"),  # since the last box
    ]
)


class Associator:
    """Holds the open tracks, as a filter and the steadied last box of each."""

    def __init__(self) -> None:
        self.filters, self.last_boxes = np.zeros(0, FILTER), np.zeros(0, ROW)
        self.started = 0  # tracks, and so the next one's number

    def step(self, boxes: Table, time: float, posed: bool) -> None:
        """Sets `track`, `evidence` and `duplicate` of a frame's boxes.

        `time` is in seconds, and later than the last. `posed` says that the boxes are in a frame
        that stands still.
        """
        self.filters, self.last_boxes, self.started = _step(
            self.filters, self.last_boxes, self.started, boxes, time, posed
        )


@register_jitable
def confidence(boxes: Any) -> Any:
    """Scores on a scale from 0 to 1, for one row or a table."""
    above = np.maximum(boxes["log_odds"] - NO_CONFIDENCE, 0.0)
    return above / (above + HALF_CONFIDENCE)


@register_jitable
def measurement_noise(boxes: Any, lengths: Any) -> Any:
    """The variance of a box's position, in m² on each axis."""
    best = POSITION_NOISE + POSITION_NOISE_BY_LENGTH * lengths
    return (best * (1 + WEAK_NOISE * (1 - confidence(boxes)))) ** 2


@register_jitable
def process_noise(boxes: Any, posed: bool) -> Any:
    """In m²/s³. Without poses, each turn of the sensor throws distant objects sideways."""
    return ACCELERATION_NOISE + (0.0 if posed else YAW_NOISE) * boxes["range"] ** 2


@compiled
def _step(
    filters: NDArray, last_boxes: Table, started: int, boxes: Table, time: float, posed: bool
) -> tuple[NDArray, Table, int]:
    """Returns the open tracks, those of `boxes` first and in their order."""
    matches = _assign(*_candidates(filters, last_boxes, boxes, time, posed), len(filters))
    room = len(boxes) + len(filters)
    new_filters, new_boxes = np.zeros(room, filters.dtype), np.empty(room, boxes.dtype)
    missed = np.ones(len(filters), np.bool_)
    common, common_variance = _common_velocity(filters, posed)
    for index, match in enumerate(matches):
        box, state = boxes[index], new_filters[index]
        if match < 0:
            _start(state, box, time, common, common_variance)
            box["track"], box["evidence"] = started, _evidence(state, box, box, posed)
            started += 1
        else:
            new_filters[index], missed[match] = filters[match], False
            last = last_boxes[match]
            box["track"], box["evidence"] = last["track"], _evidence(state, last, box, posed)
            _update(state, last, box, time, posed)
        state["evidence"] += box["evidence"]
        state["confident"] |= box["confident"]
    _mark_duplicates(boxes, new_filters)
    for index, box in enumerate(boxes):
        new_boxes[index] = box
    for index, match in enumerate(matches):
        if match >= 0:
            _steady(new_boxes[index], last_boxes[match], time - filters[match]["time"])

    count = len(boxes)
    for index, state in enumerate(filters):
        allowed = MOST_MISSES if state["hits"] > 1 else MOST_FIRST_MISSES
        if state["evidence"] >= LIVE_PROOF and state["hits"] > 1:
            allowed = MOST_PROVEN_MISSES
        if missed[index] and state["misses"] < allowed:
            state["misses"] += 1
            new_filters[count], new_boxes[count] = state, last_boxes[index]
            count += 1
    return new_filters[:count], new_boxes[:count], started


@register_jitable
def _start(state: Any, box: Any, time: float, velocity: complex, variance: float) -> None:
    state["position"], state["velocity"] = box["position"], velocity
    state["position_variance"], state["velocity_variance"] = _position_noise(box), variance
    state["time"], state["hits"], state["id"] = time, 1, NO_TRACK


@register_jitable
def _predict(state: Any, last: Any, dt: float, posed: bool) -> tuple[complex, float, float, float]:
    """The position after `dt` seconds, its variance, the covariance and the velocity's variance.

    The model's velocity moves it for half of that time, and the next box's for the other half.
    """
    gained = process_noise(last, posed) * dt
    covariance, velocity_variance = state["covariance"], state["velocity_variance"]
    return (
        state["position"] + (state["velocity"] + last["velocity"] / 2) * dt,
        state["position_variance"] + dt * (2 * covariance + dt * (velocity_variance + gained / 3)),
        covariance + dt * (velocity_variance + gained / 2),
        velocity_variance + gained,
    )


@register_jitable
def _update(state: Any, last: Any, box: Any, time: float, posed: bool) -> None:
    dt, noise = time - state["time"], _position_noise(box)
    position, variance, covariance, velocity_variance = _predict(state, last, dt, posed)
    innovation = box["position"] - box["velocity"] * dt / 2 - position
    position_gain, velocity_gain = variance / (variance + noise), covariance / (variance + noise)
    state["position"] = box["position"] - (1 - position_gain) * innovation
    state["velocity"] += velocity_gain * innovation
    state["position_variance"], state["covariance"] = position_gain * noise, velocity_gain * noise
    state["velocity_variance"] = velocity_variance - velocity_gain * covariance
    state["time"], state["hits"], state["misses"] = time, state["hits"] + 1, 0


@register_jitable
def _steady(box: Any, last: Any, dt: float) -> None:
    """Moves a box's size, height and axis towards its track's."""
    weight = SIZE_MEMORY * ((confidence(last) + 0.05) / (confidence(box) + 0.05)) ** 2
    for side in range(3):
        box["size"][side] += (last["size"][side] - box["size"][side]) * weight / (weight + 1)
    share = np.exp(-dt / SHORT_MEMORY)
    box["z"] += share * (last["z"] - box["z"])
    turn = last["heading"] * box["heading"].conjugate()
    box["heading"] *= np.exp(1j * share * turn.real * turn.imag)  # front and back count alike


@register_jitable
def _position_noise(box: Any) -> float:
    """The measurement noise, with more for an object within two lengths of the sensor."""
    length = box["size"][0]
    return measurement_noise(box, length) + (PARTIAL_VIEW * max(length - box["range"] / 2, 0)) ** 2


@register_jitable
def _common_velocity(filters: NDArray, posed: bool) -> tuple[complex, float]:
    """The velocity that a new track starts with, and its variance.

    Most things stand still, so without poses it is the geometric median of the other tracks'.
    """
    median = 0j
    if posed:
        return median, FIRST_SPEED**2
    for _ in range(6):
        total, weights, count = 0j, 0.0, 0
        for state in filters:
            if state["hits"] > 2 and state["misses"] == 0:
                weight = 1 / max(abs(state["velocity"] - median), 0.5)
                total += weight * state["velocity"]
                weights, count = weights + weight, count + 1
        if count < 3:
            return median, FIRST_SPEED**2 + SENSOR_SPEED**2
        median = total / weights
    return median, FIRST_SPEED**2


@register_jitable
def _candidates(
    filters: NDArray, last_boxes: Table, boxes: Table, time: float, posed: bool
) -> tuple[list[int], list[int], list[float]]:
    """The tracks that each box may continue, and what each match would gain, as a sparse matrix.

    Box `i` has the entries from `starts[i]` up to `starts[i + 1]`.
    """
    # For each track: its predicted position, and that one's variance across and along its heading.
    positions, variances = np.empty(len(filters), np.complex128), np.empty((len(filters), 2))
    for index, state in enumerate(filters):
        last, dt = last_boxes[index], time - state["time"]
        positions[index], variance, _, _ = _predict(state, last, dt, posed)
        first_speed = FIRST_SPEED_BY_LENGTH * min(last["size"][0], 5) if state["hits"] == 1 else 0
        variances[index, 0], variances[index, 1] = variance, variance + (first_speed * dt) ** 2

    starts, tracks, gains = [0], [], []
    for box in boxes:
        noise = _position_noise(box)
        for index, state in enumerate(filters):
            last, dt = last_boxes[index], time - state["time"]
            offset = box["position"] - box["velocity"] * (dt / 2) - positions[index]
            across, along = variances[index, 0] + noise, variances[index, 1] + noise
            reach = np.sqrt(2 * GATE * along) + box["size"][0] / 2
            if dt > LONGEST_STEP or abs(offset.real) > reach or abs(offset.imag) > reach:
                continue
            offset *= last["heading"].conjugate()
            # A box that grows at one end moves its centre by half as much.
            ahead = max(abs(offset.real) - abs(box["size"][0] - last["size"][0]) / 2, 0)
            distance = (ahead**2 / along + offset.imag**2 / across) / 2
            if distance > GATE:
                continue
            gain = MATCH_GAIN + CONFIDENT_GAIN * (confidence(last) + confidence(box))
            gain += SLOW_GAIN * np.log(max(dt / (state["misses"] + 1) / USUAL_STEP, 1))
            if state["hits"] == 1 and last["confident"] and box["confident"]:
                gain += FIRST_GAIN
            gain -= distance + np.log(along * across) / 2
            gain -= MISS_COST * min(state["misses"], MOST_COUNTED_MISSES)
            gain -= _appearance_cost(last, box)
            if gain > 0:
                tracks.append(index)
                gains.append(gain)
        starts.append(len(tracks))
    return starts, tracks, gains


@register_jitable
def _appearance_cost(last: Any, box: Any) -> float:
    """The cost of the differences in size, height, axis and class between two boxes."""
    cost = ((box["z"] - last["z"]) / HEIGHT_NOISE) ** 2 / 2
    cost += TURN_COST * (box["heading"] * last["heading"].conjugate()).imag ** 2
    for side in range(3):
        cost += (_growth(last, box, side) / SIZE_NOISE) ** 2 / 2
    return min(cost, HIGHEST_SHAPE_COST) + (
        CLASS_COST if box["class_id"] != last["class_id"] else 0
    )


@register_jitable
def _growth(last: Any, box: Any, side: int) -> float:
    """The logarithm of the factor by which a side has grown."""
    return np.log(max(box["size"][side], 0.01) / max(last["size"][side], 0.01))


@register_jitable
def _assign(starts: list[int], tracks: list[int], gains: list[float], count: int) -> NDArray:
    """For each box, one of `count` tracks or -1, for the highest total gain: Bertsekas' auction."""
    matches, owners, prices = np.full(len(starts) - 1, -1), np.full(count, -1), np.zeros(count)
    for box in range(len(matches)):
        bidder = box
        while bidder >= 0:
            choice, best, second = -1, 0.0, 0.0
            for entry in range(starts[bidder], starts[bidder + 1]):
                profit = gains[entry] - prices[tracks[entry]]
                if profit > best:
                    choice, best, second = tracks[entry], profit, best
                else:
                    second = max(second, profit)
            matches[bidder] = choice
            if choice < 0:
                break
            prices[choice] += best - second + _BID_STEP
            owners[choice], bidder = bidder, owners[choice]
    return matches


@register_jitable
def _evidence(state: Any, last: Any, box: Any, posed: bool) -> float:
    """What a box, and the gap before it, add to its track's evidence."""
    turn = abs((box["heading"] * last["heading"].conjugate()).imag)
    evidence = TURN_EVIDENCE * turn
    near = box["range"] <= BLIND_SPOT * box["size"][0]
    speed = abs(state["velocity"] + last["velocity"]) if state["hits"] > 3 else 0.0
    if not near:
        for side in range(3):
            evidence += SIZE_EVIDENCE * abs(_growth(last, box, side))
    if box["confident"] or not near or (not posed and speed > PASSING):
        evidence += BOX_EVIDENCE + max(box["log_odds"], 0)
        if posed and speed > WALKING:
            evidence += MOTION_EVIDENCE
    if state["misses"]:
        evidence += MISS_EVIDENCE * (min(state["misses"], MOST_COUNTED_MISSES) + 1)
    return evidence if state["evidence"] < ESTABLISHED else max(evidence, 0)


@register_jitable
def _mark_duplicates(boxes: Table, filters: NDArray) -> None:
    """Marks the boxes that lie in a stronger track's of like size, as a van found also as a car."""
    for index, box in enumerate(boxes):
        for other_index, other in enumerate(boxes):
            if filters[other_index]["evidence"] > filters[index]["evidence"]:
                size = other["size"]
                offset = (box["position"] - other["position"]) * other["heading"].conjugate()
                if abs(offset.real) < size[0] / 2 and abs(offset.imag) < size[1] / 2:
                    level = abs(box["z"] - other["z"]) < size[2] / 2
                    box["duplicate"] |= level and box["size"][0] > size[0] / 3
