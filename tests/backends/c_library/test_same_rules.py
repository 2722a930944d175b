"""The rules that are written in both C and Python, given the same inputs on both sides."""

import numpy as np
import pytest

from pointdet.backends.engine import load_engine
from pointdet.backends.input_checks import intensity_problem
from pointdet.errors import InputError
from pointdet.recordings import Frame
from pointdet.sensor import Mount
from pointdet.sensor.pose_file import read_poses
from tests.backends.c_library.test_on_mock import arena_of, on_gpu
from tests.recordings.samples import XYZI, MarkerDetector

STILL = np.eye(4)[:3]
TURNED = Mount(translation=(5e4, 4e4, 3), rotation_deg=(4, 36, 47)).transform()[:3]


def runs(*pairs):
    """Intensities from (how many, value) pairs."""
    return np.concatenate([np.full(count, value, np.float32) for count, value in pairs])


# Intensities for a model whose scale ends at 1, and whether they are refused.
INTENSITIES = {
    "at the limit": (runs((300, 1)), False),
    "just past the limit": (runs((300, 1.001)), True),
    "negative and large": (runs((300, -99)), True),
    "all dark": (runs((300, 0)), False),
    "eight points in all": (runs((8, 99)), False),
    "nine points in all": (runs((9, 99)), True),
    "eight bright among dark": (runs((8, 99), (292, 0)), False),
    "nine bright among dark": (runs((9, 99), (291, 0)), True),
    "half bright": (runs((150, 99), (150, 0.5)), False),
    "just over half bright": (runs((151, 99), (149, 0.5)), True),
    "only the sampled points bright": (np.tile(runs((1, 99), (4, 0.5)), 60), False),
    "all but the sampled points bright": (np.tile(runs((1, 0.5), (4, 99)), 60), False),
    "one bright beam of 64": (np.tile(runs((1, 99), (63, 0.5)), 64), False),
    "one dim beam of 64": (np.tile(runs((1, 0.5), (63, 99)), 64), True),
    "bright among NaN": (runs((20, 99), (280, np.nan)), True),
    "dim among infinities": (runs((20, 0.5), (280, np.inf)), False),
    "some bright among more infinities": (runs((20, 99), (80, 0.5), (200, np.inf)), False),
}
# Poses, and whether they are refused.
POSES = {
    "identity": (STILL, False),
    "far from the origin": (TURNED, False),
    "in float32": (np.float32(TURNED), False),
    "typed to four decimals": (TURNED.round(4), False),
    "scaled": (TURNED * 1.01, True),
    "sheared": (STILL + 0.05 * np.eye(3, 4, 1), True),
    "by columns": (TURNED.T.reshape(3, 4), True),
    "zeros": (0 * STILL, True),
    "NaN in the translation": (STILL + np.array([0, 0, 0, np.nan]), True),
    "infinite translation": (STILL + np.array([0, 0, 0, np.inf]), True),
    "typed to three decimals": (Mount(rotation_deg=(0, 0, 19)).transform()[:3].round(3), False),
    "mirrored": (STILL * [1, -1, 1, 1], True),
}
# The times of a drive's frames, and which of them a model of three sweeps stacks for the last.
TIMES = {
    "steady": ([0, 0.1, 0.2, 0.3], [3, 2, 1]),
    "at the start": ([0, 0.1], [1, 0]),
    "uneven": ([0, 0.3, 0.35, 0.9], [3, 2, 1]),
    "one second old": ([0, 0.25, 0.5, 1.25], [3, 2, 1]),
    "after a break": ([0, 0.1, 0.2, 5, 5.1], [4, 3]),
    "a repeated time": ([0, 0.1, 0.2, 0.3, 0.3], [4, 2]),
    "the clock set back": ([7, 7.1, 7.2, 3, 3.1], [4, 3]),
}


@pytest.fixture
def in_c(built, tmp_path):
    """Gives (time, pose, points) clouds to the C library. Returns what it says of each."""

    def replay(*clouds):
        with (tmp_path / "clouds").open("wb") as file:
            for time, pose, points in clouds:
                file.write(np.float64([time, len(points), *np.ravel(pose)]).tobytes())
                file.write(np.float32(points).tobytes())
        done = built.run(tmp_path, "sh", "-c", '"$0" < clouds', built.folder / "replay")
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return replay


@pytest.fixture
def info(built):
    return load_engine(built.folder / "stacking.engine").header.info


@pytest.mark.parametrize(("values", "refused"), INTENSITIES.values(), ids=INTENSITIES)
def test_the_same_intensities_are_refused(values, refused, in_c, info):
    points = np.zeros((len(values), 5), np.float32)
    points[:, 3] = values
    [answer] = in_c((0, STILL, points))
    assert ("intensity out of range" if refused else "accepted") in answer
    assert bool(intensity_problem(points, info)) == refused


@pytest.mark.parametrize(("pose", "refused"), POSES.values(), ids=POSES)
def test_the_same_poses_are_refused(pose, refused, in_c, tmp_path):
    np.savetxt(path := tmp_path / "poses.txt", [pose.ravel()] * 2)
    if refused:
        with pytest.raises(InputError, match="not a rotation and a translation"):
            read_poses(path)
    else:
        assert len(read_poses(path).transforms) == 2
    [answer] = in_c((0, pose, np.zeros((1, 5))))
    assert ("a rotation and a translation" if refused else "accepted") in answer


@pytest.mark.parametrize(("times", "stacked"), TIMES.values(), ids=TIMES)
def test_the_same_sweeps_are_stacked_in_the_same_places(
    times, stacked, in_c, info, built, tmp_path
):
    numbers = range(len(times))
    poses = [Mount(translation=(n, 1, 0), rotation_deg=(0, n, 9 * n)).transform() for n in numbers]
    clouds = [np.float32([[8, 1, 0, n / 10, 0]]) for n in numbers]  # The intensity names the frame.
    assert set(in_c(*zip(times, np.array(poses)[:, :3], clouds, strict=True))) == {"accepted"}
    sent = on_gpu(tmp_path, arena_of(built.folder / "stacking.engine", 1, 2))
    from_c = np.array([np.frombuffer(records, "<f4") for records in sent.records])
    from_c[1:, :3] = sent.rows["sweep"]["motion"][1:] @ [8, 1, 0, 1]
    from_c[:, 4] = sent.rows["sweep"]["age"]
    assert (from_c[:, 3] * 10).round().tolist() == stacked

    np.savetxt(tmp_path / "poses.txt", [pose[:3].ravel() for pose in poses])
    frames = [Frame(str(n), clouds[n][:, :4], XYZI, 1000 + times[n]) for n in numbers]
    detector = MarkerDetector(info)
    list(detector.stream(frames, poses=tmp_path / "poses.txt", auto_setup=False, all_round=False))
    np.testing.assert_allclose(detector.clouds[-1], from_c, atol=1e-5)
