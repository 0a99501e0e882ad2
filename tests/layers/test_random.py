"""Seeded random settings and shapes from every module's `draw`, against a live Caffe."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest

from minicaffe.compare.runners import CaffeError, run_caffe
from tests.harness import assert_close, check_formula, checks_of

DRAWS = int(os.environ.get("MINICAFFE_TEST_DRAWS", "40"))
MODULES = sorted(
    path
    for path in Path(__file__).parent.glob("test_*.py")
    if "\ndef draw(" in path.read_text("utf-8")
)


@pytest.mark.parametrize("module", MODULES, ids=lambda path: path.stem)
def test_random_settings_match_caffe(module, real_caffe, tmp_path):
    draw = runpy.run_path(str(module))["draw"]
    cases = [draw(np.random.default_rng(seed)) for seed in range(DRAWS)]
    live = [case for case in cases if "recording" in checks_of(case)]
    outcomes = iter(run_caffe(real_caffe, [case.caffe_job for case in live], tmp_path))
    failures = []
    for case in cases:
        try:
            if "recording" not in checks_of(case):
                check_formula(case)
            elif isinstance(outcome := next(outcomes), CaffeError):
                raise outcome
            else:
                assert_close(case.run(), case.judged(outcome.items()))
        except (AssertionError, RuntimeError) as error:
            failures.append(f"{case.text(case.layer)}\n{str(error).splitlines()[0]}")
    assert not failures, "\n\n".join(failures)
