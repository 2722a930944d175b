"""Works out the expressions of a Python config from their syntax trees. Nothing in them is run."""

import ast
import math
import operator
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain
from typing import Any

from pointdet.errors import LimitError

MAX_WORK = 1_000_000  # values made or read; upstream's largest config takes 2% of it
MAX_NUMBER = 1e30
MAX_DEPTH = 64  # of lists and dictionaries inside each other

Scope = MutableMapping[str, Any]

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


def _sum(items: Iterable[Any], start: Any = 0) -> Any:
    """Adds numbers or joins lists. Python's own `sum` takes quadratic time to join lists."""
    joins = isinstance(start, list | tuple)
    return type(start)(chain(start, *items)) if joins else sum(items, start)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (abs, bool, float, int, len, list, max, min, str, tuple)},
    "sum": _sum,
    "round": lambda number, digits=None: round(number, digits and max(digits, -40)),
    "range": lambda *bounds: list(range(*bounds)[:MAX_WORK]),
    "zip": lambda *lists: list(zip(*lists, strict=False)),
    "enumerate": lambda items: list(enumerate(items)),
    "copy.deepcopy": deepcopy,
}
_CONSTANTS = {"math.pi": math.pi, "numpy.pi": math.pi}


class Symbol(str):
    """The dotted path of something that a config imports, which is how mmengine writes it out."""


@dataclass(frozen=True, repr=False)
class Unknown:
    """A value that only running the file would give. It is harmless unless the model needs it."""

    source: str

    def __repr__(self) -> str:
        return f"`{self.source:.60}`, which would have to be run"

    def __bool__(self) -> bool:
        raise UnreadableError


class UnreadableError(Exception):
    """Raised for a statement that could change the config in a way that is not worked out here."""


