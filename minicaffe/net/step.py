"""One layer in its place in a net."""

from collections.abc import Sequence

from minicaffe.blob import Blob, watch
from minicaffe.errors import LimitError, MinicaffeError, NetError, format_shape
from minicaffe.layers.base import Blobs, Context, Layer, OpsLayer, describe, is_traced
from minicaffe.ops import Ops, Shape
from minicaffe.program import Call, Tracer
from minicaffe.schema import pb

FAULTS = (MinicaffeError, MemoryError)


def blamed(error: BaseException, layer_param: pb.LayerParameter, context: Context) -> BaseException:
    """One of our errors, with the file and the layer in front.

    It is returned, not raised: a frame that held it would be in a cycle with its traceback, which
    would keep the net alive until the next collection.
    """
    where = f'layer "{layer_param.name}" ({layer_param.type})'
    if context.source:
        where = f"{context.source}: {where}"
    if isinstance(error, MemoryError):
        return LimitError(f"{where}: out of memory ({error}); use a smaller batch")
    if isinstance(error, MinicaffeError):
        error.args = (f"{where}: {error}",)
    return error


class SavedCopy(Blob):
    """What backward is shown in place of a blob: its diff, and its data as forward left it."""

    def __init__(self, original: Blob) -> None:
        super().__init__(name=original.name, device=original.device)
        self.original = original
        self.follow()

    def follow(self) -> None:
        self.reshape(*self.original.shape)
        self.share_diff(self.original)


