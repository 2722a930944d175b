import os
from pathlib import Path

import pytest

import pointdet  # noqa: F401  It switches ONNX Runtime's telemetry off, before any test loads that.

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party frames, weights and expected results."""
    folder = Path(os.environ.get("POINTDET_TEST_DATA", ROOT.parent / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"no test data in {folder}; set POINTDET_TEST_DATA")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POINTDET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
