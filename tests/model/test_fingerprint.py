"""A fingerprint covers what decides the results and nothing else. Stored ones stay valid."""

import zlib
from dataclasses import replace
from math import prod

import numpy as np
import pytest
from pydantic import create_model

from pointdet.backends.building import build_engine, build_options
from pointdet.backends.engine import load_engine
from pointdet.checks.verification import reference_model
from pointdet.errors import WeightsError
from pointdet.model import build_model, read_config
from pointdet.model.fingerprint import SCHEMES, fingerprint
from pointdet.model.network import Network
from pointdet.weights import write_wts
from tests.backends.test_engine_files import file_of, saved
from tests.support.networks import VOXELS, seeded_weights, small_config, small_detector

# Made by release 0.1.0. If one changes, users' runs no longer resume and their engines no longer
# verify: mend the layer or the YAML file, never the digest.
RELEASED = {
    "centerpoint_nuscenes": "59d84100542039107d9ffdfdfd6553c76e01633b4ff8d976c925b16b0056e976",
    "cia_ssd_kitti": "a5a8356b6ef9674b6bebbacd2c7b797e5ef7e2a6c09b5713cbcf2143ca26c223",
    "pointpillars_kitti": "4543aeb6bf708c607af02b4a6b0dbc88aadf25e941d0f63c63acc0f727d10e36",
    "se_ssd_kitti": "f6fefbfb03a42a4c3180da823721089fdac1509f90036ab8ffa66931013ceaf9",
    "second_kitti": "b09849956092b22521451fbe280dc23e7d7e1a501b5e519c7d1de863ad580b5c",
    "second_lite_kitti": "3240d35aa473c68af10caeda2ed0d9be4e61fe9058b3539c9583c7f5178a25c4",
    "other layers": "38c30bcb84c28da0c793d05f67844a0611534edd4c808028a530af4bb1828fc5",
}
# With the shipped models, these use every type of layer that release 0.1.0 could put in a graph.
OTHER_LAYERS = (
    VOXELS | {"truncate": True},
    {"type": "bev_scatter"},
    {"name": "a", "type": "prelu"},
    {"name": "b", "type": "leaky_relu"},
    {"type": "sub", "inputs": ["a", "b"]},
    {"type": "group_norm", "groups": 2},
    {"type": "max_pool", "kernel": 1},
    {"type": "average_pool", "kernel": 2, "stride": 2},
    {"type": "transpose", "axes": [0, 2, 1]},
    {"name": "c", "type": "reshape", "shape": [24, 8, 12]},
    {"name": "d", "type": "constant", "inputs": [], "shape": [24, 8, 12]},
    {"type": "mul", "inputs": ["c", "d"]},
    {"type": "softmax"},
    {"type": "sigmoid"},
    {"type": "slice", "stop": 3},
)


def named_weights(config):
    """Each tensor is seeded by its name, so the order in which layers ask does not matter."""
    network = Network(config, None)
    network.build()
    return {
        name: np.random.default_rng(zlib.crc32(name.encode())).random(prod(shape), np.float32)
        for name, shape in network.weights.wanted.items()
    }


def changed(model, **settings):
    return build_model(model.config.model_copy(update=settings), model.tensors).info.fingerprint


def with_field(model, index, **fields):
    layers = list(model.config.layers)
    layers[index] = layers[index] | fields
    return changed(model, layers=tuple(layers))


@pytest.fixture(scope="module")
def model():
    return small_detector()


@pytest.mark.parametrize("name", RELEASED)
def test_the_first_scheme_gives_the_released_digests(name):
    config = small_config(*OTHER_LAYERS) if name == "other layers" else read_config(name)
    assert (
        fingerprint(config, build_model(config, named_weights(config)).graph, 1) == RELEASED[name]
    )


def test_the_second_scheme_is_fixed():
    config = small_config(*OTHER_LAYERS)
    assert build_model(config, named_weights(config)).info.fingerprint == (
        "2:b30d668f2d46d8d49b0e5f1765f2c989574be5bc9dce2f43cd4a263369839121"
    )


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_new_field_counts_only_once_it_is_used(model, scheme):
    def digest(**value):
        nodes = []
        for node in model.graph.nodes:
            grown = create_model("Grown", __base__=type(node.layer), novelty=(int, 0))
            nodes.append(replace(node, layer=grown(**dict(node.layer), **value)))
        return fingerprint(model.config, replace(model.graph, nodes=nodes), scheme)

    assert digest() == fingerprint(model.config, model.graph, scheme) != digest(novelty=1)


def test_capacities_names_and_stated_defaults_do_not_count(model):
    assert {
        changed(model, max_points=7, name="other", weights=("elsewhere.wts",)),
        changed(model, score_threshold=0.3, confident_score=0.8, extra_outputs=("t",)),
        with_field(model, 0, max_voxel_num=50),
        with_field(model, 1, max_sites=9),
        with_field(model, 2, name="renamed"),
        with_field(model, -1, max_boxes=500),
    } == {model.info.fingerprint}


def test_all_that_decides_results_counts(model):
    retrained = build_model(model.config, seeded_weights(model.config, 1))
    digests = [
        model.info.fingerprint,
        retrained.info.fingerprint,
        changed(model, intensity_max=255.0),
        changed(model, ground_z=-1.7),
        changed(model, sweeps=2),
        changed(model, classes=("b", "a")),
        changed(model, point_features=("x", "y", "z", "time")),
        with_field(model, 0, truncate=True),
        with_field(model, 0, truncate=True, max_voxel_num=50),
        with_field(model, -2, inputs=["dir", "box", "cls"]),
        with_field(model, -2, max_candidates=999),
        with_field(model, -1, max_boxes=499),
    ]
    assert len(set(digests)) == len(digests)


def test_a_released_engine_finds_its_weights_and_a_new_one_knows_its_digest(model, tmp_path):
    engine = load_engine(file_of(saved("cpu"), tmp_path / "released.engine"))
    write_wts(tmp_path / "own.wts", model.tensors)
    write_wts(tmp_path / "other.wts", seeded_weights(model.config, 1))
    reference = reference_model(engine.header, None, tmp_path / "own.wts")
    rebuilt = build_engine(reference, build_options("cpu")).header
    assert rebuilt.earlier_fingerprints == (engine.header.info.fingerprint,)
    with pytest.raises(WeightsError, match="not built from"):
        reference_model(engine.header, None, tmp_path / "other.wts")
