"""Detects in whole recordings, in one process or many, and writes results that can be resumed."""

from pointdet.runs.destination import Output
from pointdet.runs.job import Job
from pointdet.runs.run import Run, open_run
from pointdet.runs.tally import Tally

__all__ = ["Job", "Output", "Run", "Tally", "open_run"]
