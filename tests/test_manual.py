"""The manual's commands and examples run and print what it shows, and its links lead somewhere.

A page's examples run in order in one folder, on the CPU, with generated files (`StandIns`). A block
marked `text` shows consecutive lines that the examples since the last heading or `text` block have
printed. In it, `...` stands for any text, such as a time, and a line of `...` for any lines.
Output that needs a GPU or other people's data follows a line `<!-- not compared: REASON -->`.
"""

import inspect
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command
from typer.testing import CliRunner

from pointdet.catalogue import entries
from pointdet.cli import VERBS, make_app
from pointdet.errors import PointdetError
from pointdet.graph.registry import layer_types
from tests.conftest import ROOT
from tests.support.kernel_runner import run_reference
from tests.support.networks import VOXELS, cloud, small_model
from tests.support.stand_ins import StandIns
from tools.manual import GENERATED, regenerated

README = ROOT / "README.md"
PAGES_AT_ROOT = [README, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]
PAGES = sorted((ROOT / "docs").glob("*.md"))
LOOK_UP = [page for page in PAGES if page.name != "commands.md"]
APP = make_app()
MODELS = entries()
# These pages' Python is run by tests/plugins and tests/backends/tensorrt.
TESTED_ELSEWHERE = {"custom-layers.md", "tensorrt.md"}


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def commands(text):
    """The arguments of each command on a line of its own, or in backticks with an option."""
    text = re.sub(r"(?s)```(python|yaml|json|toml)\n.*?```", "", text).replace("\\\n", "")
    verbs = "|".join(VERBS)
    pattern = (
        rf"(?m)^ {{4}}pointdet (.*)|`pointdet ([^`]* --[^`]*)`|^pointdet ((?:{verbs}|\S+ .*--).*)"
    )
    return [shlex.split("".join(found), comments=True) for found in re.findall(pattern, text)]


def examples(text):
    return re.findall(r"(?s)```python\n(.*?)```", text)


def needs_more_than_a_cpu(arguments):
    window = arguments[0] == "view" and "--out" not in arguments
    hardware = {"cuda", "tensorrt", "--arch", "--tune", "--ray", "--workers", "ros"}
    return window or not hardware.isdisjoint(arguments)


def would_download(arguments):
    return any(model.downloads and model.name in arguments for model in MODELS)


def parse(arguments):
    verb, *rest = arguments
    get_command(APP).commands[verb].make_context(verb, rest)


