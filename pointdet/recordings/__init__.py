"""Lidar files of any supported format, as one sequence of frames."""

from pointdet.frames import Frame
from pointdet.recordings.inputs import Inputs, open_recording
from pointdet.recordings.paths import Paths
from pointdet.recordings.recording import Recording

__all__ = ["Frame", "Inputs", "Paths", "Recording", "open_recording"]
