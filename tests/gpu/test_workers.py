"""Several training processes, on loopback."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from minicaffe import Net
from minicaffe.errors import DeviceError
from minicaffe.ops.cpu import CpuOps
from minicaffe.schema import read_weights
from minicaffe.solver.parallel import Workers

pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds workers through /proc")

NET = """
layer { name: "data" type: "HDF5Data" top: "x" top: "label"
        hdf5_data_param { source: "data.npz" batch_size: %d } }
layer { name: "a" type: "InnerProduct" bottom: "x" top: "a"
        inner_product_param { num_output: 9 weight_filler { type: "xavier" } } }
layer { name: "t" type: "TanH" bottom: "a" top: "a" }
layer { name: "b" type: "InnerProduct" bottom: "a" top: "b"
        inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "b" bottom: "label" top: "loss" }
"""
SOLVER = """base_lr: 0.05 lr_policy: "fixed" momentum: 0.9 weight_decay: 0.01 random_seed: 1
display: 10 test_iter: 1 test_interval: 20 solver_mode: CPU"""
TORCHRUN = ["torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m"]


def start(folder, name, batch, workers, *flags):
    """Several workers are started by torchrun, or by `train` itself if `flags` name GPUs."""
    rng = np.random.default_rng(0)
    np.savez(folder / "data.npz", x=rng.standard_normal((101, 7)), label=rng.integers(3, size=101))
    text = f'net_param {{ {NET % batch} }} {SOLVER} snapshot_prefix: "{name}"'
    (folder / "solver.prototxt").write_text(text)
    command = [
        sys.executable,
        "-m",
        *TORCHRUN * (workers > 1),
        "minicaffe",
        "train",
        "solver.prototxt",
    ]
    with (folder / f"{name}.log").open("w") as log:
        environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
        return subprocess.Popen(
            [*command, *flags], cwd=folder, env=environment, stdout=log, stderr=log
        )


def train(folder, name, batch, workers, steps, *flags):
    status = start(folder, name, batch, workers, f"--set=max_iter={steps}", *flags).wait(200)
    assert status == 0, (folder / f"{name}.log").read_text()
    layers = read_weights(folder / f"{name}_iter_{steps}.caffemodel")
    return np.concatenate([blob.data.ravel() for layer in layers for blob in layer.blobs])


def running_workers(folder, job):
    """The workers' process ids, once they have saved a snapshot."""
    deadline = time.monotonic() + 200
    while not list(folder.glob("*.solverstate")):
        assert job.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)
    lists = Path(f"/proc/{job.pid}/task").glob("*/children")
    return [int(pid) for path in lists for pid in path.read_text().split()]


def test_two_workers_equal_one_with_twice_the_batch(tmp_path):
    one, two = train(tmp_path, "one", 16, 1, 30), train(tmp_path, "two", 8, 2, 30)
    assert np.linalg.norm(one - two) <= 1e-4 * np.linalg.norm(one)
    log = (tmp_path / "two.log").read_text()
    assert log.count("Iteration 20, lr") == log.count("Iteration 20, Testing") == 1


def test_a_killed_worker_ends_the_job_which_then_resumes_exactly(tmp_path):
    job = start(tmp_path, "cut", 8, 2, "--set=max_iter=1000000", "--set=snapshot=50")
    os.kill(running_workers(tmp_path, job)[-1], signal.SIGKILL)
    assert job.wait(100) != 0
    assert "Another worker has died" in (tmp_path / "cut.log").read_text()
    last = max(int(path.stem.rpartition("_")[2]) for path in tmp_path.glob("cut*.solverstate"))
    resumed = train(tmp_path, "on", 8, 2, last + 20, f"-snapshot=cut_iter_{last}.solverstate")
    np.testing.assert_array_equal(resumed, train(tmp_path, "whole", 8, 2, last + 20))


def test_a_signal_to_one_worker_stops_all_with_a_snapshot(tmp_path):
    job = start(tmp_path, "run", 8, 2, "--set=max_iter=1000000", "--set=snapshot=50")
    os.kill(running_workers(tmp_path, job)[-1], signal.SIGINT)
    assert job.wait(100) == 0
    stopped = (tmp_path / "run.log").read_text().partition("add: -snapshot ")[2].split()[0]
    assert (tmp_path / stopped).exists()


def saved(folder):
    return sorted(int(path.stem.rpartition("_")[2]) for path in folder.glob("run*.solverstate"))


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_command_for_two_gpus_takes_signals_as_one_process_does(tmp_path):
    job = start(tmp_path, "run", 8, 1, "-gpu=0,1", "--set=max_iter=100000000")
    try:
        wait_until(lambda: "Iteration 20, lr" in (tmp_path / "run.log").read_text())
        job.send_signal(signal.SIGHUP)
        (follower,) = running_workers(tmp_path, job)
        (first,) = saved(tmp_path)
        later = f"Iteration {first // 10 * 10 + 50}, lr"
        wait_until(lambda: later in (tmp_path / "run.log").read_text())
        job.send_signal(signal.SIGINT)
        assert job.wait(100) == 0
    finally:
        job.kill()
    last = saved(tmp_path)[-1]
    assert last > first and not Path(f"/proc/{follower}").exists()
    assert "Traceback" not in (tmp_path / "run.log").read_text()
    state = f"-snapshot=run_iter_{last}.solverstate"
    resumed = train(tmp_path, "on", 8, 1, last + 5, "-gpu=0,1", state)
    alone = train(tmp_path, "alone", 16, 1, last + 5)
    assert np.linalg.norm(resumed - alone) <= 1e-4 * np.linalg.norm(alone)


def test_a_follower_that_fails_before_the_workers_meet_ends_the_job():
    script = """if True:
        import time
        from minicaffe.cli import launch
        launch.GRACE = 0
        with launch.spread_over_gpus([0, 1], ["no-such-command"]):
            time.sleep(100)"""
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.returncode == 1 and b"Worker 1 ended with status 2" in done.stderr


def test_a_fault_in_setting_up_is_not_blamed_on_another_worker():
    with pytest.raises(DeviceError, match="could not be connected: No rendezvous handler"):
        Workers(CpuOps(), "nothing://")


def test_without_nccl_gpu_workers_use_gloo(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr("torch.distributed.is_nccl_available", lambda: False)
    monkeypatch.setattr("torch.cuda.set_device", lambda device: None)
    gpu = SimpleNamespace(cuda=True, device="cuda:0")
    workers = Workers(gpu, f"file://{tmp_path}/meeting?rank=0&world_size=1")
    assert workers.gather("value") == ["value"]
    workers.leave()
    assert caplog.text.count("no NCCL") == 1


def test_workers_score_each_test_record_once(tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "SOLVER", SOLVER.replace("test_iter: 1", ""))
    train(tmp_path, "run", 8, 2, 20, "--test-data", "data.npz")
    logged = re.findall(r"Test net output #0: loss = (\S+)", (tmp_path / "run.log").read_text())
    monkeypatch.chdir(tmp_path)
    expected = Net(NET % 101, weights="run_iter_20.caffemodel").forward()["loss"]
    assert list(map(float, logged)) == pytest.approx([expected.item()], rel=1e-5)
