"""Where the benchmarks find the third-party frames and weights."""

import argparse
import os
from pathlib import Path


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("POINTDET_TEST_DATA", "../shared")
    )
