import subprocess

import pytest


@pytest.fixture
def in_real_caffe(real_caffe, tmp_path):
    """Run a script in real pycaffe, with `caffe` and `np` imported, in the test's folder."""

    def run(script):
        command = [real_caffe, "-c", f"import caffe, numpy as np\n{script}"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stderr[-2000:]

    return run
