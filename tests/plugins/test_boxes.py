import numpy as np
import pytest

from pointdet.boxes.overlap import bev_iou
from pointdet.model import build_model
from pointdet.passes import merge_branches, optimise
from tests.layers.test_dense_layers import BEV, conv, layer
from tests.support.kernel_runner import assert_kernels_equal_reference, run_kernels, run_reference
from tests.support.networks import VOXELS, cloud, seeded_weights, small_config

ANCHORS = [{"size": [1.2, 0.5, 1], "z": -1}, {"size": [0.4, 0.3, 2], "z": 0.3, "rotations": [0.5]}]


def with_values(layers, values, **settings):
    config = small_config(*layers, **settings)
    given = {f"{name}.value": np.float32(value).ravel() for name, value in values.items()}
    return build_model(config, seeded_weights(config) | given)


def constants(maps):
    return [layer("constant", name=name, inputs=[], shape=np.shape(m)) for name, m in maps.items()]


def head_maps(size=(16, 24), **channels):
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.5, (count, *size)) for name, count in channels.items()}


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"direction_bins": 0, "placement": "centers"},
        {"direction_bins": 3, "direction_limit_offset": 0.5, "max_candidates": 50},
        {"convention": "second", "direction_rule": "sign", "iou": 3},
    ],
)
def test_anchor_decoding_and_nms(fields):
    fields = dict(fields)
    widths = {
        "cls": 6,
        "box": 21,
        "dir": 3 * fields.get("direction_bins", 2),
        "iou": fields.pop("iou", 0),
    }
    maps = head_maps(**{name: width for name, width in widths.items() if width})
    decoder = layer("anchor_decoder", *maps, name="decoded", anchors=ANCHORS, **fields)
    nms = layer("rotated_nms", name="boxes", threshold=0.1)
    extra = ["decoded", *["details"] * ("iou" in maps)]
    settings = {"score_threshold": {"a": 0.65, "b": 0.7}, "extra_outputs": extra}
    model = with_values([VOXELS, *constants(maps), decoder, nms], maps, **settings)
    found = assert_kernels_equal_reference(model, cloud())
    assert 10 < len(found["boxes"]) < len(found["decoded"])


def test_an_anchor_by_hand():
    maps = {
        "cls": np.full((6, 16, 24), -9.0),
        "box": np.zeros((21, 16, 24)),
        "dir": np.zeros((6, 16, 24)),
    }
    maps["cls"][3, 15, 23], maps["dir"][3, 15, 23] = 0, 1  # anchor 1, class b, bin 1
    maps["box"][7:14, 15, 23] = [1, -2, 0.5, np.log(2), 0, np.log(3), 0.1]
    decoder = layer("anchor_decoder", *maps, name="boxes", anchors=ANCHORS)
    found = run_kernels(with_values([VOXELS, *constants(maps), decoder], maps), cloud())
    expected = [9.6 + 1.3, 4 - 2.6, -0.5, 2.4, 0.5, 3, 1.67 - np.pi, 0.5, 1]
    np.testing.assert_allclose(found["boxes"], [expected], atol=1e-5)


def test_a_centre_by_hand():
    maps = {
        name: np.zeros((width, 8, 12))
        for name, width in zip("hczdrv", [2, 2, 1, 3, 2, 2], strict=True)
    }
    maps["h"] -= 9
    for name, values in zip(
        maps, [[0, 1], [0.25, 0.5], [0.7], np.log([4, 2, 1]), [-1, -1], [3, 4]], strict=True
    ):
        maps[name][:, 2, 5] = values
    decoder = layer("center_decoder", *maps, name="boxes", classes=["b", "a"])
    found = run_kernels(with_values([VOXELS, *constants(maps), decoder], maps), cloud())
    box = [5.25 * 0.8, 2.5 - 4, 0.7, 4, 2, 1, -0.75 * np.pi]
    np.testing.assert_allclose(
        found["boxes"], [[*box, 0.731059, 0, 3, 4], [*box, 0.5, 1, 3, 4]], atol=1e-5
    )


@pytest.mark.parametrize("logits", ["random", "tied"])
def test_a_long_list_keeps_the_best_and_ties_go_by_index(logits):
    maps = head_maps((48, 72), cls=6, box=21, dir=6)
    maps["cls"] = maps["cls"].round(2 if logits == "random" else -1)
    decoder = layer("anchor_decoder", *maps, name="d", anchors=ANCHORS, max_candidates=100)
    model = with_values(
        [VOXELS, *constants(maps), decoder], maps, score_threshold=0, outputs=["cells", "channels"]
    )
    found = assert_kernels_equal_reference(model, cloud())
    best = maps["cls"].reshape(3, 2, -1).max(1).T.ravel()
    np.testing.assert_array_equal(
        found["cells"] * 3 + found["channels"] // 2, np.argsort(-best, kind="stable")[:100]
    )


