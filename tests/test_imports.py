"""Imports point one way, as the data moves. Those inside functions count too."""

import ast
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

# The parts of pointdet, lowest first. A part may import only from the lines above its own.
ORDER = """
    errors device_functions
    host
    settings boxes
    specs results scenes weights
    frames
    graph recordings
    layers sensor
    plugins passes
    model
    backends importers
    catalogue streaming
    detector exporter evaluation
    runs deployment
    tracking
    viewer conversion
    checks demo live
    cli
    __main__
"""
LEVELS = {part: level for level, line in enumerate(ORDER.splitlines()) for part in line.split()}

# Two branches meet in `streaming`: one knows no recording, and the other no network.
COMPILER = {"weights", "graph", "layers", "plugins", "passes", "model", "backends"}
FRAMES = {"recordings", "sensor"}
KEPT_APART = {
    **dict.fromkeys(COMPILER, FRAMES),
    **dict.fromkeys([*FRAMES, "evaluation", "tracking", "conversion", "viewer"], COMPILER),
    "cli": {"graph", "layers", "passes"},
}
MOST_BRANCHES = 6  # in a verb


@cache
def modules():
    """Each module's file, by its dotted name."""
    files = {p.relative_to(ROOT): p for p in (ROOT / "pointdet").rglob("*.py")}
    files |= {"pointdet" / p.relative_to(ROOT): p for p in (ROOT / "plugins").rglob("*.py")}
    names = (".".join(name.with_suffix("").parts).removesuffix(".__init__") for name in files)
    return dict(zip(names, files.values(), strict=True))


@cache
def imports(module):
    """The modules that a module imports, ours and others'."""
    found = set()
    for node in ast.walk(ast.parse(modules()[module].read_bytes())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in modules() else node.module for name in names}
    return found


def part_of(module):
    return module.split(".")[1] if module.startswith("pointdet.") else None


def may_import(part, other):
    if other in (None, part):
        return True
    apart = {"plugins", *KEPT_APART.get(part, ())}
    return LEVELS[other] < LEVELS[part] and other not in apart


def test_every_part_has_its_place_and_few_are_loose_modules():
    assert {part_of(module) for module in modules()} - {None} <= set(LEVELS)
    assert len(list((ROOT / "pointdet").glob("*.py"))) <= 10


@pytest.mark.parametrize("part", sorted({part_of(module) for module in modules()} - {None}))
def test_a_part_imports_only_what_comes_before_it(part):
    pairs = [(m, other) for m in modules() if part_of(m) == part for other in imports(m)]
    assert [pair for pair in pairs if not may_import(part, part_of(pair[1]))] == []


def test_no_module_imports_itself_through_others():
    # The package itself only names the API, and loads it on first use.
    ours = set(modules()) - {"pointdet"}
    order = TopologicalSorter({module: imports(module) & ours for module in ours}).static_order()
    assert set(order) == ours


def test_the_command_line_computes_nothing():
    """A verb declares options, calls the library and prints. Rules and loops belong below it."""
    used = {name for module in modules() if part_of(module) == "cli" for name in imports(module)}
    assert "typer" in used and not [name for name in used if name.split(".")[0] == "numpy"]
    verbs = [module for module in modules() if module.endswith("_command")]
    assert len(verbs) > 10
    for module in verbs:
        tree = ast.parse(modules()[module].read_bytes())
        [command] = [node for node in tree.body if getattr(node, "name", "") == "command"]
        statements = [node for line in command.body for node in ast.walk(line)]
        branches = [node for node in statements if isinstance(node, ast.If | ast.For | ast.While)]
        assert len(branches) <= MOST_BRANCHES, f"{module} has {len(branches)} branches"


def test_the_layers_load_without_triton():
    script = """
import sys
sys.modules["triton"] = None
from pointdet.graph.registry import layer_types
layer_types()
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
