"""Handedness, units, a mount, stacked sweeps and the boxes' frame, in every combination."""

import numpy as np
import pytest

from pointdet.sensor import Mount
from tests.recordings.samples import NUSCENES, MarkerDetector, street

FRAMES = 3
PER_METRE = {"m": 1, "cm": 100}
POST = np.array([20.0, 6, 1, 1])  # fixed in the world
MOUNTS = {
    "level": {"translation": (0, 0, 1.84)},
    "turned_and_tilted": {"translation": (1.2, -0.4, 2.6), "rotation_deg": (3, 12, 70)},
}


def vehicle_pose(index):
    """From base_link to the world, for a vehicle that turns as it drives."""
    return Mount(translation=(index, index / 4, 0), rotation_deg=(0, 0, 6 * index)).transform()


def write_drive(folder, to_vehicle, mirror, scale):
    """Writes the clouds and poses. A left-handed sensor's world is left-handed too, as in CARLA."""
    road = street(20)
    around = np.column_stack([road[:, :2], road[:, 2] + 1.73, np.ones(len(road))])  # in base_link
    poses = []
    for index in range(FRAMES):
        in_vehicle = np.vstack([around, np.linalg.solve(vehicle_pose(index), POST)])
        points = np.linalg.solve(to_vehicle, in_vehicle.T).T * scale
        points[:, 3] = [*np.minimum(road[:, 3], 0.9) * 255, 255]
        np.save(folder / f"{index}.npy", np.float32(points))
        poses.append((mirror @ vehicle_pose(index) @ to_vehicle)[:3].ravel())
    np.savetxt(folder / "poses.txt", poses)


@pytest.mark.parametrize("frame", [None, "base_link", "map"])
@pytest.mark.parametrize("sweeps", [1, FRAMES])
@pytest.mark.parametrize("mount", MOUNTS)
@pytest.mark.parametrize("units", PER_METRE)
@pytest.mark.parametrize("y_axis", ["left", "right"])
def test_a_post_is_where_it_stands(y_axis, units, mount, sweeps, frame, tmp_path):
    mirror = np.diag([1, -1 if y_axis == "right" else 1, 1, 1])
    to_vehicle = Mount(**MOUNTS[mount]).transform() @ mirror
    write_drive(tmp_path, to_vehicle, mirror, PER_METRE[units])
    sensor = {"y_axis": y_axis, "units": units, "mount": MOUNTS[mount] | {"to": "base_link"}}
    detector = MarkerDetector(NUSCENES)
    options = {"sensor": sensor, "poses": tmp_path / "poses.txt", "sweeps": sweeps, "frame": frame}
    *_, (_, boxes) = detector.stream(tmp_path, **options)

    # The model sees the post once in each sweep, from a level sensor at its own height.
    in_vehicle = np.linalg.solve(vehicle_pose(FRAMES - 1), POST)
    posts = detector.clouds[-1][detector.clouds[-1][:, 3] == 255]
    np.testing.assert_allclose(posts[:, 4], np.arange(sweeps) / 10, atol=1e-6)
    np.testing.assert_allclose(posts[:, :3], np.tile(posts[0, :3], (sweeps, 1)), atol=1e-3)
    beside = in_vehicle[:2] - MOUNTS[mount]["translation"][:2]
    np.testing.assert_allclose(posts[0, :3], [*beside, POST[2] + NUSCENES.ground_z], atol=0.03)

    # The marker detector's boxes head, and move at 3 m/s, along the vehicle's x.
    to_result = {
        None: np.linalg.inv(to_vehicle),
        "base_link": np.eye(4),
        "map": mirror @ vehicle_pose(FRAMES - 1),
    }[frame]
    forward = to_result[:2, 0] / np.linalg.norm(to_result[:2, 0])  # A tilt does not slow a box.
    np.testing.assert_allclose(boxes.centers[0], (to_result @ in_vehicle)[:3], atol=1e-3)
    np.testing.assert_allclose(boxes.yaws[0], np.arctan2(forward[1], forward[0]), atol=1e-4)
    np.testing.assert_allclose(boxes.velocities[0], 3 * forward, atol=1e-3)