class Evaluator:
    """Evaluates expressions, and counts the values read or made so that none passes `MAX_WORK`."""

    def __init__(self) -> None:
        self.work = 0

    def spend(self, amount: int) -> None:
        self.work += max(amount, 0)
        if self.work > MAX_WORK:
            raise LimitError(
                f"it expands to more than {MAX_WORK:,} values. Does a value contain itself?"
            )

    def counted(self, value: Any) -> Any:
        """Returns `value`, after counting all that it holds towards `MAX_WORK`."""
        level = [value]
        for _ in range(MAX_DEPTH):
            inner: list[Any] = []
            for item in level:
                self.spend(len(item) // 16 if isinstance(item, str | bytes) else 0)
                if isinstance(item, dict | list | tuple):
                    parts = [*item, *item.values()] if isinstance(item, dict) else item
                    self.spend(len(parts))
                    inner += parts
                elif isinstance(item, int) and abs(item) > MAX_NUMBER:
                    raise OverflowError(f"a number is past {MAX_NUMBER:g}")
            if not (level := inner):
                return value
        raise LimitError(f"a value is nested more than {MAX_DEPTH} deep. Does it contain itself?")

    def _unknown(self, node: ast.expr) -> Unknown:
        source = ast.unparse(node)
        self.spend(len(source))
        return Unknown(source)

    def value(self, node: ast.expr | None, scope: Scope) -> Any:
        self.spend(1)
        match node:
            case None:
                return None
            case ast.Constant(value):
                return self.counted(value)
            case ast.Name(name) if name not in scope:
                raise NameError(f"{name!r:.80} is not defined")
            case ast.Name(name):
                return self.counted(scope[name])
            case ast.List(items):
                return list(self._items(items, scope))
            case ast.Tuple(items):
                return tuple(self._items(items, scope))
            case ast.Set([ast.Set([ast.Attribute() as inherited])]):  # {{_base_.name}}
                return deepcopy(self.value(inherited, scope))
            case ast.Dict(keys, values):
                names = (self.value(key, scope) for key in keys)
                return self._mapping(zip(names, values, strict=True), scope)
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
                return [self.value(item, inner) for inner in self._rounds(loops, scope)]
            case ast.IfExp(test, yes, no):
                return self.value(yes if self.value(test, scope) else no, scope)
            case ast.BoolOp(kind, operands):
                for operand in operands:
                    result = self.value(operand, scope)
                    if bool(result) == isinstance(kind, ast.Or):  # The rest is not evaluated.
                        break
                return result
            case ast.Call():
                return self._call(node, scope)
        function, operands = self._operation(node)
        return self._applied(node, function, [self.value(one, scope) for one in operands])

    def _operation(self, node: ast.expr) -> tuple[Callable[..., Any], list[Any]]:
        match node:
            case ast.Attribute(owner, name):
                return lambda value: _attribute(value, name), [owner]
            case ast.Subscript(owner, index):
                return operator.getitem, [owner, index]
            case ast.Slice(start, stop, step):
                return slice, [start, stop, step]
            case ast.JoinedStr(parts):
                return lambda *texts: "".join(texts), parts
            case ast.FormattedValue(value, _, layout):
                return (lambda *_: self._unknown(node)) if layout else str, [value]
            case ast.UnaryOp(kind, operand) if type(kind) in _OPERATORS:
                return _OPERATORS[type(kind)], [operand]
            case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
                return lambda a, b: self.combined(kind, a, b), [left, right]
        raise UnreadableError

    def _applied(self, node: ast.expr, function: Callable[..., Any], values: list[Any]) -> Any:
        if any(isinstance(value, Unknown) for value in values):
            return self._unknown(node)
        return function(*values)

    def combined(self, kind: ast.AST, left: Any, right: Any) -> Any:
        if type(kind) not in _OPERATORS:
            raise UnreadableError
        if isinstance(left, Unknown):  # as in `work_dir += name`
            return left
        if isinstance(kind, ast.Mod) and isinstance(left, str | bytes):
            return Unknown(f"{left!r:.40} % ...")
        if isinstance(kind, ast.Pow):
            math.pow(left, right)  # It overflows at once where integers would fill the memory.
        for items, times in ((left, right), (right, left)) if isinstance(kind, ast.Mult) else ():
            if isinstance(items, str | bytes | list | tuple) and isinstance(times, int):
                self.spend(len(items) * times)
        return self.counted(_OPERATORS[type(kind)](left, right))

    def _items(self, nodes: list[ast.expr], scope: Scope) -> Iterator[Any]:
        for node in nodes:
            if isinstance(node, ast.Starred):
                yield from self.value(node.value, scope)
            else:
                yield self.value(node, scope)

    def _mapping(self, pairs: Iterable[tuple[Any, ast.expr]], scope: Scope) -> dict[Any, Any]:
        """Evaluates the items of a dictionary or call, in which a key of None stands for `**`."""
        result: dict[Any, Any] = {}
        for key, node in pairs:
            result |= self.value(node, scope) if key is None else {key: self.value(node, scope)}
        return result

    def arguments(self, call: ast.Call, scope: Scope) -> tuple[list[Any], dict[str, Any]]:
        named = ((keyword.arg, keyword.value) for keyword in call.keywords)
        return list(self._items(call.args, scope)), self._mapping(named, scope)

    def _call(self, call: ast.Call, scope: Scope) -> Any:
        values, named = self.arguments(call, scope)
        builtin = isinstance(call.func, ast.Name) and call.func.id not in scope
        name = ast.unparse(call.func) if builtin else self.value(call.func, scope)
        if name == "dict":
            return dict(*values, **named)
        if isinstance(name, str) and name in _FUNCTIONS and not named:
            return self.counted(self._applied(call, _FUNCTIONS[name], values))
        if any(isinstance(value, dict | list) for value in (*values, *named.values())):
            raise UnreadableError
        return self._unknown(call)

    def _rounds(self, loops: list[ast.comprehension], scope: Scope) -> Iterator[Scope]:
        if not loops:
            yield scope
            return
        for item in self.value(loops[0].iter, scope):
            inner = ChainMap({}, scope)
            self.assign(loops[0].target, item, inner)
            if all(self.value(test, inner) for test in loops[0].ifs):
                yield from self._rounds(loops[1:], inner)

    def place(self, target: ast.expr, scope: Scope) -> tuple[Any, Any]:
        """Returns the container and the key that an assignment's `target` stands for."""
        self.spend(1)
        match target:
            case ast.Name(name):
                return scope, name
            case ast.Attribute(owner, name):
                return self.value(owner, scope), name
            case ast.Subscript(owner, index):
                return self.value(owner, scope), self.value(index, scope)
        raise UnreadableError

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            for part, item in zip(target.elts, value, strict=True):
                self.assign(part, item, scope)
        else:
            container, key = self.place(target, scope)
            if not isinstance(container, Symbol):  # such as os.environ
                container[key] = value


def _attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Symbol):
        return _CONSTANTS.get(f"{owner}.{name}", Symbol(f"{owner}.{name}"))
    if isinstance(owner, dict) and name in owner:
        return owner[name]
    if isinstance(owner, str):  # a method, which cannot change its text
        return Unknown(f"{owner!r:.40}.{name}")
    raise UnreadableError
