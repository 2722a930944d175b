from dataclasses import replace

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from pointdet import Detector
from pointdet.boxes.agreement import compare_boxes
from pointdet.cli import make_app
from pointdet.errors import ConfigError, LimitError, WeightsError
from pointdet.importers import import_model
from pointdet.model import build_model, load_model, model_info, read_config
from pointdet.model.network import Network
from pointdet.weights import read_weights, write_wts
from tests.importers import changed_models
from tests.importers import openpcdet_configs as parts
from tests.importers.samples import seeded_model, tiny_checkpoint
from tests.recordings.samples import fed
from tests.support.kernel_runner import assert_kernels_equal_reference
from tests.support.networks import cloud
from tools.reference import Reference


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("tiny"))


def imported(folder, settings, weights, name="mine", **options):
    source = parts.write(folder / "source.yaml", settings)
    return import_model(source, weights, out=folder / f"{name}.yaml", **options)


@pytest.mark.parametrize("name", list(parts.shipped()))
def test_a_standard_config_gives_the_shipped_model(tmp_path, name):
    expected = seeded_model(name, tmp_path / "seeded.wts")
    layout = expected.config.sparse_layout
    written = imported(
        tmp_path, parts.shipped()[name], tmp_path / "seeded.wts", sparse_layout=layout
    )
    found = load_model(written.yaml)

    def steps(model):
        return [
            (node.layer, *(w.sum() for w in node.weights.values())) for node in model.graph.nodes
        ]

    assert steps(found) == steps(expected)
    assert replace(model_info(written.yaml), name=name) == model_info(name)
    assert len(written.yaml.read_text().splitlines()) < 90


@pytest.mark.parametrize("case", ["SECOND", "CENTER_PILLARS"])
def test_a_changed_config_matches_the_reference(tmp_path, case):
    settings, text = getattr(changed_models, case)
    (tmp_path / "separate.yaml").write_text(text)
    model = seeded_model(tmp_path / "separate.yaml", tmp_path / "seeded.wts")
    options = {"intensity_max": 255, "sparse_layout": "spconv2"}
    written = imported(tmp_path, settings, tmp_path / "seeded.wts", **options)
    detector = Detector(written.yaml, backend="cpu")
    assert detector.info.point_features == model.config.point_features
    assert detector.info.intensity_max == 255
    clouds = [cloud(seed, 1500, features=7, clusters=8) for seed in range(2)]
    reference = Reference(model.config, model.tensors)
    agreement = compare_boxes([*map(detector, clouds)], [*map(reference, clouds)], "fp32")
    print(agreement)
    assert agreement.counted > 100
    assert agreement.missed == 0


def test_a_real_checkpoint_gives_the_shipped_models_weights(tmp_path, shared):
    weights = shared / "weights/second_kitti.pth"
    written = imported(tmp_path, parts.shipped()["second_kitti"], weights)
    assert written.config.sparse_layout == "spconv2"
    nodes = load_model(written.yaml).graph.nodes, load_model("second_kitti", weights).graph.nodes
    for found, expected in zip(*nodes, strict=True):
        np.testing.assert_equal(dict(found.weights), dict(expected.weights))


def test_waymo_intensity_goes_through_tanh(tmp_path, checkpoint):
    def detect(kind, points):
        written = imported(tmp_path, parts.tiny(kind), checkpoint, kind)
        return Detector(written.yaml, backend="cpu", outputs=["voxels"]).tensors([points])["voxels"]

    points = cloud() * np.float32([1, 1, 1, 1.5])
    squashed = np.column_stack([points[:, :3], np.tanh(points[:, 3])])
    np.testing.assert_allclose(
        detect("WaymoDataset", points), detect("KittiDataset", squashed), rtol=0, atol=3e-7
    )


@pytest.mark.parametrize(("kind", "brightest"), [("WaymoDataset", 900), ("KittiDataset", 1)])
def test_a_recordings_bright_returns_reach_only_a_tanh(kind, brightest, tmp_path, checkpoint):
    info = model_info(imported(tmp_path, parts.tiny(kind), checkpoint, kind).yaml)
    points = cloud()
    points[::50, 3] = 900
    _, [given] = fed([points], info, all_round=False)
    assert given[:, 3].max() == brightest


def test_the_tanh_layers_run_as_kernels(tmp_path, checkpoint):
    written = imported(tmp_path, parts.tiny("WaymoDataset"), checkpoint)
    changes = {"outputs": ("voxels",), "max_points": 500}
    assert_kernels_equal_reference(
        build_model(read_config(written.yaml).model_copy(update=changes)), cloud()
    )


