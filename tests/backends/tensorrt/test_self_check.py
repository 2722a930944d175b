"""The check that every build ends with, given the cpu backend and faulty versions of it."""

from types import SimpleNamespace

import numpy as np
import pytest

from pointdet.backends.cpu import CpuRuntime
from pointdet.backends.sample_cloud import sample_cloud
from pointdet.backends.tensorrt.preparation import prepare
from pointdet.backends.tensorrt.self_check import check_against_cpu
from pointdet.errors import EngineError
from pointdet.model import build_model, model_info
from tests.backends.tensorrt.models import anchor_model
from tests.support.networks import VOXELS, small_model


def check(model, precision, name=None, spoil=None):
    """Returns the tensors that the engine gave."""
    graph, seen = prepare(model.graph), {}

    def trace(points, thresholds):
        seen.update(CpuRuntime(graph).trace(points, thresholds))
        tensor = graph.outputs.get(name, name)
        return seen | ({tensor: spoil(seen[tensor])} if name else {})

    check_against_cpu(SimpleNamespace(trace=trace), graph, model.info, precision)
    return seen


def blind_model():
    """Its scores are all far below the threshold."""
    model = anchor_model()
    return build_model(model.config, {**model.tensors, "cls.bias": np.full(4, -20, np.float32)})


def test_wrong_boxes_are_refused():
    assert len(check(anchor_model(), "fp32")["boxes.boxes"]) > 10
    with pytest.raises(EngineError, match=r"boxes have no match\. It was not written"):
        check(anchor_model(), "fp16", "boxes", lambda rows: rows + np.eye(9)[0] * 0.1)


@pytest.mark.parametrize("name", ["cls", "decoded.regression"])
@pytest.mark.parametrize("factor", [1.02, np.nan])
def test_tensors_decide_where_there_are_no_boxes(name, factor):
    assert len(check(blind_model(), "fp16", name, lambda x: x * 1.001)["boxes.boxes"]) == 0
    with pytest.raises(EngineError, match=f"{name} differs by"):
        check(blind_model(), "fp16", name, lambda x: x * factor)


def test_enough_boxes_that_agree_settle_it():
    assert len(check(anchor_model(), "fp16", "cls", lambda x: x * 1.2)["boxes.boxes"]) >= 5


def test_a_model_without_boxes_is_compared_by_its_outputs():
    model = small_model(VOXELS)
    with pytest.raises(EngineError, match=r"voxels\.coords differs"):
        check(model, "fp32", "voxels.coords", lambda coords: coords[::-1])
    with pytest.raises(EngineError, match="has the shape"):
        check(model, "fp32", "voxels.voxel_feature", lambda features: features[1:])


def test_the_scene_is_thinned_until_it_fits():
    assert 5 < check(anchor_model(max_voxel_num=15), "fp32")["voxels.voxel_num"] <= 30


def test_the_scene_has_the_models_columns_and_scale():
    points = sample_cloud(model_info("centerpoint_nuscenes"))
    assert points.shape[1] == 5 and len(points) > 100_000
    assert 50 < points[:, 3].max() <= 255
    assert np.percentile(points[:, 2], 10) == pytest.approx(-1.84, abs=0.05)
