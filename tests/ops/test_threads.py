"""The thread pool under users' threads and processes, and what compiles when."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from minicaffe import Net
from minicaffe.ops.cpu.jit import kernel, target

NET = """
input: "x" input_shape { dim: [4, 16, 30, 30] } force_backward: true
layer { name: "a" type: "Convolution" bottom: "x" top: "a"
        convolution_param { num_output: 32 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "p" type: "PReLU" bottom: "a" top: "a" }
layer { name: "m" type: "Pooling" bottom: "a" top: "m" pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "b" type: "Convolution" bottom: "m" top: "b"
        convolution_param { num_output: 2 kernel_size: 1 weight_filler { type: "xavier" } } }
layer { name: "y" type: "Softmax" bottom: "b" top: "y" }
"""

SCRIPT = f"""
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import minicaffe

def build():
    minicaffe.set_random_seed(1)
    return minicaffe.Net({NET!r})

def passes(net):
    x = np.random.default_rng(0).standard_normal((4, 16, 30, 30))
    for _ in range(30):
        net.backward(y=net.forward(x=x)["y"])
    return net.blobs["y"].data.tobytes() + net.params["a"][0].diff.tobytes()

def fresh(_):
    return passes(build())

expected = fresh(0)
"""


def run(more, **environment):
    environment = {**os.environ, "MINICAFFE_THREADS": "3", **environment}
    subprocess.run([sys.executable, "-c", SCRIPT + more], env=environment, check=True, timeout=300)


def test_nets_in_python_threads_repeat_bit_for_bit():
    run("assert set(ThreadPoolExecutor(3).map(passes, [build() for _ in range(3)])) == {expected}")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_run_a_net():
    pool = "with multiprocessing.get_context('fork').Pool(2) as pool: "
    run(pool + "assert set(pool.map(fresh, range(2))) == {expected}")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_thread_count_follows_the_allowed_cpus_and_blas_is_left_alone():
    code = """
import os, numpy, threadpoolctl
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
def blas():
    return [i["num_threads"] for i in threadpoolctl.threadpool_info() if "numpy" in i["filepath"]]
before = blas()
import minicaffe
assert minicaffe.get_num_threads() == 1
minicaffe.set_num_threads(5)
minicaffe.Net(%r).forward()
assert (minicaffe.get_num_threads(), blas()) == (5, before)
"""
    environment = {**os.environ, "MINICAFFE_THREADS": ""}
    subprocess.run([sys.executable, "-c", code % NET], env=environment, check=True)


def test_new_input_sizes_compile_nothing():
    net = Net(NET)
    net.forward()
    compiled = kernel._compiled.cache_info().currsize
    for size in (200, 131, 57, 30, 19, 12, 7, 4):
        net.forward(x=np.zeros((1, 16, size, size + size // 5)))
    assert kernel._compiled.cache_info().currsize == compiled


AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+lzcnt,+movbe,+popcnt,+sse4.2,+cx16,-avx512f"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("name", "features"), [("haswell", AVX2), ("x86-64", "")])
def test_kernels_are_right_on_older_processors(request, name, features):
    if features and "+avx2" not in target.processor()[1]:
        pytest.skip("needs AVX2")
    environment = {**os.environ, "NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider"]
    command += ["tests/ops/test_kernels.py", "tests/ops/test_awkward_values.py"]
    command += ["tests/frozen/test_random_nets.py", "-k", "[3- or (random_net and 3])"]
    environment["PYTEST_ADDOPTS"] = ""
    subprocess.run(command, cwd=request.config.rootpath, env=environment, check=True)
