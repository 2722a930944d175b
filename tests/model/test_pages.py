"""The reference pages say what the code does."""

import dataclasses
import inspect
import re
from pkgutil import resolve_name

import pytest

from pointdet import Boxes, Detector, errors
from pointdet.graph.registry import layer_types
from pointdet.model import blocks, build_model, config, read_config
from tests.conftest import ROOT
from tests.model.limit_rows import NOT_LIMITS, ROWS
from tests.model.samples import shapes_only
from tests.support.networks import VOXELS, seeded_weights
from tests.test_imports import modules
from tools.manual import GENERATED

CONFIG, LAYERS, LIMITS, API = (
    (ROOT / f"docs/{n}.md").read_text() for n in ("config", "layers", "limits", "api")
)


def section(page, heading):
    return re.search(rf"(?ms)^#+ {heading}$(.*?)(?=^## |\Z)", page)[1]


def rows(text, first_heading):
    """The cells of each row, in the tables whose first column has that heading."""
    tables = re.findall(rf"(?m)^\| {first_heading} \|.*\n.*\n((?:\|.*\n)+)", text)
    return [line.split("|")[1:] for table in tables for line in table.splitlines()]


def names(text):
    return re.findall(r"`(\w+)`", text)


def keys(text, first_heading):
    return [name for row in rows(text, first_heading) for name in names(row[0])]


def test_every_key_is_listed():
    assert set(keys(section(CONFIG, "Top-level keys"), "Key")) == {*config.ModelConfig.model_fields}
    assert set(keys(section(CONFIG, "Entries"), "Key")) == {
        *blocks.CommonKeys.model_fields,
        "repeat",
    }


def test_every_layer_type_is_named_in_one_marker():
    listed = [name for part in GENERATED.finditer(LAYERS) for name in part[3].split()]
    ours = [name for name, kind in layer_types().items() if kind.__module__.startswith("pointdet.")]
    assert sorted(listed) == sorted(ours), "Add it to a marker in docs/layers.md."


def test_the_voxel_generators_tensors_are_listed_in_order():
    (node,) = shapes_only(VOXELS).nodes
    ports = [tensor.removeprefix("voxels.") for tensor in node.outputs]
    assert keys(LAYERS, "Tensor") == [*node.inputs, *ports]


def test_the_yaml_examples_make_a_model(tmp_path):
    model, block, outputs = re.findall(r"(?s)```yaml\n(.*?)```", CONFIG)
    skip = "  - {name: extra, type: skip, channels: 64}\n  - {name: neck"
    (path := tmp_path / "small.yaml").write_text(
        model.replace("  - {name: neck", skip) + block + outputs
    )
    found = read_config(path)
    graph = build_model(found, seeded_weights(found)).graph
    assert graph.specs[graph.outputs["neck"]].shape == (64, 100, 100)


def stated_limits():
    """The last number in each part of each row, by the words for what it limits."""
    units = {"": 1, " KiB": 1 << 10, " MiB": 1 << 20, " GiB": 1 << 30}
    for what, limit, _ in rows(LIMITS, "What"):
        parts, limits = what.strip().split("; "), limit.split("; ")
        for part, text in zip(
            parts, limits * len(parts) if "each" in limit else limits, strict=True
        ):
            digits, unit = re.findall(r"(\d[\d,]*)( [KMG]iB)?", text)[-1]
            yield part, int(digits.replace(",", "")) * units[unit]


def test_every_limit_in_the_code_has_a_row():
    found = {
        f"{module.removeprefix('pointdet.')}.{name}"
        for module, path in modules().items()
        for name in re.findall(r"(?m)^(MAX_\w+|\w+(?= = Total\())", path.read_text("utf-8"))
    }
    assert found == ROWS.keys() | NOT_LIMITS, "Add it to docs/limits.md and limit_rows.py."


@pytest.mark.parametrize("constant", ROWS)
def test_a_limit_is_as_its_own_row_says(constant):
    stated, words = dict(stated_limits()), ROWS[constant]
    (part,) = [words] if words in stated else [part for part in stated if part.startswith(words)]
    value = resolve_name(f"pointdet.{constant}")
    assert stated[part] == getattr(value, "limit", value)


def test_the_api_page_names_all_that_is_public():
    assert keys(API, "Argument") == list(inspect.signature(Detector).parameters)
    assert set(keys(API, "Attribute")) == {"labels", *(f.name for f in dataclasses.fields(Boxes))}
    assert set(keys(API, "Error")) == {e.__name__ for e in errors.PointdetError.__subclasses__()}
    for name, _ in inspect.getmembers(Detector, inspect.isroutine):
        assert name.startswith("_") or f"etector.{name}(" in API, name
