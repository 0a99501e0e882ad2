"""Making layers and blobs from a definition, and wiring them together."""

import logging
from dataclasses import dataclass

from minicaffe.blob import Blob, watch
from minicaffe.errors import NetError, format_shape
from minicaffe.layers.base import Context, Layer, OpsLayer, Role, describe, require
from minicaffe.layers.registry import create_layer
from minicaffe.net.definition import loss_weights
from minicaffe.net.step import FAULTS, Step, blamed
from minicaffe.ops import Ops
from minicaffe.schema import blob_to_array, pb
from minicaffe.schema.own_blocks import block_problem, read_block

logger = logging.getLogger(__name__)

PREPROCESSING_BLOCKS = ("transform_param", "image_data_param")


@dataclass
class Learnable:
    """A parameter as the solver sees it: once, however many layers share it."""

    blob: Blob
    spec: pb.ParamSpec
    users: list[tuple[Step, int]]
    """Each layer that has it, and as which of its blobs."""

    @property
    def step(self) -> Step:
        """The first of those."""
        return self.users[0][0]

    @property
    def lr_mult(self) -> float:
        return self.spec.lr_mult

    @property
    def decay_mult(self) -> float:
        return self.spec.decay_mult

    def may_have_diff(self) -> bool:
        """A frozen parameter's diff stays zero, and takes no memory, until somebody touches it."""
        if self.lr_mult or any(step.layer.param_propagate_down[i] for step, i in self.users):
            return True
        watch(self.blob.diff_storage)
        return self.blob.diff_storage.is_allocated


def _check_count(kind: str, found: int, allowed: tuple[int, int | None]) -> None:
    fewest, most = allowed
    if found < fewest or (most is not None and found > most):
        expected = f"at least {fewest}" if most is None else f"{fewest} to {most}"
        if fewest == most:
            expected = str(most)
        raise NetError(f"expected {expected} {kind}(s), found {found}")


def _read_own_blocks(layer: Layer, spec: pb.LayerParameter) -> None:
    for block in spec.own_block:
        require(
            block.name in layer.own_blocks,
            f"{block_problem(block)}. For the layer to read this block, give its class "
            f'own_blocks = {{"{block.name}": Settings}}, where Settings is a dataclass',
        )
    for name, kind in layer.own_blocks.items():
        setattr(layer, name, read_block(spec, name, kind))


def _report_ignored(layer: Layer, spec: pb.LayerParameter) -> None:
    """Caffe ignores another type's block, and the model was trained that way; so do we."""
    if isinstance(layer, OpsLayer):
        known = [*layer.param_blocks, *layer.own_blocks, "quantization_param"]
        if spec.type == "InnerProduct":  # which tells `predict` that the head is multi-label
            known.append("threshold_param")
        if spec.type == "Input" and layer.context.dry:  # `predict` applies these
            known += PREPROCESSING_BLOCKS
        for field, _ in spec.ListFields():
            if field.name.endswith("_param") and field.name not in known:
                logger.warning(
                    'Layer "%s": %s does not apply to %s and is ignored, as in Caffe.',
                    *(spec.name, field.name, spec.type),
                )


def _report_channels_last(step: Step) -> None:
    """Samples with one or three columns, and about as many channels as rows, are pictures."""
    for blob in [] if step.bottom else step.top:
        if len(blob.shape) == 4 and blob.width in (1, 3):
            shorter, longer = sorted((blob.channels, blob.height))
            if shorter > 4 and longer <= (2 * shorter if blob.width == 3 else shorter):
                logger.warning(
                    'Layer "%s": %s looks like height x width x channels. Caffe\'s layers take '
                    "channels first: store array.transpose(0, 3, 1, 2).",
                    *(step.name, describe(blob)),
                )


