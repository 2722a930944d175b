"""Mutated configs, taken as far as they go. For a long round:

python -m tests.model.fuzzing FIRST_SEED COUNT
"""

import json
import random
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from math import prod
from pathlib import Path

import numpy as np

from pointdet.backends.cpu import CpuRuntime
from pointdet.backends.cuda.recorder import record_graph
from pointdet.errors import PointdetError
from pointdet.graph.launches import Target
from pointdet.graph.registry import layer_types
from pointdet.model import CONFIGS, build_model, read_config, shipped_models
from pointdet.model.network import Network
from pointdet.passes import add_backgrounds, optimise
from pointdet.settings import read_yaml
from tests.model.samples import MODELS, as_primitives, shapes_only
from tests.support.kernel_runner import thresholds_of
from tests.support.networks import cloud, seeded_weights

NUMBERS = [0, 1, 1, 2, 2, 3, 4, 5, 8, 9, 16, 33, -1, 8192, 16384, 2**31, 10**30, 0.5, 1e-30, 1e300]
ODDITIES = [None, True, "", "$", "$x", "$name", "a@rows", "boxes", "point_data", [], {}, [[]], "\0"]
SNIPPETS = [b"&a ", b"*a", b"<<: ", b"!!int ", b"!!set ", b"!!binary ", b"? ", b"\t", b"\xff", b"$"]
SNIPPETS += [b"[", b"}", b": ", b"\n", b"#", b"0", b"9", b"-", b"e9", b'"', b"---\n", b"\0"]
LARGEST_RUN = 1 << 22  # values in a tensor
HEADER = {"classes": ["a", "b"], "sparse_layout": "spconv1", "max_points": 500}


@cache
def _originals():
    """Each as text, with the names of its tensors."""
    small = [*MODELS.values(), *(as_primitives(shapes_only(*one)) for one in MODELS.values())]
    originals = []
    for layers in small:
        text = json.dumps(HEADER | {"include": ["common", "openpcdet"], "layers": layers})
        originals += [(text, list(shapes_only(*layers).specs))] * 6
    for name in shipped_models():
        originals.append((json.dumps(read_yaml(CONFIGS / f"{name}.yaml")), ["voxels", "bev"]))
    return originals


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def _mutate(rng, settings, tensors):
    layers, choice = settings["layers"], rng.random()
    entry = rng.choice(layers)
    kind = rng.choice(sorted(layer_types().items()))
    if choice < 0.3 and entry.get("inputs"):
        entry["inputs"] = inputs = np.ravel(entry["inputs"]).tolist()
        inputs[rng.randrange(len(inputs))] = rng.choice(tensors)
    elif choice < 0.4:
        settings["extra_outputs"] = rng.sample(tensors, 2)
    elif choice < 0.55:
        fields = {
            k: rng.choice(NUMBERS[:8]) for k, f in kind[1].model_fields.items() if f.is_required()
        }
        inputs = {"inputs": rng.choices(tensors, k=rng.randrange(4))} if rng.random() < 0.5 else {}
        place = rng.randrange(len(layers)) + 1
        layers.insert(place, {"name": "new", "type": kind[0], **fields, **inputs})
        settings["outputs"] = rng.choice([[], ["new"]])
    elif choice < 0.7 and (own := layer_types().get(entry["type"])) and own.model_fields:
        value = [rng.choice(NUMBERS[:13]) for _ in range(rng.choice([1, 1, 2, 3]))]
        entry[rng.choice(list(own.model_fields))] = value if len(value) > 1 else value[0]
        settings["outputs"] = rng.choice([[], [entry.get("name", "boxes")]])
    else:
        holder, key = rng.choice(list(_places(settings)))
        if choice < 0.77:
            del holder[key]
        else:
            holder[key] = json.loads(json.dumps(rng.choice(NUMBERS if choice < 0.93 else ODDITIES)))


def mutant(seed):
    rng = random.Random(seed)
    if seed % 8 == 0:
        data = bytearray((CONFIGS / f"{rng.choice(shipped_models())}.yaml").read_bytes())
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(data))
            data[start : start + rng.choice([0, 0, 1, 5])] = rng.choice(SNIPPETS)
        return bytes(data)
    text, tensors = rng.choice(_originals())
    settings = json.loads(text)
    for _ in range(rng.choice([1, 1, 2, 3])):
        with suppress(TypeError, KeyError, AttributeError, ValueError, IndexError):
            _mutate(rng, settings, tensors)  # An earlier change may have broken the structure.
    return json.dumps(settings).encode()


def exercise(path):
    """How far the config got. Anything but our own errors is raised."""
    try:
        config = read_config(path)
        graph = Network(config, None).build()
        small = max(prod(spec.sizes) for spec in graph.specs.values()) <= LARGEST_RUN
        model = build_model(config, seeded_weights(config)) if small else None
        graph = optimise(model.graph if small else graph)
        if find_spec("triton"):
            recorded = add_backgrounds(graph, "fp16") if small else graph
            record_graph(recorded, "fp16", Target(90, 132, 227 << 10))
        if not small:
            return "recorded"
        frame = cloud(features=len(config.point_features)), thresholds_of(model)
        plain, optimised = (CpuRuntime(one).start(*frame)() for one in (model.graph, graph))
    except PointdetError:
        return "refused"
    for name, array in plain.items():
        spec = graph.specs[graph.outputs[name]]
        assert array.ndim == len(spec.shape), name
        sizes = zip(spec.shape, array.shape, strict=True)
        assert all(size == found for size, found in sizes if isinstance(size, int)), name
        if spec.rows is None and spec.dtype != "int32":  # Rows may swap places when scores tie.
            slack = 1e-3 * np.abs(array).max()
            np.testing.assert_allclose(optimised[name], array, rtol=0, atol=slack, err_msg=name)
    return "ran"


def run_round(seeds, folder):
    outcomes, path = Counter(), folder / "mutant.yaml"
    for seed in seeds:
        path.write_bytes(mutant(seed))
        try:
            outcomes[exercise(path)] += 1
        except Exception as error:
            error.add_note(f"Seed {seed}: {path.read_bytes()}")
            raise
    return outcomes


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch:
        print(run_round(range(first, first + count), Path(scratch)))
