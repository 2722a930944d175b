"""The kernels' threads, memory and cache on disk, and how many cores they take."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pointdet.host import compiled, threads
from pointdet.host.compiled import compiler, team
from pointdet.host.compiled import language as cl
from tests.conftest import ROOT
from tests.support.processors import with_threads


def count_visits(span, visits, visitors):
    for item in span:
        visits.atomic("add", item, 1)
        visitors[item] = span.thread


def visited(count, chunk):
    visits, visitors = np.zeros((2, count + 1), np.int64)
    compiled.launch(count_visits, count, chunk, visits, visitors)
    assert visits.tolist() == [1] * count + [0]
    return visitors


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("size", [1, 3, 16])
def test_every_item_is_visited_once(size):
    rng = np.random.default_rng(size)
    with with_threads(size):
        for _ in range(300):
            assert visited(int(rng.integers(500)), int(rng.integers(1, 40))).max() < size


def test_callers_on_several_threads_take_turns():
    with with_threads(3), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda count: visited(count, 3), range(1000, 1400)))


def test_idle_threads_go_to_sleep_and_all_wake_again():
    with with_threads(5):
        asleep, helped = compiled._team()._members[1:, team.ASLEEP], set()
        eventually(asleep.all)

        def all_have_helped():
            helped.update(np.unique(visited(1 << 20, 1000)).tolist())
            return len(helped) == 5

        eventually(all_have_helped)
        eventually(asleep.all)


def test_a_forked_child_has_threads_of_its_own():
    script = """
import os
from tests.host.test_compiled import compiled, eventually, visited
compiled.thread_limit = lambda: 3
visited(100, 1)
if not os.fork():
    eventually(lambda: visited(1 << 20, 1000).any())
    os._exit(7)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
visited(100, 1)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT, timeout=120)


def test_arrays_may_be_views():
    def copy(span, source, target):
        for row in span:
            for column in cl.loop(source.shape[1]):
                target[row, column] = source[row, column]

    values = np.arange(60, dtype=np.float32).reshape(6, 10)
    for view in (values[::-2, 1:4], values.T, values[:, ::3], values.astype(np.int32)[:, :1]):
        target = np.zeros((len(view), 12))
        compiled.launch(copy, len(view), 2, view, target[:, 1:])
        np.testing.assert_array_equal(target[:, 1 : 1 + view.shape[1]], view)


def test_pythons_if_on_a_kernels_value_is_refused():
    with pytest.raises(TypeError, match="Use `when`"):
        compiled.launch(lambda span: span.start > 0 and None, 1, 1)


def test_memory_is_used_again_only_once_its_last_view_has_gone():
    array = compiled.empty((300, 70))
    address, view = array.ctypes.data, array[5:, 3].T
    assert address % 64 == 0
    del array
    other = compiled.empty((300, 70))
    assert not np.shares_memory(other, view)
    del view
    assert compiled.empty((70, 299), np.int32).ctypes.data == address


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Runs a kernel as a new process would, and returns how many were compiled for it."""
    monkeypatch.setenv("POINTDET_CACHE", str(tmp_path / "cache"))
    optimised, sources = compiler.optimised, []
    monkeypatch.setattr(compiler, "optimised", lambda *a: sources.append(a) or optimised(*a))

    def run(value=3):
        def store(span, target):
            target[0] = value

        monkeypatch.setattr(compiler, "_loaded", {})
        sources.clear()
        compiled.launch(store, 1, 1, target := np.zeros(1))
        assert target[0] == value
        return len(sources)

    return run


def test_a_later_start_compiles_only_what_has_changed(start):
    assert [start(), start(), start(4), start()] == [1, 0, 1, 0]


@pytest.mark.parametrize("damage", ["empty", "truncated", "altered", "another kernel's"])
def test_a_damaged_cache_heals(start, tmp_path, damage):
    start()
    (path,) = (tmp_path / "cache/kernels").iterdir()
    start(4)
    (other,) = set(path.parent.iterdir()) - {path}
    data = path.read_bytes()
    damaged = {"empty": b"", "truncated": data[:-9], "altered": data[:99] + b"\xcc" + data[100:]}
    path.write_bytes(damaged.get(damage, other.read_bytes()))
    assert [start(), start()] == [1, 0]


def test_a_cache_that_cannot_be_written_is_done_without(start, tmp_path):
    (tmp_path / "cache").touch()
    assert [start(), start()] == [1, 1]


def test_the_cache_keeps_a_limited_number_of_kernels(start, tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "CACHED_KERNELS", 2)
    assert sum(map(start, range(4))) == 4 and len(list((tmp_path / "cache/kernels").iterdir())) == 2


V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "variable", "expected"),
    [
        (None, {}, "", 16),
        (None, {}, "4", 4),
        (None, {}, "4,2", 4),
        (None, {}, "0", 16),
        (None, {}, "many", 16),
        (None, {}, "64", 16),
        ("0::/", {"cpu.max": "max 100000\n"}, "", 16),
        ("0::/", {"cpu.max": "250000 100000\n"}, "8", 3),
        ("0::/", {"cpu.max": "10000 100000\n"}, "", 1),
        ("0::/a/b", {"a/cpu.max": "400000 100000\n", "a/b/cpu.max": "max 100000\n"}, "", 4),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/x", V1 | {"cpu/cpu.cfs_quota_us": "200000\n"}, "", 2),
        ("2:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, "", 16),
    ],
)
def test_the_limit_on_threads(tmp_path, monkeypatch, groups, files, variable, expected):
    for name, text in (files | ({"own": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "CGROUPS", tmp_path)
    monkeypatch.setattr(threads, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert threads.thread_limit() == expected
