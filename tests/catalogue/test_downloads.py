"""From a model's name to boxes, against a server on loopback."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from typer.main import get_command
from typer.testing import CliRunner

import pointdet
from pointdet import Detector
from pointdet.catalogue import entries, model_file
from pointdet.cli import make_app
from pointdet.errors import ConfigError, WeightsError
from pointdet.model import read_config
from pointdet.model.network import Network
from pointdet.weights import write_wts
from tests.importers.pair_samples import WIDTHS, Encoder
from tests.importers.samples import noise, seeded, torch_export
from tests.importers.test_onnx_pair import decorated, run
from tests.support.networks import seeded_weights

TINY, CARS = "autoware_centerpoint_tiny", "mmdet3d_pointpillars_kitti_car"
POINTS = np.random.default_rng(0).uniform([4, -3, -1.7, 0], [10, 3, 0, 1], (500, 4)).astype("f4")


class Head(nn.Module):
    """Narrower than Autoware's, but padded, normalised and upsampled as Det3D's neck is."""

    def __init__(self, stride):
        super().__init__()
        self.neck = nn.Sequential(
            *(nn.ZeroPad2d(1), nn.Conv2d(32, 8, 3, 2 * stride, bias=False), nn.BatchNorm2d(8)),
            *(nn.ReLU(), nn.ConvTranspose2d(8, 8, 2, 2, bias=False), nn.BatchNorm2d(8), nn.ReLU()),
        )
        self.branches = nn.ModuleList(nn.Conv2d(8, n, 3, padding=1) for n in (5, 2, 1, 3, 2, 2))

    def forward(self, x):
        heat, *others = (branch(self.neck(x) * 0.5) for branch in self.branches)
        return heat * 2 - 1.5, *others


def head_file(folder, stride):
    axes = {"input_names": ["map"], "dynamic_axes": {"map": {0: "batch", 2: "H", 3: "W"}}}
    options = axes | {"output_names": [*WIDTHS], "opset_version": 11}
    return torch_export(seeded(Head(stride)), noise(1, 32, 8, 8), folder / "head.onnx", **options)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "pillars", 1: "points"}}}
    encoder = torch_export(seeded(Encoder(9, 32)), noise(7, 5, 9), folder / "encoder.onnx", **axes)
    return encoder, head_file(folder, 2)


@pytest.fixture
def folder(makers, pair, tmp_path):
    """The tiny model's folder in the cache, with a generated pair published in its place."""
    makers.publish(TINY, *pair)
    return tmp_path / "cache/models" / TINY


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def test_autowares_real_encoder_goes_from_download_to_boxes(makers, shared, tmp_path):
    encoder, head = shared / "published/pts_voxel_encoder_centerpoint.onnx", head_file(tmp_path, 1)
    makers.publish("autoware_centerpoint", encoder, head, keep_hash=[encoder])
    points = np.fromfile(min((shared / "data/kitti_drive").glob("*.bin")), "f4").reshape(-1, 4)
    points = np.float32(points[::3] * [1, 1, 1, 0] + [0, 0, 1.73, 0])  # x, y, z, time
    with Detector("autoware_centerpoint", backend="cpu") as detector:
        boxes, info = detector(points), detector.info
    (entry,) = entries("autoware_centerpoint")
    stated = tuple(entry.classes), tuple(entry.point_cloud_range), entry.sweeps
    assert (info.classes, info.point_cloud_range, info.sweeps) == stated
    assert makers.requests[0] == (
        "/AutowareFoundation/lidar_centerpoint/resolve/v4.1/base/pts_voxel_encoder.onnx"
    )

    low, size = np.float32([-76.8, -76.8, -4]), np.float32([0.32, 0.32, 10])
    pillars = {}
    for point, cell in zip(points, np.floor((points[:, :3] - low) / size).astype(int), strict=True):
        if ((cell >= 0) & (cell < [480, 480, 1])).all():
            pillars.setdefault(tuple(cell), []).append(point)
    inputs = np.zeros((len(pillars), 32, 9), np.float32)
    for rows, (cell, own) in zip(inputs, pillars.items(), strict=True):
        rows[: len(own)] = decorated(np.array(own[:32]), np.add(cell, 0.5) * size + low).numpy()
    canvas, (x, y, _) = np.zeros((1, 32, 480, 480), np.float32), np.transpose(list(pillars))
    canvas[0, :, y, x] = run(encoder, inputs)[0][:, 0]
    heat, offset, z, dim, rot = (one[0].reshape(len(one[0]), -1) for one in run(head, canvas)[:5])
    centers = np.vstack([(offset + np.indices((480, 480))[::-1].reshape(2, -1)) * 0.32 - 76.8, z]).T

    assert len(boxes) >= 10
    for index in range(min(len(boxes), 50)):
        cell = np.abs(centers - boxes.centers[index]).sum(1).argmin()
        turn = boxes.yaws[index] + np.arctan2(*rot[:, cell]) + np.pi / 2
        assert boxes.labels[index] == entry.classes[heat[:, cell].argmax()]
        assert boxes.scores[index] == pytest.approx(1 / (1 + np.exp(-heat[:, cell].max())), 1e-4)
        np.testing.assert_allclose(boxes.centers[index], centers[cell], atol=1e-3)
        np.testing.assert_allclose(boxes.sizes[index], np.exp(dim[[1, 0, 2], cell]), rtol=1e-3)
        assert np.cos(turn) == pytest.approx(1, abs=1e-6)


