"""The contract between a layer and its net."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, Flag, auto
from functools import cached_property
from pathlib import Path
from typing import ClassVar, SupportsIndex, TypeVar

import numpy as np
from google.protobuf.message import Message

from minicaffe import files, fillers
from minicaffe.blob import Blob
from minicaffe.data.needs import Needs
from minicaffe.errors import ExportError, NetError, format_axes
from minicaffe.layers.graph import Graph
from minicaffe.ops import Array, Ops, Slot
from minicaffe.random import Random, thread_stream
from minicaffe.runtime import Device, default_device
from minicaffe.schema import pb

L = TypeVar("L", bound="Layer")

Blobs = list[Blob]
Fraction = tuple[np.ndarray | float, np.ndarray | float | None]
"""A sum, and the count that divides it. None is for a sum that is not divided."""
TRAIN: int = pb.TRAIN
TEST: int = pb.TEST


class Role(Enum):
    """What a type of layer is for."""

    INPUT = auto()
    """Its tops are the net's inputs, which the user fills."""
    SOURCE = auto()
    """It brings samples into the net by itself."""
    COMPUTE = auto()
    LOSS = auto()
    """Its first top has loss weight 1 by default, and is made if the definition names none."""
    METRIC = auto()
    """It scores the net's results, and has no gradient."""


class Reads(Flag):
    """The data that a layer's backward needs. If an in-place layer would overwrite that, the net
    saves a copy during forward, and shows backward the copy."""

    NOTHING = 0
    BOTTOM = auto()
    TOP = auto()
    SIGN = auto()
    """Only whether the bottom is above 0, which the layer's own forward leaves as it is."""
    SAVED = auto()
    """With BOTTOM or TOP: always show a copy, labels aside. This is for layers that in Caffe keep
    what they need, so that an edit of the blob after forward does not reach their gradient."""


@dataclass
class Context:
    """What the layers of a net are given besides their own settings."""

    device: Device = default_device
    stream: Random | None = None
    """A random stream to use in place of the calling thread's."""
    source: Path | None = None
    needs: Needs = field(default_factory=Needs)
    """The file that defines the net. It is named in errors, and anchors relative paths."""
    rank: int = 0
    world: int = 1
    """This worker and the number of workers. Data layers take every `world`-th record."""
    fill: bool = True
    """Fillers run. Without, learned blobs start at 0, which suits weights about to be replaced."""
    serving: bool = False
    """Every learned blob must come from a file, so random fillers need not run."""
    dry: bool = False
    """Only shapes are wanted: nothing is filled or read, and no Python layer is imported."""
    iteration: Slot = field(default_factory=Slot)
    """The iteration that the net's solver is at, for layers that follow a schedule."""

    def __post_init__(self) -> None:
        self.fill &= not self.dry

    @property
    def random(self) -> Random:
        return self.stream or thread_stream()


class Parameters(list[Blob]):
    """A layer's learned blobs."""

    def __init__(self, name: str, context: Context) -> None:
        super().__init__()
        self._name, self._context = name, context

    def add_blob(self, *shape: int, filler: pb.FillerParameter | None = None) -> Blob:
        """Append a blob, filled with zeros or by a FillerParameter."""
        blob = Blob(shape, f"{self._name}.{len(self)}", self._context.device)
        # New storage is zero already, and leaving it untouched speeds up loading weights into it.
        is_spared = self._context.serving and filler is not None and not fillers.is_fixed(filler)
        if filler is not None and filler.ListFields() and self._context.fill and not is_spared:
            fillers.fill(blob.data, filler, self._context.random)
        self.append(blob)
        return blob

    def __setitem__(self, index: SupportsIndex | slice, found: Blob | Iterable[Blob], /) -> None:
        """As in pycaffe, the layer then uses that very blob."""
        items = list(found) if isinstance(index, slice) and isinstance(found, Iterable) else [found]
        if not all(isinstance(item, Blob) for item in items):
            raise NetError(
                f'params["{self._name}"] holds blobs, and was given {type(found).__name__}; to set '
                f'the numbers, write params["{self._name}"][i].data[...] = values'
            )
        list.__setitem__(self, index, items if isinstance(index, slice) else found)  # type: ignore

    def __reduce__(self) -> tuple[object, ...]:
        return list, (list(self),)

    @property
    def program_key(self) -> tuple[Blob, ...]:
        return tuple(self)

    __hash__ = object.__hash__  # type: ignore[assignment]


