"""Our declarations of the driver's functions against NVIDIA's header, which Triton ships."""

import ctypes
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from pointdet.backends.cuda import libcuda
from pointdet.backends.cuda.device import OLDEST_DRIVER
from pointdet.backends.cuda.launcher import PROGRAMMATIC_EDGES

STRUCTS = {
    libcuda.KernelNode: "CUDA_KERNEL_NODE_PARAMS",
    libcuda.EdgeData: "CUgraphEdgeData",
    libcuda.Copy2D: "CUDA_MEMCPY2D",
    libcuda.Copy3D: "CUDA_MEMCPY3D",
}
# Gives the types of a function's parameters.
TRAITS = """
#include <cstddef>
#include <tuple>
#include <cuda.h>
template <class... A> std::tuple<A...> parameters(CUresult (*)(A...));
#define PARAMETERS(f) decltype(parameters(f))
#define PARAMETER(f, n) std::tuple_element_t<n, PARAMETERS(f)>
"""


@pytest.fixture(scope="module")
def include():
    if not (triton := find_spec("triton")):
        pytest.skip("needs Triton's copy of cuda.h")
    return Path(triton.origin).parent / "backends/nvidia/include"


def claims(header):
    for symbol, signature in libcuda.SIGNATURES.items():
        yield f"std::tuple_size_v<PARAMETERS({symbol})> == {len(signature)}"
        for place, kind in enumerate(signature):
            parameter = f"PARAMETER({symbol}, {place})"
            if not isinstance(kind, libcuda.Out):
                yield f"sizeof({parameter}) == {ctypes.sizeof(kind)}"
                if struct := STRUCTS.get(kind._type_):
                    yield f"std::is_same_v<{parameter}, const {struct} *>"
            elif symbol != "cuPointerGetAttribute":  # which takes a void pointer
                yield f"sizeof(*std::declval<{parameter}>()) == {ctypes.sizeof(kind.kind)}"
    for ours, theirs in STRUCTS.items():
        yield f"sizeof({theirs}) == {ctypes.sizeof(ours)}"
        for name, _ in ours._fields_:
            yield f"offsetof({theirs}, {name}) == {getattr(ours, name).offset}"
    for name, value in vars(libcuda).items():
        if name.isupper() and isinstance(value, int):
            found = set(re.findall(rf"\b(CU(?:DA)?_(?:\w+_)?{name})\s+=?\s*\d", header))
            yield f"{min(found, key=len)} == {value}"


def test_signatures_structs_and_constants_are_the_headers(include):
    lines = [f"static_assert({claim});" for claim in claims((include / "cuda.h").read_text())]
    command = ["g++", "-std=c++17", "-fsyntax-only", f"-I{include}", "-xc++", "-"]
    done = subprocess.run(command, input=TRAITS + "\n".join(lines), text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_each_symbol_is_the_current_one_and_in_the_oldest_driver(include):
    renamed = dict(
        re.findall(r"#define (cu\w+) +\S*?(cu\w+_v\d)", (include / "cuda.h").read_text())
    )
    typedefs = (include / "cudaTypedefs.h").read_text()
    since = {}
    for symbol in libcuda.SIGNATURES:
        name = symbol.partition("_")[0]
        assert renamed.get(name, symbol) == symbol
        versions = [int(v) for v in re.findall(rf"\*PFN_{name}_v(\d+)\)", typedefs)]
        since[name] = min(versions) if name == symbol else max(versions)
    late = {name: version for name, version in since.items() if version > OLDEST_DRIVER}
    assert late == {"cuGraphAddDependencies": PROGRAMMATIC_EDGES}