class Step:
    """A layer, its blobs, and what the net decided about it.

    Attributes:
        in_place: the indices of the tops that are also bottoms.
        inputs: the bottoms that the layer is handed. If it cannot run in place, some are copies.
        backward_bottom, backward_top: the same for backward, where some may be a SavedCopy.
        spent_weights: the tops whose loss weight backward overwrites, so that forward renews it.
    """

    def __init__(
        self,
        layer: Layer,
        layer_param: pb.LayerParameter,
        context: Context,
        bottom: Blobs,
        top: Blobs,
    ) -> None:
        self.layer, self.layer_param, self.context = layer, layer_param, context
        self.name: str = layer_param.name
        self.type: str = layer_param.type
        self.role, self.traced = type(layer).role, is_traced(layer)
        self.bottom, self.top = bottom, top
        self.in_place = [i for i, blob in enumerate(top) if blob in bottom[i : i + 1]]
        self.copied = [] if layer.in_place else self.in_place
        self.inputs = list(bottom)
        for i in self.copied:
            self.inputs[i] = Blob(top[i].shape, top[i].name, context.device)
        self.backward_bottom, self.backward_top = list(self.inputs), list(top)
        self.saved_before: list[SavedCopy] = []
        self.saved_after: list[SavedCopy] = []
        self.loss_weights: list[float] = []
        self.spent_weights: list[tuple[Blob, float]] = []
        self.propagate_down: list[bool] = []
        self.runs_backward = False
        self._shapes: list[Shape] | None = None  # of the bottoms and tops, at the last reshape
        self._parameter_shapes: list[Shape] | None = None

    def use(self, ops: Ops) -> None:
        """Hand the layer a net's operations. Only a traced layer is given the tracer."""
        self.ops = ops.provider if isinstance(ops, Tracer) and not self.traced else ops
        self.layer.ops = self.ops
        if not isinstance(self.ops, Tracer):  # The layer must make its own arrays anew.
            self._shapes = None

    def blamed(self, error: BaseException) -> BaseException:
        return blamed(error, self.layer_param, self.context)

    def multiply_adds(self) -> tuple[int, int]:
        """In forward, and in backward, which has a product for each gradient that is needed."""
        count = self.layer.multiply_adds(self.bottom, self.top)
        products = sum(map(any, (self.propagate_down, self.layer.param_propagate_down[:1])))
        return count, count * products if self.runs_backward else 0

    def forward_call(self) -> Call:
        if self.traced:
            return Call(self._forward, True, self.reshape, self)
        has_no_reshape = type(self.layer).reshape is Layer.reshape and not self.bottom
        return Call(self._forward, False, None if has_no_reshape else self._reshape, self)

    def backward_call(self) -> Call:
        check = self._check_shapes if isinstance(self.layer, OpsLayer) else None
        return Call(self._backward, self.traced, check, self)

    def reshape(self) -> None:
        """Shape the tops. An OpsLayer is left alone unless some shape has changed."""
        if not isinstance(self.layer, OpsLayer) or self._shapes != self._present_shapes():
            self._reshape()
        else:
            self._check_parameters()

    def _present_shapes(self) -> list[Shape]:
        return [blob.shape for blob in self.bottom + self.top]

    def _reshape(self) -> None:
        self._check_parameters()
        self._shapes = None
        try:
            for i in self.copied:
                self.inputs[i].reshape(*self.top[i].shape)
            self.layer.reshape(self.inputs, self.top)
            for i in self.copied:
                _require_same_shape(self.inputs[i], self.top[i])
        except FAULTS as error:
            raise self.blamed(error) from error.__cause__
        for copy in self.saved_before + self.saved_after:
            copy.follow()
        self._shapes = self._present_shapes()
        self.accept_parameters()

    def accept_parameters(self) -> None:
        """The layer is ready for the blobs that it has now."""
        if isinstance(self.layer, OpsLayer):
            self._parameter_shapes = [blob.shape for blob in self.layer.blobs]

    def _check_parameters(self) -> None:
        """Kernels take sizes on trust, so a user's new or reshaped parameters must fit."""
        built = self._parameter_shapes
        if built is not None and built != (found := [blob.shape for blob in self.layer.blobs]):
            listed = [", ".join(map(format_shape, shapes)) or "none" for shapes in (built, found)]
            message = "its params must have the shapes {}, and now have {}; give them those back"
            raise self.blamed(NetError(message.format(*listed)))

    def _check_shapes(self) -> None:
        self._check_parameters()
        blobs = self.bottom + self.top if self.traced else self.bottom
        shapes: Sequence[Shape | None] = self._shapes or [None] * len(blobs)
        for blob, shape in zip(blobs, shapes, strict=False):
            if blob.shape != shape:
                message = (
                    f"{describe(blob)} has changed shape or device; run forward before backward"
                )
                raise self.blamed(NetError(message))

    def _watch(self) -> None:
        if isinstance(self.layer, OpsLayer):
            watch(self.layer, *self.bottom, *self.top, *self.layer.blobs)
            if self.layer.blobs:
                watch(self.layer.blobs)

    def _save(self, copies: list[SavedCopy]) -> None:
        for copy in copies:
            copy.follow()
            self.ops.copy(copy.original.value, copy.value)

    def _forward(self) -> None:
        if self.traced:
            self._watch()
        try:
            if self.saved_before:
                self._save(self.saved_before)
            for i in self.copied:
                self.ops.copy(self.top[i].value, self.inputs[i].value)
            self.layer.forward(self.inputs, self.top)
            if self.saved_after:
                self._save(self.saved_after)
            for blob, weight in self.spent_weights:
                self.ops.fill(blob.grad, weight)
        except FAULTS as error:
            raise self.blamed(error) from error.__cause__

    def _backward(self) -> None:
        if self.traced:
            self._watch()
        try:
            self.layer.backward(self.backward_top, self.propagate_down, self.backward_bottom)
            for i in self.copied:
                if self.propagate_down[i]:
                    self.ops.copy(self.inputs[i].grad, self.top[i].grad)
        except FAULTS as error:
            raise self.blamed(error) from error.__cause__


def _require_same_shape(before: Blob, after: Blob) -> None:
    if before.shape != after.shape:
        raise NetError(
            f'it turns "{after.name}" from {format_shape(before.shape)} into '
            f"{format_shape(after.shape)}, so it cannot run in place; "
            "give the top a name of its own"
        )
