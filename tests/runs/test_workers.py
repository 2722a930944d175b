"""Runs that are shared out among local processes, and on a real Ray that stays on loopback."""

import ipaddress
import logging
import os
import socket
import subprocess
from dataclasses import replace
from unittest.mock import patch

import psutil
import pytest

from pointdet.errors import ConfigError, InputError, SetupError
from pointdet.runs import Output, open_run
from pointdet.specs import RecordingSpec
from tests.runs.fakes import command_line, detect, fake_job


def test_a_killed_worker_changes_nothing(frames, tmp_path, undisturbed):
    arguments = command_line(frames, "--workers", 2, die_after=6, log=tmp_path, seconds=0.02)
    process = subprocess.run(arguments, capture_output=True, timeout=300)
    assert process.returncode == 0, process.stderr
    assert process.stdout == undisturbed
    assert (tmp_path / "died").exists()
    assert len(list(tmp_path.glob("pid*"))) == 3


def test_an_address_with_no_cluster_is_refused(frames, out):
    pytest.importorskip("ray")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(SetupError, match="Cannot join"):
            open_run(fake_job(frames), Output(out), ray=address).__enter__()


def test_each_local_worker_gets_a_gpu_of_its_own_and_none_outlives_the_run(
    frames, out, monkeypatch
):
    monkeypatch.setattr("pointdet.runs.fleet.visible_gpus", lambda: ["3", "GPU-ab"])
    job, before = fake_job(frames, backend="cuda"), set(psutil.Process().children())
    with open_run(job, Output(out), ray="local") as run:
        assert len(list(run)) == 40
        workers = set(psutil.Process().children()) - before
        assert {one.environ()["CUDA_VISIBLE_DEVICES"] for one in workers} == {"3", "GPU-ab"}
    assert set(psutil.Process().children()) == before
    with pytest.raises(ConfigError, match="GPU of its own: 3 wanted, and there are 2"):
        detect(job, out, workers=3, overwrite=True)


def start_ray(ray):
    """Ray has no public switch for these. If it renames one, this fails before Ray starts."""
    environment = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        patch.dict(os.environ, environment),
        # Otherwise Ray swaps 127.0.0.1 for the machine's outward address.
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # With the dashboard and statistics off, this server still asks three clouds for metadata.
        patch("ray._private.node.Node.start_api_server"),
        patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        ray.init(
            "local",
            include_dashboard=False,
            num_cpus=2,
            num_gpus=0,
            resources={"TPU": 0},  # Describing a TPU asks the cloud's metadata server.
            object_store_memory=256 << 20,
            logging_level=logging.ERROR,
        )
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    links = [
        link for one in processes if one.status() != "zombie" for link in one.net_connections()
    ]
    hosts = {end.ip for link in links for end in (link.laddr, link.raddr) if end}
    assert all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)


class TestSharedOut:
    @pytest.fixture(scope="class", autouse=True, params=["processes", "ray"])
    @classmethod
    def workers(cls, request, tmp_path_factory):
        if request.param == "processes":
            yield request.param
            return
        ray = pytest.importorskip("ray")
        with patch.dict(os.environ, HOME=str(tmp_path_factory.mktemp("home"))):  # for its token
            try:
                start_ray(ray)
                yield request.param
            finally:
                ray.shutdown()

    def test_a_dead_worker_is_replaced(self, frames, out, tmp_path, undisturbed):
        (log := tmp_path / "log").mkdir()
        detect(fake_job(frames, die_after=6, log=log), out, workers=2)
        assert (log / "died").exists() and out.read_bytes() == undisturbed

    def test_parts_keep_sweep_history_and_intensity_scale_and_resume(self, frames, out):
        job = replace(fake_job(frames, sweeps=3), recording=RecordingSpec(static=True))
        detect(job, out)
        whole = out.read_bytes()
        lines = whole.splitlines(keepends=True)
        out.write_bytes(
            b"".join([lines[0], b'{"frame":"000001","boxes":[],"error":"away"}\n', *lines[2:9]])
        )
        assert detect(job, out, workers=2, resume=True).resumed > 0
        assert out.read_bytes() == whole

    def test_errors_arrive_as_themselves(self, frames, out, workers):
        with pytest.raises(InputError, match="does not exist"):
            detect(fake_job(frames / "mistyped"), out, workers=1)
        if workers == "ray":
            with pytest.raises(ConfigError, match="CPU of its own"):
                detect(fake_job(frames), out, workers=4000)

    def test_a_worker_that_sees_another_job_is_refused(self, frames, out):
        with open_run(fake_job(frames), Output(out), workers=2) as run:
            run.outline.record.identity["model_fingerprint"] = "as another machine has it"
            with pytest.raises(ConfigError, match="model_fingerprint changed"):
                list(run)
