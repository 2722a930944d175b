"""The cache gives back only an engine built from the very same inputs."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from pointdet import Detector
from pointdet.backends import BuildOptions, engine_cache
from pointdet.backends.engine import load_engine
from pointdet.model import build_model, read_config
from tests.conftest import ROOT
from tests.support.engines import write_model
from tests.support.networks import cloud, seeded_weights, small_detector

CPU = BuildOptions("cpu", "fp32")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("POINTDET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def yaml_file(tmp_path):
    return write_model(tmp_path, small_detector())


@pytest.fixture
def builds(monkeypatch):
    built = []
    monkeypatch.setattr(engine_cache, "build_model", lambda c: built.append(c) or build_model(c))
    return built


def retrain(yaml_file):
    config = small_detector().config
    write_model(yaml_file.parent, build_model(config, seeded_weights(config, 1)))


def test_thresholds_need_no_new_engine(cache, yaml_file, builds):
    config = read_config(yaml_file)
    engine_cache.cached_engine(config, CPU)
    again = engine_cache.cached_engine(
        config.model_copy(update={"score_threshold": {"b": 0.7}}), CPU
    )
    assert len(builds) == 1 and again.header.thresholds == {"a": 0.1, "b": 0.7}


def test_new_weights_of_the_same_size_and_date_give_a_new_engine(cache, yaml_file):
    weights = yaml_file.with_suffix(".wts")
    first, before = Detector(yaml_file, backend="cpu"), weights.stat()
    retrain(yaml_file)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert weights.stat().st_size == before.st_size
    assert Detector(yaml_file, backend="cpu").info.fingerprint != first.info.fingerprint


def test_the_key_covers_config_precision_arch_and_code(yaml_file, tmp_path, monkeypatch):
    config, cuda = read_config(yaml_file), BuildOptions("cuda", "fp16", 90)
    options = [CPU, cuda, replace(cuda, precision="fp32"), replace(cuda, arch=89)]
    keys = [engine_cache._cache_key(config, one) for one in options]
    layers = (*config.layers[:-1], config.layers[-1] | {"threshold": 0.2})
    for change in ({"layers": layers}, {"max_points": 7}, {"extra_outputs": ("t",)}):
        keys.append(engine_cache._cache_key(config.model_copy(update=change), cuda))

    (tmp_path / "my_layers-1.dist-info").mkdir()
    (tmp_path / "my_layers-1.dist-info/METADATA").write_text("Name: my_layers\nVersion: 1\n")
    entries = "[pointdet.layers]\nmine = my_layers\n"
    (tmp_path / "my_layers-1.dist-info/entry_points.txt").write_text(entries)
    for code in ("LAYERS = ()", "LAYERS = []"):
        (tmp_path / "my_layers.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)
        keys.append(engine_cache._cache_key(config, cuda))
    assert len(set(keys)) == len(keys)
    sources = {"/".join(path.parts[-2:]) for path in engine_cache._source_files()}
    assert {"gather_conv/kernels.py", "passes/fusion.py", "cuda/compiler.py"} <= sources


def test_the_key_covers_all_that_building_imports_and_no_other_part():
    files = list(engine_cache._source_files())
    covered = {path.relative_to(ROOT / "pointdet").parts[0] for path in files}
    text = "".join(path.read_text() for path in files if path.parent != ROOT / "pointdet")
    imported = set(re.findall(r"from pointdet\.(\w+)", text))
    assert "graph" in imported and imported <= {part.removesuffix(".py") for part in covered}
    assert not covered & {"viewer", "cli", "recordings", "sensor", "runs", "checks", "detector.py"}


def test_weights_saved_during_a_build_are_not_cached_as_the_old(cache, yaml_file, monkeypatch):
    old = yaml_file.with_suffix(".wts").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(engine_cache, "build_model", lambda c: retrain(yaml_file) or build_model(c))
        new = Detector(yaml_file, backend="cpu").info.fingerprint
    yaml_file.with_suffix(".wts").write_bytes(old)
    assert Detector(yaml_file, backend="cpu").info.fingerprint != new


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data[:8] + b"\0" + data[9:],
    ],
    ids=["empty", "truncated", "altered", "older format"],
)
def test_a_damaged_engine_is_rebuilt(cache, yaml_file, builds, damage):
    expected = Detector(yaml_file, backend="cpu")(cloud()).scores
    (path,) = cache.glob("*.engine")
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        assert (Detector(yaml_file, backend="cpu")(cloud()).scores == expected).all()
    assert len(builds) == 2


def test_an_unwritable_cache_costs_a_warning(cache, yaml_file):
    cache.write_text("a file in the folder's place")
    with pytest.warns(UserWarning, match="POINTDET_CACHE"):
        assert len(Detector(yaml_file, backend="cpu")(cloud()))


def test_only_our_own_old_files_are_removed(cache, yaml_file, monkeypatch):
    monkeypatch.setattr(engine_cache, "CACHED_ENGINES", 2)
    config = read_config(yaml_file)
    engine_cache.cached_engine(config, CPU)
    (used,) = cache.iterdir()
    names = f"{'0' * 64}.engine", f".1f.{'1' * 64}.engine", "mine.engine", f".2f.{'2' * 64}.engine"
    unused, abandoned, own, being_written = (cache / name for name in names)
    for date, path in enumerate((used, unused, abandoned, own)):
        path.touch()
        os.utime(path, (date, date))
    being_written.touch()
    engine_cache.cached_engine(config, CPU)
    engine_cache.cached_engine(config.model_copy(update={"max_points": 7}), CPU)
    left = set(cache.iterdir())
    assert len(left) == 4 and {used, own, being_written} < left


BUILD_TOGETHER = """
import sys
from pointdet.backends import engine
from pointdet import Detector
save = engine.Engine.save
def save_when_told(self, path):
    print(flush=True), input()
    for _ in range(30):
        save(self, path), engine.load_engine(path)
engine.Engine.save = save_when_told
print(Detector(sys.argv[1], backend="cpu").info.fingerprint)
"""


def test_two_processes_may_build_at_once(cache, yaml_file):
    command = [sys.executable, "-W", "error::UserWarning", "-c", BUILD_TOGETHER, yaml_file]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as other:
        assert one.stdout.readline() == other.stdout.readline() == "\n"
        for process in (one, other):
            print(file=process.stdin, flush=True)
        printed = {process.communicate()[0].strip() for process in (one, other)}
    (path,) = cache.glob("*.engine")
    assert printed == {load_engine(path).header.info.fingerprint}
