"""Fixtures for what lies outside the project. Tests that ask for one are skipped without it."""

import os
from pathlib import Path

import pytest

from tests.stand_in import stand_in  # noqa: F401


def outside(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable]).absolute()


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data: `corpus/`, `cases/`, `voc/` and `caffe/`."""
    return outside("MINICAFFE_TEST_DATA")


@pytest.fixture(scope="session")
def real_caffe():
    """A Python interpreter that can import real pycaffe. Caffe's tools lie beside it."""
    return outside("MINICAFFE_REAL_CAFFE")
