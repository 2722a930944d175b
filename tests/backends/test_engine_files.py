"""An engine file gives an engine or our own error, and files of format 1 keep opening."""

import hashlib
import json
import random
import struct
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from pointdet import Detector
from pointdet.backends import engine as engine_module
from pointdet.backends.building import build_engine, build_options
from pointdet.backends.cuda.arena import Arena
from pointdet.backends.cuda.program import Pointer, Program
from pointdet.backends.engine import as_array, load_engine
from pointdet.errors import EngineError, LimitError, PointdetError
from pointdet.graph.tensors import resolve
from tests.support.engines import run, write_model
from tests.support.networks import VOXELS, cloud, small_detector, small_model

# Written by release 0.1.0. Users' files are like these, so they must never be regenerated.
FORMAT_1 = Path(__file__).parent / "format_1"
ODD_VALUES = [None, -1, 0, 1, 3, 2**31, 10**30, 0.5, "", "object", "x", [], [-1], {}, True]


def sealed(body, version=1):
    return b"POINTDET" + struct.pack("<I", version) + hashlib.sha256(body).digest() + body


def saved(backend):
    """A format 1 engine's parts: JSON documents, and the types and shapes of its arrays."""
    return json.loads((FORMAT_1 / f"{backend}.json").read_text())


def file_of(parts, path):
    arrays = {name: as_array(json.dumps(value).encode()) for name, value in parts["json"].items()}
    for name, (dtype, shape) in parts["arrays"].items():
        steps = np.arange(np.prod(shape)).reshape(shape)
        values = 1 + steps % 3 if name.endswith("running_var") else (steps * 7 % 11 - 5) / 32
        arrays[name] = np.asarray(values).astype(dtype if dtype != "uint8" else "i1").view(dtype)
    path.write_bytes(sealed(safetensors.numpy.save(arrays)))
    return path


def use(path):
    """All that the host does with an engine, short of calling the GPU."""
    engine = load_engine(path)
    if engine.header.backend != "cuda":
        return Detector.from_engine(engine)(cloud()).labels.tolist()
    program = Program.from_arrays(engine.arrays)
    arena = Arena(program.plan, program.constants, {})
    for launch in program.plan.launches:
        sizes = [a for a in launch.arguments if not isinstance(a, Pointer | float)]
        assert program.kernels[launch.kernel] and [resolve(s) for s in (*launch.grid, *sizes)]
        assert all(index in arena.places or index in program.constants for index in launch.buffers)
    return program


@cache
def small_engine():
    return build_engine(small_detector(), build_options("cpu"))


@pytest.fixture
def path(tmp_path):
    small_engine().save(tmp_path / "small.engine")
    return tmp_path / "small.engine"


def test_a_cpu_engine_of_format_1_gives_the_same_boxes(tmp_path):
    parts = saved("cpu")
    boxes = Detector.from_engine(file_of(parts, tmp_path / "e"))(cloud())
    assert (boxes.scores > 0.535).sum() == parts["boxes"]["above 0.535"]
    np.testing.assert_allclose(boxes.scores[:3], parts["boxes"]["scores"], atol=1e-5)
    np.testing.assert_allclose(boxes.centers[:3], parts["boxes"]["centers"], atol=1e-4)


