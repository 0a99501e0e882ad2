"""Data-parallel training on torch.distributed: gloo between CPUs, NCCL between GPUs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from minicaffe.blob import Blob
from minicaffe.errors import DeviceError, import_extra
from minicaffe.layers.data.source import Source
from minicaffe.net import Net
from minicaffe.ops import Array, Ops, Provider
from minicaffe.ops.formula import multiply
from minicaffe.program import Call

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import Work

logger = logging.getLogger(__name__)

T = TypeVar("T")

BUCKET = 4 * 2**20  # gradients to collect before sending them
PATIENCE = timedelta(hours=2)  # with a silent worker; the others wait while the first one tests


class Member(Protocol):
    """The parts of a solver that its fellow workers deal with."""

    net: Net
    saved: tuple[int, Path] | None
    after_step: list[Callable[[], object]]
    stop_requested: bool
    snapshot_requested: bool


class _Bucket:
    """Some parameters' gradients, side by side in one blob."""

    sending: "Work"

    def __init__(self, blobs: list[Blob]) -> None:
        self.blobs = list(blobs)
        self.flat = Blob((sum(blob.count for blob in blobs),), device=blobs[0].device)

    def parts(self) -> Iterator[tuple[Array, Array]]:
        """Each gradient, and its place in the bucket."""
        flat, ends = self.flat.value, accumulate(blob.count for blob in self.blobs)
        for blob, end in zip(self.blobs, ends, strict=True):
            yield blob.grad, flat[end - blob.count : end].reshape(blob.shape)


@contextmanager
def _setting_up() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise DeviceError(f"The workers could not be connected: {error}") from error


class Workers:
    """This process's part in a job of several, which `train` or `torchrun` started.

    Attributes:
        stop_requested, snapshot_requested: as on a solver. All workers act on either together.
    """

    def __init__(self, ops: Provider, address: str = "env://") -> None:
        """`address` is where the workers meet, as `init_process_group` takes it."""
        self.torch = import_extra("torch", "torch", "Training on several processes")
        self.dist, self.ops = self.torch.distributed, ops
        self.stop_requested = self.snapshot_requested = False
        self._vote: tuple[Work, Tensor] | None = None
        self._solver: Member | None = None
        if not self.dist.is_available():
            raise DeviceError("This PyTorch was built without torch.distributed; use one process.")
        with _setting_up():
            self.dist.init_process_group("gloo", address, timeout=PATIENCE)
            self.rank, self.world = self.dist.get_rank(), self.dist.get_world_size()
            self._heavy = None  # the group for weights and gradients
            if getattr(ops, "cuda", False):
                self.torch.cuda.set_device(ops.device)  # type: ignore[attr-defined]
                if self.dist.is_nccl_available():
                    self._heavy = self.dist.new_group(backend="nccl", timeout=PATIENCE)
                else:
                    logger.warning("This PyTorch has no NCCL, so gradients go through the host.")

    @contextmanager
    def _together(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            saved = self._solver and self._solver.saved
            advice = "Nothing was saved in this run"
            if saved:
                state = str(saved[1]).replace(".caffemodel", ".solverstate")
                advice = f"To carry on, start the job again with -snapshot {state}"
            reason = str(error).splitlines()[0].rpartition("] ")[2].split(". ")[0]
            raise DeviceError(
                f"Another worker has died or cannot be reached ({reason}). {advice}."
            ) from None

    def _tensor(self, array: Array) -> "Tensor":
        return self.torch.from_numpy(array) if self.ops.on_host else array

    def join(self, solver: Member) -> None:
        """Start from the first worker's weights, and its order of the records."""
        self._solver = solver
        solver.after_step.append(partial(self._agree, solver))
        sources = [layer for layer in solver.net.layers if isinstance(layer, Source)]
        states = self.gather([source.saved_state() for source in sources])[0]
        for source, state in zip(sources, states, strict=True):
            source.restore_state(state)
        with _setting_up():  # NCCL connects at its first use.
            for learnable in solver.net.learnables:
                self.dist.broadcast(self._tensor(learnable.blob.value), 0, self._heavy)

    def with_averaging(self, backward: list[Call], net: Net) -> list[Call]:
        """Send each bucket as soon as backward has filled it, and wait for all at the end."""
        owned: dict[object, list[Blob]] = {}
        for learnable in net.learnables:
            if learnable.lr_mult:  # its first layer is the last that backward reaches
                owned.setdefault(learnable.step, []).append(learnable.blob)
        calls, buckets, ready, ops = [], [], list[Blob](), net.passes.ops

        def send_ready() -> None:
            buckets.append(_Bucket(ready))
            calls.append(Call(partial(self._pack, ops, buckets[-1]), traced=True))
            calls.append(Call(partial(self._send, buckets[-1])))
            ready.clear()

        for call in backward:
            calls.append(call)
            ready += owned.pop(call.owner, ())
            if sum(blob.count for blob in ready) >= BUCKET:
                send_ready()
        ready += [blob for blobs in owned.values() for blob in blobs]
        if ready:
            send_ready()
        calls.append(Call(partial(self._wait, buckets)))
        return calls + [Call(partial(self._unpack, ops, each), traced=True) for each in buckets]

    def _pack(self, ops: Ops, bucket: _Bucket) -> None:
        for gradient, part in bucket.parts():
            ops.map(multiply, gradient, 1 / self.world, out=part)

    def _send(self, bucket: _Bucket) -> None:
        with self._together():
            tensor = self._tensor(bucket.flat.value)
            bucket.sending = self.dist.all_reduce(tensor, group=self._heavy, async_op=True)

    def _wait(self, buckets: list[_Bucket]) -> None:
        with self._together():
            for bucket in buckets:
                bucket.sending.wait()

    def _unpack(self, ops: Ops, bucket: _Bucket) -> None:
        for gradient, part in bucket.parts():
            ops.copy(part, gradient)

    def _agree(self, solver: Member) -> None:
        """Act on the last iteration's vote to stop or snapshot, and start the next vote."""
        with self._together():
            if self._vote:
                work, ballots = self._vote
                work.wait()
                solver.stop_requested, solver.snapshot_requested = map(bool, ballots.tolist())
            asked, self.snapshot_requested = self.snapshot_requested, False
            ballots = self.torch.tensor([int(self.stop_requested), int(asked)])
            self._vote = self.dist.all_reduce(ballots, async_op=True), ballots

    def gather(self, mine: T) -> list[T]:
        """Every worker's value, in order of rank."""
        everyone = [mine] * self.world
        with self._together():
            self.dist.all_gather_object(everyone, mine)
        return everyone

    def leave(self) -> None:
        with self._together():
            if self._vote:
                self._vote[0].wait()
            self.dist.barrier()
            self.dist.destroy_process_group()
