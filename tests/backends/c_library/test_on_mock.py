"""The library asks the driver for what the Python runtime does, and reads its answers alike."""

import re
import subprocess
import sys
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from pointdet.backends.cuda.arena import Arena
from pointdet.backends.cuda.c_library import fixed_capacities, for_each_pass
from pointdet.backends.cuda.frames import FramePlans, tables
from pointdet.backends.cuda.program import Program
from pointdet.backends.engine import load_engine
from pointdet.recordings.layouts import parse_layout
from pointdet.sensor import Mount
from tests.backends.c_library.conftest import CLASSES
from tests.conftest import ROOT
from tests.support.kernel_runner import HAS_GPU
from tests.support.networks import cloud

FROM_PYTHON = f"""
import sys; sys.path.insert(0, {str(ROOT)!r})
import numpy, pointdet
pointdet.Detector.from_engine(sys.argv[1])(numpy.load(sys.argv[2]))
"""
# As the sensor settings lay them out, and reaching behind, so that Python runs all round too.
RECORDS = np.zeros(400, parse_layout("ring:u2,x,y,z,reflectivity:u1"))
for name, column in zip(RECORDS.dtype.names[1:], (100 * (cloud() - [9, 0, 0, 0])).T, strict=True):
    RECORDS[name] = column
BOXES = np.random.default_rng(0).normal(size=(3, 9)).astype(np.float32)
BOXES[:, 8] = 1, 0, 1


def arena_of(engine, passes, factor=1):
    arrays = load_engine(engine).arrays
    program, plan = Program.from_arrays(arrays), FramePlans(arrays)[passes]
    capacities = for_each_pass(plan, fixed_capacities(program.plan, {"": factor}))
    return Arena(plan, program.constants, capacities)


def write_report(path, arena, report):
    """The GPU's answer, by tensor name or flag."""
    memory, plan = np.zeros(arena.size, np.uint8), arena.plan
    for name, value in report.items():
        index = [*plan.flags][-1] if name == "flag" else plan.tensors[name]
        arena.places[index].view(memory).flat[: np.size(value)] = np.ravel(value)
    memory[arena.downloaded].tofile(path)


@pytest.fixture
def example(built, tmp_path):
    """Runs the example on a cloud, to which the GPU answers with `report`."""
    arena = arena_of(built.folder / "small.engine", 4)
    RECORDS.tofile(tmp_path / "cloud.bin")

    def run(report=None, **settings):
        write_report(tmp_path / "report", arena, report or {})
        return built.run(tmp_path, built.folder / "example", "cloud.bin", **settings)

    return run


def trace(folder):
    return (folder / "trace").read_text().splitlines()


