"""The source has a line budget. Meet it by deleting and merging, never by denser code."""

from tests.conftest import ROOT

LINE_BUDGET = 53_600  # of Python in pointdet/ and plugins/, blank lines and comments included


def test_the_source_is_within_its_line_budget():
    files = [*(ROOT / "pointdet").rglob("*.py"), *(ROOT / "plugins").rglob("*.py")]
    lines = sum(len(file.read_bytes().splitlines()) for file in files)
    assert 0 < lines <= LINE_BUDGET, f"{lines:,} lines; the budget is {LINE_BUDGET:,}"
