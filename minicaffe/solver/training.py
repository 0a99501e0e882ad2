"""From a solver or a bare net, and the user's choices, to a solver that is ready to run."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from minicaffe.data.classes import Labels, read_names
from minicaffe.data.dataset import Data
from minicaffe.errors import NetError, SolverError
from minicaffe.files import PathLike
from minicaffe.layers.base import TEST
from minicaffe.net import run_folder
from minicaffe.net import weights as stored
from minicaffe.net.definition import read_definition
from minicaffe.net.feed import feed_from
from minicaffe.net.settings import names_layer, set_in_net
from minicaffe.progress import Progress, unwatched
from minicaffe.schema import is_solver, pb, set_field, source_path
from minicaffe.solver import scoring
from minicaffe.solver.assignments import apply_to_solver
from minicaffe.solver.diagnosis import missing_loss
from minicaffe.solver.epoch import Epoch
from minicaffe.solver.evaluation import Evaluation, assess, recount
from minicaffe.solver.feeding import Records, lacks_data, sample_tops
from minicaffe.solver.load import TRAIN_NET_FIELDS, net_sources, read_settings
from minicaffe.solver.parallel import Workers
from minicaffe.solver.settings import only_scores
from minicaffe.solver.solver import Solver, get_solver

logger = logging.getLogger(__name__)

DEFAULTS = (
    *("type=SGD", "base_lr=0.001", "lr_policy=poly", "power=1", "max_iter=1000"),
    *("momentum=0.9", "weight_decay=0.0005", "display=100"),
)
_SYNTHETIC = (
    "This run trains on a synthetic sample; its figures say nothing about pictures.\n"
    "For real features, add --data train.h5 --test-data val.h5: .h5 or .npz files\n"
    "with the arrays %s, which `minicaffe extract` makes."
)


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    weights: Sequence[PathLike] = ()
    """Caffemodels to fine-tune from, in place of the solver's."""
    snapshot: PathLike | None = None
    """A .solverstate to resume from."""
    data: Data | None = None
    test_data: Data | None = None
    """Records for the tops of the data or Input layers."""
    labels: Labels = None
    """The names of the classes. By default they are those in the data, sorted."""
    assignments: Sequence[str] = ()
    """Changes to the solver as FIELD=VALUE, and to its nets as LAYER.FIELD=VALUE."""
    level: int | None = None
    stages: Sequence[str] = ()
    keep_best: bool = False
    """Keep the weights that test best as <prefix>_best.caffemodel."""


