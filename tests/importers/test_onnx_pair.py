"""A pillar encoder and a head as two ONNX files, against ONNX Runtime and Autoware's decoding."""

import math

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from pointdet import Detector
from pointdet.errors import ConfigError
from pointdet.importers import import_model
from pointdet.model import build_model, read_config
from tests.importers.pair_samples import (
    GRID,
    NAMES,
    PILLAR,
    SLOTS,
    WIDTHS,
    Encoder,
    encoder_file,
    head_file,
    parameters,
)
from tests.importers.plain_mmdet3d import assert_same_boxes, greedy, overlap
from tests.importers.samples import noise, seeded, torch_export
from tests.support.kernel_runner import run_reference
from tests.support.networks import RANGE, cloud

POINTS = cloud(count=600, clusters=8)


def run(path, values):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: values})


def decorated(own, center, axes=2, legacy=False, distance=False):
    """As mmdetection3d does it. With `legacy`, the offsets are a view of the points."""
    own = torch.tensor(own)
    parts = [own, own[:, :3] - own[:, :3].mean(0)]
    offsets = own[:, :axes] if legacy else own[:, :axes].clone()
    offsets -= torch.tensor(center[:axes], dtype=torch.float32)
    return torch.cat([*parts, offsets, *[own[:, :3].norm(dim=1, keepdim=True)] * distance], 1)


def pillar_inputs(points, slots, width, **form):
    """Each pillar's (row, column), and the encoder's input."""
    cells = np.floor((points[:, :3] - np.float32(RANGE[:3])) / np.float32(PILLAR))
    inside = ((cells >= 0) & (cells < [24, 16, 1])).all(1)
    places = np.unique(cells[inside][:, 1::-1], axis=0).astype(int)
    inputs = np.zeros((len(places), slots, width), np.float32)
    for rows, (y, x) in zip(inputs, places, strict=True):
        own = points[(cells == [x, y, 0]).all(1)][:slots]
        center = np.add([x, y, 0], 0.5) * PILLAR + RANGE[:3]
        rows[: len(own)] = decorated(own, center, **form).numpy()
    return places, inputs


def runtime_maps(encoder, head):
    places, inputs = pillar_inputs(POINTS, SLOTS, 9)
    canvas = np.zeros((1, 8, 16, 24), np.float32)
    canvas[0, :, *places.T] = run(encoder, inputs)[0][:, 0]
    return [values[0] for values in run(head, canvas)]


def decoded(maps, label, row, column, convention):
    heat, offset, z, size, (first, second, *_), *speed = (m[:, row, column] for m in maps)
    xy = np.add(offset[:2], [column, row]) * PILLAR[:2] * 2 + RANGE[:2]
    size, yaw = np.exp(size[:3]), math.atan2(first, second)
    if convention == "autoware":
        size, yaw = size[[1, 0, 2]], -yaw - np.pi / 2
    elif convention == "openpcdet":
        yaw = math.atan2(second, first)
    score = 1 / (1 + np.exp(-heat[label]))
    return [*xy, z[0], *size, yaw, score, label, *(speed[0][:2] if speed else ())]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return encoder_file(tmp_path_factory.mktemp("pair"))


def imported(folder, *files, **options):
    return import_model(*files, out=folder / "mine.yaml", overwrite=True, **options)


def detect(written):
    with Detector(written.yaml, backend="cpu") as detector:
        return detector(POINTS)


TABLE = {
    "distance_bin_upper_limits": [50, 90],
    "min_confidence_scores": {"BUS": [0.6, 0.1], "CAR": [0.5, 0.1], "PEDESTRIAN": [0.4, 0.1]},
}


@pytest.mark.parametrize(
    ("changes", "thresholds"),
    [
        ({}, [0.35] * 3),
        (
            {"has_variance": True, "has_twist": True, "detection_score_thresholds": TABLE},
            [0.5, 0.4, 0.6],
        ),
        (
            {"score_thresholds": {"upper_bounds": [5, 90], "thresholds": [0.4, 0.5, 0.6] * 2}},
            [0.4, 0.5, 0.6],
        ),
        (
            {
                "score_thresholds": {
                    "upper_bounds": [50, 90],
                    "thresholds": TABLE["min_confidence_scores"],
                }
            },
            [0.5, 0.4, 0.6],
        ),
    ],
)
def test_autowares_files_give_autowares_boxes(tmp_path, encoder, changes, thresholds):
    doubled = 1 + changes.get("has_variance", False)
    head = head_file(tmp_path, [3, *(doubled * width for width in (2, 1, 3, 2, 2))])
    files = head, *parameters(tmp_path, **changes), encoder
    written = imported(tmp_path, *files, box_convention="autoware")
    assert (written.config.point_features[3:], written.config.sweeps) == (("time",), 2)

    maps, boxes = runtime_maps(encoder, head)[: 5 + changes.get("has_twist", False)], []
    for cell in np.ndindex(8, 12):
        box = decoded(maps, label := maps[0][:, *cell].argmax(), *cell, "autoware")
        sure = np.hypot(*maps[4][:2, *cell]) >= [0.3, 0, 0.3][label]
        boxes += [box] * bool(sure and box[7] >= thresholds[label])
    boxes = greedy(boxes, lambda a, b: math.dist(a[:2], b[:2]) < 0.78)
    kept = [
        box
        for index, box in enumerate(boxes)
        if not any(
            (one[8] == 1) == (box[8] == 1) and overlap(one, box) > 0.1 for one in boxes[:index]
        )
    ]
    assert len(kept) < len(boxes)
    assert_same_boxes(detect(written), np.array(kept))


