"""Reads an mmengine config, with the files that it inherits from, as data."""

import ast
import warnings
from copy import deepcopy
from pathlib import Path
from typing import Any

from pointdet.errors import ConfigError, LimitError
from pointdet.host.files import check_file_size
from pointdet.importers.mmdet3d.expressions import Evaluator, Symbol, UnreadableError
from pointdet.settings import MAX_YAML_BYTES

BASE, DELETE = "_base_", "_delete_"
MAX_FILES = 32

Data = dict[str, Any]

_FLATTEN = (
    "Give the flattened config, which training writes to its work folder, or the checkpoint alone."
)
_MISTAKES = (ArithmeticError, LookupError, NameError, RecursionError, TypeError, ValueError)


def read_python_config(path: Path, files: list[Path]) -> Data:
    """Returns a config merged with its bases, and appends each file that it reads to `files`."""
    return _Reader(files).file(path)


def parse_python_config(text: str, name: str) -> Data:
    """Returns the flattened config in `text`, such as a checkpoint holds."""
    if len(text) > MAX_YAML_BYTES:
        raise LimitError(f"{name} has {len(text):,} characters; it may have {MAX_YAML_BYTES:,}.")
    return _Reader([]).text(text, name, None)


def merged(base: Data, changes: Data) -> Data:
    """Merges `changes` into a copy of `base`, key by key in dictionaries not marked `_delete_`."""
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict):
            inherits = isinstance(base.get(key), dict) and not value.get(DELETE)
            value = merged(base[key] if inherits else {}, value)
        result[key] = value
    result.pop(DELETE, None)
    return result


def _update(target: Data, changes: Data) -> None:
    """Updates `target` as mmengine's dictionaries do, which also update those inside them."""
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(target.get(key), _Inherited):
            _update(target[key], value)
        else:
            target[key] = _inherited(value)


class _Inherited(Data):
    """A dictionary that came from a base file."""


def _inherited(value: Any) -> Any:
    if isinstance(value, dict):
        return _Inherited({key: _inherited(item) for key, item in value.items()})
    return type(value)(map(_inherited, value)) if isinstance(value, list | tuple) else value


class _Reader(Evaluator):
    def __init__(self, files: list[Path]) -> None:
        super().__init__()
        self.files = files

    def file(self, path: Path) -> Data:
        self.files.append(path)
        if len(self.files) > MAX_FILES:
            raise LimitError(f"{BASE} leads to more than {MAX_FILES} files. Does one name itself?")
        check_file_size(path, MAX_YAML_BYTES, "a config")
        return self.text(path.read_bytes(), path.name, path.parent)

    def text(self, source: str | bytes, name: str, folder: Path | None) -> Data:
        try:
            with warnings.catch_warnings(action="ignore"):  # such as for a backslash in a path
                statements = ast.parse(source, name).body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise ConfigError(f"{name} is not valid Python: {error}.") from None
        scope: Data = {BASE: _Inherited()}
        statements.sort(key=lambda statement: _base_list(statement) is None)
        try:
            for statement in statements:
                self.run(statement, scope, folder)
            if not isinstance(base := self.counted(scope).pop(BASE), dict):
                raise UnreadableError
            return merged(base, scope)
        except (UnreadableError, *_MISTAKES) as error:
            cause = f": {error!s:.200}." if error.args else " without running it."
            raise ConfigError(
                f"line {statement.lineno} of {name} cannot be worked out{cause} {_FLATTEN}"
            ) from None

    def run(self, statement: ast.stmt, scope: Data, folder: Path | None) -> None:
        match statement:
            case _ if bases := _base_list(statement):
                self._inherit(self.value(bases, {}), scope[BASE], folder)
            case ast.Assign(targets, node):
                value = self.value(node, scope)
                for target in targets:
                    self.assign(target, value, scope)
            case ast.AnnAssign(target, _, ast.expr() as node):
                self.assign(target, self.value(node, scope), scope)
            case ast.AugAssign(target, kind, node):
                old = self.value(target, scope)
                new = self.combined(kind, old, self.value(node, scope))
                if isinstance(old, list):  # in place, as other names may share it
                    old[:] = new
                else:
                    self.assign(target, new, scope)
            case ast.Delete(targets):
                for container, key in (self.place(target, scope) for target in targets):
                    del container[key]
            case ast.If(test, yes, no):
                for inner in yes if self.value(test, scope) else no:
                    self.run(inner, scope, folder)
            case ast.Import(names):
                for alias in names:
                    module = alias.name if alias.asname else alias.name.partition(".")[0]
                    scope[alias.asname or module] = Symbol(module)
            case ast.ImportFrom(module, names):
                scope |= {one.asname or one.name: Symbol(f"{module}.{one.name}") for one in names}
            case ast.With([ast.withitem(ast.Call(ast.Name("read_base")))], imports):
                for inner in imports:
                    self._import_base(inner, scope, folder)
            case ast.Expr(ast.Call(ast.Attribute(owner, method)) as call):
                self._change(self.value(owner, scope), method, *self.arguments(call, scope))
            case ast.Pass() | ast.Expr(ast.Constant() | ast.Call(ast.Name("print"))):
                pass
            case _:
                raise UnreadableError

    def _change(self, target: Any, method: str, values: list[Any], named: Data) -> None:
        match target, method:
            case _Inherited(), "update":
                _update(target, dict(*values, **named))
            case _Inherited(), "merge":
                result = _inherited(merged({method: target}, {method: dict(*values)})[method])
                target.clear()
                target.update(result)
            case (dict(), "update" | "pop") | (list(), "append" | "extend" | "insert" | "pop"):
                getattr(target, method)(*values, **named)
            case _:
                raise UnreadableError

    def _inherit(self, names: Any, base: Data, folder: Path | None) -> None:
        for name in [names] if isinstance(names, str) else names:
            data = self.file(_find(str(name), folder))
            data = {key: value for key, value in data.items() if not isinstance(value, Symbol)}
            if shared := base.keys() & data.keys():
                raise ConfigError(
                    f"two of its {BASE} files set {', '.join(sorted(shared)):.200}, which "
                    "mmengine refuses too. Keep each key in one."
                )
            base |= _inherited(data)

    def _import_base(self, statement: ast.stmt, scope: Data, folder: Path | None) -> None:
        if not isinstance(statement, ast.ImportFrom) or not statement.module:
            raise UnreadableError
        name = "../" * (statement.level - 1) + statement.module.replace(".", "/") + ".py"
        data = _inherited(self.file(_find(name if statement.level else f"::{name}", folder)))
        for one in statement.names:
            scope |= data if one.name == "*" else {one.asname or one.name: deepcopy(data[one.name])}


def _base_list(statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
            return value if name == BASE else None
    return None


def _find(name: str, folder: Path | None) -> Path:
    """Returns a base file's path. One named `package::file` is sought in the folders above."""
    package, _, file = name.rpartition("::")
    places = [] if folder is None else [folder / file]
    if folder is not None and "::" in name:
        places = [up / ("configs" if package else "") / file for up in folder.resolve().parents]
    for place in places:
        try:
            if place.is_file():
                return place
        except OSError:  # too long a name
            pass
    raise ConfigError(
        f"it inherits from {name!r:.200}, which is not there. Import it from inside its checkout. "
        f"Or: {_FLATTEN}"
    )
