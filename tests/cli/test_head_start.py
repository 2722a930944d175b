import ctypes
import os
import threading

import numpy as np
import pytest

from pointdet.backends.cuda.program import Kernel, LaunchPlan, Program
from pointdet.backends.engine import Engine, Header
from pointdet.host.head_start import start_gpu
from tests.recordings.samples import KITTI


class Driver:
    def __init__(self, status):
        self.calls, self._status = [], status

    def __getattr__(self, name):
        return lambda *_: self.calls.append(name) or self._status


def calls_for(engine, monkeypatch, status=0):
    driver, before = Driver(status), set(threading.enumerate())
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    monkeypatch.setattr(os, "environ", {})
    start_gpu(engine)
    for thread in set(threading.enumerate()) - before:
        thread.join()
    return driver.calls


@pytest.mark.parametrize("backend", ["cuda", "cpu"])
def test_only_an_engine_for_the_gpu_takes_a_context(backend, tmp_path, monkeypatch):
    program = Program(
        90, LaunchPlan([], [], {}, [], {}, {}), [Kernel("k", 1, 0, False)], [b"k"], {}
    )
    thresholds = dict.fromkeys(KITTI.classes, 0.1)
    given = {"backend": backend, "precision": "fp32", "info": KITTI, "thresholds": thresholds}
    header = Header(**given, outputs={}, config={}, built_by="")
    arrays = program.to_arrays() if backend == "cuda" else {"weight": np.zeros(3)}
    Engine(header, arrays).save(tmp_path / "a.engine")
    calls = calls_for(tmp_path / "a.engine", monkeypatch)
    assert ("cuDevicePrimaryCtxRetain" in calls) == bool(calls) == (backend == "cuda")


def test_failures_are_left_for_the_backend_to_report(tmp_path, monkeypatch):
    assert calls_for(tmp_path / "missing.engine", monkeypatch) == []
    assert calls_for(None, monkeypatch, status=100) == ["cuInit"]
