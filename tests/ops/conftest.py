import pytest

import minicaffe
from tests.ops.tools import ops


@pytest.fixture(params=[1, 3])
def threads(request):
    before = minicaffe.get_num_threads()
    minicaffe.set_num_threads(request.param)
    yield
    minicaffe.set_num_threads(before)


@pytest.fixture
def dirty_workspace():
    """Working space full of NaN, which shows if a kernel multiplies leftovers by zero."""
    ops.workspace.reserve(2**24)
    ops.workspace.space[:] = 0xFF
