"""Changing a definition's layers by LAYER.FIELD=VALUE."""

from minicaffe.errors import FormatError, suggest
from minicaffe.schema import pb, set_field


def names_layer(definition: pb.NetParameter, assignment: str) -> bool:
    """Whether an assignment starts with the name of one of the net's layers and a dot."""
    return _layer_name(definition, assignment) is not None


def set_in_net(definition: pb.NetParameter, assignment: str) -> None:
    """Set a field in every layer of that name, as in fc8.inner_product_param.num_output=4.

    An index chooses among repeated blocks, as in fc8.param.0.lr_mult=1.
    """
    if (name := _layer_name(definition, assignment)) is None:
        names = [spec.name for spec in definition.layer]
        given = assignment.partition("=")[0].partition(".")[0].strip()
        raise FormatError(
            f'Cannot set "{assignment}": the net has no layer "{given}"{suggest(given, names)}. '
            "Write LAYER.FIELD=VALUE, such as fc8.inner_product_param.num_output=4."
        )
    for spec in definition.layer:
        if spec.name == name:
            set_field(spec, assignment.strip()[len(name) + 1 :])


def _layer_name(definition: pb.NetParameter, assignment: str) -> str | None:
    """The longest that fits, since names may hold dots."""
    names = (spec.name for spec in definition.layer)
    return max((n for n in names if assignment.strip().startswith(f"{n}.")), key=len, default=None)
