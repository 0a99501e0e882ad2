"""A net's shapes and costs, as far as they can be told without its data or its Python layers."""

import argparse
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from minicaffe import files
from minicaffe.blob import Blob
from minicaffe.errors import FileError, MinicaffeError, NetError, suggest
from minicaffe.layers.base import TEST, TRAIN, Context
from minicaffe.layers.registry import type_problem
from minicaffe.net.build import Builder
from minicaffe.net.definition import active_layers, check_types, with_splits
from minicaffe.ops import Shape
from minicaffe.schema import Message, is_solver, pb, read_net, read_solver

_MOST_NEIGHBOURS = 50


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


@dataclass
class Survey:
    """Builds a net layer by layer, and goes on past the layers that cannot be shaped."""

    definition: Message
    source: Path
    given: dict[str, Shape]
    """Shapes that the user states. The name "" stands for the first blob."""
    rows: list[Row] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)
    """For each blob where guessing starts, why."""

    def __post_init__(self) -> None:
        self._builder = Builder(Context(source=self.source, dry=True))
        self._unknown: set[str] = set()
        self._guessed: set[str] = set()
        rewritten = pb.NetParameter()
        rewritten.CopyFrom(self.definition)
        try:
            specs = active_layers(rewritten)
            check_types(specs)
            ordered = with_splits(specs, rewritten)
        except MinicaffeError as error:
            error.args = (f"{self.source}: {error}",)
            raise
        settable = [name for spec in specs if _is_origin(spec) for name in spec.top]
        self.given = {name or "".join(settable[:1]): shape for name, shape in self.given.items()}
        for name in self.given.keys() - settable:
            raise NetError(
                f'--shape: "{name}" is not the top of an Input, data or Python layer'
                f"{suggest(name, settable)}; those are: {', '.join(dict.fromkeys(settable))}"
            )
        written = set(map(id, specs))
        for spec in ordered:
            row = self._add(spec)
            if id(spec) in written:
                self.rows.append(row)

    def _add(self, spec: Message) -> Row:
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
            self._settle(spec, built)
            row.guessed = not self._guessed.isdisjoint(spec.top)
        blobs = {name: builder.blobs[name] for name in spec.top}
        row.tops = {n: None if n in self._unknown else blob.shape for n, blob in blobs.items()}
        values = sum(blob.count for name, blob in blobs.items() if name not in spec.bottom)
        if built:
            step = builder.steps[-1]
            row.parameter_shapes = [blob.shape for blob in step.layer.blobs]
            row.parameters = sum(owned.blob.count for owned in builder.learnables[learned:])
            row.flops = 2 * step.layer.multiply_adds(step.inputs, step.top)
            row.memory = 4 * (row.parameters + (0 if step.layer.aliases_bottom else values))
        elif _is_origin(spec) and self._unknown.isdisjoint(spec.top):
            row.parameter_shapes, row.parameters, row.flops, row.memory = [], 0, 0, 4 * values
        return row

    def _build(self, spec: Message, on_a_guess: bool) -> bool:
        """Set a layer up. A failure is the net's fault only if the bottoms' shapes are sure."""
        try:
            self._builder.add(spec)
        except MinicaffeError as error:
            if not on_a_guess and not isinstance(error.__cause__, FileError):
                raise
            return False
        return True

    def _settle(self, spec: Message, built: bool) -> None:
        """Decide the shapes of the tops of an Input, data or Python layer."""
        blobs = self._builder.blobs
        tops = [name for name in spec.top if name not in spec.bottom or name in self.given]
        shapes = {name: self.given[name] for name in tops if name in self.given}
        reason = "Python layers are not run" if spec.type == "Python" else "the data is missing"
        if not built and not spec.bottom and tops and tops[0] not in shapes:
            for path, shape in _deploy_shapes(self.source, self.definition, tops[0])[:1]:
                shapes[tops[0]] = (_batch_size(spec) or shape[0], *shape[1:])
                self.doubts[tops[0]] = f"{reason}, so its shape is taken from {path.name}"
        for reader in self.definition.layer if spec.type == "Python" else ():
            if reader.type.endswith("ROIPooling"):
                for name in set(reader.bottom[1:]).intersection(tops).difference(shapes):
                    shapes[name], self.doubts[name] = (1, 5), f"{reason}, so it is one region"
        layer = self._builder.steps[-1].layer if built else None
        sure = built and not getattr(layer, "shapes_are_guessed", False)
        for name in tops:
            if name in shapes:
                blobs[name].reshape(*shapes[name])
                self._unknown.discard(name)
            elif tops[0] in shapes and not spec.bottom and spec.type != "Input":
                # Labels follow the batch size of their images.
                blobs[name].reshape(*shapes[tops[0]][:1], *blobs[name].shape[1:])
                self._unknown.discard(name)
            elif spec.type == "Input" and not spec.input_param.shape:
                self._unknown.add(name)
                sure, reason = False, "the file gives it no shape"
            if name in self.given:
                self._guessed.discard(name)
            elif not sure:
                self._guessed.add(name)
                self.doubts.setdefault(name, reason)


def _is_origin(spec: Message) -> bool:
    return spec.type == "Python" or not spec.bottom


def _batch_size(spec: Message) -> int:
    return max((getattr(block, "batch_size", 0) for _, block in spec.ListFields()), default=0)


def _deploy_shapes(source: Path, definition: Message, name: str) -> list[tuple[Path, Shape]]:
    """The shapes that a blob has in the deploy files beside a net, the most alike first."""
    ours, found = {(layer.name, layer.type) for layer in definition.layer}, []
    for path in sorted(source.parent.glob("*.prototxt"))[:_MOST_NEIGHBOURS]:
        with suppress(MinicaffeError):
            layers = read_net(path).layer if path.is_file() else []
            alike = len(ours & {(layer.name, layer.type) for layer in layers})
            for layer in layers[:1]:
                shapes = layer.input_param.shape
                if layer.top[:1] == [name] and shapes and shapes[0].dim and 2 * alike > len(layers):
                    found.append((-alike, path, tuple(shapes[0].dim)))
    return [(path, shape) for _, path, shape in sorted(found)]


def read_model(path: str) -> tuple[Message, Path]:
    """A net's definition, or that of a solver's training net, and the file that holds it."""
    if not is_solver(path):
        return read_net(path, type_problem=type_problem), Path(path)
    solver = read_solver(path, type_problem=type_problem)
    for name in ("net_param", "train_net_param"):
        if solver.HasField(name):
            return read_net(getattr(solver, name), name=path), Path(path)
    if not (solver.net or solver.train_net):
        raise NetError(f"{path} is a solver that names no net")
    named = files.resolve(solver.net or solver.train_net, Path(path).parent)
    return read_net(named, type_problem=type_problem), named


def survey(definition: Message, path: Path, args: argparse.Namespace) -> Survey:
    """Survey a net in the state that the flags choose: by default TRAIN, if it has that phase."""
    rules = [rule for layer in definition.layer for rule in layer.include if rule.HasField("phase")]
    trains = args.phase == "TRAIN" if args.phase else any(rule.phase == TRAIN for rule in rules)
    definition.state.phase = TRAIN if trains else TEST
    definition.state.level = args.level or 0
    definition.state.stage.extend(args.stage)
    return Survey(definition, path, dict(args.shape))
