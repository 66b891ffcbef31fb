"""Two replicas against one device. Equal results also show that the two draw different noise."""

import functools
import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny

pytestmark = pytest.mark.once
SCRIPT = Path(__file__).with_name("replica.py")
on_one_device = functools.cache(runpy.run_path(SCRIPT)["summary"])
FAMILIES = ["diffwave_fast", "ddpm", "pixelcnn", "pixelrnn", "vqvae"]


def address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def torchrun():
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={address()[10:]}"]
    return [(["-m", "torch.distributed.run", *options], {"GLOO_SOCKET_IFNAME": "lo"})]


def jax_devices():
    return [([], {"JAX_NUM_CPU_DEVICES": "2"})]


def jax_processes():
    shared = {
        "KERAS_DISTRIBUTION_JOB_ADDRESSES": address(),
        "KERAS_DISTRIBUTION_NUM_PROCESSES": "2",
    }
    return [([], {**shared, "KERAS_DISTRIBUTION_PROCESS_ID": rank}) for rank in "01"]


def tensorflow_workers():
    cluster = {"worker": [address(), address()]}
    tasks = ({"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1))
    return [([], {"TF_CONFIG": json.dumps(task)}) for task in tasks]


@pytest.mark.parametrize(
    ("backend", "launches", "names"),
    [
        pytest.param("torch", torchrun, list(tiny.CASES), id="torch processes"),
        pytest.param("jax", jax_devices, FAMILIES, id="jax devices"),
        pytest.param("jax", jax_processes, ["vqvae"], id="jax processes"),
        pytest.param("tensorflow", lambda: [([], {})], FAMILIES, id="tensorflow devices"),
        pytest.param("tensorflow", tensorflow_workers, ["vqvae"], id="tensorflow processes"),
    ],
)
def test_two_replicas_stay_identical_and_match_one_device(
    tmp_path, pytestconfig, backend, launches, names
):
    if backend != "torch" and not pytestconfig.getoption("thorough"):
        names = [name for name in names if name in ("ddpm", "vqvae")]
    shared = {**os.environ, "KERAS_BACKEND": backend, "PYTHONPATH": str(SCRIPT.parent.parent)}
    with (tmp_path / "log").open("w") as log:
        processes = [
            subprocess.Popen(
                [sys.executable, *prefix, SCRIPT, tmp_path, *names],
                env=shared | env,
                stdout=log,
                stderr=log,
            )
            for prefix, env in launches()
        ]
    try:
        assert not any(process.wait(400) for process in processes), (tmp_path / "log").read_text()[
            -4000:
        ]
    finally:
        for process in processes:
            process.terminate()
    for name in names:
        found, expected = (
            [np.load(path) for path in tmp_path.glob(f"{name}-?.npz")],
            on_one_device(name),
        )
        first, second = np.concatenate([each["moves"] for each in found])
        np.testing.assert_array_equal(first, second, err_msg=name)
        np.testing.assert_allclose(found[0]["losses"], expected["losses"], rtol=2e-3, err_msg=name)
        assert tiny.decibels(first, expected["moves"][0]) > 30, name
