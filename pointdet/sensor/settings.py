"""The `sensor` section of a YAML file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import yaml
from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from pointdet.errors import ConfigError
from pointdet.frames import Crop
from pointdet.host.outputs import output_file
from pointdet.sensor.rotations import Transform, is_rotation, rigid, rotation_from_angles
from pointdet.settings import Settings, read_yaml
from pointdet.specs import RecordingSpec

Units = Literal["m", "cm", "mm", "ft", "in"]
METRES: dict[Units, float] = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "in": 0.0254}
MAX_SHIFT = 100_000  # metres; float32 holds a centimetre up to here

_Triple = tuple[float, float, float]
_Row = tuple[float, float, float, float]


def _in_order(names: str) -> BeforeValidator:
    """Returns a validator that takes `{x: 1, y: 0, z: 2}`, as ROS prints it, for a list."""
    return BeforeValidator(
        lambda v: [v[n] for n in names] if isinstance(v, dict) and set(v) == set(names) else v
    )


class Mount(Settings):
    """Takes a point from the sensor's frame to that of `to`: rotate, then translate."""

    translation: Annotated[_Triple, _in_order("xyz")] = (0.0, 0.0, 0.0)  # metres
    rotation_deg: _Triple = (0.0, 0.0, 0.0)  # roll, pitch, yaw about the fixed x, y, z axes
    rotation: Annotated[_Row, _in_order("xyzw")] | None = None  # a quaternion
    matrix: Annotated[tuple[_Row, ...], Field(min_length=3, max_length=4)] | None = None
    # The vehicle, or the sensor that the model was trained on. By default the ground tells.
    to: Literal["base_link", "model"] | None = None

    @model_validator(mode="after")
    def _check_transform(self) -> Self:
        if np.abs(self.transform()[:3, 3]).max() > MAX_SHIFT:
            raise ValueError(
                f"the translation is past {MAX_SHIFT:,} m, where float32 points are too coarse. "
                "Save the points relative to the sensor"
            )
        if self.rotation and any(self.rotation_deg):
            raise ValueError("give rotation or rotation_deg, not both")
        if self.rotation and abs(np.linalg.norm(self.rotation) - 1) > 0.01:
            raise ValueError("rotation is a quaternion x, y, z, w, whose length must be 1")
        if self.matrix is None:
            return self
        if any(self.translation + self.rotation_deg) or self.rotation:
            raise ValueError("give matrix, or a translation and a rotation, not both")
        if self.matrix[3:] not in ((), ((0, 0, 0, 1),)):
            raise ValueError("the matrix's last row must be 0, 0, 0, 1. Is it transposed?")
        if not is_rotation(np.array(self.matrix)[:3, :3]):
            raise ValueError(
                "the matrix scales, shears or mirrors; it may only rotate and move. For the "
                "others, set `units` or `y_axis`"
            )
        return self

    def transform(self) -> Transform:
        transform = np.eye(4)
        if self.matrix:
            transform[:3] = self.matrix[:3]
        elif self.rotation and any(self.rotation):
            unit = np.array(self.rotation) / np.linalg.norm(self.rotation)
            transform = rigid(np.array(self.translation), unit)
        else:
            transform[:3, :3] = rotation_from_angles(*np.radians(self.rotation_deg))
            transform[:3, 3] = self.translation
        return transform


class Intensity(Settings):
    field: str | None = None
    zero: float | None = None  # the value of the weakest return, where that is not 0
    full_scale: float | None = None  # the value of a full return
    wrap: PositiveFloat | None = None  # added to negative values, which overflowed a signed type
    constant: Annotated[float, Field(ge=0, le=1)] | None = None  # as a share of a full return

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if self.constant is not None and (self.field or self.full_scale is not None):
            raise ValueError("give constant, or field and full_scale, not both")
        if self.zero is not None and self.full_scale is None:
            raise ValueError("zero needs a full_scale")
        if self.full_scale is not None and self.full_scale <= (self.zero or 0):
            raise ValueError(f"full_scale must be greater than {self.zero or 0:g}, its `zero`")
        return self


def _one_or_several(topics: Any) -> Any:
    if not isinstance(topics, list | tuple):
        return topics
    if len({str(topic).strip("/") for topic in topics}) < len(topics):
        raise ValueError(f"{', '.join(map(str, topics))} names a lidar twice")
    return topics if len(topics) > 1 else next(iter(topics), None)


