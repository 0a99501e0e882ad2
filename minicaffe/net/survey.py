"""A net's shapes and costs, as far as they can be told without its data or its Python layers."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from minicaffe.blob import Blob
from minicaffe.errors import FileError, MinicaffeError, NetError, suggest
from minicaffe.layers.base import Context, Layer, Role
from minicaffe.layers.data.source import Source
from minicaffe.layers.python import StandIn
from minicaffe.layers.registry import role_of
from minicaffe.net.build import Builder
from minicaffe.net.definition import in_state, layers_to_build
from minicaffe.net.needs import needs_of
from minicaffe.net.roles import blank_layer, takes_samples
from minicaffe.ops import Shape
from minicaffe.schema import pb

logger = logging.getLogger(__name__)

_VALUE_BYTES = 4


@dataclass
class Row:
    """One layer. What cannot be told is None."""

    name: str
    type: str
    tops: dict[str, Shape | None]
    guessed: bool = False
    """Its figures rest on a guess at some input's shape."""
    parameter_shapes: list[Shape] | None = None
    parameters: int | None = None
    """The values that it owns. Shared ones count in the first layer that has them."""
    flops: int | None = None
    """Twice the multiply-adds of its matrix products, for the whole batch."""
    memory: int | None = None
    """The bytes of its own tops and parameters."""
    weights_rms: list[float] | None = None
    """The root mean square of each of its blobs in the weights files, if they hold it."""


@dataclass
class Summary:
    """A row for each layer. The totals are over the layers whose figures are known."""

    name: str
    phase: int
    layers: list[Row]
    doubts: dict[str, str]
    """For each blob where guessing starts, why."""

    @property
    def parameters(self) -> int:
        return sum(row.parameters or 0 for row in self.layers)

    @property
    def flops(self) -> int:
        return sum(row.flops or 0 for row in self.layers)

    @property
    def memory(self) -> int:
        return sum(row.memory or 0 for row in self.layers)

    @property
    def guessed(self) -> bool:
        """Whether the parameters or FLOPs rest on a guess."""
        return any(row.guessed and (row.parameters or row.flops) for row in self.layers)

    @property
    def complete(self) -> bool:
        return all(row.parameters is not None for row in self.layers)


def survey(
    definition: pb.NetParameter, source: Path | None, shapes: Mapping[str, Shape] | None = None
) -> Summary:
    """Summarise a net in its state. `shapes` sets the tops of Input, data and Python layers; the
    name "" stands for the first of those."""
    specs = layers_to_build(definition, source)
    settable = [name for spec in specs if _is_origin(spec) for name in spec.top]
    given = {name or "".join(settable[:1]): shape for name, shape in (shapes or {}).items()}
    for name in given.keys() - settable:
        raise NetError(
            f'--shape: "{name}" is not the top of an Input, data or Python layer'
            f"{suggest(name, settable)}; those are: {', '.join(dict.fromkeys(settable))}"
        )
    surveyor = _Surveyor(Context(source=source, needs=needs_of(definition), dry=True), given)
    rows = [surveyor.add(spec) for spec in specs]
    written = {spec.name for spec in in_state(definition)}
    rows = [row for row in rows if row.name in written]  # not the automatic Splits
    return Summary(definition.name, definition.state.phase, rows, surveyor.doubts)


def sample_shapes(part: pb.NetParameter, source: Path | None) -> dict[str, Shape]:
    """The shapes of the tops of Input and data layers, as far as the data or the settings tell.

    It is for nets whose data layers are about to be replaced, so a fault in one is only logged.
    """
    shapes = {}
    for spec in filter(takes_samples, part.layer):
        if isinstance(blank_layer(spec), StandIn):
            continue
        try:
            row = survey(pb.NetParameter(layer=[spec]), source).layers[0]
        except MinicaffeError as error:
            logger.warning("Going on without the shapes of one layer. %s", error)
        else:
            shapes.update({name: s for name, s in row.tops.items() if s is not None and all(s)})
    return shapes


def _is_origin(spec: pb.LayerParameter) -> bool:
    """Whether its tops' shapes do not follow from anything that a survey computes."""
    return spec.type == "Python" or not spec.bottom


def _guesses(layer: Layer) -> bool:
    return isinstance(layer, Source | StandIn) and layer.shapes_are_guessed


class _Surveyor:
    """Builds a net layer by layer, and goes on past the layers that cannot be shaped."""

    def __init__(self, context: Context, given: Mapping[str, Shape]) -> None:
        self.doubts: dict[str, str] = {}
        self._given = given
        self._builder = Builder(context)
        self._unknown: set[str] = set()
        self._guessed: set[str] = set()

    def add(self, spec: pb.LayerParameter) -> Row:
        builder, row = self._builder, Row(spec.name, spec.type, {})
        row.guessed = not self._guessed.isdisjoint(spec.bottom)
        learned = len(builder.learnables)
        built = self._unknown.isdisjoint(spec.bottom) and self._build(spec, row.guessed)
        for name in spec.top:
            builder.blobs.setdefault(name, Blob(name=name))
            if row.guessed:
                self._guessed.add(name)
            if not built and name not in spec.bottom:
                self._unknown.add(name)
        if _is_origin(spec):
            self._settle(spec, sure=built and not _guesses(builder.steps[-1].layer))
            row.guessed = not self._guessed.isdisjoint(spec.top)
        blobs = {name: builder.blobs[name] for name in spec.top}
        row.tops = {n: None if n in self._unknown else blob.shape for n, blob in blobs.items()}
        values = sum(blob.count for name, blob in blobs.items() if name not in spec.bottom)
        if built:
            step = builder.steps[-1]
            row.parameter_shapes = [blob.shape for blob in step.layer.blobs]
            row.parameters = sum(owned.blob.count for owned in builder.learnables[learned:])
            row.flops = 2 * step.layer.multiply_adds(step.inputs, step.top)
            own = 0 if step.layer.aliases_bottom else values
            row.memory = _VALUE_BYTES * (row.parameters + own)
        elif _is_origin(spec) and self._unknown.isdisjoint(spec.top):
            row.parameter_shapes, row.parameters, row.flops = [], 0, 0
            row.memory = _VALUE_BYTES * values
        return row

    def _build(self, spec: pb.LayerParameter, on_a_guess: bool) -> bool:
        """Set a layer up. A failure is the net's fault only if the bottoms' shapes are sure."""
        try:
            self._builder.add(spec)
        except MinicaffeError as error:
            if not on_a_guess and not isinstance(error.__cause__, FileError):
                raise
            return False
        return True

    def _settle(self, spec: pb.LayerParameter, sure: bool) -> None:
        """Decide the shapes of the tops of an Input, data or Python layer."""
        blobs, given = self._builder.blobs, self._given
        tops = [name for name in spec.top if name not in spec.bottom or name in given]
        is_input = role_of(spec.type) is Role.INPUT
        reason = "Python layers are not run" if spec.type == "Python" else "the data is missing"
        for name in tops:
            if name in given:
                blobs[name].reshape(*given[name])
                self._unknown.discard(name)
                self._guessed.discard(name)
                continue
            if tops[0] in given and not spec.bottom and not is_input:
                # Labels follow the batch size of their images.
                blobs[name].reshape(*given[tops[0]][:1], *blobs[name].shape[1:])
                self._unknown.discard(name)
            elif is_input and not spec.input_param.shape:
                self._unknown.add(name)
                sure, reason = False, "the file gives it no shape"
            if not sure:
                self._guessed.add(name)
                self.doubts.setdefault(name, reason)
