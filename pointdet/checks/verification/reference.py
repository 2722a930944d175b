"""The FP32 model that an engine was built from."""

from dataclasses import replace
from pathlib import Path

import pointdet
from pointdet.backends.engine import Header
from pointdet.backends.tensorrt.preparation import head_maps, prepare
from pointdet.catalogue import model_file
from pointdet.errors import WeightsError
from pointdet.graph.graph import Graph
from pointdet.model import Model, build_model, read_config, shipped_models
from pointdet.model.config import ModelConfig
from pointdet.model.fingerprint import SCHEME, fingerprint, scheme_of
from pointdet.passes import lower_maps, optimise

_ADVICE = "Give the weights it was built from with --weights, or their YAML file with --model."


def reference_model(header: Header, model: str | None, weights: Path | None) -> Model:
    """Builds the engine's own layers, with `weights` or with those that `model` names."""
    name = header.info.name
    if model or (not weights and name in shipped_models()):
        files = read_config(model_file(model or name, weights), weights).weights
    else:
        files = (str(weights),) if weights else ()
    config = ModelConfig.checked(header.config | {"weights": files}, "the engine's config")
    try:
        reference = build_model(config)
    except WeightsError:
        if files:
            raise
        raise WeightsError(f"The engine of {name} holds no FP32 weights. {_ADVICE}") from None
    stored = header.info.fingerprint
    if (found := fingerprint(config, reference.graph, min(scheme_of(stored), SCHEME))) != stored:
        advice = _ADVICE
        if header.built_by != pointdet.__version__:
            advice += f" If they are, verify with pointdet {header.built_by}, which built it."
        raise WeightsError(
            f"The engine was not built from {', '.join(files) or 'its own config'}: its "
            f"fingerprint is {stored[:12]}, and these weights give {found[:12]}. {advice}"
        )
    return reference


def reference_graph(model: Model, backend: str) -> Graph:
    """Returns a graph for the CPU that has the tensors which `backend` shows, by their names."""
    if backend != "tensorrt":
        return optimise(model.graph)
    graph = prepare(model.graph)
    return lower_maps(replace(graph, outputs=graph.outputs | {n: n for n in head_maps(graph)}))
