"""Teaching a trained classifier the classes of a user's pictures."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from math import ceil, log2
from pathlib import Path

from minicaffe import files
from minicaffe.data.classes import Labels, read_names
from minicaffe.data.examples import find_model
from minicaffe.errors import NumericError, SolverError, WeightsError
from minicaffe.inference.preprocessing import Preprocessing
from minicaffe.inference.runner import check_count
from minicaffe.layers.base import TEST, TRAIN
from minicaffe.net import Net, run_folder
from minicaffe.net import weights as stored
from minicaffe.net.model import Model
from minicaffe.progress import Progress, unwatched
from minicaffe.recipes import folder, pictures
from minicaffe.recipes.feature_cache import READERS, on_features
from minicaffe.recipes.head import Head, rounded
from minicaffe.recipes.plan import SEED, Plan
from minicaffe.recipes.trunk import Trunk
from minicaffe.schema import pb
from minicaffe.solver.earlier import Earlier
from minicaffe.solver.epoch import Epoch
from minicaffe.solver.evaluation import Evaluation, evaluate
from minicaffe.solver.feeding import Records
from minicaffe.solver.run_log import keeping_log
from minicaffe.solver.solver import Solver

logger = logging.getLogger(__name__)

_LISTS = "train.txt", "val.txt", "test.txt"
_MEAN, _LOG = "mean.binaryproto", "finetune"
_FILES = (*_LISTS, _MEAN, f"{_LOG}.log")
_SMALL_BATCH, _LARGE_BATCH = 8, 64
_TRUNK_STEP = 0.02  # the share of its size by which a weight moves, summed over the trunk's depth


@dataclass(frozen=True)
class Finetuned:
    evaluation: Evaluation
    """The best weights on the test data, or else on the held-out pictures that chose them."""
    iteration: int
    """That of the best weights."""
    folder: Path
    cached: bool
    """The frozen layers' features were computed once."""

    def as_json(self) -> dict[str, object]:
        run = {"iteration": self.iteration, "cached": self.cached, "folder": str(self.folder)}
        return {**self.evaluation.as_json(), **run}


