"""Reads a pickle as a description of objects. Nothing it names is imported or called."""

import pickletools
from collections.abc import Callable
from typing import IO, Any

from pointdet.weights.tensors import check_limit

MAX_INSTRUCTIONS = 1_000_000

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
    *("BYTEARRAY8", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
}


class Call(dict[str, Any]):
    """A call that the pickle asks for, and the items it then sets on the result."""

    def __init__(self, function: Any, arguments: Any) -> None:
        self.function = function if isinstance(function, str) else ""  # as "module.name"
        self.arguments = arguments

    def __repr__(self) -> str:
        return f"Call({self.function!r})"


def read_pickle(file: IO[bytes], persistent: Callable[[Any], Any] = lambda _: None) -> Any:
    """Reads the next pickle in `file`, with a `Call` for each object that is not plain data.

    Dictionaries keep only the items whose keys are text. `persistent` turns each persistent id
    into its value. A damaged pickle raises ValueError, TypeError or LookupError.
    """
    stack: list[Any] = []
    outer: list[list[Any]] = []  # the stacks that marks have set aside
    memo: dict[Any, Any] = {}
    for count, (opcode, argument, _) in enumerate(pickletools.genops(file), 1):
        check_limit(count, MAX_INSTRUCTIONS, "pickle instructions")
        name = opcode.name
        if name in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in ("GET", "BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name in _LITERALS or name in _CONSTANTS:
            stack.append(_CONSTANTS.get(name, argument))
        elif name == "GLOBAL":
            stack.append(str(argument).replace(" ", "."))
        elif name == "MARK":
            outer.append(stack)
            stack = []
        elif name == "BINPERSID":
            stack.append(persistent(stack.pop()))
        elif name == "STOP":
            return stack.pop()
        elif pickletools.markobject in opcode.stack_before:
            operands, stack = stack, outer.pop()
            if opcode.stack_before[0] is not pickletools.markobject:
                operands.insert(0, stack.pop())
            stack += _apply(name, operands)
        else:
            stack += _apply(name, [stack.pop() for _ in opcode.stack_before][::-1])


def _apply(instruction: str, operands: list[Any]) -> list[Any]:
    """Returns what a pickle instruction leaves on the stack, given its operands."""
    match instruction, operands:
        case (("PROTO" | "FRAME" | "POP" | "POP_MARK"), _):
            return []
        case "EMPTY_DICT", _:
            return [{}]
        case (("EMPTY_LIST" | "EMPTY_SET" | "FROZENSET" | "LIST"), _):
            return [operands]
        case (("TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3"), _):
            return [tuple(operands)]
        case "STACK_GLOBAL", [str(module), str(name)]:
            return [f"{module:.200}.{name:.200}"]
        case (("REDUCE" | "NEWOBJ" | "NEWOBJ_EX" | "OBJ"), [function, *rest]):
            return [Call(function, rest[0] if rest else ())]
        case (("SETITEM" | "SETITEMS"), [dict() as target, *items]):
            pairs = zip(items[::2], items[1::2], strict=True)
            target.update(pair for pair in pairs if isinstance(pair[0], str))
            return [target]
        case (("APPEND" | "APPENDS" | "ADDITEMS"), [list() as members, *items]):
            members += items
            return [members]
        case (("APPEND" | "APPENDS" | "BUILD"), [Call() as call, *_]):
            return [call]
    raise ValueError(f"its pickle has a misplaced {instruction} instruction")
