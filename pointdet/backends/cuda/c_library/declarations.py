"""Writes Python's values and types as C, so that each stands once and no CUDA toolkit is needed."""

import ctypes
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pointdet.backends.cuda import libcuda
from pointdet.backends.cuda.launcher import PROGRAMMATIC_EDGES
from pointdet.graph.launches import FEWEST_MULTIPROCESSORS

HEADER_START = "/* Written by pointdet. */\n#pragma once\n#include <stdint.h>\n"
_TYPES: dict[Any, str] = {
    ctypes.c_char_p: "const char *",
    ctypes.c_void_p: "const void *",
    ctypes.c_float: "float",
    ctypes.c_int: "int",
    ctypes.c_uint: "unsigned",
    ctypes.c_uint8: "uint8_t",
    ctypes.c_uint64: "uint64_t",  # which is size_t too
}
_PLAIN = set(range(32, 127)) - set(b'"\\?')  # Two question marks could start a trigraph.


def driver_header(sources: str) -> str:
    """Declares the functions, structs and constants that the C `sources` name."""
    words = set(re.findall(r"\w+", sources))
    lines = [HEADER_START, f"#define PROGRAMMATIC_EDGES {PROGRAMMATIC_EDGES}"]
    lines.append(f"#define FEWEST_MULTIPROCESSORS {FEWEST_MULTIPROCESSORS}")
    for name, value in vars(libcuda).items():
        if f"CU_{name}" in words:
            lines.append(f"#define CU_{name} {value}")
        elif name in words and isinstance(value, type) and issubclass(value, ctypes.Structure):
            lines += struct_lines(np.dtype(value), {np.dtype(value): name})
    functions = [
        f"X({name}, {symbol}, ({', '.join(map(_type, signature))}))"
        for symbol, signature in libcuda.SIGNATURES.items()
        if (name := symbol.partition("_")[0]) in words
    ]
    return "\n".join([*lines, "", " \\\n    ".join(["#define CUDA_FUNCTIONS(X)", *functions]), ""])


def struct_lines(struct: np.dtype, names: Mapping[np.dtype, str]) -> list[str]:
    """Returns a struct's C declaration. `names` has its name, and those of the structs in it."""
    lines, name = ["", "typedef struct {"], names[struct]
    for field in struct.names or ():
        base, shape = struct[field].base, "".join(f"[{size}]" for size in struct[field].shape)
        lines.append(
            f"    {names.get(base) or _TYPES[np.ctypeslib.as_ctypes_type(base)]} {field}{shape};"
        )
    return [
        *lines,
        f"}} {name};",
        f'_Static_assert(sizeof({name}) == {struct.itemsize}, "{name}");',
    ]


def _type(kind: Any) -> str:
    if isinstance(kind, libcuda.Out):
        return f"{_TYPES[kind.kind]} *"
    return _TYPES.get(kind) or f"const {kind._type_.__name__} *"


class Name(str):
    """A name in C, as opposed to a string."""


ABSENT = Name("ABSENT")


@dataclass(frozen=True)
class Array:
    """An array in C, which is written as a pointer to its items."""

    kind: str
    items: list[Any]


def counted(name: str, count: str, kind: str, items: list[Any]) -> dict[str, Any]:
    """Returns two members of a struct: a pointer to the items, and their number."""
    return {name: Array(kind, items), count: len(items)}


def literal(value: Any, depth: int = 0) -> str:
    """Returns a value as a C initialiser. A dict names its members; a tuple has them in order."""
    if isinstance(value, Name):
        return value
    if isinstance(value, str):  # Names come from the user's model.
        return '"' + "".join(chr(b) if b in _PLAIN else f"\\{b:03o}" for b in value.encode()) + '"'
    if isinstance(value, Array):
        items = literal(tuple(value.items), depth)
        return f"({value.kind} const[]){items}" if value.items else "NULL"
    if isinstance(value, dict):
        return _braced([f".{key} = {literal(v, depth + 1)}" for key, v in value.items()], depth)
    if isinstance(value, tuple):
        return _braced([literal(member, depth + 1) for member in value], depth)
    return "NULL" if value is None else str(value).lower()


def _braced(members: list[str], depth: int) -> str:
    if len(line := "{" + ", ".join(members) + "}") <= 160 and "\n" not in line:
        return line
    indent = "    " * depth
    return "{\n" + "".join(f"{indent}    {member},\n" for member in members) + indent + "}"
