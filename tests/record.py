"""Record real Caffe's results for the cases of layer test modules.

MINICAFFE_REAL_CAFFE=/path/to/python python -m tests.record tests/layers/test_vision.py
"""

import json
import os
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np

from minicaffe.compare.runners import CaffeError, run_caffe
from tests.harness import checks_of, fingerprint, recording_path


def record(module, python):
    """Write the module's recording, and return what Caffe could not run."""
    cases = [case for case in runpy.run_path(module)["CASES"] if "recording" in checks_of(case)]
    index, values, failures = {}, [], []
    with tempfile.TemporaryDirectory() as folder:
        outcomes = run_caffe(python, [case.caffe_job for case in cases], Path(folder))
        for case, outcome in zip(cases, outcomes, strict=True):
            if isinstance(outcome, CaffeError):
                failures.append(f"{module}: {case.id}: {outcome}")
                continue
            results = case.judged(outcome.items())
            index[case.id] = fingerprint(case), [(name, a.shape) for name, a in results.items()]
            values += [array.ravel() for array in results.values()]
    if values:
        path = recording_path(module)
        path.parent.mkdir(exist_ok=True)
        text = np.frombuffer(json.dumps(index).encode(), np.uint8)
        np.savez_compressed(path, index=text, values=np.concatenate(values))
        print(f"{path}: {len(index)} cases, {path.stat().st_size:,} bytes")
    return failures


if __name__ == "__main__":
    if not (sys.argv[1:] and (real := os.environ.get("MINICAFFE_REAL_CAFFE"))):
        sys.exit(__doc__)
    sys.exit("\n".join(line for name in sys.argv[1:] for line in record(name, real)) or None)