def test_sweeps_are_counted(tmp_path, checkpoint):
    settings = parts.tiny(SEQUENCE_CONFIG={"ENABLED": True, "SAMPLE_OFFSET": [-3, 0]})
    assert imported(tmp_path, settings, checkpoint).config.sweeps == 4
    settings["DATA_CONFIG"]["POINT_FEATURE_ENCODING"] |= {"filter_sweeps": True, "max_sweeps": 2}
    assert imported(tmp_path, settings, checkpoint, "fewer").config.sweeps == 2


def test_a_head_without_a_direction_classifier(tmp_path, checkpoint):
    settings = parts.tiny()
    del settings["MODEL"]["DENSE_HEAD"]["USE_DIRECTION_CLASSIFIER"]
    with pytest.raises(WeightsError, match=r"unused: dense_head\.conv_dir_cls\.weight"):
        imported(tmp_path, settings, checkpoint)
    tensors = {k: v for k, v in read_weights(checkpoint).items() if "dir_cls" not in k}
    write_wts(tmp_path / "fewer.wts", tensors)
    written = imported(tmp_path, settings, tmp_path / "fewer.wts")
    assert len(Detector(written.yaml, backend="cpu")(cloud())) > 0


@pytest.mark.parametrize(
    ("source", "base"),
    [
        ("tools/cfgs/models/net.yaml", "tools/cfgs/data/set.yaml"),
        ("output/models/default/net.yaml", "tools/cfgs/data/set.yaml"),
        ("copied/net.yaml", "copied/set.yaml"),
    ],
)
def test_base_configs_are_found_and_overridden(tmp_path, checkpoint, source, base):
    settings = parts.tiny()
    parts.write(tmp_path / base, settings["DATA_CONFIG"] | {"POINT_CLOUD_RANGE": [0] * 6})
    settings["DATA_CONFIG"] = {
        "_BASE_CONFIG_": "cfgs/data/set.yaml",
        "POINT_CLOUD_RANGE": [0, -4, -1, 8, 4, 2],
        "POINT_FEATURE_ENCODING": {"used_feature_list": ["x", "y", "z", "ring"]},
    }
    path = parts.write(tmp_path / source, settings)
    info = model_info(import_model(path, checkpoint, out=tmp_path / "mine.yaml").yaml)
    assert (info.point_cloud_range[3], info.point_features[3]) == (8, "ring")
    with pytest.raises(ConfigError, match="not marked as pointdet's own"):
        import_model(path, checkpoint, out=tmp_path / base, overwrite=True)


@pytest.mark.parametrize("home", ["/home/ana/OpenPCDet/tools/cfgs", "D:\\lidar\\fork\\cfgs"])
def test_a_base_from_another_machine_is_found_by_the_end_of_its_path(tmp_path, checkpoint, home):
    settings = parts.tiny()
    parts.write(tmp_path / "tools/cfgs/data/set.yaml", settings["DATA_CONFIG"])
    parts.write(tmp_path / "tools/cfgs/models/data/set.yaml", {"DATASET": "a shorter match"})
    settings["DATA_CONFIG"] = {"_BASE_CONFIG_": f"{home}/data/set.yaml"}
    path = parts.write(tmp_path / "tools/cfgs/models/net.yaml", settings)
    assert import_model(path, checkpoint, out=tmp_path / "mine.yaml").config.ground_z == -1.73


def test_keys_that_openpcdet_never_reads_are_passed_over_and_named(tmp_path, checkpoint):
    plain = imported(tmp_path, parts.tiny(), checkpoint, "plain")
    forked = imported(tmp_path, parts.tiny(CLASS_NAMES=["other"]) | {"WANDB": {}}, checkpoint)
    assert (forked.config.layers, forked.config.classes) == (plain.config.layers, ("thing",))
    assert "'WANDB', 'DATA_CONFIG.CLASS_NAMES'" in str(forked) and "Passed" not in str(plain)


