"""A net and its solver's settings, as messages that can be edited, trained and written out."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from minicaffe import files
from minicaffe.data.dataset import Data
from minicaffe.layers.base import TEST, TRAIN, Context
from minicaffe.net.definition import is_included
from minicaffe.net.feed import feed_from
from minicaffe.net.roles import reads_data, takes_samples
from minicaffe.net.settings import names_layer, set_in_net
from minicaffe.random import Random
from minicaffe.schema import pb, set_field
from minicaffe.solver.load import TRAIN_NET_FIELDS, net_definition, weight_files
from minicaffe.solver.solver import Solver, get_solver

SEED = 1701
_TESTS_AND_FILES = (
    *TRAIN_NET_FIELDS,
    *("test_net", "test_net_param", "test_iter", "test_interval", "test_state", "train_state"),
    *("test_initialization", "snapshot", "snapshot_prefix"),
)


@dataclass(frozen=True)
class Plan:
    """`net` serves both phases, and `solver` names no net. `source` is the file to blame."""

    net: pb.NetParameter
    solver: pb.SolverParameter
    source: Path | None = None
    batch_size: int = 0
    """For the data that it is fed, in place of the net's own."""

    @staticmethod
    def of(param: pb.SolverParameter, source: Path) -> "Plan":
        """From a solver's training net, with a seed, and with file names that work anywhere."""
        net, path = net_definition(param, source, 0)
        net.state.ClearField("phase")
        for spec in net.layer:
            if name := spec.transform_param.mean_file:
                found = files.resolve(name, path.parent if path else None)
                spec.transform_param.mean_file = str(found.absolute())
        solver = deepcopy(param)
        solver.weights[:] = [str(found.absolute()) for found in weight_files(param, source)]
        for field in _TESTS_AND_FILES:
            solver.ClearField(field)
        solver.random_seed = param.random_seed if param.random_seed >= 0 else SEED
        plan = Plan(net, solver, path)
        if not any(map(takes_samples, plan.layers(TEST))):
            for spec in filter(takes_samples, plan.layers(TRAIN)):
                spec.ClearField("include")
                spec.ClearField("exclude")
        return plan

    def definition(self, phase: int) -> pb.NetParameter:
        """A copy of the net in one phase."""
        net = deepcopy(self.net)
        net.state.phase = phase
        return net

    def layers(self, phase: int) -> list[pb.LayerParameter]:
        state = deepcopy(self.net.state)
        state.phase = phase
        return [spec for spec in self.net.layer if is_included(spec, state)]

    def changed(self, assignments: Iterable[str]) -> "Plan":
        """A copy, after each FIELD=VALUE of the solver or LAYER.FIELD=VALUE of the net."""
        plan = deepcopy(self)
        for text in assignments:
            if names_layer(plan.net, text) or "." in text.partition("=")[0]:
                set_in_net(plan.net, text)
            else:
                set_field(plan.solver, text)
        return plan

    def fed(self, data: Data, test_data: Data | None = None) -> "Plan":
        """A copy that reads this data. With `test_data` it is tested at its last iteration."""
        plan = deepcopy(self)
        feed_from(plan.net, data, TRAIN, plan.source)
        if test_data is not None:
            feed_from(plan.net, test_data, TEST, plan.source)
            plan.solver.test_iter[:], plan.solver.test_initialization = [1], False
            plan.solver.test_interval = max(plan.solver.max_iter, 1)
        for spec in filter(reads_data, plan.net.layer) if plan.batch_size else ():
            if spec.type == "HDF5Data":
                spec.hdf5_data_param.batch_size = plan.batch_size
        return plan

    def built(self) -> Solver:
        """A solver that leaves the user's random stream alone."""
        param = deepcopy(self.solver)
        param.net_param.CopyFrom(self.net)
        return get_solver(param, source=self.source, context=Context(stream=Random()))

    def trained(self) -> Solver:
        """After `max_iter` steps, which log nothing."""
        solver = self.built()
        solver.param.display = 0
        solver.step(solver.param.max_iter)
        solver.share_weights(*solver.test_nets)
        return solver


def reading_of(spec: pb.LayerParameter) -> pb.HDF5DataParameter | pb.ImageDataParameter:
    """The settings of a layer that has been fed."""
    return spec.image_data_param if spec.type == "ImageData" else spec.hdf5_data_param
