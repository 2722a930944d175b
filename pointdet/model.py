"""A model: its YAML file and weights, and the graph that they make."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import ConfigError, WeightsError, suggestion
from pointdet.graph.config import Block, BlockFile, ModelConfig
from pointdet.graph.graph import Graph
from pointdet.graph.network import Network
from pointdet.model_info import ModelInfo
from pointdet.settings import read_yaml
from pointdet.weights import read_weights

CONFIGS = Path(__file__).parent / "configs"

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Model:
    config: ModelConfig
    graph: Graph
    info: ModelInfo
    tensors: Mapping[str, NDArray]  # as the weights files have them


def shipped_models() -> list[str]:
    return sorted(path.stem for path in CONFIGS.glob("*.yaml"))


def read_config(
    model: PathLike, weights: PathLike | None = None, outputs: Sequence[str] = ()
) -> ModelConfig:
    """The config with its includes merged and its weight files as full paths.

    `weights` replaces the file's own; `outputs` marks more tensors.
    """
    path = _find(model, CONFIGS, Path(), "model")
    config = ModelConfig.checked(read_yaml(path), str(path))
    files = [Path(weights)] if weights else [path.parent / name for name in config.weights]
    blocks: dict[str, Block] = {}
    for name in config.include:
        included_path = _find(name, CONFIGS / "blocks", path.parent, "block file")
        included = BlockFile.checked(read_yaml(included_path), str(included_path))
        blocks |= included.blocks
        files += [included_path.parent / file for file in included.weights]
    return config.model_copy(
        update={
            "name": config.name or path.stem,
            "blocks": blocks | config.blocks,
            "include": (),
            "weights": tuple(dict.fromkeys(str(file.absolute()) for file in files)),
            "extra_outputs": (*config.extra_outputs, *outputs),
        }
    )


def _find(name: PathLike, shipped: Path, folder: Path, what: str) -> Path:
    names = {path.stem: path for path in shipped.glob("*.yaml")}
    if str(name) in names:
        return names[str(name)]
    if not (folder / name).is_file():
        raise ConfigError(
            f"{str(name)!r} is neither a shipped {what} nor a YAML file. "
            + suggestion(str(name), names)
        )
    return folder / name


def build_model(config: ModelConfig, tensors: Mapping[str, NDArray] | None = None) -> Model:
    """The graph with `tensors`, or with the weights in the config's files."""
    if tensors is None and config.weights:
        tensors = {k: v for file in config.weights for k, v in read_weights(Path(file)).items()}
    network = Network(config, tensors)
    graph = network.build()
    if tensors is None and network.weights.wanted:
        raise WeightsError(
            f"{config.name} comes without weights. Give your checkpoint or .wts file with "
            "--weights (weights= in Python), or name it under `weights` in the YAML file."
        )
    info = replace(_info(network), fingerprint=_fingerprint(config, graph))
    return Model(config, graph, info, tensors or {})


def load_model(
    model: PathLike, weights: PathLike | None = None, outputs: Sequence[str] = ()
) -> Model:
    return build_model(read_config(model, weights, outputs))


def model_info(model: PathLike) -> ModelInfo:
    """What the model expects of its input. Needs no weights."""
    network = Network(read_config(model), None)
    network.build()
    return _info(network)


def _info(network: Network) -> ModelInfo:
    config = network.config
    return ModelInfo(
        config.name,
        config.classes,
        config.point_features,
        network.point_cloud_range,
        config.ground_z,
        config.intensity_max,
        config.sweeps,
    )


def _fingerprint(config: ModelConfig, graph: Graph) -> str:
    digest = hashlib.sha256(repr((config.classes, config.point_features)).encode())
    for node in graph.nodes:
        digest.update(f"{node.layer.type}{node.layer.model_dump_json()}{node.inputs}".encode())
        for array in node.weights.values():
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
