"""Telling changes to a solver from changes to its nets."""

from collections.abc import Sequence
from pathlib import Path

from minicaffe.net.settings import names_layer, set_in_net
from minicaffe.schema import pb, set_field
from minicaffe.solver.load import net_definition, net_sources


def apply_to_solver(
    param: pb.SolverParameter, source: Path | None, assignments: Sequence[str]
) -> list[str]:
    """Apply each FIELD=VALUE, and return the others, each of which names a layer of some net."""
    dotted = [text for text in assignments if "." in text.partition("=")[0]]
    for text in assignments:
        if text not in dotted:
            set_field(param, text)
    count = len(net_sources(param, source)) if dotted else 0
    nets = [net_definition(param, source, index)[0] for index in range(count)]
    for_nets = [text for text in dotted if any(names_layer(net, text) for net in nets)]
    for text in (text for text in dotted if text not in for_nets):
        if text.partition(".")[0].strip() in param.DESCRIPTOR.fields_by_name:
            set_field(param, text)
        else:
            set_in_net(nets[0], text)  # which says that there is no such layer
    return for_nets
