"""Reads the reference models in the test data's `zoo` folder.

A case is a folder such as `zoo/seeded/openpcdet.kitti.pillarnet`. It holds a model's weights and
`expected.jsonl`, the boxes that OpenPCDet or mmdetection3d found with them. The zoo's README.md
describes the cases.
"""

import gzip
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

# `pointdet import` cannot know these data sets' intensity scales, so a user states them.
INTENSITY_MAX = {"argo2": 1, "custom": 1, "once": 1, "lyft": 255}
NUSCENES_CLOUD, WAYMO_CLOUD = "nuscenes/nuscenes_10sweeps.bin", "waymo/seq_0_frame_100.bin"


@dataclass(frozen=True)
class Case:
    data: Path  # the test data
    name: str  # such as "trained/openpcdet.kitti.pv_rcnn"

    @property
    def folder(self) -> Path:
        return self.data / "zoo" / self.name

    @property
    def seeded(self) -> bool:
        return self.name.startswith("seeded/")

    @property
    def frames(self) -> list[str]:
        lines = (self.folder / "expected.jsonl").read_text().splitlines()
        return [json.loads(line)["frame"] for line in lines]

    def write_upstream_files(self, scratch: Path) -> list[str | Path]:
        """Writes the files that the framework's user has. Returns `pointdet import`'s arguments."""
        framework, *rest = self.folder.name.split(".")
        checkpoint = scratch / "checkpoint.pth"
        if framework == "mmdet3d":
            source = (self.folder / "config.txt").read_text()
            (scratch / "config.py").write_text(source)
            torch.save({"state_dict": self._seeded_state(), "meta": {"cfg": source}}, checkpoint)
            return [scratch / "config.py", checkpoint]
        if self.seeded:
            torch.save({"model_state": self._seeded_state()}, checkpoint)
        else:
            with gzip.open(self.folder / "weights.pth.gz") as packed:
                checkpoint.write_bytes(packed.read())
        dataset, model = rest
        config = self.data / "zoo/openpcdet/tools/cfgs" / f"{dataset}_models" / f"{model}.yaml"
        if dataset in INTENSITY_MAX:
            return [config, checkpoint, "--intensity-max", str(INTENSITY_MAX[dataset])]
        return [config, checkpoint]

    def _seeded_state(self) -> dict[str, torch.Tensor]:
        """Rebuilds a state dict from `weights.npz`, whose index has a recipe for each tensor."""
        with np.load(self.folder / "weights.npz") as archive:
            index, stored = json.loads(archive["index"].item()), archive["values"]
        state, used = {}, 0
        for name, shape, recipe in index["tensors"]:
            match recipe:
                case None:  # the next of the stored values
                    values = stored[used : used + prod(shape)]
                    used += len(values)
                case "int":  # a counter of training steps
                    values = np.zeros(shape, np.int64)
                case list():
                    values = np.array(recipe)
                case deviation:
                    seed = zlib.crc32(f"{index['seed']}:{name}".encode())
                    noise = np.random.RandomState(seed).standard_normal(shape)
                    values = np.float32(deviation) * noise.astype(np.float32)
            state[name] = torch.tensor(values).reshape(shape)
        return state

    def cloud(self, frame: str, features: Sequence[str]) -> NDArray[np.float32]:
        """Returns the points that the framework was given for a frame, in the model's columns."""
        clouds = self.data / "data"
        if frame.isdigit():
            files = (clouds / part / f"{frame}.bin" for part in ("kitti/velodyne", "kitti_drive"))
            return _points(next(file for file in files if file.exists()), 4)
        points = _points(clouds / (NUSCENES_CLOUD if "nuscenes" in frame else WAYMO_CLOUD), 5)
        objects = self.data / "zoo/objects" / f"{frame}.objects"
        if objects.exists():  # The trained models' scenes have objects pasted in.
            points = np.concatenate([points, _points(objects, 5)])
        if len(features) == 4:
            return np.delete(points, 3, axis=1)  # These models take the time, and no intensity.
        if len(features) == 6:  # A model of several frames got odd points as 0.1 s old.
            ages = np.zeros((len(points), 1), np.float32)
            ages[1::2] = 0.1
            return np.hstack([points, ages])
        return points


def find_cases(data: Path, pattern: str = "*/*") -> list[Case]:
    folders = sorted(file.parent for file in (data / "zoo").glob(f"{pattern}/expected.jsonl"))
    return [Case(data, f"{folder.parent.name}/{folder.name}") for folder in folders]


def _points(file: Path, columns: int) -> NDArray[np.float32]:
    return np.fromfile(file, "<f4").reshape(-1, columns)
