"""Where the benchmarks find the third-party frames and weights."""

import argparse
import os
import runpy
from functools import cache
from pathlib import Path
from types import SimpleNamespace


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("POINTDET_TEST_DATA", "../shared")
    )


@cache
def zoo(data: Path) -> SimpleNamespace:
    """The functions of the zoo's `check.py`, which write a case's files and read its clouds."""
    os.environ["POINTDET_TEST_DATA"] = str(data)
    return SimpleNamespace(**runpy.run_path(str(data / "zoo/check.py")))
