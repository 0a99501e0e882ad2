"""One layer in its place in a net."""

from dataclasses import dataclass, field
from typing import NoReturn

from minicaffe.blob import Blob
from minicaffe.errors import LimitError, MinicaffeError, NetError, format_shape
from minicaffe.layers.base import Blobs, Context, Layer, Role
from minicaffe.ops import Shape
from minicaffe.schema import Message

FAULTS = (MinicaffeError, MemoryError)


def blame(error: BaseException, layer_param: Message, context: Context) -> NoReturn:
    """Raise an error again, with the file and the layer in front."""
    where = f'layer "{layer_param.name}" ({layer_param.type})'
    if context.source:
        where = f"{context.source}: {where}"
    if isinstance(error, MemoryError):
        raise LimitError(f"{where}: out of memory ({error}); use a smaller batch") from None
    error.args = (f"{where}: {error}",)
    raise error


@dataclass(eq=False)
class Step:
    """A layer, its blobs, and what the net decided about it."""

    layer: Layer
    layer_param: Message
    context: Context
    bottom: Blobs
    top: Blobs
    loss_weights: list[float]
    propagate_down: list[bool] = field(default_factory=list)
    runs_backward: bool = False
    rescues: list["Rescue"] = field(default_factory=list)
    """Data that this step overwrites in place while a backward pass still needs it."""
    overwritten: bool = False
    """A later step rescues data for this one."""
    shapes: list[Shape] | None = None

    def __post_init__(self) -> None:
        self.name: str = self.layer_param.name
        self.type: str = self.layer_param.type
        self.role: Role = type(self.layer).role
        self.in_place = [i for i, blob in enumerate(self.top) if blob in self.bottom[i : i + 1]]
        # A layer that cannot run in place reads a private copy instead.
        self.copied = [] if self.layer.in_place else self.in_place
        self.inputs = list(self.bottom)
        for i in self.copied:
            self.inputs[i] = Blob(self.top[i].shape, self.top[i].name, self.context.device)
        self.watched = self.bottom + self.top
        self.seen = {"bottom": self.inputs, "top": self.top}  # what backward is shown

    @property
    def steps(self) -> list["Step"]:
        """A step is also a unit of one."""
        return [self]

    def multiply_adds(self) -> tuple[int, int]:
        """In forward, and in backward, which has a product for each gradient that is needed."""
        count = self.layer.multiply_adds(self.bottom, self.top)
        products = any(self.propagate_down) + any(self.layer.param_propagate_down[:1])
        return count, count * products * self.runs_backward

    def fail(self, error: BaseException) -> NoReturn:
        blame(error, self.layer_param, self.context)

    def reshape(self) -> None:
        """Shape the tops, unless nothing they depend on has changed."""
        if self.shapes == [blob.shape for blob in self.watched] and self.layer.static_shapes:
            return
        self.shapes, before = None, [blob.shape for blob in self.top]
        try:
            for i in self.copied:
                self.inputs[i].reshape(*self.top[i].shape)
            self.layer.reshape(self.inputs, self.top)
            for i in self.copied:
                if self.top[i].shape != before[i]:
                    raise NetError(
                        f'it turns "{self.top[i].name}" from {format_shape(before[i])} into '
                        f"{format_shape(self.top[i].shape)}, so it cannot run in place; "
                        "give the top a name of its own"
                    )
        except FAULTS as error:
            self.fail(error)
        self.shapes = [blob.shape for blob in self.watched]

    def prepare(self) -> None:
        """Everything that precedes the layer's own forward."""
        self.reshape()
        if self.overwritten:
            self.seen = {"bottom": self.inputs, "top": self.top}
        for i in self.in_place:
            self.top[i].data_storage.own()
        for rescue in self.rescues:
            rescue.run()
        for i in self.copied:
            self.context.device.ops.copy(self.top[i].value, self.inputs[i].value)

    def forward(self) -> None:
        self.prepare()
        try:
            self.layer.forward(self.inputs, self.top)
        except FAULTS as error:
            self.fail(error)

    def backward(self) -> None:
        if not self.runs_backward:
            return
        try:
            self.layer.backward(self.seen["top"], self.propagate_down, self.seen["bottom"])
        except FAULTS as error:
            self.fail(error)
        for i in self.copied:
            if self.propagate_down[i]:
                self.context.device.ops.copy(self.inputs[i].grad, self.top[i].grad)


class Rescue:
    """A copy of a blob's data, shown to earlier steps in place of what overwrote it."""

    def __init__(self, blob: Blob, readers: list[tuple[Step, str, int]]) -> None:
        self.blob = blob
        self.copy = Blob(name=blob.name, device=blob.device)
        self.readers = [(*reader, Blob(name=blob.name, device=blob.device)) for reader in readers]

    def run(self) -> None:
        self.copy.reshape(*self.blob.shape)
        self.blob.device.ops.copy(self.blob.value, self.copy.value)
        for step, side, index, stand_in in self.readers:
            blobs = list(step.seen[side])
            stand_in.share_data(self.copy)
            stand_in.share_diff(blobs[index])
            stand_in.reshape(*blobs[index].shape)
            blobs[index] = stand_in
            step.seen = {**step.seen, side: blobs}
