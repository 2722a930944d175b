"""From a track's boxes to its object's: gaps filled, one class, one size and a smooth course."""

import numpy as np
from numpy.typing import NDArray

from pointdet.tracking.association import confidence, measurement_noise, process_noise
from pointdet.tracking.smoothing import Tracks, smooth
from pointdet.tracking.stretches import Stretch

LONGEST_FILL = 1.15  # seconds between the two boxes around a gap
LONGEST_SMOOTHED_STEP = 0.45  # seconds between frames
LONGEST_PITCH_STEP = 0.15  # the same for heights without poses, since a vehicle pitches faster
RIGID_LENGTH = 1.2  # metres; a shorter object may be a walker, whose box changes with each stride
SIZE_POWER = 8  # of a box's confidence, which gives its weight in the size
MOVING = 0.5  # m/s
SLIDE = 0.06  # of its length, by which a parked object's box slides as more of it is seen
QUICKEST_SLIDE = 0.5  # seconds
NOISE_FACTORS = (0.002, 0.03, 0.3, 3.0, 30.0)  # of the process noise, from parked to swerving
LEAST_NOISE = 0.3  # of the measurement noise: a detector's error drifts, and would pass for motion
HEIGHT_FACTOR = 3.0  # of the process noise, for heights, which a pitching sensor shakes
AXIS_NOISE = 0.5  # the process noise of a box's axis
CURVE_DEGREE = 3  # a parabola speeds up or brakes; a turn needs the next term too
CURVE_PROOF = 4.0  # the chi-squared from which a term counts
VELOCITY_BIAS, POSITION_BIAS = 0.2, 0.4  # m/s and m within which a model's velocities fit a track
REVERSING = 4.0  # m/s; nothing goes backwards for long at this, or at its own length a second


def refine(seen: Tracks, stretch: Stretch, still: bool) -> Tracks:
    """Returns the tracks' final rows. `still` says that the frame they are in does not move."""
    seen.rows["class_id"] = seen.for_rows(main_classes(seen))
    tracks = _with_gaps_filled(seen, stretch.times)
    rows = tracks.rows
    detected = {name: rows[name].copy() for name in ("position", "z", "size", "heading")}
    sizes = tracks.for_rows(mean_sizes(tracks))
    sizes = np.where(sizes[:, :1] < RIGID_LENGTH, rows["size"], sizes)
    # A box that holds a part of its object is off centre, frame after frame, by what it lacks.
    variances = measurement_noise(rows, sizes[:, 0]) + (sizes[:, 0] - rows["size"][:, 0]) ** 2 / 2
    rows["size"] = sizes
    weights = np.where(rows["given"], 1 / variances, 0)
    noise = process_noise(rows, stretch.has_poses)
    rows["position"], rows["velocity"] = _parked(tracks, weights, *_course(tracks, weights, noise))
    steps = tracks.for_rows(tracks.durations / np.maximum(tracks.counts - 1, 1))
    heights = smooth(tracks, rows["z"], weights, HEIGHT_FACTOR * noise).values.real
    pitching = (steps > LONGEST_PITCH_STEP) & rows["given"] & (not still)
    rows["z"] = np.where(pitching, rows["z"], heights)
    rows["heading"] = _headings(tracks, weights, still)

    # Where frames are far apart, a box's neighbours tell it only which end is its front. The same
    # holds for a box that was smoothed before, since smoothing it again would blur its course.
    unmoved = np.flatnonzero(((steps > LONGEST_SMOOTHED_STEP) | rows["retracked"]) & rows["given"])
    detected["heading"][(detected["heading"] * rows["heading"].conj()).real < 0] *= -1
    for name, values in detected.items():
        rows[name][unmoved] = values[unmoved]
    return tracks


def mean_sizes(tracks: Tracks) -> NDArray[np.float64]:
    """(T, 3) each track's size. The best scores come with the fullest views, so they count most."""
    weights = np.where(tracks.rows["given"], (confidence(tracks.rows) + 0.05) ** SIZE_POWER, 0)
    return tracks.means(tracks.rows["size"], weights.astype(np.float64)[:, None])


def main_classes(tracks: Tracks) -> NDArray[np.intp]:
    """For each track, the class that has the most of its confidence."""
    class_ids, weights = tracks.rows["class_id"], confidence(tracks.rows) + 1e-3
    present = np.flatnonzero(np.bincount(class_ids))
    return present[np.argmax([tracks.sums(weights * (class_ids == one)) for one in present], 0)]


def _with_gaps_filled(seen: Tracks, times: NDArray[np.float64]) -> Tracks:
    """Each frame of a short gap gets a copy of the row before it, at the lower of two scores."""
    missed = np.diff(seen.rows["frame"]) - 1
    short = (np.diff(seen.rows["track"]) == 0) & (np.diff(seen.times) < LONGEST_FILL)
    copies = 1 + np.append(np.where(short, missed, 0), 0)
    sources = np.repeat(np.arange(len(copies)), copies)
    steps = np.arange(len(sources)) - np.repeat(np.cumsum(copies) - copies, copies)
    rows = seen.rows.take(sources)
    rows["frame"] += steps
    rows["given"] = steps == 0
    rows["filled"] |= steps > 0
    rows["score"] = np.minimum(rows["score"], seen.rows["score"][sources + (steps > 0)])
    return Tracks(rows, times)


