"""Damaged files give a model or one of our errors. POINTDET_FUZZ_ROUNDS makes the run longer."""

import copy
import os
import random
import re
from contextlib import suppress

import onnx
import pytest
from google.protobuf.message import Message

from pointdet.errors import PointdetError
from pointdet.exporter import onnx_from_model
from pointdet.importers import import_model
from pointdet.model import load_model
from tests.importers import changed_models
from tests.importers import openpcdet_configs as parts
from tests.importers.caffe_net import BLOBS, PROTOTXT, caffemodel, import_caffe
from tests.importers.samples import noise, seeded, seeded_model, tiny_checkpoint, torch_export
from tests.importers.test_onnx import EveryOp

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROUNDS = int(os.environ.get("POINTDET_FUZZ_ROUNDS", 60))
NUMBERS = [0, 1, 2, 3, -1, -2, 7, 64, 9999, 2**31 - 1, -(2**31)]
VALUES = [
    *NUMBERS,
    1e30,
    0.3,
    float("nan"),
    None,
    True,
    "",
    "$x",
    [],
    {},
    [[]],
    [0],
    {1: 2},
    10**400,
]


def survives(attempt):
    outcomes = set()
    for seed in range(ROUNDS):
        try:
            attempt(random.Random(seed))
            outcomes.add("imported")
        except PointdetError as error:
            outcomes.add(str(error))
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    assert "imported" in outcomes
    assert len(outcomes) > 5


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data))
        data[start : start + rng.choice([1, 1, 1, 5])] = rng.randbytes(1)
    return bytes(data)


def slots(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from slots(value[key])


def fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        for part in value if field.is_repeated else [value]:
            if isinstance(part, Message):
                yield from fields(part)


def alter(model, rng):
    """Changes one field, leaving a file that protobuf still reads."""
    found = list(fields(model))
    message, field, value = rng.choice(found)
    others = [other for _, same, other in found if same is field]
    with suppress(ValueError, TypeError):
        if field.is_repeated and field.message_type is None:
            choices = NUMBERS if isinstance(value[0], int) else rng.choice(others)
            value[rng.randrange(len(value))] = rng.choice(choices)
        elif field.is_repeated:
            del value[rng.randrange(len(value))]
        elif field.message_type or rng.random() < 0.1:
            message.ClearField(field.name)
        elif field.name == "raw_data":
            message.raw_data = damaged(value or b"0", rng)
        else:
            setattr(message, field.name, rng.choice(NUMBERS if isinstance(value, int) else others))


@pytest.mark.parametrize("head", ["anchor", "center"])
def test_openpcdet(tmp_path, head):
    original, weights = parts.tiny("WaymoDataset"), tiny_checkpoint(tmp_path)
    if head == "center":
        original, text = changed_models.CENTER_PILLARS
        (tmp_path / "separate.yaml").write_text(text)
        seeded_model(tmp_path / "separate.yaml", weights := tmp_path / "seeded.wts")

    def attempt(rng):
        settings = copy.deepcopy(original)
        section, key = rng.choice(list(slots(settings)))
        section[key] = rng.choice(VALUES)
        source = parts.write(tmp_path / "source.yaml", settings)
        import_model(source, weights, out=tmp_path / "a.yaml", intensity_max=1, overwrite=True)

    survives(attempt)


@pytest.mark.parametrize("kind", ["dense", "whole"])
def test_onnx(tmp_path, kind):
    path = tmp_path / "net.onnx"
    if kind == "dense":
        original = onnx.load(torch_export(seeded(EveryOp()), noise(1, 4, 12, 18), path))
    else:
        source = parts.write(tmp_path / "source.yaml", parts.tiny())
        written = import_model(source, tiny_checkpoint(tmp_path), out=tmp_path / "tiny.yaml")
        original = onnx_from_model(load_model(written.yaml))

    def attempt(rng):
        model = copy.deepcopy(original)
        alter(model, rng)
        data = model.SerializeToString()
        path.write_bytes(damaged(data, rng) if rng.random() < 0.3 else data)
        import_model(path, out=tmp_path / "a.yaml", overwrite=True)

    survives(attempt)


def test_caffe(tmp_path):
    words = re.findall(r"\S+", PROTOTXT)

    def attempt(rng):
        changed, model = list(words), caffemodel(BLOBS)
        index = rng.choice([i for i, word in enumerate(words) if words[i - 1].endswith(":")])
        alike = [word for word in words if word[0] == words[index][0]]
        changed[index] = str(rng.choice(NUMBERS if words[index].isdigit() else alike))
        text, mode = " ".join(changed).encode(), rng.random()
        if mode < 0.2:
            text, model = PROTOTXT, damaged(model, rng)
        import_caffe(tmp_path, damaged(text, rng) if mode > 0.9 else text, model)

    survives(attempt)
