"""The errors that pointdet raises on purpose. Each says what was found and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType
from typing import Self


class PointdetError(Exception):
    """The base of pointdet's errors, which the command line prints without a traceback."""

    def detached(self) -> Self:
        """Returns a copy without the traceback. A traceback keeps a frame's buffers alive."""
        return type(self)(*self.args)


class ConfigError(PointdetError):
    """A YAML file or an option is wrong."""


class WeightsError(PointdetError):
    """A weights file is unreadable or does not fit the model."""


class InputError(PointdetError):
    """A recording, a point array, or a results or label file is unusable."""


class EngineError(PointdetError):
    """An engine cannot be built, loaded or run."""


class LimitError(PointdetError):
    """Input is past a stated limit."""


class PrecisionError(PointdetError):
    """A value overflowed the engine's floating-point type."""


class SetupError(PointdetError):
    """A package, a driver or a device is missing or unusable."""


def suggestion(found: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest known name, or lists the names."""
    names = sorted(known)
    if close := get_close_matches(found, names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Expected one of: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."


def install_command(extra: str) -> str:
    return f'pip install ".[{extra}]" (in the pointdet checkout)'


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports an optional package, or raises a SetupError that names the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise SetupError(
            f"{purpose} needs {module}, which cannot be imported ({error}). "
            f"Install it with: {install_command(extra)}"
        ) from error