@pytest.mark.parametrize("count", [0, 1, 31, 32, 33, 69, 70, 71])
@pytest.mark.parametrize("threshold", [0, 0.3])
def test_nms_at_every_count_around_a_word_and_the_capacity(count, threshold):
    rng = np.random.default_rng(count)
    boxes = rng.uniform([50, -9, 0, 1, 1, 1, -4, 0, 0], [68, 9, 1, 5, 2, 2, 4, 1, 1], (70, 9))
    boxes[1], boxes[5, 7] = boxes[0], -1
    layers = [
        *constants({"given": boxes}),
        layer("constant", name="n", inputs=[], shape=[], dtype="int32"),
    ]
    layers.append(
        layer("rotated_nms", "given", "n", name="boxes", threshold=threshold, max_boxes=40)
    )
    kept = assert_kernels_equal_reference(
        with_values(layers, {"given": boxes, "n": count}), cloud()
    )["boxes"]
    footprints = kept[:, [0, 1, 3, 4, 6]]
    assert np.triu(bev_iou(footprints[:, None], footprints), 1).max(initial=0) <= threshold
    assert min(count, 1) <= len(kept) <= 40


@pytest.mark.parametrize("count", [661, 2061])
def test_nms_of_more_boxes_than_get_a_thread_for_each_pair(count):
    rng = np.random.default_rng(0)
    low, high = [0, -30, 0, 1, 0.1, 1, -4, 0, 0], [60, 30, 1, 9, 2, 2, 4, 1, 1]
    boxes = rng.uniform(low, high, (count + 9, 9))
    boxes[::7, 7] = -1
    layers = [
        *constants({"given": boxes}),
        layer("constant", name="n", inputs=[], shape=[], dtype="int32"),
        layer("rotated_nms", "given", "n", name="boxes", threshold=0.01, max_boxes=count),
    ]
    found = assert_kernels_equal_reference(
        with_values(layers, {"given": boxes, "n": count}), cloud()
    )
    assert 200 < len(found["boxes"]) < 600


def centre_heads(**settings):
    layers = [*BEV, conv("shared")]
    for task, classes in enumerate([["b"], ["c", "a"]]):
        names = [f"t{task}.{branch}" for branch in "hczdrv"]
        for name, width in zip(names, [len(classes), 2, 1, 3, 2, 2], strict=True):
            layers.append(
                layer("center_branch", "shared", name=name, weights=name, channels=width, hidden=4)
            )
        limits = {"max_candidates": 20, "center_range": [0, -4, -9, 9, 3, 9]}
        layers.append(layer("center_decoder", *names, name=f"d{task}", classes=classes, **limits))
        layers.append(layer("rotated_nms", name=f"n{task}", threshold=0.2, max_boxes=6))
    layers.append(
        layer("merge_boxes", "n0", "n1", name="boxes", center_range=[5, -9, -9, 99, 9, 9])
    )
    return with_values(layers, {}, classes=["a", "b", "c"], **settings)


def test_centre_heads_regress_only_at_candidates():
    model, points = (
        centre_heads(extra_outputs=["d0", "d1", "n0", "n1"]),
        cloud(5, 1200, clusters=40),
    )
    found = assert_kernels_equal_reference(model, points)
    assert [len(found[name]) for name in ("d0", "d1", "n0", "n1")] == [20, 20, 6, 6]
    assert (np.vstack([found["d0"], found["d1"]])[:, 7] < 0).any()
    assert 1 < len(found["boxes"]) < 12
    graph = optimise(model.graph)
    regressions = [
        node for node in graph.nodes if "t0.v" in node.name and node.layer.type == "gather_conv"
    ]
    assert [graph.specs[node.outputs[0]].sizes for node in regressions] == [(180, 20), (20, 10)]


@pytest.mark.parametrize(("depth", "convolutions"), [(2, 2), (3, 6)])
def test_score_maps_are_merged_unless_that_multiplies_the_work(depth, convolutions):
    layers = list(BEV)
    for head, classes in (("p", [0]), ("q", [1, 0])):
        layers.append(conv(f"{head}0", inputs="bev", channels=16))
        layers += [conv(f"{head}1", channels=16)] * (depth - 2) + [
            conv(head, channels=len(classes))
        ]
        fields = {"class_ids": classes, "max_candidates": 9, "best_class": False}
        layers.append(layer("select_candidates", head, "score_threshold", name=head * 2, **fields))
    model = with_values(layers, {}, outputs=["pp.cells", "qq.cells", "qq.channels", "qq.scores"])
    assert len(assert_kernels_equal_reference(model, cloud(5, 1200, clusters=40))["qq.cells"]) == 9
    assert sum(n.layer.type == "conv" for n in merge_branches(model.graph).nodes) == convolutions


def test_marking_a_regression_map_changes_no_box():
    points = cloud(5, 1200, clusters=40)
    found = assert_kernels_equal_reference(centre_heads(extra_outputs=["t0.v"]), points)
    np.testing.assert_array_equal(found["boxes"], run_reference(centre_heads(), points)["boxes"])
