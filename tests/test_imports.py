"""Imports point one way, as the data moves. Those inside functions count too."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

COMMON = "errors files settings boxes model_info overlap agreement trial_process threads"
GRAPH = "graph layers plugins passes device_functions"
RUNNING = "model engine backends device_array"
FRAMES = "recordings kitti sensor streaming recording_spec"

# The parts of pointdet, and what each may import besides its own members and COMMON.
RULES = {
    COMMON: "",
    "weights": "",
    GRAPH: "weights.layout",
    "model": f"{GRAPH} weights",
    "engine device_array": "graph",
    "backends": f"{GRAPH} {RUNNING} scenes",
    "recordings": "",
    "kitti results scenes": "",
    "sensor": "recordings kitti",
    "streaming recording_spec": FRAMES,
    "viewer inspection evaluation": f"{FRAMES} results",
}


def imports(parts):
    """Each file of these parts of pointdet, with each dotted name that it imports."""
    for part in parts.split():
        path = ROOT / "pointdet" / part
        files = list(path.rglob("*.py")) if path.is_dir() else [path.with_suffix(".py")]
        for file in files:
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    assert not getattr(node, "level", 0), f"{file} has a relative import"
                    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                    yield from ((file, f"{prefix}{alias.name}.") for alias in node.names)


def within(parts):
    return tuple(f"pointdet.{part}." for part in parts.split())


@pytest.mark.parametrize("parts", RULES)
def test_a_part_imports_only_what_comes_before_it(parts):
    ours = [(file, name) for file, name in imports(parts) if name.startswith("pointdet.")]
    allowed = within(f"{COMMON} {parts} {RULES[parts]}")
    assert ours
    assert [(file, name) for file, name in ours if not name.startswith(allowed)] == []


def test_the_command_line_computes_nothing_and_nothing_imports_it():
    arithmetic = ("numpy.", *within(f"{GRAPH} overlap"))
    assert [pair for pair in imports("cli") if pair[1].startswith(arithmetic)] == []
    parts = {path.stem for path in (ROOT / "pointdet").glob("[a-z]*")} - {"cli", "py"}
    assert [pair for pair in imports(" ".join(parts)) if pair[1].startswith(within("cli"))] == []
