"""Imported TransFusion and DSVT models against the same networks in PyTorch's own modules."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from pointdet import Detector
from pointdet.checks.verification import compare
from pointdet.errors import ConfigError
from pointdet.importers import import_model
from pointdet.importers.imported import yaml_text
from pointdet.importers.openpcdet import read_openpcdet
from pointdet.model import load_model, model_info, read_config
from pointdet.model.network import Network
from pointdet.plugins.merge_boxes import MergeBoxes
from pointdet.weights import write_wts
from tests.importers.openpcdet_configs import write
from tests.importers.samples import seeded_model
from tests.importers.transformer_configs import (
    dsvt_waymo,
    tiny_dsvt,
    tiny_transfusion,
    transfusion_nuscenes,
)
from tests.support.engines import stand_in
from tests.support.kernel_runner import run_reference
from tests.support.modules import learned_positions, loaded, papers_sets
from tests.support.networks import cloud


def shapes_of(folder, settings):
    """The YAML file of an import whose checkpoint has none of the weights."""
    write_wts(folder / "none.wts", {"backbone_3d.none": np.zeros(1, np.float32)})
    files = write(folder / "source.yaml", settings), folder / "none.wts"
    (path := folder / "shapes.yaml").write_text(
        yaml_text(read_openpcdet(*files, None, "spconv2").settings)
    )
    return path


def seeded_import(folder, settings):
    """The path of the imported model, whose checkpoint had seeded weights."""
    seeded_model(shapes_of(folder, settings), weights := folder / "seeded.wts")
    return import_model(folder / "source.yaml", weights, out=folder / "model.yaml").yaml


@pytest.fixture(scope="module")
def transfusion(tmp_path_factory):
    return seeded_import(tmp_path_factory.mktemp("transfusion"), tiny_transfusion())


@pytest.fixture(scope="module")
def dsvt(tmp_path_factory):
    return seeded_import(tmp_path_factory.mktemp("dsvt"), tiny_dsvt())


@pytest.mark.parametrize("make", [transfusion_nuscenes, dsvt_waymo])
def test_the_standard_configs_give_the_shipped_models(tmp_path, make):
    paths = shapes_of(tmp_path, make()), make.__name__
    found, expected = networks = [Network(read_config(path), None) for path in paths]
    layers, shipped = ([node.layer for node in network.build().nodes] for network in networks)
    # The importer always merges a centre head's tasks, even if there is only one.
    assert layers in (shipped, [*shipped, MergeBoxes()])
    assert list(found.weights.wanted.items()) == list(expected.weights.wanted.items())
    assert replace(model_info(paths[0]), name=paths[1]) == model_info(paths[1])
    assert found.config.thresholds == expected.config.thresholds


def traced(path, *names):
    model = load_model(path, outputs=names)
    found = run_reference(model, cloud(count=1200, clusters=40))
    return model, [torch.tensor(found[name]) for name in names]


def feed_forward(model, prefix, rows, hidden):
    widen = loaded(nn.Linear(16, hidden), model, f"{prefix}.linear1")
    return loaded(nn.Linear(hidden, 16), model, f"{prefix}.linear2")(functional.gelu(widen(rows)))


def attend(model, prefix, *rows):
    return loaded(nn.MultiheadAttention(16, 2), model, prefix)(*rows)[0]


def norm(model, prefix, rows):
    return loaded(nn.LayerNorm(16), model, prefix)(rows)


def test_transfusions_head(transfusion):
    model, (shared, logits, boxes) = traced(transfusion, "shared", "heat", "boxes")
    heat = logits.sigmoid()
    largest = functional.pad(functional.max_pool2d(heat, 5, 1), [2] * 4)
    heat[0] *= heat[0] == largest[0]  # Waymo's other two classes are crowded.
    scores, best = heat.flatten().topk(30)
    labels, cells = best // 256, best % 256
    places = torch.cartesian_prod(torch.arange(16), torch.arange(16)).flip(1) + 0.5

    def embedded(kind, positions):
        prefix = f"dense_head.decoder.{kind}_posembed.position_embedding_head"
        return learned_positions(model, prefix, positions, 16)

    rows, own, layer = shared.flatten(1).T, embedded("self", places[cells]), "dense_head.decoder"
    keys = rows + embedded("cross", places)
    encoding = loaded(nn.Linear(3, 16), model, "dense_head.class_encoding")
    x = rows[cells] + encoding(torch.eye(3)[labels])
    x = norm(model, f"{layer}.norm1", x + attend(model, f"{layer}.self_attn", *[x + own] * 3))
    x = x + attend(model, f"{layer}.multihead_attn", x + own, keys, keys)
    x = norm(model, f"{layer}.norm2", x)
    x = norm(model, f"{layer}.norm3", x + feed_forward(model, layer, x, 24))

    def predicted(name, *modules):
        return loaded(nn.Sequential(*modules), model, f"dense_head.prediction_head.{name}")(x)

    widths = {"center": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2}
    xy, z, size, turn, velocity = (predicted(k, nn.Linear(16, n)) for k, n in widths.items())
    hidden = nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.ReLU())
    scores *= predicted("heatmap", hidden, nn.Linear(64, 3)).sigmoid()[range(30), labels]
    xy = (xy + places[cells]) * 0.5 + torch.tensor([0, -4])
    expected = torch.column_stack(
        [xy, z, size.exp(), torch.atan2(*turn.T), scores, labels, velocity]
    )
    expected = expected[((xy >= torch.tensor([0, -4])) & (xy <= torch.tensor([8, 3]))).all(1)]
    assert 10 < len(expected) < 30
    np.testing.assert_allclose(boxes, expected[(-expected[:, 7]).argsort()], rtol=1e-4, atol=1e-4)


def test_the_users_threshold_changes_no_query(transfusion):
    every = Detector(transfusion, backend="cpu")(cloud())
    middle = float(every.scores[9:11].mean())
    best = Detector(transfusion, backend="cpu", score_threshold=middle)(cloud())
    np.testing.assert_array_equal(best.centers, every.centers[:10])


@pytest.mark.parametrize(
    ("source", "coords", "number", "stage", "block", "size"),
    [
        ("pillars", "voxels.coords", 0, 0, 0, 7),
        ("pooled0", "pooled0.sites.coords", 1, 1, 0, 9),
        ("block1", "pooled0.sites.coords", 2, 1, 1, 9),
    ],
)
def test_dsvts_blocks(dsvt, source, coords, number, stage, block, size):
    model, (rows, coords, found) = traced(dsvt, source, coords, f"block{number}")
    windows = torch.tensor([[2 - stage, 3, 4], [2 - stage, 6, 8]])
    shifts, x = torch.tensor([[0, 0, 0], [0, 1, 2]]), rows
    for n, axis in enumerate("yx"):
        offsets = ((coords[:, 1:] + shifts[n]) % windows[n] - windows[n] / 2).flip(1)
        prefix = f"backbone_3d.input_layer.posembed_layers.{stage}.{block}.{n}"
        prefix += ".position_embedding_head"
        placed = x + learned_positions(model, prefix, offsets[:, : 3 - stage], 16)
        encoder, y = f"backbone_3d.stage_{stage}.{block}.encoder_list.{n}", x.clone()
        inner, own = f"{encoder}.win_attn", number % 2
        attention = loaded(nn.MultiheadAttention(16, 2), model, f"{inner}.self_attn")
        for members in papers_sets(coords, windows[own], shifts[own], size, axis):
            y[members] += attention(placed[members], placed[members], x[members])[0]
        y = norm(model, f"{inner}.norm1", y)
        y = norm(model, f"{inner}.norm2", y + feed_forward(model, inner, y, 32))
        x = norm(model, f"{encoder}.norm", y + x)
    expected = norm(model, f"backbone_3d.residual_norm_stage_{stage}.{block}", x + rows)
    np.testing.assert_allclose(found, expected, rtol=0, atol=5e-5)


def test_the_residual_bev_backbone(dsvt):
    model, (x, *found) = traced(dsvt, "bev", "level0", "level1")

    def normed(conv, norm, x, channels, kernel=3, stride=1):
        plain = nn.Conv2d(x.shape[1], channels, kernel, stride, kernel // 2, bias=False)
        x = loaded(plain, model, f"backbone_2d.blocks.{conv}")(x)
        return loaded(nn.BatchNorm2d(channels, 1e-3), model, f"backbone_2d.blocks.{norm}")(x)

    x, expected = x[None], {}
    for at, channels, stride in ("0.0", 8, 1), ("0.1", 8, 1), ("1.0", 12, 2):
        y = normed(f"{at}.conv1", f"{at}.bn1", x, channels, stride=stride).relu()
        if at.endswith("0"):
            x = normed(*(f"{at}.downsample_layer.{n}" for n in "01"), x, channels, 1, stride)
        x = (x + normed(f"{at}.conv2", f"{at}.bn2", y, channels)).relu()
        expected[at[0]] = x[0]
    for level, wanted in zip(found, expected.values(), strict=True):
        np.testing.assert_allclose(level, wanted, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["transfusion", "dsvt"])
def test_verify_passes_a_healthy_fp16_engine(request, name):
    model = load_model(request.getfixturevalue(name))
    verdict = compare(stand_in(model), model, [("a", cloud()), ("empty", cloud()[:0])])
    assert [layer.name for layer in verdict.layers if not layer.agrees] == []


@pytest.mark.parametrize(
    ("make", "path", "value", "words"),
    [
        (tiny_transfusion, "DENSE_HEAD.LOSS_CONFIG.LOSS_CLS.use_sigmoid", False, "use_sigmoid"),
        (tiny_transfusion, "DENSE_HEAD.TARGET_ASSIGNER_CONFIG.DATASET", "nuScenes", "10 classes"),
        (tiny_transfusion, "DENSE_HEAD.ACTIVATION", "glu", "'relu' or 'gelu'"),
        (tiny_dsvt, "BACKBONE_3D.reduction_type", "maxpool", "reduction_type is 'maxpool'"),
        (tiny_dsvt, "BACKBONE_3D.nhead", [2], "one entry for each stage"),
        (tiny_dsvt, "BACKBONE_3D.set_info", [[7, 1], [9, 1]], "differ in set_info"),
        (tiny_dsvt, "BACKBONE_3D.INPUT_LAYER.sparse_shape", [20, 16, 1], r"give \[20, 16, 2\]"),
        (tiny_dsvt, "MAP_TO_BEV.INPUT_SHAPE", [16, 20, 1], "lie on 20 x 16"),
    ],
)
def test_options_that_are_refused(tmp_path, make, path, value, words):
    settings = make()
    *parents, key = path.split(".")
    section = settings["MODEL"]
    for parent in parents:
        section = section[parent]
    section[key] = value
    with pytest.raises(ConfigError, match=words):
        seeded_import(tmp_path, settings)


def test_a_transfusion_map_that_is_not_square_is_refused(tmp_path):
    settings = tiny_transfusion()
    settings["DATA_CONFIG"]["POINT_CLOUD_RANGE"] = [0, -4, -1, 12, 4, 2]
    with pytest.raises(ConfigError, match="not square"):
        seeded_import(tmp_path, settings)