def test_the_first_use_downloads_and_later_ones_do_not(makers, folder, capsys, monkeypatch):
    first = model_file(TINY)
    said = capsys.readouterr()
    assert "100%" in said.err and "non-commercial" in said.err and not said.out
    config, (entry,) = read_config(first), entries(TINY)
    assert (config.name, list(config.classes), config.sweeps) == (TINY, entry.classes, entry.sweeps)
    makers.requests.clear()
    assert model_file(TINY) == first
    monkeypatch.setattr(pointdet, "__version__", "9.0")
    assert model_file(TINY) != first  # imported again, from the same downloads
    assert not makers.requests and not capsys.readouterr().err


def test_a_checkpoint_is_downloaded_unless_weights_are_given(makers, tmp_path):
    config = read_config(model_file(CARS, "mine.wts"))
    write_wts(tmp_path / "mine.wts", weights := seeded_weights(config))
    with Detector(CARS, tmp_path / "mine.wts", "cpu") as detector:
        expected = detector(POINTS)
    assert not makers.requests

    (network := Network(config, None)).build()
    state = {k: torch.tensor(weights[k]).view(shape) for k, shape in network.weights.wanted.items()}
    torch.save({"meta": {}, "state_dict": state}, tmp_path / "published.pth")
    makers.publish(CARS, tmp_path / "published.pth")
    with Detector(CARS, backend="cpu") as detector:
        assert detector.info.name == CARS
        assert len(expected) and detector(POINTS).array.tolist() == expected.array.tolist()
    assert makers.requests[0].endswith("_20220331_134606-d42d15ed.pth")


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # It does not listen, so connections are refused.
        yield reserved.getsockname()[1]


@pytest.mark.parametrize("fault", ["no network", "not found", "bad hash", "cut"])
def test_a_failed_download_says_what_to_fetch_by_hand(makers, folder, pair, closed_port, fault):
    if fault == "no network":
        makers.move_to(closed_port)
    elif fault == "not found":
        makers.files.clear()
    else:
        makers.tamper = (lambda data: data[:-9]) if fault == "cut" else (lambda data: data[::-1])
    cause = {
        "no network": "refused",
        "not found": "404",
        "bad hash": "arrived",
        "cut": "Incomplete",
    }
    with pytest.raises(WeightsError, match=cause[fault]) as raised:
        model_file(TINY)
    assert files_in(folder) == []

    message = str(raised.value)
    assert all(one["sha256"] in message for one in entries(TINY)[0].downloads)
    place = Path(re.search(r"under its own name, in (\S+)", message)[1])
    for url, path in zip(re.findall(r"(?m)^  (http\S+)$", message), pair, strict=True):
        (place / url.rpartition("/")[2]).write_bytes(path.read_bytes())
    assert read_config(model_file(TINY)).name == TINY


def test_a_wrong_file_in_the_cache_is_never_imported(makers, folder):
    folder.mkdir(parents=True)
    (folder / "pts_voxel_encoder.onnx").write_text("<html>")
    served, makers.files = makers.files, {}
    with pytest.raises(WeightsError, match=r"pts_voxel_encoder.onnx that is there has the wrong"):
        model_file(TINY)
    makers.files = served
    assert read_config(model_file(TINY)).name == TINY


def test_first_uses_at_once_leave_one_sound_model(folder):
    with ThreadPoolExecutor(3) as pool:
        (path,) = set(pool.map(model_file, [TINY] * 3))
    assert len(files_in(folder)) == 4
    Detector(path, backend="cpu").close()


def test_other_names_download_nothing(makers, tmp_path):
    (own := tmp_path / f"{TINY}.yaml").touch()
    assert (model_file("second_kitti"), model_file(own)) == ("second_kitti", own)
    with pytest.raises(ConfigError, match=f"Did you mean '{TINY}'"):
        model_file("autoware_centrepoint_tiny")
    assert CliRunner().invoke(make_app(("models",)), ["models"]).exit_code == 0
    assert not makers.requests and not (tmp_path / "cache").exists()


APP = make_app()
TAKE_A_MODEL = [
    verb
    for verb, command in get_command(APP).commands.items()
    if any("--model" in parameter.opts for parameter in command.params)
]
ARGUMENTS = {
    "build": ["--backend", "cpu", "--out", "a.engine"],
    "detect": ["cloud.bin", "--out", "a.jsonl"],
    "export": ["--out", "a.onnx"],
    "ros": [],
    "view": ["cloud.bin", "--out", "a.png"],
}


@pytest.mark.parametrize("verb", TAKE_A_MODEL)
def test_every_command_looks_the_name_up(makers, verb, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    POINTS.tofile("cloud.bin")
    result = CliRunner().invoke(APP, [verb, *ARGUMENTS.get(verb, ["cloud.bin"]), "--model", TINY])
    assert f"Cannot get {TINY}" in str(result.exception)


def test_an_engine_of_a_published_model_verifies(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    POINTS.tofile("cloud.bin")
    for command in (
        ["build", *ARGUMENTS["build"]],
        ["verify", "cloud.bin", "--engine", "a.engine"],
    ):
        result = CliRunner().invoke(APP, [*command, "--model", TINY], catch_exceptions=False)
    assert "Agrees" in result.output