def test_missing_and_circular_bases(tmp_path, checkpoint):
    with pytest.raises(ConfigError, match=r"'cfgs/gone\.yaml', which is not in any folder"):
        imported(tmp_path, {"DATA_CONFIG": {"_BASE_CONFIG_": "cfgs/gone.yaml"}}, checkpoint)
    parts.write(tmp_path / "other.yaml", {"_BASE_CONFIG_": "source.yaml"})
    with pytest.raises(LimitError, match="more than 16 files"):
        imported(tmp_path, {"_BASE_CONFIG_": "other.yaml"}, checkpoint)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("MODEL/ROI_HEAD", {"NAME": "MyHead"}, "ROI_HEAD is 'MyHead'; supported"),
        ("MODEL/VFE/NAME", "ImageVFE", "VFE is 'ImageVFE'; supported: 'MeanVFE'"),
        ("MODEL/VFE/NUM_FILTERS", [8, 8, 8], r"NUM_FILTERS is \[8, 8, 8\]"),
        ("MODEL/DENSE_HEAD/NAME", "MyHead", "DENSE_HEAD is 'MyHead'"),
        ("MODEL/BACKBONE_2D/NAME", "MyBackbone", "BACKBONE_2D is 'MyBackbone'"),
        ("MODEL/BACKBONE_2D/DILATION", 2, "DILATION is not supported"),
        ("MODEL/BACKBONE_2D/LAYER_STRIDES", [4], "feature_map_stride is 2, .* stride is 4"),
        ("MODEL/BACKBONE_2D/NUM_FILTERS", [8, 8], "lists differ in length"),
        ("MODEL/MAP_TO_BEV/NAME", "HeightCompression", "MAP_TO_BEV is HeightCompression"),
        ("MODEL/POST_PROCESSING/OUTPUT_RAW_SCORE", True, "OUTPUT_RAW_SCORE is True"),
        ("MODEL/POST_PROCESSING/SCORE_THRESH", 7, "score threshold is 7"),
        ("MODEL/POST_PROCESSING/NMS_CONFIG/NMS_TYPE", "circle_nms", "circle_nms"),
        ("MODEL/DENSE_HEAD/TARGET_ASSIGNER_CONFIG/BOX_CODER_CONFIG", {"code_size": 8}, "code_size"),
        ("DATA_CONFIG/SHIFT_COOR", [0, 0, 1.6], "SHIFT_COOR is not supported"),
        ("DATA_CONFIG/DATA_PROCESSOR", [{"NAME": "sample_points"}], "sample_points"),
        ("DATA_CONFIG/DATASET", "CustomDataset", "Add --intensity-max 1 or"),
        ("DATA_CONFIG/POINT_CLOUD_RANGE", [0, -4, -1, 10, 4, 2], "nearest valid range"),
    ],
)
def test_what_is_unsupported_is_named(tmp_path, checkpoint, key, value, message):
    section = settings = parts.tiny()
    *path, last = key.split("/")
    for name in path:
        section = section[name]
    section[last] = value
    with pytest.raises(ConfigError, match=message):
        imported(tmp_path, settings, checkpoint)
    assert [path.name for path in tmp_path.iterdir()] == ["source.yaml"]


def test_weights_that_do_not_fit_write_nothing(tmp_path, checkpoint):
    settings = parts.tiny() | {"CLASS_NAMES": ["one", "two"]}
    with pytest.raises(WeightsError, match=r"wrong size: dense_head\.conv_cls\.weight"):
        imported(tmp_path, settings, checkpoint)
    with pytest.raises(WeightsError, match="no backbone_3d tensors"):
        imported(tmp_path, parts.shipped()["second_kitti"], checkpoint)
    assert [path.name for path in tmp_path.iterdir()] == ["source.yaml"]


def test_the_sparse_layout_is_read_from_shapes_and_never_guessed(tmp_path):
    settings, text = changed_models.SECOND
    (tmp_path / "separate.yaml").write_text(text)
    tensors = dict(seeded_model(tmp_path / "separate.yaml", tmp_path / "flat.wts").tensors)
    with pytest.raises(ConfigError, match="add --sparse-layout"):
        imported(tmp_path, settings, tmp_path / "flat.wts", intensity_max=1)
    network = Network(read_config(tmp_path / "separate.yaml"), None)
    network.build()
    for name, (taps, *widths) in network.weights.wanted.items():
        if name.startswith("backbone_3d") and widths:
            tensors[name] = tensors[name].reshape(
                (3, 3, 3) * (taps > 3) + (3, 1, 1) * (taps == 3) + (*widths,)
            )
    torch.save({name: torch.tensor(array) for name, array in tensors.items()}, tmp_path / "old.pth")
    written = imported(tmp_path, settings, tmp_path / "old.pth", intensity_max=1)
    assert read_config(written.yaml).sparse_layout == "spconv1"


def test_the_command_prints_the_next_one_and_overwrites_only_when_asked(tmp_path, checkpoint):
    source, out = parts.write(tmp_path / "net.yaml", parts.tiny()), tmp_path / "my models/a.yaml"

    def run(*arguments):
        return CliRunner().invoke(make_app(("import",)), ["import", *map(str, arguments)])

    assert (
        f"pointdet detect RECORDING --model '{out}'" in run(source, checkpoint, "--out", out).output
    )
    assert "add --overwrite" in str(run(source, checkpoint, "--out", out).exception)
    out.write_text("edited")
    assert "pointdet's own" in str(run(source, checkpoint, "--out", out, "--overwrite").exception)
    assert out.read_text() == "edited"
    out.unlink()
    assert "a.wts exists" in str(run(source, checkpoint, "--out", out).exception)
    assert run(source, checkpoint, "--out", out, "--overwrite").exit_code == 0
    assert "of the inputs" in str(run(source, checkpoint, "--out", source, "--overwrite").exception)
    assert "expected CONFIG.yaml" in str(run(source, "--out", out, "--overwrite").exception)
