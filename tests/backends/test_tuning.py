"""`build --tune` keeps each layer's quickest tiles, and changes no bit of the boxes."""

import numpy as np
import pytest

from pointdet import Detector
from pointdet.backends import BuildOptions
from pointdet.backends.cuda.recorder import record_graph
from pointdet.backends.sample_cloud import sample_cloud
from pointdet.deployment import Targets, deploy
from pointdet.errors import PointdetError
from pointdet.graph.launches import Target
from pointdet.passes import optimise
from tests.support.kernel_runner import needs_gpu
from tests.support.networks import VOXELS, small_model

pytest.importorskip("triton")


def test_a_layer_leaves_its_usual_tiles_only_for_a_clear_gain(monkeypatch):
    from pointdet.backends.cuda import tuning

    layers = [
        {"name": name, "type": "submanifold_conv", "weights": name, "channels": 128}
        for name in ("slow", "near")
    ]
    graph, target = optimise(small_model(VOXELS, *layers).graph), Target(86, 84, 99 << 10)
    gains = {"slow": {2: 0.9, 3: 0.6}, "near": {1: 0.99}}

    class Runtime:
        def __init__(self, recording):
            self.choices = recording.choices

        def time_layers(self, cloud, thresholds):
            return {layer: gains[layer].get(n, 1) for layer, n in self.choices.items()}

        def close(self):
            pass

    def record(choices):
        return record_graph(graph, "fp16", target, choices=choices)

    monkeypatch.setattr(tuning, "compile_program", lambda recording, *_: recording)
    monkeypatch.setattr(tuning, "CudaRuntime", Runtime)
    options = BuildOptions("cuda", "fp16", 86, tune_on=[np.zeros((1, 4))])
    choices = tuning.tune(record, options, np.zeros(1))
    assert choices == {"slow": 3}
    assert record(choices).sources != record({}).sources


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"backend": "cpu", "tune": True}, "--tune is for --backend cuda"),
        ({"backend": "cuda", "tune_on": "drive"}, "--tune-on gives the frames for --tune"),
    ],
)
def test_options_that_cannot_tune_are_refused(tmp_path, fields, message):
    with pytest.raises(PointdetError, match=message):
        Targets(engine=tmp_path / "a.engine", **fields)


@needs_gpu
def test_a_tuned_engine_gives_the_same_bits(tmp_path):
    options, rows = BuildOptions("cuda", "fp16", 75, ptx=True), []
    for tune in (False, True):
        path = tmp_path / f"{tune}.engine"
        list(deploy("second_kitti", None, options, Targets("cuda", path, tune=tune)))
        with Detector.from_engine(path) as detector:
            boxes = detector(sample_cloud(detector.info))
        rows.append(np.c_[boxes.centers, boxes.sizes, boxes.yaws, boxes.scores])
    assert len(rows[0]) and rows[0].tobytes() == rows[1].tobytes()
