import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from pointdet import Detector
from pointdet.backends import BuildOptions
from pointdet.backends.building import build_engine, build_options
from pointdet.backends.engine import Engine, load_engine
from pointdet.backends.tensorrt import register_plugins, save_plan
from pointdet.backends.tensorrt.builder import describe
from pointdet.backends.tensorrt.library import check_version, start_runtime
from pointdet.backends.tensorrt.plan import Platform, SavedPlan
from pointdet.backends.tensorrt.preparation import prepare
from pointdet.cli import make_app
from pointdet.errors import ConfigError, EngineError, SetupError
from tests.backends.tensorrt.models import anchor_model
from tests.support.engines import write_model
from tests.support.kernel_runner import HAS_GPU
from tests.support.networks import VOXELS, small_model

HERE = Platform(tensorrt="11.4.0.106", gpu="NVIDIA H100", plugins=["PreluPlugin (version 1)"])


def saved_plan(platform=HERE):
    interface = describe(prepare(anchor_model().graph), "fp16", ["cls"], ["dense"])
    return SavedPlan(np.arange(200, dtype=np.uint8), interface, platform)


def engine_with(arrays):
    header = build_engine(anchor_model(), build_options("cpu")).header
    return Engine(header.model_copy(update={"backend": "tensorrt"}), arrays)


def test_a_missing_or_old_tensorrt_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    for action in (
        register_plugins,
        lambda: Detector(backend="tensorrt"),
        lambda: build_engine(anchor_model(), BuildOptions("tensorrt", "fp16")),
        lambda: Detector.from_engine(engine_with(saved_plan().to_arrays())),
    ):
        with pytest.raises(SetupError, match=r'pip install "\.\[tensorrt\]"'):
            action()
    check_version("10.16.0.72")
    with pytest.raises(SetupError, match=r"version 10\.3\.0; pointdet needs 10\.16"):
        check_version("10.3.0")


@pytest.mark.skipif(HAS_GPU, reason="CUDA starts here")
def test_a_tensorrt_that_cannot_start_cuda_says_so(lean):
    for _ in range(2):
        with pytest.raises(SetupError, match=r"cannot start \(.*CUDA.*tensorrt-cu12"):
            start_runtime(lean)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tensorrt": "10.16.0.72"}, r"TensorRT 10\.16\.0\.72, and this is 11\.4.*Build it again"),
        ({"gpu": "NVIDIA L4"}, "NVIDIA L4.*NVIDIA H100.*Build it again"),
        ({"plugins": ["PreluPlugin (version 2)"]}, r"needs PreluPlugin \(version 2\).*Install"),
    ],
)
def test_an_engine_from_elsewhere_is_refused(change, message):
    HERE.check(HERE)
    with pytest.raises(EngineError, match=message):
        HERE.model_copy(update=change).check(HERE)


def test_a_full_engine_names_the_setting_to_raise():
    axes = {axis.rows.count: axis for axis in saved_plan().interface.axes}
    assert "room for 1,500. Raise `max_points` in" in axes["point_size"].refusal(2000)
    assert "room for 1,200. Raise `max_voxel_num` of" in axes["voxels.voxel_num"].refusal(1300)
    assert "`max_sites` of layer 'down'" in axes["down.sites.count"].refusal(280)
    assert "Crop or thin" in axes["point_size"].refusal(1 << 25)


def test_the_plan_and_its_interface_come_back_from_the_file(tmp_path):
    plan = saved_plan()
    engine_with(plan.to_arrays()).save(tmp_path / "a.engine")
    engine = load_engine(tmp_path / "a.engine")
    again = SavedPlan.from_arrays(engine.arrays)
    assert (again.interface, again.platform) == (plan.interface, plan.platform)
    save_plan(engine, tmp_path / "a.plan")
    assert (tmp_path / "a.plan").read_bytes() == bytes(range(200))
    with pytest.raises(EngineError, match="plan is unreadable"):
        save_plan(engine_with({}), tmp_path / "b.plan")
    with pytest.raises(EngineError, match="for the cpu backend"):
        save_plan(build_engine(anchor_model(), build_options("cpu")), tmp_path / "b.plan")
    assert not (tmp_path / "b.plan").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--backend cpu --plan b", "--plan is for --backend tensorrt"),
        ("--backend cpu --workspace-mb 5", "only for the tensorrt backend"),
        ("--backend tensorrt --plan a", "must name different files"),
    ],
)
def test_the_command_refuses_options_that_do_not_fit(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=message):
        CliRunner().invoke(
            make_app(("build",)), f"build --out a {arguments}", catch_exceptions=False
        )
    assert not list(tmp_path.iterdir())


def test_the_command_replaces_only_what_it_wrote(tmp_path, monkeypatch):
    def build(arguments):
        command = f"build --model {model} {arguments}"
        assert CliRunner().invoke(make_app(("build",)), command, catch_exceptions=False).output

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    model = write_model(tmp_path, small_model(VOXELS, {"type": "prelu"}))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(before) == 2
    for path in [*before, tmp_path]:
        with pytest.raises(ConfigError, match="exists and is not a pointdet engine"):
            build(f"--backend cpu --out {path}")
        with pytest.raises(ConfigError, match="exists and is not a TensorRT plan"):
            build(f"--backend tensorrt --out new --plan {path}")
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}

    engine = tmp_path / "engine"
    for content in (b"", b"POINTDET, but cut short"):
        engine.write_bytes(content)
        build("--backend cpu --out engine")
        assert load_engine(engine).header.backend == "cpu"
    (tmp_path / "plan").write_bytes(b"ftrt" + bytes(60))
    with pytest.raises(SetupError):  # It gets as far as needing TensorRT.
        build("--backend tensorrt --out engine --plan plan")
