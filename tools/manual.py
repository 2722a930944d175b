"""Writes the parts of the manual that are generated from the code: `python -m tools.manual`.

A generated part lies between a marker, such as `<!-- layers: conv relu -->`, and `<!-- end -->`.
The marker's first word picks one of `GENERATORS`, and the other words are its arguments.
"""

import inspect
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from typer.main import get_command

from pointdet.cli import make_app
from pointdet.graph.registry import layer_types
from pointdet.viewer.controls import HELP

DOCS = Path(__file__).parents[1] / "docs"
GENERATED = re.compile(r"(?s)(<!-- (\w+):?([\w\s]*?) -->\n).*?(<!-- end -->)")


def table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in [headings, *rows]]
    lines = [f"| {line} |" for line in lines]
    lines.insert(1, "|---" * len(headings) + "|")
    return "\n".join(lines)


def commands() -> str:
    """Returns a list of the commands, each one's help, and then the options that they share."""
    verbs = get_command(make_app()).commands
    summaries = [
        [f"[`{name}`](#{name})", help_text(verb.short_help)] for name, verb in verbs.items()
    ]
    parts = [table(["Command", "What it does"], summaries)]
    groups: dict[str, list[list[str]]] = defaultdict(list)
    for name, verb in verbs.items():
        context = verb.context_class(verb, info_name=name, help_option_names=[])
        usage = " ".join(["pointdet", name, *verb.collect_usage_pieces(context)])
        parts += [f"## {name}", f"`{usage}`"]
        for paragraph in inspect.cleandoc(verb.help).split("\n\n"):
            is_example = paragraph.startswith("\b")  # Typer's mark for lines that are not wrapped
            parts.append(f"```sh{paragraph[1:]}\n```" if is_example else help_text(paragraph))
        for heading, options in verb.help_sections(context).items():
            rows = [[f"`{spelling}`", help_text(text)] for spelling, text in options]
            if heading in ("Arguments", "Options"):
                parts.append(table([heading, "Meaning"], rows))
            else:
                groups[heading] += [row for row in rows if row not in groups[heading]]
                flags = ", ".join(f"`{spelling.split()[0]}`" for spelling, _ in options)
                parts.append(f"[{heading}](#{heading.lower().replace(' ', '-')}): {flags}.")
    parts.append("## Shared options")
    for heading, rows in groups.items():
        parts += [f"### {heading}", table(["Options", "Meaning"], rows)]
    return "\n\n".join(parts)


def help_text(text: str) -> str:
    """Returns a piece of a command's help as one line of Markdown."""
    text = re.sub(r"(?<![\w`-])--[a-z][a-z-]*", r"`\g<0>`", " ".join(text.split()))
    text = re.sub(r"(\S+)<=x<=([^\]\s]+)", r"from \1 to \2", text.replace("[", "[ "))
    return re.sub(r"x>=([^\]\s]+)", r"at least \1", text).replace("[ ", "[")


def layers(*names: str) -> str:
    """Returns a table of layer types, with each one's fields and docstring."""
    rows = []
    for name in names:
        kind = layer_types()[name]
        fields = sorted(kind.model_fields.items(), key=lambda item: not item[1].is_required())
        stated = [
            f"`{key}`" if field.is_required() else f"`{key}` = {as_yaml(field.default)}"
            for key, field in fields
        ]
        if not kind.__doc__:
            raise ValueError(f"{kind.__name__} needs a docstring, for its row in docs/layers.md.")
        rows.append([f"`{name}`", ", ".join(stated), " ".join(kind.__doc__.split())])
    return table(["Type", "Fields", "What it does"], rows)


def as_yaml(default: object) -> str:
    """Returns a field's default as a model file would give it."""
    if default is None or default == ():
        return "none"
    if isinstance(default, tuple):
        items = [as_yaml(item) for item in default]
        return items[0] if len(set(items)) == 1 else f"[{', '.join(items)}]"
    if isinstance(default, float):
        return np.format_float_positional(default, trim="-")
    return str(default).lower() if isinstance(default, bool) else str(default)


def layer_names(*names: str) -> str:
    return ", ".join(f"`{layer_types()[name].type}`" for name in names)


def viewer_keys() -> str:
    return table(["Action", "Keys"], [[action, keys] for action, keys in HELP.items()])


GENERATORS = {part.__name__: part for part in (commands, layers, layer_names, viewer_keys)}


def regenerated(page: str) -> str:
    """Returns a page's text with each generated part made anew."""

    def anew(found: re.Match[str]) -> str:
        marker, generator, arguments, end = found.groups()
        return f"{marker}\n{GENERATORS[generator](*arguments.split())}\n\n{end}"

    return GENERATED.sub(anew, page)


def main() -> None:
    for path in sorted(DOCS.glob("*.md")):
        page = path.read_text("utf-8")
        if (fresh := regenerated(page)) != page:
            path.write_text(fresh, "utf-8")
            print(f"Rewrote docs/{path.name}")


if __name__ == "__main__":
    main()
