"""C declarations, written from Python's own: so they stand once, and no CUDA toolkit is needed."""

import ctypes
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from pointdet.backends.cuda import libcuda
from pointdet.backends.cuda.frame_graph import PROGRAMMATIC_EDGES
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
    """`names` has the struct's own, and those of the structs within it."""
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
