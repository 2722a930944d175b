"""What a recording holds, and the sensor settings that make it suit a model."""

from pointdet.inspection.report import Report
from pointdet.inspection.survey import inspect_recording

__all__ = ["Report", "inspect_recording"]