def on_gpu(folder, arena):
    """At the last launch: the inputs but for addresses, and each sweep's records."""
    memory = {int(path.stem): np.fromfile(path, np.uint8) for path in folder.glob("*.memory")}
    (start,) = (block for block in memory.values() if len(block) == arena.size)
    rows, placing, thresholds = (
        arena.places[arena.plan.tensors[n]].view(start) for n in arena.plan.inputs
    )
    placing = placing.view(tables.PLACING)[0]
    rows = rows[: placing["sweeps"]].view(tables.row_type((rows.shape[1] - 40) // 8))[:, 0]
    records = [
        memory[int(row["sweep"]["address"])][
            : row["sweep"]["count"] * row["crop"]["stride"]
        ].tobytes()
        for row in rows
    ]
    rows["sweep"]["address"] = 0
    return SimpleNamespace(
        rows=rows,
        placing=placing,
        thresholds=thresholds,
        records=records,
        start=start,
        memory=memory,
    )


@pytest.mark.parametrize("driver", [12020, 13000])
def test_the_graph_and_its_memory_are_pythons(built, example, tmp_path, driver):
    assert example(driver=driver).stdout == "cloud.bin: 0 boxes\n"
    np.save(tmp_path / "cloud.npy", RECORDS)
    arguments = built.folder / "small.engine", tmp_path / "cloud.npy"
    done = built.run(tmp_path / "py", sys.executable, "-c", FROM_PYTHON, *arguments, driver=driver)
    assert done.returncode == 0, done.stderr
    ours, theirs = (
        [line for line in trace(folder) if not line.startswith(("wait", "left"))]
        for folder in (tmp_path, tmp_path / "py")
    )
    assert ours == theirs and sum(line.startswith("kernel") for line in ours) > 15
    assert any(line.endswith("port 1 type 1") for line in ours) == (driver >= 12030)
    arena = arena_of(arguments[0], 4)
    ours, theirs = on_gpu(tmp_path, arena), on_gpu(tmp_path / "py", arena)
    assert ours.records == [RECORDS.tobytes()]
    assert ours.rows == theirs.rows and ours.placing == theirs.placing
    assert ours.thresholds.tolist() == theirs.thresholds.tolist()
    weights = Program.from_arrays(load_engine(arguments[0]).arrays).constants.values()
    for memory in (ours.memory, theirs.memory):
        assert all(array.tobytes() in b"".join(memory.values()) for array in weights)


def test_threads_bring_every_byte_of_a_large_cloud(built, tmp_path):
    rng = np.random.default_rng(0)
    clouds = [rng.bytes(RECORDS.itemsize * count) for count in (60_000, 9, 400_001, 300_007)]
    for number, records in enumerate(clouds):
        (tmp_path / str(number)).write_bytes(records)
    assert built.run(tmp_path, built.folder / "example", *"0123").returncode == 0
    assert on_gpu(tmp_path, arena_of(built.folder / "small.engine", 4)).records == clouds[-1:]
    assert trace(tmp_path)[-1] == "left 0 0"


def test_boxes_keep_their_bits_and_names(example):
    report = {"/boxes": BOXES, "/box_num": 3}
    title, *lines = example(report).stdout.splitlines()
    labels, *columns = zip(*(line.replace("  ", " ").rsplit(" ", 8) for line in lines), strict=True)
    assert title == "cloud.bin: 3 boxes" and labels == (CLASSES[1], CLASSES[0], CLASSES[1])
    np.testing.assert_array_equal(np.float32(columns).T, BOXES[:, [7, 0, 1, 2, 3, 4, 5, 6]])


@pytest.mark.parametrize(
    ("report", "settings", "message"),
    [
        ({"voxels.voxel_num": 601}, {}, "601 rows for voxels.voxel_num, and this library has"),
        ({"voxels.voxel_num": 1 << 30}, {}, "Crop or thin the cloud"),
        (
            {"voxels.voxel_num of pass 3": 601},
            {},
            "voxel_num of pass 3, and this library has room for 600",
        ),
        ({"/boxes": [0] * 8 + [2], "/box_num": 1}, {}, "a box of class 2, but has 2 classes"),
        ({"flag": 1}, {}, "Values overflowed in layer"),
        ({}, {"arch": 87}, "sm_90 GPU, and a driver for CUDA 12.2 or later. This Card is sm_87"),
        ({}, {"driver": 12000}, "its driver is for CUDA 12.0"),
    ],
)
def test_a_refusal_names_its_cause(example, tmp_path, report, settings, message):
    done = example(report, **settings)
    assert (done.returncode, done.stdout) == (1, "") and message in done.stderr
    assert trace(tmp_path)[-1] == "left 0 0"


@pytest.mark.skipif(HAS_GPU, reason="this machine has a driver")
def test_a_machine_with_no_driver_is_told(example):
    assert "NVIDIA's driver cannot be loaded" in example(driver=None).stderr


def test_a_failure_at_any_call_frees_everything_and_spoils_no_later_frame(built, tmp_path):
    RECORDS.tofile(tmp_path / "cloud.bin")
    for call in range(1, 500):
        done = built.run(tmp_path, built.folder / "example", *["cloud.bin"] * 2, failure=call)
        steps = [
            line.split()[0] for line in trace(tmp_path) if line.startswith(("clear", "launch"))
        ]
        assert ("launch", "launch") not in pairwise(steps), call
        assert trace(tmp_path)[-1] == "left 0 0", call
        if done.returncode == 0:
            break
        assert done.returncode == 1 and "out of memory" in done.stderr, call
    assert 40 < call < 499


def test_files_that_hold_no_points_are_named(built, tmp_path):
    (tmp_path / "cut.bin").write_bytes(bytes(18))
    (tmp_path / "empty.bin").touch()
    done = built.run(tmp_path, built.folder / "example", "absent.bin", ".", "cut.bin", "empty.bin")
    assert [line.partition(":")[0] for line in done.stderr.splitlines()] == [
        "absent.bin",
        ".",
        "cut.bin",
    ]
    assert (done.returncode, done.stdout) == (1, "empty.bin: 0 boxes\n")


PART = """
#include <pointdet.h>
size_t PART(void) { return pointdet_describe()->sweeps; }
"""
PROGRAM = """
#include <stdio.h>
size_t source(void), stacking(void);
int main(void) { printf("%zu %zu", source(), stacking()); }
"""
PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(part LANGUAGES C)
add_subdirectory("${MODEL}" pointdet)
add_library(stacking SHARED part.c)
target_compile_definitions(stacking PRIVATE PART=stacking)
target_link_libraries(stacking PRIVATE pointdet::pointdet)
"""


def test_two_shared_libraries_keep_their_own_models(built, tmp_path):
    for name, text in {"part.c": PART, "program.c": PROGRAM, "CMakeLists.txt": PROJECT}.items():
        (tmp_path / name).write_text(text)
    first = f"-I{built.folder}/source/include", built.folder / "libpointdet.a"
    for command in (
        ["cmake", f"-DMODEL={built.folder}/stacking", "."],
        ["cmake", "--build", "."],
        ["gcc", "-shared", "-fPIC", "-DPART=source", "part.c", *first, "-o", "libsource.so"],
        ["gcc", "program.c", "-L.", "-lsource", "-lstacking", "-Wl,-rpath,."],
    ):
        subprocess.run(command, cwd=tmp_path, check=True)
    assert built.run(tmp_path, "./a.out").stdout == "1 3"


def test_calls_from_cpp(built, tmp_path):
    arena = arena_of(built.folder / "stacking.engine", 1, 2)
    write_report(tmp_path / "refusal", arena, {"point_size": 3001})
    lines = built.run(tmp_path, built.folder / "caller").stdout.splitlines()
    told = dict(line.split(": ", 1) for line in lines)
    expected = {
        "other GPU": "2 There is no GPU 1",
        "unknown class": "1 .*'Tram'",
        "no number": "1 .*from 0 to 1",
        "no data": "1 .*NULL",
        "too many": "6 .*the limit is 16777216",
        "bright": "5 .*intensity out of range, such as 99",
        "bright on device": "5 .*intensity out of range, such as 99",
        "few lit": "5 .*intensity out of range",
        "few lit on device": "5 .*intensity out of range",
        "refused": "6 .*3001 rows for point_size",
        "no intensity": "5 .*needs the field intensity",
        "no such type": "5 .*datatype 9",
        "short step": "5 .*its x ends after",
        "no pose": "5 .*stacks 3 sweeps",
        "by columns": "5 .*by columns",
    }
    assert len(told) == len(expected) + 12 and trace(tmp_path)[-1] == "left 0 0"
    for what, text in told.items():
        assert re.match(expected.get(what, "0 $"), text), (what, text)
    assert "wait 77" in trace(tmp_path)

    # The last frame is stacked with the two before it, and not with the first.
    last = on_gpu(tmp_path, arena)
    assert last.thresholds.tolist() == [0.25, 0.75]
    assert [np.frombuffer(records, "<f4")[2] for records in last.records] == [3, 2, 1]
    assert last.rows["sweep"]["count"].tolist() == [40, 30, 20]
    np.testing.assert_allclose(last.rows["sweep"]["age"], [0, 0.1, 0.2])
    poses = [
        Mount(translation=(5, n, 0), rotation_deg=(0, 0, 20 * n)).transform() for n in (3, 2, 1)
    ]
    motions = np.linalg.solve(poses[0], np.array(poses[1:]))[:, :3]
    np.testing.assert_allclose(last.rows["sweep"]["motion"][1:], motions, atol=1e-6)
    assert last.rows["features"]["offset"].tolist()[1:] == [[8, 4, 0, 12, 0]] * 2
    assert last.rows["features"]["kind"].tolist() == [[7, 7, 7, 7, 0], *[[7, 7, 7, 2, 0]] * 2]