class Sensor(Settings):
    """What the user states about a sensor. The rest is estimated from the recording."""

    topic: Annotated[str | tuple[str, ...] | None, BeforeValidator(_one_or_several)] = None
    layout: str | None = None
    units: Units | None = None
    y_axis: Literal["left", "right"] | None = None  # with x forward and z up
    mount: Mount | None = None
    vehicle_frame: str | None = None  # in a bag's transforms, if it is not base_link
    odometry: str | None = None  # a bag's topic to take poses from
    intensity: Intensity | None = None
    crop: Crop | None = None
    lidars: dict[str, "Sensor"] | None = None  # by topic: where each one differs from the above

    @property
    def topics(self) -> tuple[str, ...]:
        """The topics to read, with the main lidar first. By default they are all of `lidars`."""
        return (
            (self.topic,) if isinstance(self.topic, str) else self.topic or (*(self.lidars or ()),)
        )

    def of_lidar(self, topic: str) -> "Sensor":
        """Returns the settings of one lidar. A mount outside `lidars` is the main lidar's."""
        listed = {name.strip("/"): own for name, own in (self.lidars or {}).items()}
        own = listed.get(topic.strip("/"), Sensor())
        mount = own.mount or (self.mount if topic == self.topics[0] else None)
        if mount and not mount.to and (own.mount or len(self.topics) > 1):
            mount = mount.model_copy(update={"to": "base_link"})
        return self.updated(**vars(own)).model_copy(
            update={"topic": topic, "lidars": None, "mount": mount}
        )

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    def as_yaml(self) -> str:
        values = self.as_dict()
        if self.mount and (self.mount.rotation or self.mount.matrix):
            del values["mount"]["rotation_deg"]  # whose zeros would read as "not turned"
        if self.mount and self.mount.matrix:
            del values["mount"]["translation"]
        return yaml.safe_dump({"sensor": values}, sort_keys=False, default_flow_style=None)

    def with_camera_view(self, calibration: Path) -> "Sensor":
        return self.updated(
            crop=(self.crop or Crop()).model_copy(update={"camera_view": calibration})
        )

    def updated(self, **values: object) -> "Sensor":
        """Returns a copy with those of `values` that are not None."""
        return self.model_copy(update={k: v for k, v in values.items() if v is not None})


def stated_sensor(spec: RecordingSpec) -> Sensor:
    """Returns the sensor settings of `spec`, with its other options laid over them."""
    if isinstance(spec.sensor, str | Path):
        sensor = read_sensor(Path(spec.sensor))
    else:
        sensor = Sensor.checked(spec.sensor or {}, "sensor")
    if spec.camera_view:
        sensor = sensor.with_camera_view(Path(spec.camera_view))
    if sensor.crop and sensor.crop.camera_view and not sensor.crop.camera_view.exists():
        raise ConfigError(f"The camera's calibration, {sensor.crop.camera_view}, does not exist.")
    topic = Sensor.checked({"topic": spec.topic}, "--topic").topic
    sensor = sensor.updated(topic=topic, layout=spec.layout)
    return sensor.of_lidar(sensor.topics[0]) if len(sensor.topics) == 1 else sensor


def read_sensor(path: Path) -> Sensor:
    """Returns a file's `sensor` section. A calibration path in it is relative to the file."""
    data = read_yaml(path)
    if not isinstance(data, dict) or "sensor" not in data:
        raise ConfigError(
            f"{path} has no `sensor:` section. `pointdet inspect RECORDING --out FILE` writes one."
        )
    if stray := [key for key in data if key in Sensor.model_fields]:
        raise ConfigError(f"{path}: indent `{stray[0]}` so that it is part of `sensor:`.")
    sensor = Sensor.checked(data["sensor"] or {}, f"{path}: sensor")
    if sensor.crop and sensor.crop.camera_view:
        return sensor.with_camera_view(path.parent / sensor.crop.camera_view.expanduser())
    return sensor


def write_sensor(sensor: Sensor, path: Path) -> None:
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise ConfigError(f"Sensor settings are YAML: end the name {path} with .yaml.")
    old = (read_yaml(path) if path.exists() else None) or {}
    if not isinstance(old, dict) or set(old) - {"sensor"}:
        raise ConfigError(f"{path} holds more than sensor settings. Choose another name.")
    if sensor.crop and sensor.crop.camera_view:
        sensor = sensor.with_camera_view(sensor.crop.camera_view.absolute())
    with output_file(path, overwrite=True) as draft:
        draft.write_text(sensor.as_yaml(), "utf-8")
