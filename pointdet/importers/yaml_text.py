"""YAML laid out like the shipped models: one line for a short layer, one a key for a long one."""

from collections.abc import Mapping
from textwrap import indent
from typing import Any

import yaml

WIDTH = 130


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def yaml_text(settings: Mapping[str, Any]) -> str:
    """Empty settings are left out, and those that hold layers come last."""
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
        text += "\n" * ("version" in settings) + "layers:\n"
        for layer in layers:
            line = _dump(layer, True)
            long = len(line) > WIDTH and any(isinstance(v, list | tuple) for v in layer.values())
            text += "  - " + indent(_dump(layer, None) if long else line, "    ").lstrip()
    return text


def _dump(value: Any, flow: bool | None) -> str:
    return yaml.dump(value, Dumper=_Dumper, default_flow_style=flow, sort_keys=False, width=WIDTH)
