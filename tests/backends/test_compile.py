"""Every kernel compiles for Hopper and in its portable form, and a model for every GPU offered.

This needs no GPU.
"""

import ast
import gc
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest

import pointdet
from pointdet.backends.building import build_engine, build_options
from pointdet.backends.cuda.device import Device
from pointdet.backends.cuda.program import Program
from pointdet.backends.cuda.recorder import KernelSource, record_graph
from pointdet.errors import ConfigError
from pointdet.model import read_config, shipped_models
from pointdet.model.network import Network
from pointdet.passes import add_backgrounds, optimise
from tests.model.samples import ANCHOR_MODEL, MODELS, shapes_only
from tests.support.networks import VOXELS, small_model

triton = pytest.importorskip("triton")
tl = triton.language
compiler = import_module("pointdet.backends.cuda.compiler")

PACKAGE = Path(pointdet.__file__).parent
ARCHITECTURES = [compiler.PORTABLE, 90]
TILE_CONSTANTS = ("ROWS", "COLUMNS", "DEPTH")
HALF_TENSOR_CORES = re.compile(r"(mma\.sync|wgmma\.mma_async)\S*\.f32\.f16\.f16")
# Triton's default for FP32, too coarse to agree with the CPU. Its interpreter hides that.
PLAIN_TF32 = re.compile(r"tt\.dot .*inputPrecision = tf32 .*xf32> \*")


@cache
def graphs():
    """The shipped models come first, so that theirs are the specialisations compiled."""
    shipped = [Network(read_config(name), None).build() for name in shipped_models()]
    small = [shapes_only(*layers) for layers in MODELS.values()]
    small.append(shapes_only(*ANCHOR_MODEL, extra_outputs=["box", "neck"]))
    return [add_backgrounds(optimise(graph), "fp16") for graph in shipped + small]


@cache
def sources(arch):
    """One for each kernel; for the convolutions, one for each choice of tiles and type."""
    found = {}
    for precision in ("fp16", "fp32"):
        for graph in graphs():
            for source in record_graph(graph, precision, compiler.target_for(arch)).sources:
                key = name_of(source)
                if schedule := dict(source.constants).get("S"):
                    key = (
                        key,
                        schedule.columns,
                        schedule.consumers,
                        schedule.depth,
                        schedule.streams,
                    )
                elif is_convolution(source):
                    tiles = [dict(source.constants)[name] for name in TILE_CONSTANTS]
                    key = key, *tiles, source.warps, source.stages, is_half(source)
                found.setdefault(key, source)
    return list(found.values())


def name_of(source):
    return f"{source.function.fn.__module__}.{source.function.fn.__name__}"


def is_convolution(source):
    return source.function.fn.__name__.startswith("gather_conv")


def is_half(source):
    return set(source.signature[0]) == {"*fp16"}


def top_level_kernels():
    """The jitted functions that no other function names."""
    defined, called = [], set()
    folders = PACKAGE / "layers", PACKAGE / "plugins"
    for path in (path for folder in folders for path in folder.rglob("*kernels.py")):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.FunctionDef) and node.decorator_list:
                defined.append((module, node.name))
            elif isinstance(node, ast.Name):
                called.add(node.id)
    return {f"{module}.{name}" for module, name in defined if name not in called}


def test_the_recorded_models_launch_every_kernel():
    assert {name_of(source) for source in sources(90)} == top_level_kernels()


@pytest.fixture
def compiled(monkeypatch):
    """All that Triton compiles meanwhile."""
    real, results = triton.compile, []

    def record(*arguments):
        results.append(result := real(*arguments))
        return result

    monkeypatch.setattr(triton, "compile", record)
    return results


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_kernel_compiles(arch, compiled):
    target = compiler.target_for(arch)
    for source in sources(arch):
        _, cubin = compiler.compile_kernel(target, source)
        ptx, what = compiled[-1].asm["ptx"], (name_of(source), source.constants)
        assert cubin.startswith(b"\x7fELF") and f".target sm_{arch}" in ptx, what
        assert not PLAIN_TF32.search(compiled[-1].asm.get("ttir", "")), what
        if is_convolution(source):
            assert bool(HALF_TENSOR_CORES.search(ptx)) == is_half(source), what
    assert {is_half(source) for source in sources(arch) if is_convolution(source)} == {True, False}