def _course(tracks: Tracks, weights: NDArray, noise: NDArray) -> tuple[NDArray, NDArray]:
    """Returns each row's smoothed position and velocity. `weights` are inverse variances.

    Each track's process `noise` is scaled by whichever of `NOISE_FACTORS` fits its boxes best.
    """
    rows = tracks.rows
    # The smoother takes a track's ends to be unaccelerated, so a steady curve is fitted apart.
    curve, curve_rate = _steady_curve(tracks, weights)
    positions, counts = rows["position"] - curve, tracks.sums(np.sign(weights))
    costs = []
    for factor in NOISE_FACTORS:
        fit = smooth(tracks, positions, weights, noise * factor)
        scale = np.maximum(fit.misfits / counts, LEAST_NOISE)
        cost = fit.misfits / scale + np.maximum(counts - 2, 0) * np.log(scale)
        costs.append(cost + fit.log_variances)
    noise = noise * tracks.for_rows(np.take(NOISE_FACTORS, np.argmin(costs, axis=0)))
    fit = smooth(tracks, positions, weights, noise)
    if rows["has_velocity"].any():
        own = rows["velocity"] - curve_rate
        own_weights = _velocity_weights(tracks, own - fit.rates)
        fit = smooth(tracks, positions, weights, noise, own, own_weights)
    return fit.values + curve, fit.rates + curve_rate


def _parked(
    tracks: Tracks, weights: NDArray, positions: NDArray, velocities: NDArray
) -> tuple[NDArray, NDArray]:
    """Returns the positions and velocities, with parked objects put at rest at their mean position.

    An object is parked if it is slow, and strays no further than noise and a sliding box explain.
    """
    middles = tracks.for_rows(tracks.means(positions, weights))
    slides = SLIDE * tracks.rows["size"][:, 0]
    excess = np.abs(positions - middles) ** 2 - slides**2 / 2
    within = tracks.sums(weights * excess) < tracks.sums(np.sign(weights))
    sliding = slides / tracks.for_rows(tracks.durations).clip(QUICKEST_SLIDE)  # m/s
    slow = tracks.sums(np.abs(velocities) - sliding) < MOVING * tracks.counts
    parked = tracks.for_rows(within & slow)
    return np.where(parked, middles, positions), np.where(parked, 0, velocities)


def _steady_curve(tracks: Tracks, weights: NDArray) -> tuple[NDArray, NDArray]:
    """Returns each row's offset, in m and in m/s, from a straight course at a constant speed.

    The offsets come from a polynomial in time that is fitted to the track's positions, so they
    describe steady braking or turning. They are 0 for a track that the polynomial fits badly.
    """

    def coefficients(values: NDArray, basis: NDArray) -> NDArray:
        weighted = weights * basis
        return tracks.sums(weighted * values) / (tracks.sums(weighted * basis) + 1e-9)

    ones, zeros = np.ones(len(weights)), np.zeros(len(weights))
    times = tracks.times - tracks.for_rows(tracks.means(tracks.times, weights))
    terms = [(ones, zeros), (times, ones)]  # orthogonal polynomials, and their derivatives
    for _ in range(2, CURVE_DEGREE + 1):
        term, rate = times * terms[-1][0], terms[-1][0] + times * terms[-1][1]
        for lower, lower_rate in terms[-2:]:
            share = tracks.for_rows(coefficients(term, lower))
            term, rate = term - share * lower, rate - share * lower_rate
        terms.append((term, rate))
    residuals, curve, curve_rate = tracks.rows["position"], zeros, zeros
    for degree, (term, rate) in enumerate(terms):
        size = coefficients(residuals, term)
        residuals = residuals - tracks.for_rows(size) * term
        if degree > 1:
            proof = np.abs(size) ** 2 * tracks.sums(weights * term**2)
            size = tracks.for_rows(size * (1 - CURVE_PROOF / np.maximum(proof, CURVE_PROOF)))
            curve, curve_rate = curve + size * term, curve_rate + size * rate
    misfits = tracks.sums(weights * np.abs(residuals) ** 2) / 2
    steady = tracks.for_rows(misfits < tracks.sums(np.sign(weights)))
    return np.where(steady, curve, 0), np.where(steady, curve_rate, 0)


def _velocity_weights(tracks: Tracks, errors: NDArray[np.complex128]) -> NDArray[np.float64]:
    """Returns how far to trust the velocity that the model gave each box, as an inverse variance.

    `errors` are those velocities less the ones that the boxes' positions show. A track's weights
    are 0 if its errors add up to a drift, as when the sensor moves and there are no poses, or
    when a model for several sweeps was given one.
    """
    given = tracks.rows["has_velocity"] & tracks.rows["given"]
    shares = given + 1e-9
    bias = tracks.means(errors, shares)
    variance = tracks.means(np.abs(errors - tracks.for_rows(bias)) ** 2, shares)
    fitting = (np.abs(bias) - VELOCITY_BIAS) * tracks.durations <= POSITION_BIAS
    return np.where(given & tracks.for_rows(fitting), tracks.for_rows(1 / (0.05 + variance)), 0)


def _headings(tracks: Tracks, weights: NDArray, still: bool) -> NDArray[np.complex128]:
    """Smooths each box's axis. The front is the end that the boxes name, or that leads at speed."""
    rows = tracks.rows
    axes = rows["heading"] ** 2  # squared, since detectors mix up front and back
    course = smooth(tracks, axes, weights, AXIS_NOISE).values
    weights = weights / (1 + np.abs(axes - course) ** 4 / 0.1)  # one box set sideways is no turn
    headings = np.exp(0.5j * np.unwrap(np.angle(smooth(tracks, axes, weights, AXIS_NOISE).values)))
    votes = tracks.means((rows["heading"] * headings.conj()).real, weights)
    speeds = tracks.means((rows["velocity"] * headings.conj()).real, weights)
    motion = speeds / rows["size"][tracks.firsts, 0].clip(1, REVERSING)
    if not still:  # A parked car seems to go backwards, so motion only settles a split vote.
        motion = motion.clip(-1 / 3, 1 / 3)
    return np.where(tracks.for_rows(votes + motion < 0), -headings, headings)
