from itertools import islice

import pytest

from tests.fuzz.readers import READERS
from tests.fuzz.run import fuzz


@pytest.mark.parametrize("reader", READERS)
def test_mutated_files_give_only_our_own_errors(reader, tmp_path):
    outcomes = set()
    for data, outcome in islice(fuzz(reader, tmp_path, seed=1), 400):
        if isinstance(outcome, Exception):
            raise AssertionError(data) from outcome
        outcomes.add(outcome)
    assert "accepted" in outcomes and len(outcomes) > 1
