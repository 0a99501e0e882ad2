"""Whatever happens to the kernel cache, or during a compilation, costs only a compilation."""

import os
import shutil
import subprocess
import sys

import pytest

# The filler runs host kernels, and the ReLU a vector kernel.
NET = """layer { type: "DummyData" top: "x"
  dummy_data_param { shape { dim: 99 } data_filler { type: "uniform" min: -1 } } }
layer { type: "ReLU" bottom: "x" top: "y" }"""
START = f"""
import logging, minicaffe
logging.basicConfig(level=logging.INFO)
def work():
    minicaffe.set_random_seed(1)
    return minicaffe.Net({NET!r}).forward()["y"].sum()
"""
COMPILING = "Compiling kernels"


def run(cache, program="print(work())", **variables):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache), **variables}
    words = [sys.executable, "-c", START + program]
    done = subprocess.run(words, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    return folder, run(folder)[0]


@pytest.fixture
def expected(filled):
    return filled[1]


@pytest.fixture
def cache(filled, tmp_path):
    return shutil.copytree(filled[0], tmp_path / "cache")


def test_damaged_files_are_compiled_again_and_mended(cache, expected):
    paths = sorted(cache.rglob("*.kernel"))
    assert len(paths) >= 4
    another = paths[0].read_bytes()
    for number, path in enumerate(paths):
        whole = path.read_bytes()
        half = len(whole) // 2
        zeroed = whole[:half] + bytes(len(whole) - half)
        path.write_bytes([b"", whole[:half], zeroed, another][number % 4])
    for compiles in (True, False):
        found, log = run(cache)
        assert (found, COMPILING in log) == (expected, compiles)


def test_a_cache_that_cannot_be_made(tmp_path, expected):
    (tmp_path / "file").touch()
    assert run(tmp_path / "file")[0] == expected


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_full_disk(tmp_path, expected):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "
    assert run(tmp_path, limit + "print(work())")[0] == expected
    assert {path.stat().st_size for path in tmp_path.rglob("*.kernel")} == {100}


def test_two_kinds_of_processor_share_no_file(cache, tmp_path, expected):
    other = tmp_path / "other"
    assert run(other, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")[0] == expected
    ours, theirs = ({path.name for path in each.rglob("*.kernel")} for each in (cache, other))
    assert len(ours) == len(theirs)
    assert not ours & theirs


@pytest.mark.parametrize("inside", ["sublist_iterator", "install_registry", "add_object_file"])
def test_ctrl_c_while_kernels_load(cache, expected, inside):
    program = f"""
import signal, sys
def press(frame, event, _):
    if frame.f_code.co_name == {inside!r}:
        sys.settrace(None)
        signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.settrace(press)
try:
    work()
except KeyboardInterrupt:
    print(work())
"""
    assert run(cache, program)[0] == expected


def test_a_disabled_compiler_is_named(cache):
    program = "try: work()\nexcept minicaffe.errors.MinicaffeError as error: print(error)"
    assert "Unset NUMBA_DISABLE_JIT" in run(cache, program, NUMBA_DISABLE_JIT="1")[0]