def run(arguments):
    result = CliRunner().invoke(APP, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"pointdet {shlex.join(arguments)}\n{result.output}"
    return result.output


@pytest.fixture(autouse=True)
def empty_folder_and_no_display_or_gpu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    return StandIns(tmp_path_factory.mktemp("stand_ins"))


def test_the_readme_runs_after_the_demo(capsys):
    text = README.read_text("utf-8")
    assert re.search(r"(?m)^python3 -m venv .*/pointdet demo$", text)
    run(["demo", "--frames", "1"])
    use = re.search(r"(?ms)^## Use$(.*?)^## ", text)[1]
    printed = {arguments[0]: run(arguments) for arguments in commands(use)}
    assert "Car" in printed["detect"]
    assert "Agrees" in printed["verify"]
    assert list(Path("pictures").glob("*.png"))
    (example,) = examples(use)
    exec(example, {})
    assert re.match(r"000000 .*Car", capsys.readouterr().out)


def shows(expected, printed):
    """Whether `printed` has the lines of a `text` block."""
    pattern = "".join(
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r" *\n"
        for line in expected.splitlines()
    )
    return re.search(f"(?m)^{pattern}", printed) is not None


@pytest.mark.parametrize(
    ("expected", "is_shown"),
    [
        ("b: 1.5 s\nc", True),
        ("a\n...\nd", True),
        ("b: ... s", True),
        ("a\nc", False),
        ("b: 1.5", False),
        ("1.5 s", False),
        ("a...c", False),
        ("d\n...\na", False),
    ],
)
def test_the_wildcards(expected, is_shown):
    assert shows(expected, "a\nb: 1.5 s\nc\nd\n") == is_shown


class Reader:
    """Follows one page's examples."""

    def __init__(self, page, stand_ins, capsys):
        self.page, self.stand_ins, self.capsys = page, stand_ins, capsys
        self.names = {"points": stand_ins.points}

    def run_command(self, arguments, may_fail):
        if (
            needs_more_than_a_cpu(arguments)
            or would_download(arguments)
            or self.page.name == "tensorrt.md"
        ):
            parse(arguments)
            return ""
        out = Path(arguments[arguments.index("--out") + 1]) if "--out" in arguments else None
        self.stand_ins.provide(word for word in arguments if Path(word) != out)
        if out and out.suffix == ".jsonl":
            out.unlink(missing_ok=True)  # a page's ways to detect are alternatives
        try:
            printed = run(arguments)
        except PointdetError as error:
            if not may_fail:
                raise
            return f"error: {error}\n"
        assert out is None or out.exists()
        return printed

    def run_python(self, example):
        self.stand_ins.provide(re.findall(r'"([\w./-]+)"', example))
        program = compile(example, self.page.name, "exec")
        if "workers=" not in example:
            exec(program, self.names)
        if "detector" in self.names and "with Detector" in example:
            self.names["detector"] = self.names["Detector"]()  # the example has closed its own
        return self.capsys.readouterr().out


def steps(text):
    """Splits a page at its code blocks and headings. Returns each piece's language and text."""
    block = r"((?:<!-- not compared: .+? -->\n+)?```(\w*)\n(?s:(.*?))```)"
    found = re.finditer(rf"(?m)^{block}|^(#+ .*)|^.+", text.replace("\\\n", ""))
    return [
        ("heading", "") if piece[4] else (piece[2], piece[3]) if piece[1] else ("sh", piece[0])
        for piece in found
        if not piece[0].startswith("<!--")
    ]


@each(LOOK_UP)
def test_a_pages_examples_print_what_it_shows(page, stand_ins, capsys):
    reader, printed, wrong = Reader(page, stand_ins, capsys), "", []
    pieces = steps(GENERATED.sub("", page.read_text("utf-8")))
    for index, (language, text) in enumerate(pieces):
        if language == "sh":
            may_fail = any(after.startswith("error: ") for _, after in pieces[index + 1 :][:1])
            printed += "".join(reader.run_command(words, may_fail) for words in commands(text))
        elif language == "python" and page.name not in TESTED_ELSEWHERE:
            printed += reader.run_python(text)
        elif language in ("text", "heading"):
            if not shows(text, printed):
                wrong.append(f"The page shows:\n{text}\nIts examples print:\n{printed}")
            printed = ""
    if wrong:
        pytest.fail("\n".join(wrong), pytrace=False)


def test_the_contributors_layers_compute_what_they_say(monkeypatch):
    for example in examples((ROOT / "CONTRIBUTING.md").read_text("utf-8")):
        if "LAYERS = " in example:
            exec(example, names := {"__name__": "example"})
            monkeypatch.setitem(layer_types(), names["LAYERS"][0].type, names["LAYERS"][0])
    layers = [{"name": kind, "type": kind} for kind in ("bev_scatter", "clamp", "channel_gate")]
    model = small_model(VOXELS, *layers, outputs=[layer["name"] for layer in layers])
    found, weights = run_reference(model, cloud()), model.tensors
    clamped = found["bev_scatter"].clip(0, 6)
    logits = weights["channel_gate.weight"].reshape(24, 24) @ clamped.mean((1, 2))
    gate = 1 / (1 + np.exp(-logits - weights["channel_gate.bias"]))
    np.testing.assert_allclose(found["channel_gate"], clamped * gate[:, None, None], atol=1e-5)


@pytest.mark.parametrize("verb", VERBS)
def test_the_examples_in_help_parse(verb):
    text = inspect.cleandoc(get_command(APP).commands[verb].help)
    assert verb in [arguments[0] for arguments in commands(text)]
    for arguments in commands(text):
        parse(arguments)


@each([README, *LOOK_UP])
def test_every_option_named_exists(page):
    verbs = get_command(APP).commands.values()
    known = {o for verb in verbs for p in verb.params for o in (*p.opts, *p.secondary_opts)}
    known |= {"--help", "--version", "--ros-args", "--gpus"}  # the last is Docker's
    assert set(re.findall(r"`(--[a-z-]+)", page.read_text("utf-8"))) <= known


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def links(page):
    found = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [link for link in found if "://" not in link]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each([*PAGES_AT_ROOT, *PAGES])
def test_links_resolve(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each([README, *LOOK_UP])
def test_the_files_named_exist(page):
    text = page.read_text("utf-8")
    paths = re.findall(r"\b(?:tools|tests)/[\w/]+(?:\.py)?", re.sub(r"OpenPCDet/\S+", "", text))
    paths += [f"{name.replace('.', '/')}.py" for name in re.findall(r"-m (tools[\w.]*\w)", text)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) <= {ROOT / link for link in links(README)}


@each([page for page in PAGES if GENERATED.search(page.read_text("utf-8"))])
def test_a_generated_page_is_fresh(page):
    text = page.read_text("utf-8")
    assert text == regenerated(text), "Run: python -m tools.manual"
