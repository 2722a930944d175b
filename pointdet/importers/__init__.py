"""Imports other frameworks' models as a pointdet YAML file and a .wts file."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from shlex import quote
from typing import Any, Literal

from pointdet.errors import ConfigError, LimitError
from pointdet.graph import Spec
from pointdet.host.outputs import check_output
from pointdet.importers.imported import Imported
from pointdet.importers.options import Options
from pointdet.model.config import ModelConfig
from pointdet.settings import MAX_YAML_BYTES

FileKind = Literal["openpcdet", "mmdet3d", "autoware", "prototxt", "onnx", "weights"]

# The first pattern that matches decides. Archives come first, as they may hold the others' text.
_CONTENTS: dict[FileKind, bytes] = {
    "weights": rb"\A(PK\x03\x04|\x80|\x1f\x8b|BZh|\xfd7zXZ|(?s:.{4})\0{4}\{)",
    "onnx": rb"\A\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a]",  # its version, then another field
    "openpcdet": rb"^MODEL *:",
    "autoware": rb"^ +ros__parameters *:",
    "mmdet3d": rb"^((model|_base_) *=|with read_base)",
    "prototxt": rb"^layers? *\{",
}
_SUFFIXES: dict[str, FileKind] = {
    ".yaml": "openpcdet",
    ".yml": "openpcdet",
    ".py": "mmdet3d",
    ".prototxt": "prototxt",
    ".pbtxt": "prototxt",
    ".onnx": "onnx",
}
EXPECTED = (
    "CONFIG.yaml CHECKPOINT.pth (OpenPCDet), [CONFIG.py] CHECKPOINT.pth (mmdetection3d), "
    "ENCODER.onnx HEAD.onnx [PARAMETERS.yaml...] (Autoware), NET.prototxt NET.caffemodel, or "
    "MODEL.onnx alone"
)


def file_kind(path: Path) -> FileKind:
    """Tells what kind of file `path` is by its contents or, failing that, by its suffix."""
    with path.open("rb") as file:
        head = file.read(MAX_YAML_BYTES)
    found = (kind for kind, pattern in _CONTENTS.items() if re.search(pattern, head, re.MULTILINE))
    return next(found, _SUFFIXES.get(path.suffix.lower(), "weights"))


@dataclass(frozen=True)
class Written:
    """The files that an import wrote. `inputs` and `outputs` are empty unless it is a block."""

    yaml: Path
    weights: Path
    config: ModelConfig
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        config, lines = self.config, [f"Wrote {self.yaml} and {self.weights}; the weights fit."]
        if self.inputs:
            lines += [
                f"It takes {', '.join(map(str, self.inputs.values()))} and gives "
                + ", ".join(f"net.{name} {spec}" for name, spec in self.outputs.items())
                + ".",
                "Next, in the YAML file of a model in that folder:",
                f"  include: [{self.yaml.name}]",
                f"  - {{name: net, type: {config.name}}}  # under layers, after bev_scatter",
            ]
            return "\n".join(lines)
        points = [", ".join(config.point_features)]
        if "intensity" in config.point_features:
            points.append(f"intensity 0 to {config.intensity_max:g}")
        if config.sweeps > 1:
            points.append(f"{config.sweeps} sweeps")
        if config.ground_z is not None:
            points.append(f"ground at z = {config.ground_z:g} m")
        if config.classes:
            lines.append(f"Classes: {', '.join(config.classes)}")
        lines.append(f"Points: {'; '.join(points)}")
        lines += self.notes
        model = quote(str(self.yaml))
        if config.layers[-1].get("type") == "bev_scatter":
            lines.append("Next: it ends at the map `bev`. Add a dense network and a decoder.")
        else:
            lines.append(f"Next: pointdet detect RECORDING --model {model} --out results.jsonl")
        return "\n".join(lines)


def import_model(
    source: str | PathLike[str],
    weights: str | PathLike[str] | None = None,
    *more: str | PathLike[str],
    out: str | PathLike[str],
    overwrite: bool = False,
    **options: Any,
) -> Written:
    """Imports a model's files, and writes the YAML file `out` with a .wts file beside it.

    The files, in any order, are one of the sets in `EXPECTED`. `options` are those of the command,
    as `Options` names them.
    """
    out, settings = Path(out), Options(**options)
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise ConfigError(f"Cannot write {out}: the output's name must end in .yaml.")
    given = [Path(path) for path in (source, weights, *more) if path is not None]
    for path in given:
        if not path.is_file():
            raise ConfigError(f"{path} is not a file.")
    targets = out, out.with_suffix(".wts")
    for target in targets:
        check_output(target, overwrite, given)
    try:
        imported = _read(given, out.stem, settings)
        config = imported.save(*targets, overwrite)
    except (ConfigError, LimitError) as error:
        raise type(error)(f"Cannot import {given[0]}: {error}") from None
    return Written(*targets, config, imported.inputs, imported.outputs, tuple(imported.notes))


def _read(files: list[Path], name: str, options: Options) -> Imported:
    found = sorted(((file_kind(path), path) for path in files), key=lambda pair: pair[0])
    match found:
        case [("openpcdet", config), ("weights", checkpoint)]:
            from pointdet.importers.openpcdet import read_openpcdet

            options.allow("OpenPCDet's models", "intensity_max", "sparse_layout")
            return read_openpcdet(config, checkpoint, options.intensity_max, options.sparse_layout)
        case [("mmdet3d", _), ("weights", checkpoint)] | [("weights", checkpoint)]:
            from pointdet.importers.mmdet3d import read_mmdet3d

            return read_mmdet3d(dict(found).get("mmdet3d"), checkpoint, options)
        case [("prototxt", prototxt), ("weights", caffemodel)]:
            from pointdet.importers.caffe_file import read_caffe

            options.allow("a dense network", "shapes")
            return read_caffe(prototxt, caffemodel, options.shapes, name)
        case [*_, ("onnx", _)] if {kind for kind, _ in found} <= {"onnx", "autoware"}:
            from pointdet.importers.onnx_pair import read_onnx_files

            networks = [path for kind, path in found if kind == "onnx"]
            return read_onnx_files(networks, [p for p in files if p not in networks], name, options)
    raise ConfigError(f"expected {EXPECTED}.")