def built(arch):
    """Wide enough for the tiles that Triton would give to tcgen05."""
    convolution = {"type": "submanifold_conv", "weights": "s", "channels": 128}
    model = small_model(VOXELS, convolution)
    return Program.from_arrays(build_engine(model, build_options(arch=arch)).arrays)


@pytest.mark.parametrize("arch", compiler.CARDS)
def test_a_model_compiles_for_every_gpu_offered(arch, compiled):
    program = built(f"sm_{arch}")
    assert (program.needs.arch, program.needs.or_later) == (arch, False)
    for cubin in program.cubins:
        # Drivers before r570 read version 7 of NVIDIA's ELF format, but not 8.
        version, flags = cubin[8], cubin[48:50]
        assert (version, flags[version == 8]) == (7 if program.needs.driver < 12080 else 8, arch)
    ptx = "".join(kernel.asm["ptx"] for kernel in compiled)
    products = set(re.findall(r"\b(mma\.sync|wgmma|tcgen05)\b", ptx))
    assert products == ({"wgmma"} if arch == 90 else {"mma.sync"})


def test_turing_multiplies_every_convolution_of_halves_on_its_tensor_cores():
    """ptxas checks the rewritten instructions for sm_75."""
    target = compiler.target_for(75)
    halves = [source for source in sources(75) if is_convolution(source) and is_half(source)]
    assert len(halves) >= 3
    for source in halves:
        kernel, ptx = compiler.compile_kernel(target, source, ptx=True)
        assert set(re.findall(r"mma\.sync\.aligned\.(\w+)", ptx.decode())) == {"m16n8k8"}
        assert kernel.shared_memory <= 64 << 10
        assert compiler.compile_kernel(target, source)[1].startswith(b"\x7fELF")


@triton.jit
def product_at_largest_index(halves, indices, output):
    cell = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tile, offset = tl.load(halves + cell), tl.max(tl.load(indices + tl.arange(0, 128)))
    tl.store(output + offset + cell, tl.dot(tile, tile))


def test_a_kernel_that_needs_more_of_ampere_still_compiles_for_turing():
    """Ampere reduces integers with an instruction that Turing lacks."""
    source = KernelSource(product_at_largest_index, ("*fp16", "*i32", "*fp32"), (), 4, 2, None)
    assert compiler.compile_kernel(compiler.target_for(75), source)[1].startswith(b"\x7fELF")
    assert b"redux" not in compiler.compile_kernel(compiler.target_for(75), source, ptx=True)[1]


@pytest.mark.parametrize(
    ("arch", "written_for"), [("sm_110", 89), ("compute_90", 89), ("compute_75", 75)]
)
def test_an_unknown_gpu_gets_ptx_that_later_ones_run(arch, written_for):
    program = built(arch)
    assert all(f".target sm_{written_for}\n".encode() in code for code in program.cubins)
    thor = Device("Thor", 110, 13000, 20, 227 << 10)
    assert program.needs.met_by(thor) and not built("sm_89").needs.met_by(thor)
    for lack in ({"arch": written_for - 1}, {"cuda_version": 12060}, {"shared_memory": 1024}):
        assert not program.needs.met_by(replace(thor, **lack))


@pytest.mark.parametrize("arch", ["sm_70", "sm_88"])
def test_a_gpu_that_cannot_run_that_ptx_is_refused(arch):
    with pytest.raises(ConfigError, match=f"{arch}; expected one of sm_75"):
        built(arch)


def test_threads_may_parse_kernels_while_garbage_is_collected():
    from pointdet.device_functions import rows_in_use

    def parse(depth):
        return parse(depth - 1) if depth else [rows_in_use.parse() for _ in range(5)]

    def switch_threads(*_):
        time.sleep(1e-4)

    thresholds = gc.get_threshold()
    gc.callbacks.append(switch_threads)
    gc.set_threshold(10, 10**6, 10**6)
    try:
        with ThreadPoolExecutor(4) as pool:
            trees = [tree for some in pool.map(parse, range(4)) for tree in some]
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(switch_threads)
    assert [tree.body[0].name for tree in trees] == ["rows_in_use"] * 20
