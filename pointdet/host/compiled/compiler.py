"""Turns a kernel into machine code for this processor, through LLVM and a cache on disk."""

import ctypes
import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import count
from threading import RLock
from typing import Any, NamedTuple

import numpy as np

from pointdet.host.compiled import language
from pointdet.host.compiled.language import (
    BYTE,
    DOUBLE,
    FLOAT,
    INT,
    INT32,
    Array,
    Span,
    Value,
    emit,
)
from pointdet.host.files import atomic_path, cache_folder

Kernel = Callable[..., None]

_KINDS = {"bool": BYTE, "int32": INT32, "int64": INT, "float32": FLOAT, "float64": DOUBLE}
CACHED_KERNELS = 2000  # files, of a few kilobytes each

lock = RLock()
if hasattr(os, "register_at_fork"):  # A child must not inherit a compiler in mid-work.
    os.register_at_fork(
        before=lock.acquire,
        after_in_parent=lock.release,
        after_in_child=lock.release,
    )


class Processor(NamedTuple):
    """The processor that LLVM compiles for."""

    triple: str
    name: str
    features: str

    @property
    def lanes(self) -> int:
        """The float32 numbers in one vector register."""
        features = self.features.split(",")
        return 16 if "+avx512f" in features else 8 if "+avx" in features else 4

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def registers(self) -> int:
        """How many vector registers it has."""
        return 16 if self.is_x86 and self.lanes < 16 else 32


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    library: Any = ctypes.pythonapi
    symbols = {name: getattr(library, name) for name in _PYTHON_FUNCTIONS}
    if sys.platform == "win32":
        symbols["sched_yield"] = ctypes.windll.kernel32.SwitchToThread
    for name, function in symbols.items():
        llvm.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
    return llvm


_PYTHON_FUNCTIONS = "PyThread_acquire_lock_timed", "PyThread_release_lock"


@cache
def processor() -> Processor:
    llvm, features = _llvm(), ""
    with suppress(RuntimeError):  # On some systems LLVM knows only the processor's name.
        features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def _received(signature: Any, words: Array, places: Iterator[int]) -> Any:
    """Returns an argument as a kernel sees it. A number comes in a word, and an array by `id`."""
    if isinstance(signature, tuple) and not (signature and isinstance(signature[0], np.dtype)):
        return tuple(_received(item, words, places) for item in signature)
    if signature is None:
        return None
    word = words[next(places)]
    if signature is int:
        return word
    # After Python's header, an ndarray holds its data, rank, shape and strides. NumPy's C
    # interface fixes that layout, and reading it here is far quicker than asking in Python.
    dtype, rank = signature
    fields = _array_at(word + object.__basicsize__, INT)
    shape, strides = (_array_at(fields[place], INT) for place in (2, 3))
    lengths, steps = [shape[axis] for axis in range(rank)], [strides[a] for a in range(rank - 1)]
    return Array(_array_at(fields[0], INT).pointer, _KINDS[dtype.name], lengths, steps)


def _array_at(address: Value, kind: str) -> Array:
    return Array(emit(f"inttoptr {address} to ptr"), kind)


def kernel_ir(kernel: Kernel, signature: tuple, constants: Mapping[str, Any]) -> str:
    """Returns a kernel's LLVM IR, as `void kernel(arguments, start, stop, thread)`."""
    with lock, language.new_listing() as listing:
        span = Span(*(Value(name, INT) for name in ("%start", "%stop", "%thread")))
        kernel(span, *_received(signature, Array("%arguments", INT), count()), **constants)
    head = "define void @kernel(ptr %arguments, i64 %start, i64 %stop, i64 %thread) #0 {"
    tail = 'ret void }\nattributes #0 = { nounwind "prefer-vector-width"="512" }'
    return "\n".join([*listing.declarations.values(), head, *listing.stack, *listing.body, tail])


def optimised(source: str, target: Processor) -> tuple[Any, Any]:
    """Returns LLVM's machine for `target`, and the module that it has optimised and can emit."""
    llvm = _llvm()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        target.name, target.features, opt=2, jit=True
    )
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_interleaving = False  # Kernels unroll for themselves.
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return machine, module


def _object_code(source: str, target: Processor) -> bytes:
    """Compiles `source`, unless the cache has it. A cached file starts with its own checksum."""
    key = hashlib.sha256(repr((source, target, _llvm().llvm_version_info)).encode()).digest()
    path = cache_folder() / "kernels" / key.hex()
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, code = stored[: len(key)], stored[len(key) :]
        if hashlib.sha256(key + code).digest() == checksum:
            return code
    machine, module = optimised(source, target)
    code = machine.emit_object(module)
    with suppress(OSError):
        with atomic_path(path) as temporary:
            temporary.write_bytes(hashlib.sha256(key + code).digest() + code)
        for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-CACHED_KERNELS]:
            old.unlink()
    return code


_loaded: dict[tuple[str, Processor], Any] = {}  # LLVM's engines, which own the code's memory


def compiled(kernel: Kernel, signature: tuple, constants: Mapping[str, Any]) -> int:
    """Compiles and loads a kernel, and returns the address of its machine code."""
    with lock:
        llvm, key = _llvm(), (kernel_ir(kernel, signature, constants), processor())
        if key not in _loaded:
            machine = llvm.Target.from_triple(key[1].triple).create_target_machine(jit=True)
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
            engine.add_object_file(llvm.ObjectFileRef.from_data(_object_code(*key)))
            engine.finalize_object()
            _loaded[key] = engine
        return _loaded[key].get_function_address("kernel")