class Training:
    """A run of a solver file or a run's folder, or of a net with its solver or defaults.

    It takes two steps, since `param` may choose the device that `build` then uses.

    Attributes:
        param, source: the solver's settings, and the file that they came from.
    """

    def __init__(self, path: PathLike, options: TrainingOptions) -> None:
        if options.snapshot and options.weights:
            raise SolverError("give -snapshot to resume or -weights to fine-tune, but not both")
        self._options = options
        self._records: list[Records] = []  # for each net built so far
        self._whole_tests: set[int] = set()  # test nets whose data no test_iter was written for
        self.param, self.source = self._read(Path(path))
        self._apply_options()

    def build(self, workers: Workers | None = None) -> Solver:
        """The solver, with its weights loaded or its snapshot restored."""
        solver = get_solver(self.param, source=self.source, edit=self._feed, workers=workers)
        if not (solver.net.losses or only_scores(self.param)):
            raise NetError(missing_loss(solver.net))
        for index, net in enumerate(solver.test_nets):
            if index in self._whole_tests and self._assigned("test_iter") is None:
                epoch = Epoch(net)
                if epoch.records:
                    solver.whole_tests[index] = epoch
                    solver.param.test_iter[index] = len(epoch.batches)
        if self._options.snapshot:
            solver.restore(self._options.snapshot)
        return solver

    def score(self, solver: Solver, progress: Progress = unwatched) -> list[Evaluation]:
        """What each test net scores, once the solver has finished. The last test is not repeated,
        where it says the same."""
        tested_at, tests = solver.tested
        saved_at, weights = solver.saved or (None, None)
        moved = any(layer.mixes_records and layer.blobs for layer in solver.net.layers)
        if moved and weights and saved_at == solver.iter and solver.test_nets:
            # Caffe's closing forward pass has moved BatchNorm's statistics since.
            stored.load(solver.net, weights, resuming=True)
            tested_at = -1
        scores = []
        for index, net in enumerate(solver.test_nets):
            batches = solver.param.test_iter[index]
            if tested_at != solver.iter:
                found = assess(net, scoring.whole_or(net, batches), progress, param=solver.param)
            elif index in solver.whole_tests:
                found = tests[index]
            else:
                found = recount(net, tests[index], batches, progress, solver.param)
            scores.append(replace(found, records=self._records[index + 1]))
        return scores

    def _read(self, path: Path) -> tuple[pb.SolverParameter, Path]:
        if path.is_dir():
            param = read_settings(path / run_folder.SOLVER)
            if param.net and Path(param.net).name == run_folder.NET:  # The folder may have moved.
                param.net = str((path / run_folder.NET).absolute())
                param.snapshot_prefix = str(path / (Path(param.snapshot_prefix).name or "snapshot"))
            if (path / run_folder.START).exists():
                param.weights.insert(0, str((path / run_folder.START).absolute()))
            if not self._options.labels and (path / run_folder.LABELS).exists():
                self._options = replace(self._options, labels=path / run_folder.LABELS)
            return param, path / run_folder.SOLVER
        if is_solver(path):
            return read_settings(path), path
        beside = path.with_name(f"{path.stem}_solver.prototxt")
        if not beside.exists():
            return self._defaults(path, beside), path
        logger.info("Using the solver %s", beside)
        param = read_settings(beside)
        alone = param.HasField("train_net") or param.HasField("train_net_param")
        for field in TRAIN_NET_FIELDS:
            param.ClearField(field)
        setattr(param, "train_net" if alone else "net", str(path))
        return param, beside

    def _defaults(self, net: Path, missing: Path) -> pb.SolverParameter:
        layers = read_definition(net).layer
        param = pb.SolverParameter(net=str(net), snapshot_prefix=net.stem)
        for assignment in DEFAULTS:
            set_field(param, assignment)
        if self._assigned("type") in ("AdaGrad", "RMSProp"):
            param.ClearField("momentum")
        logger.info("There is no %s. The defaults, which --set changes:", missing)
        logger.info("    %s", " ".join(DEFAULTS))
        rules = [rule for layer in layers if not layer.bottom for rule in layer.include]
        if any(rule.HasField("phase") and rule.phase == TEST for rule in rules):
            self._add_test(param)
        return param

    def _apply_options(self) -> None:
        param, source, options = self.param, self.source, self._options
        self._net_assignments = apply_to_solver(param, source, options.assignments)
        if not param.HasField("max_iter"):
            raise SolverError(f"{source}: max_iter is missing; add it, or give --set max_iter=N")
        if options.weights or options.snapshot:
            param.weights[:] = [os.fspath(path) for path in options.weights]
        if options.test_data and not param.test_iter:
            if not (param.HasField("net") or param.HasField("net_param")):
                raise SolverError(f"{source}: --test-data needs a test net; add test_net or net")
            self._add_test(param)
        if param.test_iter and not param.test_interval and (self._whole_tests or options.test_data):
            param.test_interval = max(param.max_iter // (10 if options.keep_best else 1), 1)
        if options.keep_best and not (param.test_iter and param.test_interval):
            raise SolverError(
                f"{source}: --keep-best needs tests to choose by; give --test-data FILE, or set "
                "test_iter and test_interval"
            )
        if only_scores(param) and not param.HasField("snapshot_after_train"):
            param.snapshot_after_train = False
        if options.level is not None:
            param.train_state.level = options.level
        param.train_state.stage.extend(options.stages)

    def _assigned(self, field: str) -> str | None:
        """The value that the options last give a field, as it is written."""
        parts = (text.partition("=") for text in self._options.assignments)
        return {name.strip(): value.strip() for name, _, value in parts}.get(field)

    def _add_test(self, param: pb.SolverParameter) -> None:
        param.test_iter.append(scoring.CAFFE_BATCHES)  # unless the data's size proves to be known
        param.test_initialization = False
        self._whole_tests.add(0)

    def _feed(self, definition: pb.NetParameter) -> None:
        """Point the next net at its data. The solver builds them in the order of `net_sources`."""
        options, index = self._options, len(self._records)
        source = source_path(net_sources(self.param, self.source)[index]) or self.source
        for assignment in self._net_assignments:
            if names_layer(definition, assignment):
                set_in_net(definition, assignment)
        if options.labels:
            definition.class_name[:] = read_names(options.labels)
        synthetic, unfilled = sample_tops(definition, source), lacks_data(definition)
        path = options.test_data if index else options.data
        records = Records.SYNTHETIC if synthetic and not path else Records.TEST
        if index and (synthetic or unfilled):
            if not path and options.data:
                path, records = options.data, Records.TRAINING
                logger.warning("There is no --test-data, so tests run on the training data.")
            if synthetic and path:
                self._whole_tests.add(index - 1)
        self._records.append(records)
        if path:
            feed_from(definition, path, definition.state.phase, source)
        elif unfilled:
            which, flag = ("test", "--test-data") if index else ("training", "--data")
            raise NetError(
                f"the {which} net has Input or MemoryData layers, and nothing fills them. "
                f"Give {flag} FILE: arrays, a table, an image list or a folder of classes."
            )
        elif synthetic and not index:
            logger.info(_SYNTHETIC, " and ".join(f'"{name}"' for name in synthetic))