class Builder:
    """Sets layers up one after another, in file order."""

    def __init__(self, context: Context, ops: Ops | None = None) -> None:
        self.context, self.ops = context, ops or context.device.ops.for_net()
        self.steps: list[Step] = []
        self.blobs: dict[str, Blob] = {}
        self.unread: set[str] = set()
        self.learnables: list[Learnable] = []
        self.untrained: set[int] = set()
        self._named: dict[str, Learnable] = {}

    def add(self, spec: pb.LayerParameter) -> None:
        try:
            step = self._wire(create_layer(spec, self.context), spec)
            _read_own_blocks(step.layer, spec)
            step.layer.setup(step.inputs, step.top)
            for index in step.copied:  # A top that `setup` reshaped is the bottom too.
                step.top[index].reshape(*step.inputs[index].shape)
            self._adopt_parameters(step)
        except FAULTS as error:
            raise blamed(error, spec, self.context) from error.__cause__
        step.reshape()
        _report_ignored(step.layer, spec)
        _report_channels_last(step)
        self.steps.append(step)

    def _wire(self, layer: Layer, spec: pb.LayerParameter) -> Step:
        bottom = [self.blobs[name] for name in spec.bottom]
        self.unread.difference_update(spec.bottom)
        self.unread.update(spec.top)
        top = []
        for index, name in enumerate(spec.top):
            if name not in spec.bottom[index : index + 1]:
                require(
                    name not in self.blobs,
                    f'top "{name}" exists already; rename it. A layer runs in place only if its '
                    "top has the name of the bottom in the same position, and nothing else "
                    "reads that bottom",
                )
                self.blobs[name] = Blob(name=name, device=self.context.device)
            top.append(self.blobs[name])
        if type(layer).role is Role.LOSS and not top:
            top.append(Blob(name="(automatic)", device=self.context.device))
            self.blobs["(automatic)"] = top[0]
        _check_count("bottom", len(bottom), layer.bottom_count)
        _check_count("top", len(top), layer.top_count)
        require(
            len(spec.propagate_down) in (0, len(bottom)),
            f"it has {len(bottom)} bottoms and {len(spec.propagate_down)} propagate_down values; "
            "give one for each bottom, or none",
        )
        step = Step(layer, spec, self.context, bottom, top)
        step.loss_weights = loss_weights(spec, len(top))
        step.use(self.ops)
        return step

    def _adopt_parameters(self, step: Step) -> None:
        spec, blobs = step.layer_param, step.layer.blobs
        require(
            len(spec.param) <= len(blobs) or self.context.dry,
            f"it has {len(spec.param)} param blocks and only {len(blobs)} learned blobs; "
            "remove the extra blocks",
        )
        if spec.blobs:
            stored = [blob_to_array(blob) for blob in spec.blobs]
            found, expected = [a.size for a in stored], [blob.count for blob in blobs]
            require(found == expected, f"its inline blobs have sizes {found}, not {expected}")
            for blob, array in zip(blobs, stored, strict=True):
                blob.data = array.reshape(blob.shape)
            spec.ClearField("blobs")
        elif blobs:
            self.untrained.add(len(self.steps))
        for index, blob in enumerate(blobs):
            own = pb.ParamSpec()
            if index < len(spec.param):
                own.CopyFrom(spec.param[index])
            if own.name in self._named:
                _share(blob, own, self._named[own.name])
                self._named[own.name].users.append((step, index))
                continue
            self.learnables.append(Learnable(blob, own, [(step, index)]))
            if own.name:
                self._named[own.name] = self.learnables[-1]


def _share(blob: Blob, spec: pb.ParamSpec, owner: Learnable) -> None:
    subject = f'param "{spec.name}" is shared with layer "{owner.step.name}"'
    permissive = spec.share_mode == pb.ParamSpec.PERMISSIVE
    require(
        blob.count == owner.blob.count if permissive else blob.shape == owner.blob.shape,
        f"{subject}, where its shape is {format_shape(owner.blob.shape)}; "
        f"here it is {format_shape(blob.shape)}",
    )
    for name in ("lr_mult", "decay_mult"):
        if spec.HasField(name):
            here, there = getattr(spec, name), getattr(owner.spec, name)
            require(
                here == there or not owner.spec.HasField(name),
                f"{subject}, where its {name} is {there:g}; here it is {here:g}",
            )
            setattr(owner.spec, name, here)
    blob.share_data(owner.blob)
    blob.share_diff(owner.blob)
