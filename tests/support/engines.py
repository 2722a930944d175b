"""Stand-ins for GPU engines, made of the CPU's own layers, and ways to run the verbs."""

from dataclasses import replace

import numpy as np
import yaml
from typer.testing import CliRunner

from pointdet import Detector
from pointdet.backends.building import build_engine, build_options
from pointdet.backends.cpu import CpuRuntime
from pointdet.backends.loaded_engine import LoadedEngine
from pointdet.checks.verification import reference_graph
from pointdet.cli import make_app
from pointdet.layers.primitives.gather_conv import GatherConv
from pointdet.weights import write_wts


def halved(array):
    return array.astype(np.float16).astype(np.float32)


def stand_in(model, backend="cuda", precision="fp16", **changes):
    """Rounds as an FP16 engine does. `changes` maps a layer to a function of its weights."""
    graph = reference_graph(model, backend)
    nodes = []
    for node in graph.nodes:
        weights = dict(node.weights and changes.get(node.name, dict)(node.weights))
        narrow = isinstance(node.layer, GatherConv) and graph.specs[node.inputs[0]].dtype == "float"
        if narrow and precision == "fp16":
            weights["weight"] = halved(weights["weight"])
        nodes.append(replace(node, weights=weights))
    runtime = CpuRuntime(replace(graph, nodes=nodes))
    for index, node in enumerate(nodes):
        if precision == "fp16" and graph.specs[node.outputs[0]].dtype == "float":
            after(runtime, index, lambda outputs: [halved(outputs[0]), *outputs[1:]])
    header = build_engine(model, build_options("cpu")).header
    header = header.model_copy(update={"backend": backend, "precision": precision})
    return Detector.from_engine(LoadedEngine(header, runtime))


def after(runtime, index, change):
    step = runtime.steps[index]
    runtime.steps[index] = lambda inputs: change(step(inputs))


def position(detector, layer):
    return [node.name for node in detector.engine.runtime.graph.nodes].index(layer)


def write_model(folder, model, name="mine"):
    """The model's YAML file, which names its .wts file."""
    write_wts(folder / f"{name}.wts", model.tensors)
    settings = model.config.model_dump(mode="json") | {"weights": f"{name}.wts"}
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(settings))
    return folder / f"{name}.yaml"


def run(*arguments):
    """The exit status and output of a verb; our own errors are raised."""
    words = list(map(str, arguments))
    result = CliRunner().invoke(make_app((words[0],)), words, catch_exceptions=False)
    return result.exit_code, result.output
