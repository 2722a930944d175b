"""The `pointdet` command. Each verb is a function in its own module and holds no logic."""

import sys
from collections import Counter
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from pointdet import __version__
from pointdet.errors import PointdetError
from pointdet.host.terminal import escaped_output

VERBS = tuple(
    module.name.removesuffix("_command")
    for module in iter_modules(__path__)
    if module.name.endswith("_command")
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pointdet {__version__}")
        raise typer.Exit


_Version = Annotated[
    bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
]


class _Verb(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuses an option that is given twice, of which the last would win in silence."""
        if self.name == "ros" and "--ros-args" in args:  # ROS's own options, as `launch` adds them
            at = args.index("--ros-args")
            args, ctx.obj = args[:at], args[at:]
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple:
                names = " or ".join([*option.opts, *option.secondary_opts])
                ctx.fail(f"{names} is given {count} times. Give it once.")
        return super().parse_args(ctx, args)

    def help_sections(self, ctx: Any) -> dict[str, list[tuple[str, str]]]:
        """Returns each parameter's spelling and help, under its `rich_help_panel` as heading."""
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            spelling, text = parameter.get_help_record(ctx) or ("", "")
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((str(parameter.metavar), text))
            else:
                heading = getattr(parameter, "rich_help_panel", None) or "Options"
                sections.setdefault(heading, []).append((spelling, text))
        return {heading: rows for heading, rows in sections.items() if rows}

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for heading, rows in self.help_sections(ctx).items():
            with formatter.section(heading):
                formatter.write_dl(rows)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(name for name, _ in self.help_sections(ctx).get("Arguments", ()))]


def make_app(verbs: tuple[str, ...] = VERBS) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )

    @app.callback()
    def pointdet(version: _Version = False) -> None:
        """3D object detection on lidar.

        \b
        pointdet demo
        pointdet detect recording/ --out results.jsonl
        pointdet view recording/ --results results.jsonl
        """

    for verb in verbs:
        command = import_module(f"pointdet.cli.{verb}_command").command
        # Without `short_help`, the list of commands cuts each summary to fit one line.
        app.command(verb, cls=_Verb, short_help=command.__doc__.splitlines()[0])(command)
    return app


@escaped_output()
def main() -> None:
    named = tuple(verb for verb in sys.argv[1:2] if verb in VERBS)
    try:
        make_app(named or VERBS)(prog_name="pointdet")
    except (PointdetError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"Cannot use {error.filename}: {error.strerror}."
        print(f"error: {message}", file=sys.stderr)
        sys.exit(1)
