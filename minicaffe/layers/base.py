"""The contract between a layer and its net."""

from dataclasses import dataclass, field
from enum import Enum, auto
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from minicaffe import files, fillers, runtime
from minicaffe.blob import Blob
from minicaffe.errors import ExportError, LimitError, NetError, format_shape
from minicaffe.ops import Ops, Shape
from minicaffe.random import Random, thread_stream
from minicaffe.runtime import Device
from minicaffe.schema import Message, pb
from minicaffe.system import memory_limit

if TYPE_CHECKING:
    from minicaffe.layers.graph import Graph

Blobs = list[Blob]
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


@dataclass
class Context:
    """What the layers of a net are given besides their own settings."""

    device: Device = runtime.default_device
    stream: Random | None = None
    """A random stream to use in place of the calling thread's."""
    source: Path | None = None
    """The file that defines the net. It is named in errors, and anchors relative paths."""
    rank: int = 0
    world: int = 1
    """This worker and the number of workers. Data layers take every `world`-th record."""
    fill: bool = True
    """Fillers run. Without, learned blobs start at 0, which suits weights about to be replaced."""
    dry: bool = False
    """Only shapes are wanted: nothing is filled or read, and no Python layer is imported."""
    room: int = field(default_factory=memory_limit)
    """The bytes that are not yet spoken for."""

    def __post_init__(self) -> None:
        self.fill &= not self.dry

    @property
    def random(self) -> Random:
        return self.stream or thread_stream()

    def claim(self, shape: Shape, copies: int = 1) -> None:
        """Refuse, before anything is allocated, a net that cannot fit in memory."""
        ops = self.device.ops
        size = prod(shape) * ops.dtype.itemsize * copies
        if size > self.room and ops.on_host and not self.dry:
            raise LimitError(
                f"a blob of shape {format_shape(shape)} needs {size / 1e9:.3g} GB, and only "
                f"{self.room / 1e9:.3g} GB of memory is left; use a smaller batch or input"
            )
        self.room -= size


class Parameters(list[Blob]):
    """A layer's learned blobs."""

    def __init__(self, name: str, context: Context) -> None:
        super().__init__()
        self._name, self._context = name, context

    def add_blob(self, *shape: int, filler: Message = None) -> Blob:
        """Append a blob, filled with zeros or by a FillerParameter."""
        blob = Blob(shape, f"{self._name}.{len(self)}", self._context.device)
        self._context.claim(blob.shape)
        # New storage is zero already, and leaving it untouched speeds up loading weights into it.
        if filler is not None and filler.ListFields() and self._context.fill:
            fillers.fill(blob.data, filler, self._context.random)
        self.append(blob)
        return blob


class Layer:
    """One step of a net. Subclasses write `setup`, `reshape`, `forward` and `backward`.

    Built-in layers compute on `blob.value` and `blob.grad` through `self.ops`, and so run on any
    device. A layer that uses `blob.data` and `blob.diff` instead runs on the host.

    A layer raises a `MinicaffeError` that says what was expected, what was found and what to
    change; the net puts the file and the layer's name in front.

    The attributes below are what the net plans from. `setup` may override them.
    """

    role: ClassVar[Role] = Role.COMPUTE
    bottom_count: tuple[int, int | None] = (0, None)
    top_count: tuple[int, int | None] = (0, None)
    """The fewest and the most. None is no limit."""
    in_place = False
    """Forward and backward are right when top i is bottom i. If not, the net makes a copy."""
    backward_reads: tuple[str, ...] = ("bottom", "top")
    """Whose data backward needs. The net keeps it from being overwritten in place."""
    aliases_bottom = False
    """The tops share the first bottom's data."""
    passes_diff: tuple[int, ...] = ()
    """Bottoms whose diff equals the top's. Backward must cope with the two sharing storage."""
    static_shapes = False
    """The tops' shapes follow from the bottoms' shapes, so `reshape` can wait for a change."""
    replayable = False
    """While shapes stay the same, each pass makes the same `self.ops` calls and nothing else."""
    no_gradient_bottoms: tuple[int, ...] = ()
    """Bottoms that have no gradient, which `force_backward` therefore leaves out."""
    loose_weight_shapes = False
    """Stored blobs may differ from its own in axes of size 1."""
    rectifies = False
    """`forward` takes `rectify=True`, and then clamps its top at 0 in the same pass."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Python layers often define `__init__` without calling the base class's.
        layer = super().__new__(cls)
        Layer.__init__(layer)
        return layer

    def __init__(self, layer_param: Message = None, context: Context | None = None) -> None:
        self.layer_param = pb.LayerParameter() if layer_param is None else layer_param
        self.context = context or Context(room=2**62)
        self.ops: Ops = self.context.device.ops
        self.type: str = self.layer_param.type
        self.phase: int = self.layer_param.phase
        self.param_str: str = self.layer_param.python_param.param_str
        self.blobs = Parameters(self.layer_param.name, self.context)
        # The net sets these two once every layer is set up.
        self.param_propagate_down: list[bool] = []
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

    def to_onnx(self, graph: "Graph", inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        """Add the forward pass to a graph, and return the values that stand for the tops."""
        raise ExportError("this layer has no ONNX form; export a deploy net without it")

    def multiply_adds(self, bottom: Blobs, top: Blobs) -> int:
        """The multiply-adds in the matrix products of a forward pass."""
        return 0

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
        specs = self.layer_param.param
        while len(specs) < len(self.blobs):
            specs.add()
        for index in indices:
            if specs[index].HasField("lr_mult") and specs[index].lr_mult != 0:
                raise NetError(f"blob {index} is not learned; set its lr_mult to 0")
            specs[index].lr_mult = 0


class OpsLayer(Layer):
    """The usual case: one bottom, one top, and all the work done through `self.ops`."""

    bottom_count: tuple[int, int | None] = (1, 1)
    top_count: tuple[int, int | None] = (1, 1)
    static_shapes = True
    replayable = True
    param_blocks: tuple[str, ...] = ()
    """The `*_param` blocks that it reads. The net reports any other block as ignored."""

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("minicaffe.") and "replayable" not in vars(cls):
            cls.replayable = False  # nobody has promised that a user's passes never vary

    @property
    def settings(self) -> Message:
        """The first of those blocks."""
        return getattr(self.layer_param, self.param_blocks[0])


def require(condition: object, message: str) -> None:
    """Refuse a definition."""
    if not condition:
        raise NetError(message)


def describe(blob: Blob) -> str:
    """A blob's name and shape, for messages."""
    return f'"{blob.name}" ({format_shape(blob.shape)})'
