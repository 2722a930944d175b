"""The `pointdet` command. Each verb is a function in its own module and holds no logic."""

import sys
from importlib import import_module

import typer

from pointdet.errors import PointdetError

VERBS = (
    "demo",
    "detect",
    "view",
    "inspect",
    "build",
    "convert",
    "import",
    "export",
    "eval",
    "verify",
    "bench",
    "doctor",
)


def make_app(verbs: tuple[str, ...] = VERBS) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )

    @app.callback()
    def pointdet() -> None:
        """3D object detection on lidar.

        \b
        pointdet demo
        pointdet detect recording/ --out results.jsonl
        pointdet view recording/ --results results.jsonl
        """

    for verb in verbs:
        app.command(verb)(import_module(f"pointdet.cli.{verb}_command").command)
    return app


def main() -> None:
    named = tuple(verb for verb in sys.argv[1:2] if verb in VERBS)
    try:
        make_app(named or VERBS)(prog_name="pointdet")
    except (PointdetError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