OPTIONS = GRID | {"point_features": ["x", "y", "z", "intensity"], "intensity_max": 1}
USUAL = {9: "xyz,extras,from_mean,from_center_xy", 10: "xyz,extras,from_mean,from_center"}


@pytest.mark.parametrize("convention", ["mmdet3d", "openpcdet"])
def test_several_tasks_from_options(tmp_path, encoder, convention):
    order = ["reg", "height", "dim", "rot", "hm"]
    named = convention == "mmdet3d"
    names = (
        {"output_names": [f"{role}_{task}" for task in (0, 1) for role in order]} if named else {}
    )
    head = head_file(tmp_path, [2, 1, 3, 2, 1, 2, 1, 3, 2, 2], **names)
    options = OPTIONS | {"classes": NAMES, "box_convention": convention}
    if convention == "mmdet3d":
        with pytest.raises(ConfigError, match=r"(?s)values:\n  --encoder-inputs .*legacy=True"):
            imported(tmp_path, encoder, head, **options)
        options["encoder_inputs"] = USUAL[9].split(",")
    if not named:
        with pytest.raises(ConfigError, match="--outputs"):
            imported(tmp_path, encoder, head, **options)
    written = imported(tmp_path, encoder, head, **options, outputs=[] if named else order)

    maps, kept = runtime_maps(encoder, head), []
    for first, (*others, heat) in enumerate((maps[:5], maps[5:])):
        boxes = [decoded([heat, *others], *at, convention) for at in np.ndindex(heat.shape)]
        boxes = [[*box[:8], box[8] + first] for box in boxes if box[7] >= 0.1]
        kept += greedy(boxes, lambda a, b: overlap(a, b) > 0.2)[:83]
    assert_same_boxes(detect(written), np.array(kept))


def assert_encoder_agrees(folder, path, features, inputs, tanh=(), **form):
    _, slots, width = (
        d.dim_value for d in onnx.load(path).graph.input[0].type.tensor_type.shape.dim
    )
    options = {"point_features": features, "sweeps": 1, "encoder_inputs": inputs.split(",")}
    written = imported(folder, path, **OPTIONS | options, tanh=tanh)
    assert "ends at the map" in str(written)
    points = cloud(count=1500, features=len(features))
    loaded = np.where(np.isin(features, tanh), np.tanh(points), points)
    places, inputs = pillar_inputs(loaded, slots, width, **form)
    count = onnxruntime.InferenceSession(path).get_inputs()[0].shape[0]
    padded = np.pad(inputs, ((0, count - len(inputs)), (0, 0), (0, 0)))
    expected = run(path, padded)[0][: len(inputs)].reshape(len(inputs), -1)
    found = run_reference(build_model(read_config(written.yaml)), points)["bev"][:, *places.T].T
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


def test_an_encoder_alone_from_pytorchs_newer_exporter(tmp_path):
    path = torch_export(seeded(Encoder(10, 4, 8)), noise(400, SLOTS, 10), tmp_path / "e.onnx", True)
    assert_encoder_agrees(tmp_path, path, OPTIONS["point_features"], USUAL[10], axes=3)


@pytest.mark.parametrize(
    ("width", "inputs", "form"),
    [
        (10, "from_center,extras,from_mean,from_center", {"axes": 3, "legacy": True}),
        (9, "from_center_xy,z,extras,from_mean,from_center_xy", {"legacy": True}),
        (10, USUAL[9] + ",distance", {"distance": True}),
    ],
)
def test_encoders_that_look_like_the_usual_ones(tmp_path, width, inputs, form):
    path = torch_export(seeded(Encoder(width, 8)), noise(400, SLOTS, width), tmp_path / "e.onnx")
    with pytest.raises(
        ConfigError, match=f"(?s)--encoder-inputs.*{inputs.removesuffix(',distance')} "
    ):
        imported(tmp_path, path, **OPTIONS)
    assert_encoder_agrees(tmp_path, path, OPTIONS["point_features"], inputs, **form)


