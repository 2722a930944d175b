"""Compiles Triton and Gluon kernels to cubins or PTX. It needs no GPU."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from threading import RLock
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import make_backend
from triton.experimental.gluon._runtime import GluonASTSource
from triton.runtime.jit import JITCallable

from pointdet.backends.cuda import turing
from pointdet.backends.cuda.program import Kernel, Program
from pointdet.backends.cuda.recorder import KernelSource, Recorder
from pointdet.errors import ConfigError, EngineError
from pointdet.graph.launches import Target

# Triton's PTX for later GPUs is tied to one architecture. This one's runs on them all.
PORTABLE = 89
# Multiprocessors of a typical card, and the KiB of shared memory that one block may use.
CARDS = {
    75: (40, 64),
    80: (108, 163),
    86: (84, 99),
    87: (16, 163),
    89: (128, 99),
    90: (132, 227),
    100: (148, 227),
    103: (148, 227),
    120: (170, 99),
    121: (48, 99),
}
# Here Triton would multiply with tcgen05, for which 3.6 has reports of races (triton-lang/triton
# 9871 and 10590), so these get the portable kernels.
_TCGEN05 = (100, 103)


def _parse_one_kernel_at_a_time() -> None:
    """Puts a lock around Triton's parsing of kernels, which we compile on several threads."""
    lock, parse = RLock(), JITCallable.parse

    def locked(kernel: JITCallable) -> Any:
        with lock:
            return parse(kernel)

    JITCallable.parse = locked


if sys.version_info < (3, 12):  # There `ast.parse` can raise SystemError on two threads at once.
    _parse_one_kernel_at_a_time()


def target_for(arch: int, ptx: bool = False) -> Target:
    """Returns the GPU to write kernels for, which is `PORTABLE` if they must suit later ones."""
    if arch not in CARDS and arch < 100:
        known = ", ".join(f"sm_{number}" for number in CARDS)
        raise ConfigError(
            f"pointdet cannot compile for sm_{arch}; expected one of {known}, or a later GPU."
        )
    if arch not in CARDS or (ptx and arch > PORTABLE):
        arch = PORTABLE
    multiprocessors, kibibytes = CARDS[arch]
    return Target(PORTABLE if arch in _TCGEN05 else arch, multiprocessors, kibibytes * 1024)


def compile_program(recorded: Recorder, arch: int | None = None, ptx: bool = False) -> Program:
    """Compiles the recorded kernels. `arch` and `ptx` are those that `target_for` was given."""
    target, arch = recorded.target, arch or recorded.target.arch
    ptx = ptx or arch not in CARDS
    with ThreadPoolExecutor() as pool:
        job = partial(compile_kernel, target, arch=arch, ptx=ptx)
        compiled = list(pool.map(job, recorded.sources))
    kernels, cubins = [kernel for kernel, _ in compiled], [cubin for _, cubin in compiled]
    ptx_arch = target.arch if ptx else None
    return Program(arch, recorded.plan, kernels, cubins, recorded.constants, ptx_arch)


def compile_kernel(
    target: Target, source: KernelSource, arch: int | None = None, ptx: bool = False
) -> tuple[Kernel, bytes]:
    """Returns a kernel with its PTX, or with its cubin for `arch`, by default the target's."""
    overlaps = "OVERLAP" in source.function.arg_names and target.arch >= 90
    compiled, rewritten = _with_turings_tensor_cores(target, source)
    compiled = compiled or _fitted(target, source, overlaps)
    facts, text = compiled.metadata, rewritten or compiled.asm["ptx"]
    kernel = Kernel(facts.name, 32 * facts.num_warps, facts.shared, overlaps)
    if ptx:
        return kernel, text.encode()
    if arch in (None, target.arch) and not rewritten:
        return kernel, compiled.asm["cubin"]
    return kernel, _assembled(text, arch or target.arch)


@lru_cache(maxsize=256)
def _assembled(ptx: str, arch: int) -> bytes:
    assembler = make_backend(GPUTarget("cuda", arch, 32))
    return assembler.make_cubin(ptx, {}, assembler.parse_options({}), arch)


def _with_turings_tensor_cores(target: Target, source: KernelSource) -> tuple[Any, str | None]:
    """Returns the kernel as compiled for Ampere and its PTX for Turing, or two Nones."""
    if target.arch == turing.ARCH and "*fp16" in source.signature:
        compiled = _fitted(replace(target, arch=turing.AMPERE), replace(source, stages=1), False)
        if rewritten := turing.from_ampere(compiled.asm["ptx"]):
            return compiled, rewritten
    return None, None


def _fitted(target: Target, source: KernelSource, overlaps: bool) -> Any:
    """Compiles a kernel with as many of its pipeline's stages as fit the GPU's shared memory."""
    for stages in range(source.stages, 0, -1):
        compiled = triton.compile(
            _specialised(source, overlaps),
            GPUTarget("cuda", target.arch, 32),
            {"num_warps": source.warps, "num_stages": stages, "maxnreg": source.registers},
        )
        facts = compiled.metadata
        if facts.shared <= target.shared_memory and not facts.global_scratch_size:
            return compiled
    raise EngineError(
        f"The kernel {facts.name} needs {facts.shared:,} bytes of shared memory and "
        f"{facts.global_scratch_size:,} of Triton's global scratch; sm_{target.arch} allows "
        f"{target.shared_memory:,} and none. Give its layer smaller tiles."
    )


def _specialised(source: KernelSource, overlaps: bool) -> Any:
    """Returns a kernel as Triton's compiler takes it, with its types, constants and alignment."""
    names = source.function.arg_names
    constants = {name: _constant(value) for name, value in source.constants}
    if "OVERLAP" in names:
        constants["OVERLAP"] = overlaps
    signature: dict[str, Any] = dict.fromkeys(names, "constexpr")
    aligned: list[tuple[int, ...]] = []
    for name, kind in zip(source.parameters, source.signature, strict=True):
        place = names.index(name)
        if kind is None:
            constants[name] = None
            continue
        signature[name] = kind
        if isinstance(kind, tuple):
            aligned += [(place, member) for member in range(len(kind))]
        elif kind.startswith("*"):
            aligned.append((place,))
    hints = {path: [["tt.divisibility", 16]] for path in aligned}
    kind_of_source = GluonASTSource if source.function.is_gluon() else triton.compiler.ASTSource
    return kind_of_source(source.function, signature, constants, hints)


def _constant(value: Any) -> Any:
    """Wraps a tuple's members, or else Triton cannot pass a nested tuple to another function."""
    if not isinstance(value, tuple):
        return value
    if hasattr(value, "_fields"):  # a NamedTuple, which keeps its names as one constant
        return triton.language.constexpr(value)
    return tuple(triton.language.constexpr(_constant(member)) for member in value)
