"""Runs CPU kernels with another number of threads, or as they are for another processor."""

import os
from contextlib import contextmanager
from functools import cache

import pytest

from pointdet.host import compiled
from pointdet.host.compiled import compiler
from pointdet.host.compiled.compiler import Processor
from pointdet.host.compiled.team import Team

X86 = "x86_64-unknown-linux-gnu"
AVX2 = Processor(X86, "haswell", "+avx,+avx2,+fma")
SSE2 = Processor(X86, "x86-64", "")  # with no fused multiply-add
NEON = Processor("aarch64-unknown-linux-gnu", "cortex-a78", "+neon")

_team_of = cache(Team)


@contextmanager
def with_threads(count):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(compiled._teams, os.getpid(), _team_of(count))
        yield


@contextmanager
def compiling_for(processor):
    """Layers must be prepared inside this too, since their weights are laid out for it."""
    host = compiler.processor()
    if not host.is_x86 or not set(filter(None, processor.features.split(","))) <= set(
        host.features.split(",")
    ):
        pytest.skip(f"this processor cannot run code for {processor.name}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "processor", lambda: processor)
        patch.setattr(compiled, "_addresses", {})
        yield
