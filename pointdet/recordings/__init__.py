"""Lidar files of any supported format, as one sequence of frames."""

from pointdet.recordings.frame import Frame
from pointdet.recordings.parts import Recording
from pointdet.recordings.paths import Paths
from pointdet.recordings.recording import Inputs, open_recording

__all__ = ["Frame", "Inputs", "Paths", "Recording", "open_recording"]
