"""A reader for the cuboids of ASAM OpenLABEL, as its schema has them and as TUMTraf writes them."""

from collections.abc import Mapping
from math import atan2
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.evaluation.label_formats import checked_boxes, parsing, read_json
from pointdet.recordings.kitti.labels import MAX_SEQUENCE_BYTES, File
from pointdet.results import FrameResult
from pointdet.sensor.rotations import rigid, rotation_from_angles

_EXPECTED = "ASAM OpenLABEL 1.0, whose cuboids have 9 or 10 values"


class OpenLabel:
    """One OpenLABEL file. `track_ids` numbers the objects' UUIDs, and files may share it."""

    def __init__(self, file: File, track_ids: dict[str, int]) -> None:
        self._file, self._track_ids = file, track_ids
        document = read_json(file, MAX_SEQUENCE_BYTES)
        with parsing(file, _EXPECTED):
            root = document["openlabel"]
            self._objects = root.get("objects", {})
            self._systems = root.get("coordinate_systems", {})
            streams = root.get("streams", {}).items()
            self._lidars = [name for name, stream in streams if stream.get("type") == "lidar"]
            # A file with no frames describes one scene, in its objects' own data.
            frames = root.get("frames") or {0: {"objects": {uid: {} for uid in self._objects}}}
            self.frames = {int(number): frame for number, frame in frames.items()}
            self.stated_ids = {
                number: self._stated_id(self.frames[number]) for number in self.frames
            }

    def _stated_id(self, frame: Any) -> str:
        """Returns a frame's own id, or its cloud's name, or "" if it states neither."""
        properties = frame.get("frame_properties", {})
        streams = properties.get("streams", {})
        files = [streams[lidar].get("uri") for lidar in self._lidars if lidar in streams]
        file = properties.get("point_cloud_file_name") or next(filter(None, files), "")
        return str(properties.get("external_id") or PurePath(file).stem)

    def read(self, number: int) -> FrameResult:
        """Returns a frame's boxes, in the lidar's frame if the file's transforms lead there."""
        frame, rows, names, scores, track_ids = self.frames[number], [], [], [], []
        with parsing(f"{self._file}, frame {number}", _EXPECTED):
            to_lidar, unmoved = self._to_lidar(frame), set()
            for uid, entry in frame.get("objects", {}).items():
                static, data = self._objects.get(uid, {}), entry.get("object_data", {})
                cuboid = data.get("cuboid") or static.get("object_data", {}).get("cuboid")
                if isinstance(cuboid, list):
                    cuboid = next((one for one in cuboid if one["val"]), None)
                if not cuboid or static.get("type") == "Egocar":  # vcd's name for the own vehicle
                    continue
                system = cuboid.get("coordinate_system") or static.get("coordinate_system")
                if system not in to_lidar and system:
                    unmoved.add(system)
                rows.append(
                    _upright_row(list(map(float, cuboid["val"])), to_lidar.get(system, np.eye(4)))
                )
                names.append(data.get("type") or static["type"])
                numbers = [*cuboid.get("attributes", {}).get("num", ()), *data.get("num", ())]
                scores.append(next((n["val"] for n in numbers if n.get("name") == "score"), 1))
                track_ids.append(self._track_id(uid))
            if len(unmoved) > 1:
                raise ValueError(f"no transform leads from {sorted(unmoved)} to one lidar's stream")
            boxes = checked_boxes(rows, names, scores, track_ids=track_ids)
            # A sensor's name here need not be the one in a recording, so it is not passed on.
            named = (s for s in unmoved if self._systems.get(s, {}).get("type") != "sensor_cs")
            return FrameResult(str(number), boxes, coordinate_frame=next(named, None))

    def _track_id(self, uid: str) -> int:
        if uid.removeprefix("-").isdecimal():
            return int(uid)
        return self._track_ids.setdefault(uid, len(self._track_ids))

    def _to_lidar(self, frame: Any) -> dict[str, NDArray[np.float64]]:
        """Returns the (4, 4) transform to the only lidar from each system that is linked to it."""
        if len(self._lidars) != 1:
            return {}
        links = {
            (name, system["parent"]): _matrix(system["pose_wrt_parent"])
            for name, system in self._systems.items()
            if system.get("pose_wrt_parent")
        }
        for link in frame.get("frame_properties", {}).get("transforms", {}).values():
            links[link["src"], link["dst"]] = _matrix(link["transform_src_to_dst"])
        links |= {(dst, src): np.linalg.inv(matrix) for (src, dst), matrix in links.items()}
        to_lidar = {self._lidars[0]: np.eye(4)}
        while steps := [
            (src, dst) for src, dst in links if dst in to_lidar and src not in to_lidar
        ]:
            to_lidar |= {src: to_lidar[dst] @ links[src, dst] for src, dst in steps}
        return to_lidar


def _matrix(transform: Mapping[str, Any]) -> NDArray[np.float64]:
    if "matrix4x4" in transform:
        return np.array(transform["matrix4x4"], np.float64).reshape(4, 4)
    if "quaternion" not in transform:
        raise ValueError("a transform is neither a matrix4x4 nor a quaternion")
    return _pose(transform["translation"], transform["quaternion"])


def _pose(position: Any, rotation: Any) -> NDArray[np.float64]:
    """Returns (4, 4) a pose from a quaternion, or from angles about x, y and z."""
    if len(rotation) == 4:
        if not 0.9 < (norm := np.linalg.norm(rotation)) < 1.1:
            raise ValueError(f"{rotation} is not a unit quaternion")
        return rigid(position, np.divide(rotation, norm))
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation_from_angles(*rotation), position
    return pose


def _upright_row(values: list[float], to_lidar: NDArray[np.float64]) -> list[float]:
    """Returns a cuboid's centre, size and yaw. Its height lies along its most upright axis."""
    if len(values) not in (9, 10):
        raise ValueError(f"a cuboid has {len(values)} values")
    pose, size = to_lidar @ _pose(values[:3], values[3:-3]), values[-3:]
    up = int(np.abs(pose[2, :3]).argmax())
    along, across = (axis for axis in range(3) if axis != up)
    yaw = atan2(pose[1, along], pose[0, along])
    return [*pose[:3, 3], size[along], size[across], size[up], yaw]