def test_waymos_points_may_go_through_tanh(tmp_path):
    path = torch_export(seeded(Encoder(10, 8)), noise(400, SLOTS, 10), tmp_path / "e.onnx")
    features = [*OPTIONS["point_features"], "elongation"]
    for tanh, message in ((), "values:\n  --tanh"), (["time"], "--tanh is time; expected some"):
        with pytest.raises(ConfigError, match=message):
            assert_encoder_agrees(tmp_path, path, features, USUAL[9], tanh)
    for tanh in ("none", "intensity"):
        assert_encoder_agrees(tmp_path, path, features, USUAL[9], [tanh])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (USUAL[10], "makes 10 values of a point's 4, but the encoder takes 9"),
        ("xyz,intensity,from_mean,from_center_xy", "unknown name; expected distance, extras"),
        ("from_center_xy,z,from_mean,from_center_xy,distance", "from the pillar's centre"),
    ],
)
def test_encoder_inputs_that_do_not_fit_are_refused(tmp_path, encoder, inputs, message):
    with pytest.raises(ConfigError, match=message):
        imported(tmp_path, encoder, **OPTIONS, encoder_inputs=inputs.split(","))


@pytest.mark.parametrize("tasks", [1, 2])
def test_named_outputs_may_come_in_any_order(tmp_path, encoder, tasks):
    widths = [3, 2, 1, 3, 2, 2] if tasks == 1 else [1, 2, 1, 3, 2, 2, 2, 2, 1, 3, 2, 2]
    names = [f"{role}_{task}" for task in range(tasks) for role in WIDTHS]
    head = head_file(tmp_path, widths, output_names=names)
    files = encoder, head, *(parameters(tmp_path) if tasks == 1 else ())
    options = OPTIONS | {"classes": NAMES, "box_convention": "openpcdet"}
    expected = detect(imported(tmp_path, *files, **options))
    model = onnx.load(head)
    first, second = (model.graph.output[index] for index in (1, 4 if tasks == 1 else 7))
    first.name, second.name = second.name, first.name  # two maps of one width
    onnx.save(model, head)
    found = detect(imported(tmp_path, *files, **options))
    assert len(found) and found.array.tolist() == expected.array.tolist()


def test_two_models_parameters_are_refused(tmp_path, encoder):
    other = parameters(tmp_path, class_names=NAMES[::-1])[0].rename(tmp_path / "tiny.param.yaml")
    files = encoder, head_file(tmp_path, WIDTHS.values()), *parameters(tmp_path), other
    with pytest.raises(ConfigError, match=r"class_names is \['BUS.* in tiny.param.yaml"):
        imported(tmp_path, *files, box_convention="autoware")


def test_a_cell_must_be_whole_pillars(tmp_path, encoder):
    class Unpadded(torch.nn.Conv2d):
        def forward(self, x):
            return super().forward(x).split([3, 2, 1, 3, 2], 1)

    head = tmp_path / "head.onnx"
    torch_export(Unpadded(8, 11, 3, 2), noise(1, 8, 16, 24), head, output_names=[*WIDTHS][:5])
    with pytest.raises(ConfigError, match=r"\[7, 11\] cells for \[16, 24\] pillars"):
        imported(tmp_path, encoder, head, **OPTIONS, classes=NAMES, box_convention="openpcdet")


def test_what_the_files_do_not_tell_is_asked_at_once(tmp_path, encoder):
    head = head_file(tmp_path, WIDTHS.values())
    with pytest.raises(ConfigError, match=r"(?s)--point-cloud-range.*--classes.*--box-convention"):
        imported(tmp_path, encoder, head)
    with pytest.raises(ConfigError, match=r"values:\n  --sweeps .*\n  --box-convention .*$"):
        imported(tmp_path, encoder, head, parameters(tmp_path)[0])
    with pytest.raises(ConfigError, match=r"(?s)class_names is missing.*ml_package"):
        imported(tmp_path, encoder, head, parameters(tmp_path)[1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"downsample_factor": 1}, "downsample_factor is 1"),
        ({"voxel_size": [0.2, 0.5, 3]}, r"give a map of \[8, 16, 48\]"),
        ({"class_names": NAMES[:2]}, "3 classes, but 2"),
        ({"encoder_in_feature_size": 11}, "takes 9 values"),
        ({"point_feature_size": 5}, "makes the 9 values of this encoder from 4"),
        ({"allow_remapping_by_area_matrix": [0, 1, 0, 0]}, "relabels boxes"),
        ({"has_variance": True}, "has 2 channels; expected 4"),
        (
            {"detection_score_thresholds": TABLE | {"distance_bin_upper_limits": [5, 90]}},
            "distance",
        ),
    ],
)
def test_parameters_that_do_not_fit_are_refused(tmp_path, encoder, changes, message):
    files = encoder, head_file(tmp_path, WIDTHS.values()), *parameters(tmp_path, **changes)
    with pytest.raises(ConfigError, match=message):
        imported(tmp_path, *files, box_convention="autoware")