def finetune(
    model: files.PathLike,
    data: files.PathLike,
    output: files.PathLike,
    *,
    weights: files.PathLike | Sequence[files.PathLike] = (),
    preprocessing: Preprocessing | None = None,
    test_data: files.PathLike | None = None,
    labels: Labels = None,
    freeze: str | None = None,
    head_only: bool = False,
    mirror: bool = False,
    epochs: int | None = None,
    batch_size: int | None = None,
    assignments: Sequence[str] = (),
    dialect: str | None = None,
    overwrite: bool = False,
    progress: Progress = unwatched,
) -> Finetuned:
    """Give a classifier a new head, train it, and write a run's folder with the best weights.

    Args:
        model: a deploy or training net's file, or a run's folder.
        data: a folder with a subfolder for each class, or a labelled image list. A fifth of it is
            held out to choose the best weights.
        test_data: other pictures, to score those weights on.
        freeze: the last layer that is to keep its weights. With `head_only` they all do.
        mirror: flip training pictures at random, which suits photographs and not writing.
        epochs, batch_size: by default they follow the number of pictures.
        assignments: FIELD=VALUE of the solver, or LAYER.FIELD=VALUE of the new net.
        progress: told the batches of features computed, and then the iterations.
    """
    old = Model(find_model(model), weights, dialect=dialect).in_folder(run_folder.DEPLOY)
    output = Path(output)
    options = preprocessing or Preprocessing()
    if not old.weight_files:
        raise WeightsError("finetune starts from trained weights; give them with -weights")
    if freeze and head_only:
        raise SolverError("give --freeze or --head-only, but not both")
    check_count("epochs", epochs)
    check_count("batch_size", batch_size)
    given = [each for each in (labels, options.mean) if isinstance(each, str | Path)]
    folder.check_free(output, overwrite, [*old.files, data, test_data, *given], _FILES)
    everything = pictures.open_labelled(data, read_names(labels) if labels else ())
    names, sets = everything.class_names, [*pictures.split(everything)]
    if test_data:
        sets.append(pictures.open_labelled(test_data, names))
        pictures.check_unseen(sets[2], everything)
    count, held = len(sets[0]), len(sets[1])
    batch_size = batch_size or min(
        max(2 ** int(log2(count) / 2), _SMALL_BATCH), _LARGE_BATCH, count
    )
    epochs = epochs or max(round(40 / count**0.25), 3)

    with keeping_log() as log:
        head = Head(old.definition())
        trunk = Trunk(old, head, options, batch_size)
        features = trunk.features(sets[0])
        if freeze or head_only:
            trunk.freeze(freeze)
        trunk.take_bgr()
        home, label = output.absolute(), "label"
        readers = _readers(trunk.reader(home / _MEAN, label), home, batch_size, held)
        if mirror:
            readers[0].transform_param.mirror = True
        elif trunk.frozen and readers[0].transform_param.crop_size:
            readers[0].phase = TEST  # which crops the centre
        rate = _TRUNK_STEP / max(trunk.depth, 1)  # The changes of a deep net's layers add up.
        settings = _settings(rate, batch_size, count, epochs)
        settings.test_iter.append(held // readers[1].image_data_param.batch_size)
        top = head.layers(len(names), features, rate, label)
        net = pb.NetParameter(name=head.trunk.name, layer=[*readers, *trunk.layers, *top])
        plan = Plan(net, settings).changed(assignments)
        if plan.solver.weights or plan.solver.test_iter != settings.test_iter:
            raise SolverError("finetune sets weights and test_iter itself; leave out that --set")
        fixed = slice(READERS + trunk.frozen)
        repeats = not mirror and plan.net.layer[fixed] == net.layer[fixed]
        frozen = trunk.frozen if repeats and plan.solver.iter_size == 1 else 0

        folder.clear(output, _FILES)
        try:
            log.open(str(output / _LOG), Earlier(), append=True)
            logger.info(
                "%d classes. Training on %d pictures in batches of %d, with %d held out.",
                *(len(names), count, batch_size, held),
            )
            for name, listed in zip(_LISTS, sets, strict=False):
                pictures.write_list(output / name, listed)
            trunk.save(output / run_folder.START, output / _MEAN)
            del trunk, features  # Their memory is needed.
            found = _train(plan, names, frozen, output, progress)
        except NumericError as error:
            raise _diverged(error, plan.solver.base_lr, settings.base_lr) from None
        finally:
            if not (output / run_folder.WEIGHTS).exists():  # Leave nothing in the next try's way.
                log.close()
                folder.clear(output, _FILES)
        if test_data:
            found = replace(found, evaluation=evaluate(output, test_data, labels=names))
    return found


def _readers(
    reader: pb.LayerParameter, home: Path, batch_size: int, held: int
) -> list[pb.LayerParameter]:
    """For training and for tests, whose batches divide the pictures so that each counts once."""
    sizes = batch_size, max(size for size in range(1, batch_size + 1) if held % size == 0)
    readers = [deepcopy(reader), deepcopy(reader)]
    for spec, phase, name, size in zip(readers, (TRAIN, TEST), _LISTS, sizes, strict=False):
        spec.include.add(phase=phase)
        spec.image_data_param.source, spec.image_data_param.batch_size = str(home / name), size
    readers[0].image_data_param.shuffle = True
    return readers


def _settings(rate: float, batch_size: int, count: int, epochs: int) -> pb.SolverParameter:
    """`rate` is for a small batch. A larger one has less noise, and so takes longer steps."""
    steps = ceil(count / batch_size)
    return pb.SolverParameter(
        type="Adam",
        base_lr=rounded(rate * (batch_size / _SMALL_BATCH) ** 0.5),
        momentum=0.9,
        lr_policy="poly",
        power=1,
        max_iter=steps * epochs,
        test_interval=steps,
        test_initialization=False,
        display=steps,
        average_loss=steps,
        random_seed=SEED,
    )


def _train(
    plan: Plan, names: list[str], frozen: int, output: Path, progress: Progress
) -> Finetuned:
    """Train exactly what is written. The features of `frozen` layers may be computed once."""
    plain = plan.built()
    stored.load(plain.net, output / run_folder.START, quiet=True)  # The head keeps its fillers.
    plain.net.class_names = names
    plan.solver.snapshot_prefix = plain.param.snapshot_prefix = str(output / "snapshot")
    folder.write(output, plan, plain.net, has_start=True)
    cacheable = frozen and not plan.solver.snapshot  # A snapshot must hold the whole net.
    solver = (on_features(plan, plain, frozen, progress) if cacheable else None) or plain
    solver.whole_tests[0] = Epoch(solver.test_nets[0])
    keeper, total = _Keeper(solver, plain.net, output / run_folder.WEIGHTS), plan.solver.max_iter
    progress(0, total)
    solver.after_step.append(lambda: progress(solver.iter, total))
    try:
        solver.step(total)
        solver.test_all()
    except KeyboardInterrupt:
        if keeper.best:
            logger.warning('Stopped. The best weights so far are in "%s".', output)
        raise
    assert keeper.best
    iteration, found = keeper.best
    if (counts := found.confusion) and counts.correct.sum() <= counts.labelled.max():
        logger.warning(
            "The net does no better than always naming the commonest class. Check --mean, --scale "
            "and --channels; then try --head-only, more --epochs, or --set base_lr=%g",
            plan.solver.base_lr / 10,
        )
    found = replace(found, class_names=names, records=Records.VALIDATION)
    return Finetuned(found, iteration, output, solver is not plain)


class _Keeper:
    """Saves `net` whenever a test is the best so far. Few pictures give many equal accuracies,
    and the loss then decides."""

    def __init__(self, solver: Solver, net: Net, path: Path) -> None:
        self._solver, self._net, self._path = solver, net, path
        self.best: tuple[int, Evaluation] | None = None
        solver.after_test.append(self._consider)

    def _consider(self) -> None:
        iteration, (found, *_) = self._solver.tested
        bar = self.best[1] if self.best else None
        if not bar or (found.figure.value, -found.loss) > (bar.figure.value, -bar.loss):
            self._net.save(self._path)
            self.best = iteration, found
            logger.info("The best so far; saved to %s", self._path)


def _diverged(error: NumericError, rate: float, default: float) -> NumericError:
    lower = rounded(default if rate > 2 * default else rate / 10)
    return NumericError(
        f"{str(error).splitlines()[0]}\nTraining diverged with a base_lr of {rate:g}. "
        f"Run it again with these at the end: --set base_lr={lower:g} --overwrite"
    )
