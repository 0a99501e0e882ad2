"""Reading a solver, and finding the nets and weights that it names."""

from pathlib import Path

from minicaffe import files
from minicaffe.errors import SolverError
from minicaffe.layers.base import TEST, TRAIN
from minicaffe.layers.registry import LAYER_TYPES
from minicaffe.net.definition import read_definition, set_state
from minicaffe.schema import SolverSource, pb, read_solver, source_path

TRAIN_NET_FIELDS = ("net", "net_param", "train_net", "train_net_param")


def read_settings(source: SolverSource) -> pb.SolverParameter:
    """The SolverParameter of a file, a text or a message."""
    return read_solver(source, types=LAYER_TYPES)


def net_sources(param: pb.SolverParameter, source: Path | None) -> list[Path | pb.NetParameter]:
    """The file or inline message of the training net, then that of each test net.

    `source` is the solver's file, from which relative names are tried.
    """
    named = [getattr(param, field) for field in TRAIN_NET_FIELDS if param.HasField(field)]
    if not named:
        raise SolverError(f"{source or 'It'} is a solver that names no net")
    tests: list[str | pb.NetParameter] = [*param.test_net_param, *param.test_net]
    tests += named[:1] * (len(param.test_iter) - len(tests))
    return [_find(net, source) if isinstance(net, str) else net for net in (named[0], *tests)]


def set_net_state(definition: pb.NetParameter, param: pb.SolverParameter, index: int) -> None:
    """Give net number `index` of `net_sources` the state in which the solver runs it.

    As in Caffe, the net's own `state` overrides the phase, and the solver's overrides both.
    Stages add up.
    """
    given = param.train_state
    if index:
        given = param.test_state[index - 1] if index <= len(param.test_state) else pb.NetState()
    state = pb.NetState(phase=TEST if index else TRAIN)
    state.MergeFrom(definition.state)
    state.MergeFrom(given)
    set_state(definition, state.phase, state.level, given.stage)


def net_definition(
    param: pb.SolverParameter, source: Path | None, index: int
) -> tuple[pb.NetParameter, Path | None]:
    """Net number `index` of `net_sources` in its state, and the file that holds it."""
    net = net_sources(param, source)[index]
    path = source_path(net) or source
    definition = read_definition(net, name=str(path) if path else None)
    set_net_state(definition, param, index)
    return definition, path


def weight_files(param: pb.SolverParameter, source: Path | None) -> list[Path]:
    """The files in `weights`, each entry of which may list several."""
    return [_find(name.strip(), source) for name in ",".join(param.weights).split(",") if name]


def _find(name: str, source: Path | None) -> Path:
    return files.resolve(name, source.parent if source else None)
