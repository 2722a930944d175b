"""The verify command: finding the weights, choosing frames, and the exit status."""

import re
from dataclasses import replace

import numpy as np
import pytest

from pointdet.backends.building import build_engine, build_options
from pointdet.backends.cuda.program import Program
from pointdet.backends.engine import Header, load_engine
from pointdet.checks.verification import reference_model
from pointdet.errors import InputError, WeightsError
from pointdet.model import build_model, load_model
from tests.support.engines import run, write_model
from tests.support.kernel_runner import needs_gpu
from tests.support.networks import cloud, seeded_weights, small_detector

SHIPPED = {
    "second_kitti": ("kitti/velodyne", None),
    "pointpillars_kitti": ("kitti/velodyne", "pointpillars_kitti.pth"),
    "second_lite_kitti": ("kitti/velodyne", "second_lite_kitti.tckpt"),
    "centerpoint_nuscenes": ("nuscenes/nuscenes_10sweeps.bin", "centerpoint_nuscenes.pth"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("verify"), small_detector()
    run("build", "--model", write_model(folder, model), "--backend", "cpu", "--out", folder / "e")
    write_model(folder, build_model(model.config, seeded_weights(model.config, 1)), "other")
    (folder / "frames").mkdir()
    for index in range(9):
        np.save(folder / f"frames/{index}.npy", cloud(index, 0 if index == 3 else 400))
    return folder


def test_frames_are_spread_over_the_recording_and_have_points(folder):
    model = "--model", folder / "mine.yaml", "--backend", "cpu"
    status, text = run("verify", folder / "frames", *model, "--frames", 3)
    assert status == 0 and "Frames: 0, 4, 6\n" in text and "nothing about a GPU" in text
    assert re.search(r"Boxes: ([1-9]\d+) of \1 ", text)


@pytest.mark.parametrize(("option", "file"), [("--weights", "mine.wts"), ("--model", "mine.yaml")])
def test_an_engine_with_its_weights(folder, option, file):
    assert run("verify", folder / "frames", "--engine", folder / "e", option, folder / file)[0] == 0


def test_missing_and_foreign_weights_are_refused(folder):
    command = "verify", folder / "frames", "--engine", folder / "e"
    with pytest.raises(WeightsError, match=r"holds no FP32 weights.*--weights"):
        run(*command)
    with pytest.raises(WeightsError, match=r"not built from .*other\.wts"):
        run(*command, "--weights", folder / "other.wts")


def test_the_bundled_weights_are_found():
    header = build_engine(load_model("second_kitti"), build_options("cpu")).header
    saved = Header.model_validate_json(header.model_dump_json())
    assert reference_model(saved, None, None).info == header.info


def test_a_corrupted_engine_file_fails_and_names_the_layer(folder, tmp_path):
    engine = load_engine(folder / "e")
    changed = {"n.0.weight": engine.arrays["n.0.weight"] * np.float32(1.01)}
    replace(engine, arrays=engine.arrays | changed).save(tmp_path / "e")
    files = "--engine", tmp_path / "e", "--weights", folder / "mine.wts"
    status, text = run("verify", folder / "frames", *files)
    assert status == 1 and "diverges is 'n.0'" in text and text.count("FAIL") == 1


def test_an_unreadable_frame_is_not_passed_over(folder, tmp_path):
    np.save(tmp_path / "0.npy", cloud())
    (tmp_path / "1.npy").write_bytes((tmp_path / "0.npy").read_bytes()[:200])
    with pytest.raises(InputError, match="Frame 1 cannot be used"):
        run("verify", tmp_path, "--model", folder / "mine.yaml", "--backend", "cpu")


@needs_gpu
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_model_verifies(shared, name, precision):
    data, weights = SHIPPED[name]
    options = ["--weights", shared / "weights" / weights] if weights else []
    options += ["--model", name, "--backend", "cuda", "--precision", precision, "--frames", 2]
    status, text = run("verify", shared / "data" / data, *options)
    print(text)
    assert status == 0 and text.endswith("Agrees.\n") and text.count("gather_conv") > 10


@needs_gpu
@pytest.mark.parametrize("layer", ["backbone_3d.conv3.1.0", "backbone_2d.blocks.0.7"])
def test_a_changed_constant_in_a_cuda_engine_is_named(shared, tmp_path, layer):
    engine = build_engine(load_model("second_kitti"), build_options("cuda", "fp16"))
    program = Program.from_arrays(engine.arrays)
    read = [i for launch in program.plan.launches if launch.layer == layer for i in launch.buffers]
    weight = max(program.constants.keys() & read, key=lambda i: program.constants[i].size)
    program.constants[weight] = program.constants[weight] * np.float16(1.05)
    replace(engine, arrays=program.to_arrays()).save(tmp_path / "e")
    frames = shared / "data/kitti/velodyne"
    status, text = run("verify", frames, "--engine", tmp_path / "e", "--frames", 1)
    print(text)
    assert status == 1 and f"diverges is {layer!r}" in text and text.count("FAIL") == 1
