"""A model: its YAML file and weights, and the graph that they make."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import ConfigError, WeightsError, suggestion
from pointdet.graph.graph import Graph
from pointdet.model.config import Block, BlockFile, ModelConfig
from pointdet.model.fingerprint import fingerprint
from pointdet.model.network import Network
from pointdet.settings import read_yaml
from pointdet.specs import DEFAULT_MODEL, EARLIER_DEFAULT_MODEL, ModelInfo
from pointdet.weights import read_weights
from pointdet.weights.sparse_layout import ContradictedLayoutError

CONFIGS = Path(__file__).parents[1] / "configs"

PathLike = str | os.PathLike[str]
_NOT_YAML = {".pth", ".pt", ".ckpt", ".safetensors", ".wts", ".gz", ".engine", ".onnx", ".prototxt"}


@dataclass(frozen=True, eq=False)
class Model:
    config: ModelConfig
    graph: Graph
    info: ModelInfo
    tensors: Mapping[str, NDArray]  # as the weights files have them


def shipped_models() -> list[str]:
    return sorted(path.stem for path in CONFIGS.glob("*.yaml"))


def bundled_models() -> list[str]:
    """Returns the names of the shipped models that come with weights."""
    return sorted(path.name.removesuffix(".wts.gz") for path in CONFIGS.glob("*.wts.gz"))


def model_for_weights(weights: PathLike) -> str:
    """Returns the shipped model whose tensors a weights file holds.

    If none fits, it returns the nearest, so that building it lists what is wrong.
    """
    tensors = read_weights(Path(weights))
    fitting, nearness = [], {}
    for name in dict.fromkeys([EARLIER_DEFAULT_MODEL, *shipped_models()]):
        network = Network(read_config(name), tensors)
        try:
            with suppress(ContradictedLayoutError):  # The tensors fit, in another order of taps.
                network.build()
        except WeightsError:
            found, wanted = len(network.weights.found), len(network.weights.wanted)
            nearness[name] = found / (wanted + len(tensors) - found)
            continue
        if name == EARLIER_DEFAULT_MODEL:
            return name
        fitting.append(name)
    if len(fitting) > 1:
        raise ConfigError(
            f"{weights} fits the models {' and '.join(fitting)} alike, and they give different "
            "boxes. Name the one that it was trained as, with --model (model= in Python)."
        )
    return fitting[0] if fitting else max(nearness, key=nearness.__getitem__)


def read_config(
    model: PathLike | None, weights: PathLike | None = None, outputs: Sequence[str] = ()
) -> ModelConfig:
    """Returns a model's config, with its includes merged and its weight files as full paths.

    `weights` replaces the file's own, and `outputs` marks more tensors. With no `model`, the config
    is that of the shipped model that `weights` fits, or else the default model's.
    """
    model = model or (model_for_weights(weights) if weights else DEFAULT_MODEL)
    path = _find(model, CONFIGS, Path(), "model")
    config = ModelConfig.checked(_read_settings(path), str(path))
    files = [Path(weights)] if weights else [_weights_file(name, path) for name in config.weights]
    blocks: dict[str, Block] = {}
    for name in config.include:
        included_path = _find(name, CONFIGS / "blocks", path.parent, "block file")
        included = BlockFile.checked(_read_settings(included_path), str(included_path))
        blocks |= included.blocks
        files += [_weights_file(file, included_path) for file in included.weights]
    marked = [outputs] if isinstance(outputs, str) else outputs
    return config.model_copy(
        update={
            "name": config.name or path.stem,
            "blocks": blocks | config.blocks,
            "include": (),
            "weights": tuple(dict.fromkeys(str(file.absolute()) for file in files)),
            "extra_outputs": (*config.extra_outputs, *marked),
        }
    )


def _read_settings(path: Path) -> dict[str, Any]:
    settings = read_yaml(path)
    if not isinstance(settings, dict):
        raise ConfigError(f"{path} holds {settings!r:.60}; expected keys such as `layers`.")
    if "MODEL" in settings:
        raise ConfigError(f"{path} is an OpenPCDet config. Convert it with `pointdet import`.")
    if type(version := settings.get("version")) is int and version > 1:
        raise ConfigError(f"{path} has version {version}; this pointdet reads 1. Upgrade pointdet.")
    return settings


def _weights_file(name: str, config: Path) -> Path:
    """Finds a weights file beside the config or, for a copy of a shipped model, in the package."""
    if "\0" in name:
        raise ConfigError(f"{config}: weights is {name!r}; expected a file's name.")
    path = config.parent / os.path.expanduser(name)  # noqa: PTH111
    bundled = name in (file.name for file in CONFIGS.glob("*.wts*"))
    return CONFIGS / name if bundled and not os.path.lexists(path) else path


def _find(name: PathLike, shipped: Path, folder: Path, what: str) -> Path:
    names = {path.stem: path for path in shipped.glob("*.yaml")}
    if str(name) in names:
        return names[str(name)]
    if not os.path.isfile(folder / name):  # noqa: PTH113 (Path raises for a name too long)
        raise ConfigError(
            f"{str(name)!r} is neither a shipped {what} nor a YAML file. "
            + suggestion(str(name), names)
        )
    if (folder / name).suffix.lower() in _NOT_YAML:
        raise ConfigError(
            f"{name} is not a {what} in YAML. Give a checkpoint or .wts file with --weights "
            "(weights= in Python) and an engine with --engine (Detector.from_engine); turn ONNX or "
            "Caffe into YAML with `pointdet import`."
        )
    return folder / name


def build_model(config: ModelConfig, tensors: Mapping[str, NDArray] | None = None) -> Model:
    """Builds a config's model with `tensors`, or else with the weights in its files."""
    if tensors is None and config.weights:
        tensors = _read_together(config.weights)
    network = Network(config, tensors)
    try:
        graph = network.build()
    except ContradictedLayoutError as error:
        if error.evident is None:
            raise
        return build_model(config.model_copy(update={"sparse_layout": error.evident}), tensors)
    if tensors is None and network.weights.wanted:
        raise WeightsError(
            f"{config.name} comes without weights. Give your checkpoint or .wts file with "
            "--weights (weights= in Python), or name it under `weights` in the YAML file."
        )
    info = replace(_info(network), fingerprint=fingerprint(config, graph))
    return Model(config, graph, info, tensors or {})


def _read_together(files: Sequence[str]) -> dict[str, NDArray]:
    tensors: dict[str, NDArray] = {}
    for file in files:
        for name, array in read_weights(Path(file)).items():
            if name in tensors and not np.array_equal(tensors[name].ravel(), array.ravel()):
                raise WeightsError(
                    f"{file} and another of the model's weights files give different values for "
                    f"{name}. Keep it in one of them."
                )
            tensors[name] = array
    return tensors


def load_model(
    model: PathLike | None, weights: PathLike | None = None, outputs: Sequence[str] = ()
) -> Model:
    return build_model(read_config(model, weights, outputs))


def model_info(model: PathLike | None) -> ModelInfo:
    """Returns what a model expects of its input. It needs no weights."""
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
        bounds_intensity=_squashes_points(network.graph),
        drop_own_vehicle=config.drop_own_vehicle,
        confident_score=config.confident_score,
    )


def _squashes_points(graph: Graph) -> bool:
    """Whether a tanh, or the sigmoid that one is made of, comes before the points are binned."""
    before = takewhile(lambda node: "voxel" not in node.layer.type, graph.nodes)
    return any(node.layer.type in ("tanh", "sigmoid") for node in before)
