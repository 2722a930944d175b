"""The result of an importer, and how it is checked and written as YAML and weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent
from typing import Any

import yaml

from pointdet.graph import Spec
from pointdet.host.outputs import output_file
from pointdet.model import read_config
from pointdet.model.config import BlockFile, ModelConfig
from pointdet.model.network import Network
from pointdet.settings import read_yaml
from pointdet.weights import write_wts
from pointdet.weights.sparse_layout import layout_record
from pointdet.weights.tensors import Tensors

WIDTH = 130


@dataclass(frozen=True)
class Imported:
    """An imported model's settings and weights. With `inputs` it is a block, not a whole model."""

    settings: dict[str, Any]  # the YAML file's keys, but for `weights`
    tensors: Tensors
    sources: list[Path] = field(default_factory=list)  # further files that were read
    inputs: dict[str, Spec] = field(default_factory=dict)
    outputs: dict[str, Spec] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # lines for the user

    def save(self, out: Path, weights: Path, overwrite: bool) -> ModelConfig:
        """Writes the YAML and .wts files, once the text reads back and the weights fit it."""
        text = self._heading() + yaml_text({"version": 1, "weights": weights.name, **self.settings})
        with TemporaryDirectory() as folder:
            draft = Path(folder, out.name)
            draft.write_text(text, "utf-8")
            config = self._block_alone(draft) if self.inputs else read_config(draft)
        network = Network(config, self.tensors, self.inputs)
        network.build()
        kept = {name: self.tensors[stored] for name, stored in network.weights.found.items()}
        with (
            output_file(out, overwrite, self.sources) as yaml_draft,
            output_file(weights, overwrite, self.sources) as weights_draft,
        ):
            yaml_draft.write_text(text, "utf-8")
            write_wts(weights_draft, kept | layout_record(config.sparse_layout))
        return config

    def _block_alone(self, path: Path) -> ModelConfig:
        blocks = BlockFile.checked(read_yaml(path), path.name).blocks
        (kind,) = blocks
        layer = {"type": kind, "name": "block/", "inputs": list(self.inputs)}
        return ModelConfig(name=kind, blocks=blocks, layers=(layer,))

    def _heading(self) -> str:
        lines = [f"# Input ${name}: {spec}\n" for name, spec in self.inputs.items()]
        lines += [f"# Output $name.{name}: {spec}\n" for name, spec in self.outputs.items()]
        return "".join(lines)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def yaml_text(settings: Mapping[str, Any]) -> str:
    """Returns `settings` as YAML: empty ones left out, layers last, short layers on one line."""
    plain = {
        k: v for k, v in settings.items() if k not in ("blocks", "layers") and v not in ([], {})
    }
    text = _dump(plain, None) if plain else ""
    if plain and text.startswith("{"):
        text = _dump(plain, False)
    if blocks := settings.get("blocks"):
        text += "\nblocks:\n"
        for name, block in blocks.items():
            text += f"  {_dump([name], True).strip()[1:-1]}:\n{indent(yaml_text(block), '    ')}"
    if layers := settings.get("layers"):
        text += "\nlayers:\n" if "version" in settings else "layers:\n"
        for layer in layers:
            line = _dump(layer, True)
            long = len(line) > WIDTH and any(isinstance(v, list | tuple) for v in layer.values())
            text += "  - " + indent(_dump(layer, None) if long else line, "    ").lstrip()
    return text


def _dump(value: Any, flow: bool | None) -> str:
    return yaml.dump(value, Dumper=_Dumper, default_flow_style=flow, sort_keys=False, width=WIDTH)
