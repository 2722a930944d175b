import pytest

from tests.conftest import ROOT
from tests.runs.fakes import detect, fake_job, write_frames


@pytest.fixture(autouse=True)
def importable_fakes(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.fixture
def frames(tmp_path):
    return write_frames(tmp_path / "velodyne", 40)


@pytest.fixture
def undisturbed(frames, tmp_path):
    detect(fake_job(frames), tmp_path / "undisturbed.jsonl")
    return (tmp_path / "undisturbed.jsonl").read_bytes()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "r.jsonl"
