import os
from pathlib import Path

import pytest

import pointdet  # noqa: F401  It switches ONNX Runtime's telemetry off, before any test loads that.

ROOT = Path(__file__).parent.parent
TEST_DATA = Path(os.environ.get("POINTDET_TEST_DATA", ROOT.parent / "shared")).absolute()


def pytest_addoption(parser):
    zoo = parser.getgroup("the comparison with OpenPCDet and mmdetection3d")
    zoo.addoption("--zoo", action="store_true", help="also run the tests that are marked zoo")
    zoo.addoption("--zoo-backend", default="auto", choices=["auto", "cpu", "cuda", "tensorrt"])
    zoo.addoption("--zoo-precision", default="fp32", choices=["fp32", "fp16"])


def pytest_collection_modifyitems(config, items):
    if not config.option.zoo:
        items[:] = [item for item in items if not item.get_closest_marker("zoo")]
    elif not (TEST_DATA / "zoo").is_dir():
        raise pytest.UsageError(f"--zoo found no folder {TEST_DATA}/zoo; set POINTDET_TEST_DATA")


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party frames, weights and expected results."""
    if not (TEST_DATA / "data").is_dir():
        pytest.skip(f"no test data in {TEST_DATA}; set POINTDET_TEST_DATA")
    return TEST_DATA


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POINTDET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
