"""A small model's C library, built with CMake as a user would, and drivers to run it on."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from pointdet.backends.cuda.program import Kernel
from tests.support.engines import run, write_model
from tests.support.networks import small_detector

HERE = Path(__file__).parent
WARNINGS = "-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror"
CLASSES = ["a", 'b "é" ??/ \\n %s */']
SENSOR = """
sensor:
  units: cm
  layout: ring:u2,x,y,z,reflectivity:u1
  intensity: {full_scale: 200}
  mount: {translation: [0.5, 0, 0.2], rotation_deg: [1, 2, 30], to: model}
  crop: {min_range: 0.5, box: [-20, -20, -5, 20, 20, 5]}
"""


def mock_kernel(target, source, arch=None, ptx=False):
    """In place of code, the widths of its arguments, which is what the mock driver reads."""
    groups = (kind if isinstance(kind, tuple) else [kind] for kind in source.signature)
    widths = ["8" if kind[0] == "*" else "4" for group in groups for kind in group if kind]
    overlaps = "OVERLAP" in source.function.arg_names
    kernel = Kernel(source.function.fn.__name__, 32 * source.warps, 16 * len(widths), overlaps)
    return kernel, "".join([*widths, "88"]).encode()


@pytest.fixture(scope="package")
def build(tmp_path_factory):
    """Runs `pointdet build` on the small model, with no compiler."""
    pytest.importorskip("triton")
    model = write_model(tmp_path_factory.mktemp("model"), small_detector(classes=CLASSES))

    def build(*options, model=model):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("pointdet.backends.cuda.compiler.compile_kernel", mock_kernel)
            return run("build", "--model", model, "--arch", "sm_90", *options)[1]

    return build


@dataclass
class Built:
    folder: Path

    def run(self, where, *command, driver=13000, **settings):
        """In the folder `where`, which gets the mock's trace."""
        where.mkdir(exist_ok=True)
        settings = {f"MOCK_{name.upper()}": str(value) for name, value in settings.items()}
        settings |= {"LD_LIBRARY_PATH": str(self.folder / str(driver)), "CUDA_VISIBLE_DEVICES": "0"}
        return subprocess.run(
            command, cwd=where, env=os.environ | settings, capture_output=True, text=True
        )


@pytest.fixture(scope="package")
def built(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a library")
    (folder / "sensor.yaml").write_text(SENSOR)
    options = (
        "--sensor",
        folder / "sensor.yaml",
        "--capacity",
        "1",
        "--out",
        folder / "small.engine",
    )
    build("--c-library", folder / "source", *options)
    # For the caller from C++: a model of three sweeps, with no sensor settings.
    features = {"point_features": ["x", "y", "z", "intensity", "time"], "sweeps": 3}
    stacking = write_model(folder, small_detector(**features))
    build("--c-library", folder / "stacking", "--out", folder / "stacking.engine", model=stacking)
    sources = [*folder.glob("stacking/*/*.c")]
    include = Path(pytest.importorskip("triton").__file__).parent / "backends/nvidia/include"
    strict = [*WARNINGS.split(), *(f"-Istacking/{n}" for n in ("include", "src", "generated"))]
    linked = ["stacking.o", "-ldl", "-pthread"]
    commands = [
        ["cmake", "-S", "source", "-B", ".", f"-DCMAKE_C_FLAGS={WARNINGS}"],
        ["cmake", "--build", "."],
        ["gcc", "-std=c11", *strict, "-r", "-O1", *sources, "-o", "stacking.o"],
        ["g++", "-std=c++11", *strict, HERE / "caller.cpp", *linked, "-o", "caller"],
        ["gcc", "-std=c11", *strict, HERE / "replay.c", *linked, "-o", "replay"],
    ]
    for version in (12000, 12020, 13000):
        (folder / str(version)).mkdir()
        mock = ["gcc", "-shared", "-fPIC", f"-I{include}", HERE / "mock_driver.c"]
        commands.append([*mock, f"-DVERSION={version}", "-o", f"{version}/libcuda.so.1"])
    for command in commands:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return Built(folder)
