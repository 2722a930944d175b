"""A frame and its set-up as plain data, where the readers and the engines meet.

`preprocess` and `postprocess` apply a set-up in NumPy. They are also the reference for the cuda
backend, which applies the same data on the GPU.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import PointdetError
from pointdet.frames.frame import XYZ, Cloud, Frame
from pointdet.frames.setup import ALL_ROUND_PASSES, Column, Crop, Setup, Transform

__all__ = [
    "ALL_ROUND_PASSES",
    "XYZ",
    "CameraView",
    "Cloud",
    "Column",
    "Crop",
    "Frame",
    "FrameInput",
    "Setup",
    "Sweep",
    "Transform",
]

MAX_SWEEP_AGE = 1.0  # seconds; an older sweep is from before a break, and is not stacked


class CameraView(NamedTuple):
    """A camera's image, to crop points by. `projection` holds the rows of a (3, 4) matrix."""

    projection: tuple[float, ...]
    width: float
    height: float


@dataclass(eq=False)
class Sweep:
    """One lidar's frame, bound to the set-up that turns its records into the model's features."""

    frame: Frame
    setup: Setup
    sources: tuple[int | None, ...]  # the field for each of `setup.features`, or None for constants
    view: CameraView | None = None
    refusal: PointdetError | None = None  # why the frame cannot be used
    to_main: Transform | None = None  # from another lidar's sweep to the main lidar's
    # A sweep is unpacked or uploaded only once, however many frames stack it.
    unpacked: tuple[Cloud, int] | None = field(default=None, init=False, repr=False)
    uploaded: Any = field(default=None, init=False, repr=False)


@dataclass(eq=False)
class FrameInput:
    """All that an engine needs for one frame. The model gets the sweeps' points in this order."""

    sweeps: Sequence[Sweep]  # The first is the frame's own, and its set-up places the whole cloud.
    # For each further sweep, the transform to the first one's frame and its age in seconds.
    motions: Sequence[Transform] | NDArray[np.floating] = ()
    ages: Sequence[float] = ()
    to_result: Transform | None = None  # from the model's frame to the one wanted for the boxes

    @property
    def setup(self) -> Setup:
        return self.sweeps[0].setup

    @property
    def current_sweeps(self) -> Sequence[Sweep]:
        """The sweeps that have no age: one for each lidar. They come before the earlier ones."""
        return self.sweeps[: 1 + list(self.ages).count(0)]
