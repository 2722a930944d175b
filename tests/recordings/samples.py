from functools import cache

import numpy as np

from pointdet.boxes import Boxes
from pointdet.errors import LimitError
from pointdet.recordings import Frame, open_recording
from pointdet.scenes import street_drive
from pointdet.specs import ModelInfo, RecordingSpec
from pointdet.streaming import Feed, Playback
from tools.stub_detector import StubDetector

XYZI = ("x", "y", "z", "intensity")
KITTI = ModelInfo("kitti", ("Car",), XYZI, (0, -40, -3, 70.4, 40, 1), ground_z=-1.73)
NUSCENES = ModelInfo(
    "nuscenes", ("car",), (*XYZI, "time"), (-54, -54, -5, 54, 54, 3), -1.84, 255, sweeps=10
)


@cache
def _street():
    return next(street_drive(1))[0]


def street(step=7):
    return _street()[::step].copy()


def only_frame(path, **options):
    [frame] = open_recording(path, **options)
    assert frame.error is None
    return frame


def failure(path, **options):
    [frame] = open_recording(path, **options)
    assert len(frame.points) == 0
    assert str(path) in frame.error
    return frame.error


class MarkerDetector(StubDetector):
    """Finds a box at each point in range whose intensity is full, heading and moving along +x."""

    def __init__(self, info=KITTI, most_points=10**9):
        super().__init__(info, self._find)
        self.most_points, self.clouds, self.engine.depth = most_points, [], 4
        # As a judge of set-ups it finds nothing, so the ground alone decides.
        self.engine.boxes_from = lambda score, cloud: Boxes.empty(info.classes)

    def _find(self, cloud):
        self.clouds.append(cloud)
        assert cloud.dtype == np.float32
        assert cloud.shape[1] == len(self.info.point_features)
        if len(cloud) > self.most_points:
            raise LimitError("too many points")
        finite = cloud[np.isfinite(cloud).all(axis=1)]
        low, high = np.reshape(self.info.point_cloud_range, (2, 3))
        inside = ((finite[:, :3] >= low) & (finite[:, :3] < high)).all(axis=1)
        centers = finite[inside & (finite[:, 3] == self.info.intensity_max), :3]
        count = len(centers)
        return Boxes(
            centers,
            np.tile(np.float32([4, 2, 1.5]), (count, 1)),
            np.zeros(count, np.float32),
            np.linspace(0.9, 0.5, count, dtype=np.float32),
            np.zeros(count, np.int32),
            self.info.classes,
            np.tile(np.float32([3, 0]), (count, 1)),
            len(cloud) - len(finite),
        )


def playback(paths, info=KITTI, setups=None, **options):
    return Playback(MarkerDetector(info).engine, paths, RecordingSpec(**options), setups)


def results(source, info=KITTI, **options):
    """The results for files, or for a list of frames."""
    if isinstance(source, list) and isinstance(source[0], Frame):
        pairs = Feed(MarkerDetector(info).engine, RecordingSpec(**options)).results(source)
    else:
        pairs = playback(source, info, **options).results()
    return [result for _, result in pairs]


def fed(clouds, info=KITTI, **options):
    """The set-up that a list of clouds gets, and the first cloud that the model gets for each."""
    detector = MarkerDetector(info)
    feed = Feed(detector.engine, RecordingSpec(**options))
    list(feed.results(clouds))
    return feed.setup, detector.clouds[:: feed.setup.passes]


def marked(*centers):
    """The street, with a point that MarkerDetector finds at each of `centers`."""
    points = street()
    points[:, 3] = np.minimum(points[:, 3], 0.9)
    return np.vstack([points, *[[*center, 1] for center in centers]]).astype(np.float32)


def seen_from(mount, points, scale=1):
    transform, points = mount.transform(), points.copy()
    points[:, :3] = (points[:, :3] - transform[:3, 3]) @ transform[:3, :3] * scale
    return points
