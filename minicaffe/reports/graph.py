"""A picture of a net, with the shapes that a survey finds on its arrows."""

import logging
from collections import Counter
from collections.abc import Sequence

from minicaffe.errors import MinicaffeError
from minicaffe.files import PathLike
from minicaffe.net.definition import active_layers
from minicaffe.net.dialects import default_dialect
from minicaffe.net.survey import survey
from minicaffe.outputs import check_not_input
from minicaffe.pycaffe import draw
from minicaffe.reports.summary import Shapes, by_name, find_net
from minicaffe.schema import NetSource, pb, source_path

logger = logging.getLogger(__name__)


def draw_model(
    model: NetSource,
    output: PathLike,
    shapes: Shapes = None,
    *,
    phase: int | None = None,
    level: int | None = None,
    stages: Sequence[str] = (),
    dialect: str | None = None,
    rankdir: str = "TB",
    display_lrm: bool = False,
    merge: bool = False,
) -> None:
    """Write the format that `output`'s extension names. `model` and `shapes` are as in `summary`.

    Every layer is drawn, unless a phase, level or stage is chosen. With `merge`, in-place layers
    share the box of the layer before them.
    """
    with default_dialect(dialect):
        definition, source = find_net(model, phase, level, stages)
    check_not_input(output, [source_path(model), source])
    try:
        rows = survey(definition, source, by_name(shapes)).layers
    except MinicaffeError as error:
        if shapes:
            raise
        logger.warning("Drawing without shapes. %s", error)  # A picture helps to find the fault.
        rows = []
    if phase is not None or level is not None or stages:
        phase = definition.state.phase
        definition = pb.NetParameter(name=definition.name, layer=active_layers(definition))
    # The TRAIN and TEST data layers often have one name, and batches of different sizes.
    names = Counter(layer.name for layer in definition.layer)
    known = {
        (row.name, blob): shape
        for row in rows
        for blob, shape in row.tops.items()
        if shape is not None and not row.guessed and names[row.name] == 1
    }
    dot = draw.to_dot(definition, rankdir, phase, display_lrm, shapes=known, merge=merge)
    draw.write(dot, output)