def test_a_cuda_engine_of_format_1_gives_the_same_plan(tmp_path):
    def within(old, new):
        if isinstance(old, dict):
            return all(key in new and within(value, new[key]) for key, value in old.items())
        if isinstance(old, list):
            return len(old) == len(new) and all(map(within, old, new))
        return type(old) is type(new) and old == new

    program = use(file_of(saved("cuda"), tmp_path / "e"))
    manifest = json.loads(program.to_arrays()["manifest"].tobytes())
    assert within(saved("cuda")["json"]["manifest"], manifest)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:5], "truncated"),
        (lambda data: data[:30], "truncated"),
        (lambda data: data[:-1], "truncated or altered"),
        (lambda data: data + b"\n", "truncated or altered"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "truncated or altered"),
        (lambda data: data.replace(b"\n", b"\r\n"), "truncated or altered"),
        (lambda data: sealed(data[44:], 4), "format 4; this pointdet reads 1 to 3"),
        (lambda data: b"ftrt" + data, "not a pointdet engine: it starts with b'ftrt"),
        (lambda data: b"version https://git-lfs", "not a pointdet engine"),
        (lambda data: sealed(b"\x80\x04pickle"), "contents that no engine has"),
        (lambda data: sealed(safetensors.numpy.save({})), "contents that no engine has"),
    ],
)
def test_a_bad_file_is_refused_with_the_reason(path, change, message):
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(EngineError, match=f"small.engine.*{message}.*pointdet build"):
        Detector.from_engine(path)


def test_a_missing_file_a_folder_and_a_huge_file(path, monkeypatch):
    for wrong, reason in ((path.with_name("none"), "No such file"), (path.parent, "directory")):
        with pytest.raises(EngineError, match=reason):
            load_engine(wrong)
    monkeypatch.setattr(engine_module, "MAX_BYTES", path.stat().st_size - 1)
    with pytest.raises(LimitError, match="an engine may have"):
        load_engine(path)


def test_a_failed_write_leaves_the_old_engine(path, monkeypatch):
    before, write = path.read_bytes(), Path.write_bytes

    def fill_the_disk(self, data):
        write(self, data[:100])
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        small_engine().save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


WITHOUT_COMPILERS = """
import sys
from pointdet import Detector
from pointdet.errors import PointdetError
try:
    Detector.from_engine(sys.argv[1])
except PointdetError as error:
    print(error)
import pointdet.backends.cuda.runtime
print(sorted({"torch", "triton", "onnx", "onnxruntime"} & set(sys.modules)))
"""


def test_an_engine_builds_for_another_gpu_and_opens_without_compilers(tmp_path):
    model, path = write_model(tmp_path, small_model(VOXELS)), tmp_path / "e"
    assert run("build", "--model", model, "--arch", "sm_87", "--out", path)[0] == 0
    program = use(path)
    assert program.arch == 87 and {cubin[:4] for cubin in program.cubins} == {b"\x7fELF"}
    command = [sys.executable, "-c", WITHOUT_COMPILERS, path]
    assert subprocess.check_output(command, text=True).endswith("[]\n")


def places(value):
    keys = value if isinstance(value, dict) else range(len(value) if type(value) is list else 0)
    for key in keys:
        yield value, key
        yield from places(value[key])


def fuzz(seeds, path):
    """Changes one thing and recomputes the checksum. Returns how many files were refused."""
    refused = 0
    for seed in seeds:
        rng, parts = random.Random(seed), saved("cpu")
        if seed % 10:
            parent, key = rng.choice(list(places(parts["json"][rng.choice(list(parts["json"]))])))
            parent[key] = rng.choice(ODD_VALUES)
            if seed % 10 == 1:
                del parent[key]
        else:
            kind = rng.choice(["f2", "f8", "i8", "bool"]), rng.choice([[], [0], [16], [2, 3]])
            parts["arrays"][rng.choice(list(parts["arrays"]))] = kind
        try:
            use(file_of(parts, path))
        except PointdetError:
            refused += 1
    return refused


def test_fuzzed_contents_give_a_value_or_our_own_error(tmp_path):
    assert 150 / 4 < fuzz(range(150), tmp_path / "e") < 150


def test_fuzzed_bytes_are_refused_and_with_a_new_checksum_give_no_other_error(path):
    original, rng = path.read_bytes(), random.Random(0)
    for _ in range(200):
        data = bytearray(original)
        data[rng.randrange(rng.choice([60, 1500, len(data)]))] ^= rng.randrange(1, 256)
        path.write_bytes(data)
        with pytest.raises(EngineError):
            load_engine(path)
        path.write_bytes(sealed(bytes(data[44:])))
        with suppress(PointdetError):
            load_engine(path)
