"""From a sensor's own frame and scales to those a model was trained on."""

from pointdet.sensor.settings import Crop, Intensity, Mount, Sensor, read_sensor, write_sensor

__all__ = ["Crop", "Intensity", "Mount", "Sensor", "read_sensor", "write_sensor"]