class Layer:
    """One step of a net. Subclasses write `setup`, `reshape`, `forward` and `backward`.

    On `blob.data` and `blob.diff` a layer runs on the host, as in pycaffe. On `blob.value` and
    `blob.grad`, through `self.ops`, it runs on any device.

    A layer raises a `MinicaffeError` that says what was expected, what was found and what to
    change; the net puts the file and the layer's name in front.

    The net plans from the attributes below. `setup` may override all but the first.
    """

    role: ClassVar[Role] = Role.COMPUTE
    bottom_count: tuple[int, int | None] = (0, None)
    top_count: tuple[int, int | None] = (0, None)
    """The fewest and the most. None is no limit."""
    in_place = False
    """Forward and backward are right when top i is bottom i. If not, the net makes a copy."""
    backward_reads = Reads.BOTTOM | Reads.TOP
    aliases_bottom = False
    """The tops share the first bottom's data."""
    no_gradient_bottoms: tuple[int, ...] = ()
    """Such as labels. `force_backward` leaves them out."""
    mixes_records = False
    """What it does with a record depends on the others, or it keeps count of them all."""
    unlearned: tuple[int, ...] = ()
    """The indices of the blobs that `exclude_from_solver` has marked."""
    own_blocks: ClassVar[Mapping[str, type]] = {}
    """The `*_param` blocks that a registered layer defines for itself, each by a dataclass. Before
    `setup`, the net reads each into the layer's attribute of the same name."""

    def __new__(cls: type[L], *args: object, **kwargs: object) -> L:
        layer = super().__new__(cls)
        if cls.__init__ is not Layer.__init__:  # A Python layer's own often does not call ours.
            Layer.__init__(layer)
        return layer

    def __init__(
        self, layer_param: pb.LayerParameter | None = None, context: Context | None = None
    ) -> None:
        self.layer_param = pb.LayerParameter() if layer_param is None else layer_param
        self.context = context or Context()
        self.type: str = self.layer_param.type
        self.phase: int = self.layer_param.phase
        self.param_str: str = self.layer_param.python_param.param_str
        self.blobs = Parameters(self.layer_param.name, self.context)
        # The net replaces the first before `setup`, and the others once every layer is set up.
        self.ops: Ops = self.context.device.ops
        self.param_propagate_down: tuple[bool, ...] = ()
        self.runs_backward = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        """Check the settings and add the learned blobs. Called once, with the bottoms shaped."""

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        """Check the bottoms' shapes, shape the tops, and derive whatever depends on shapes.

        It also runs when `self.ops` changes, so make the provider's constants here.
        """

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        """Compute the tops' data."""

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        """Overwrite the diffs of the bottoms that `propagate_down` marks, and add to those of
        the blobs that `self.param_propagate_down` marks."""

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        """Add the forward pass to a graph, and return the values that stand for the tops."""
        raise ExportError("this layer has no ONNX form; export a deploy net without it")

    def multiply_adds(self, bottom: Blobs, top: Blobs) -> int:
        """The multiply-adds in the matrix products of a forward pass."""
        return 0

    def top_fractions(self) -> list[Fraction]:
        """After forward, the sum and the count of which each top is the quotient, so that a
        score over many batches can add up both. The default is for means or sums over records."""
        return []

    def saved_state(self) -> dict[str, np.ndarray]:
        """What a resumed run needs besides the blobs, such as a position in the data."""
        return {}

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        """Take back what `saved_state` returned."""

    def reset_state(self) -> None:
        """Forget what earlier passes have left, such as a recurrent state."""

    def scratch_blob(self, *shape: int) -> Blob:
        """A blob for the layer's own use, which takes no memory until it is used."""
        return Blob(shape, self.layer_param.name, self.context.device)

    def resolve_path(self, path: str) -> Path:
        """Find a file that the definition names: from the working directory, else beside it."""
        source = self.context.source
        return files.resolve(path, source.parent if source else None)

    def exclude_from_solver(self, *indices: int) -> None:
        """Mark blobs, such as running statistics, that the solver must never move."""
        self.unlearned += indices
        specs = self.layer_param.param
        while len(specs) < len(self.blobs):
            specs.add()
        for index in indices:
            if specs[index].HasField("lr_mult") and specs[index].lr_mult != 0:
                raise NetError(f"blob {index} is not learned; set its lr_mult to 0")
            specs[index].lr_mult = 0


class OpsLayer(Layer):
    """A layer that does all its work through `self.ops`, by default from one bottom to one top."""

    bottom_count: tuple[int, int | None] = (1, 1)
    top_count: tuple[int, int | None] = (1, 1)
    traced: ClassVar[bool] = True
    """Its passes make the same `self.ops` calls for as long as its blobs' shapes and its own
    attributes stay the same. Their Python then runs once, and the net keeps the calls in a program.
    A class outside minicaffe does not inherit this: it must say so itself."""
    param_blocks: tuple[str, ...] = ()
    """The `*_param` blocks that it reads. The net reports any other block as ignored."""
    leaves_intact = Reads.NOTHING
    """What other layers' backward can still read from a blob after this one has run in place."""

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("minicaffe.") and "traced" not in vars(cls):
            cls.traced = False

    def __setattr__(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)
        object.__setattr__(self, "program_key", object())

    program_key: object

    def on_host(self, array: Array) -> np.ndarray:
        """A copy of one of the layer's own arrays, between passes."""
        found: list[np.ndarray] = []
        self.ops.host(lambda values: found.append(values.copy()), array)
        return found[0]

    @cached_property
    def settings(self) -> Message:
        """The first of the `param_blocks`, as it was at set-up.

        A subclass tells type checkers which message that is: `settings: pb.ReLUParameter`.
        """
        block = getattr(self.layer_param, self.param_blocks[0])
        own = type(block)()
        own.CopyFrom(block)
        return own


def is_traced(layer: Layer) -> bool:
    return isinstance(layer, OpsLayer) and type(layer).traced


def require(condition: object, message: str) -> None:
    """Refuse a definition."""
    if not condition:
        raise NetError(message)


def describe(blob: Blob) -> str:
    """A blob's name and shape, for messages."""
    return f'"{blob.name}" ({format_axes(blob.shape)})'
