"""The sensor's settings, completed once from a recording's first frames."""

from dataclasses import dataclass
from typing import Any

from pointdet.sensor.settings import Sensor


@dataclass(frozen=True)
class Setup:
    sensor: Sensor
    notes: tuple[str, ...] = ()  # what was settled from the data, a sentence each, for the user

    def as_dict(self) -> dict[str, Any]:
        """The YAML's `sensor` section, as plain data."""
        return self.sensor.model_dump(mode="json", exclude_none=True)
