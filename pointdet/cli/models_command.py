from dataclasses import asdict
from typing import Annotated

import orjson
from typer import Option

from pointdet.catalogue import Entry, entries
from pointdet.host.terminal import counted
from pointdet.specs import DEFAULT_MODEL


def command(
    json: Annotated[bool, Option("--json", help="Print the list as JSON.")] = False,
) -> None:
    """List the shipped and published models that --model takes by name.

    \b
    pointdet models
    pointdet models --json
    """
    models = sorted(entries(), key=lambda model: (not model.licence, bool(model.downloads)))
    if json:
        facts = [asdict(model) | {"default": model.name == DEFAULT_MODEL} for model in models]
        print(orjson.dumps(facts).decode())
    else:
        print("\n\n".join(map(_described, models)))


def _described(model: Entry) -> str:
    x0, y0, _, x1, y1, _ = model.point_cloud_range
    sweeps = counted(model.sweeps, "sweep", "sweeps")
    size = f" ({model.download_mb:g} MB)" if model.download_mb else ""
    source = f"downloaded on first use{size}" if model.downloads else "shipped"
    weights = f"{source}; {'we have run them' if model.tested else 'we have not run them'}"
    rows = {
        "Classes": ", ".join(model.classes),
        "Range": f"x {x0:g} to {x1:g} m, y {y0:g} to {y1:g} m; {sweeps}",
        "Weights": weights if model.licence else "none; give your own with --weights",
        "Licence": model.licence,
        "Accuracy": model.accuracy,
    }
    title = f"{model.name} (the default)" if model.name == DEFAULT_MODEL else model.name
    return "\n".join([title, *(f"  {key:<9}{text}" for key, text in rows.items() if text)])
