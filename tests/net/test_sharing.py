"""Nets in several threads, and copies of nets."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minicaffe
from minicaffe.errors import NetError, SolverError
from tests.net.nets import INPUT, dense, layer, squares

NOISY = INPUT + dense("fc", "x", outputs=3000) + layer("d", "Dropout", "fc", "fc") + squares("fc")


def seeded_solver(seed):
    return minicaffe.get_solver(
        f'base_lr: 1e-4 lr_policy: "fixed" random_seed: {seed} net_param {{ {NOISY} }}'
    )


def trained(solver):
    solver.step(30)
    return solver.net.params["fc"][1].data.tobytes()


def test_each_thread_has_its_own_random_stream():
    def train(seed):
        return trained(seeded_solver(seed))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(train, range(8))) == list(map(train, range(8)))


def test_a_seeded_solver_takes_its_stream_to_a_new_thread():
    with ThreadPoolExecutor(1) as threads:
        elsewhere = threads.submit(trained, seeded_solver(1)).result()
    assert elsewhere == trained(seeded_solver(1))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_copying_or_pickling_is_refused_with_the_way_to_do_it(duplicate):
    solver = seeded_solver(1)
    with pytest.raises(NetError, match=r"a Net cannot be copied or pickled.*share_with"):
        duplicate(solver.net)
    with pytest.raises(SolverError, match=r"a Solver cannot be copied or pickled.*snapshot"):
        duplicate(solver)


def test_copied_params_stand_alone():
    net = minicaffe.Net(NOISY)
    copied, before = copy.deepcopy(net.params), net.params["fc"][0].data.copy()
    net.params["fc"][0].data = 0
    np.testing.assert_array_equal(copied["fc"][0].data, before)


@pytest.mark.parametrize("method", ["forward", "backward", "reshape", "clear_param_diffs"])
def test_a_second_thread_is_turned_away_from_a_busy_net(method):
    solver, errors = seeded_solver(1), []
    with ThreadPoolExecutor(1) as threads:

        def intrude():
            errors.append(threads.submit(getattr(solver.net, method)).exception())

        solver.add_callback(intrude, lambda: None)
        solver.step(1)
        assert isinstance(errors[0], NetError) and "freeze()" in str(errors[0])
        threads.submit(getattr(solver.net, method)).result()


def test_a_settled_step_is_one_call_into_machine_code():
    net = INPUT + dense("fc", "x") + squares("fc")
    solver = minicaffe.get_solver(f'base_lr: 1e-4 lr_policy: "fixed" net_param {{ {net} }}')
    solver.step(2)
    (stretch,) = solver._iteration.stretches
    assert len(stretch.program._parts) == 1 < len(stretch.program.ops)
