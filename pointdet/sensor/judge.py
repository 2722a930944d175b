"""Choosing among readings of a sensor's points by the model's own confident boxes."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pointdet.boxes import Boxes
from pointdet.errors import ConfigError, InputError, LimitError, PrecisionError
from pointdet.frames import Cloud, Frame, FrameInput, Setup
from pointdet.frames.postprocess import frame_boxes
from pointdet.frames.preprocess import model_clouds
from pointdet.sensor.readings import Guess, Reading
from pointdet.sensor.sweeps import sweep_of
from pointdet.specs import ModelInfo

Judge = Callable[[float, Cloud], Boxes]  # detects in a cloud, at a given score threshold

_JUDGED_FRAMES = 5
_VEHICLE_LENGTH = 2.5  # metres, at the least
# A box's merit grows from 0 to 1, a sure box's, between these multiples of a confident score.
_MERITED = np.array([0.8, 1.6])
# To be better, a reading needs so many times the other's merit, and so many sure boxes more.
_CLEARLY = (1.05, 0.5)
_FAR = (1.5, 1.5)
_BEYOND_DOUBT = (2.0, 3.0)


def best_reading(
    setups: Mapping[Reading, Setup], frames: Sequence[Frame], info: ModelInfo, judge: Judge | None
) -> Reading:
    """Returns the first of the readings, unless another one is clearly better.

    The model runs only while there is a choice: on one frame after another, up to five of them.
    """
    first, *guesses = setups
    merits = dict.fromkeys([first, *sorted(guesses, key=lambda reading: reading.guess)], 0.0)
    for frame in frames[:: len(frames) // (_JUDGED_FRAMES + 1) + 1][:_JUDGED_FRAMES]:
        if judge is None or len(merits) == 1:
            break
        for reading in merits:
            merits[reading] += _merit(frame, setups[reading], info, judge)
        most = max(merits.values())
        merits = {
            one: merit for one, merit in merits.items() if not _beats(most, merit, _BEYOND_DOUBT)
        }

    best = next(iter(merits))
    plain = next((reading for reading in merits if reading.guess == Guess.PLAIN), best)
    # A clear ground wins a tie if it lies all around, or if the road is too empty to judge by.
    all_around = plain.ground and plain.ground.surrounds and not plain.objection
    empty_road = not _beats(merits[best], 0, _FAR)
    if (all_around or empty_road) and not _beats(merits[best], merits[plain], _CLEARLY):
        best = plain
    for reading, merit in merits.items():
        if _beats(merit, merits[best], _FAR if reading.guess == Guess.BOLD else _CLEARLY):
            best = reading
    return best


def _beats(merit: float, other: float, margin: tuple[float, float]) -> bool:
    times, more = margin
    return merit > times * other + more


def _merit(frame: Frame, setup: Setup, info: ModelInfo, judge: Judge) -> float:
    """Returns about how many sure boxes the model finds in a frame with this set-up."""
    sweep = sweep_of(frame, setup)
    if sweep.refusal:
        return 0
    given = FrameInput([sweep])
    least, sure = np.minimum(_MERITED * info.confident_score, 1)
    try:
        passes = [judge(least, cloud) for cloud in model_clouds(given)]
    except (ConfigError, InputError, LimitError, PrecisionError):  # The run itself reports these.
        return 0
    boxes = frame_boxes(given, passes, info.drop_own_vehicle)
    if setup.per_metre != 1:  # At too small a scale, every post and trunk is a sure pedestrian.
        boxes = boxes[boxes.sizes[:, 0] >= _VEHICLE_LENGTH]
    return float(np.interp(boxes.scores, [least, sure], [0, 1]).sum())
