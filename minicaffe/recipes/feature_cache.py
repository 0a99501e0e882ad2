"""Training the layers above a frozen trunk on features that are computed once."""

import logging
from contextlib import closing
from math import prod

import numpy as np

from minicaffe.layers.base import TEST, Context
from minicaffe.layers.data.image_data import ImageData
from minicaffe.machine import memory_limit
from minicaffe.net import Net
from minicaffe.net.feed import feed_from
from minicaffe.progress import Progress
from minicaffe.random import Random
from minicaffe.recipes.plan import Plan
from minicaffe.schema import pb
from minicaffe.solver.epoch import Epoch
from minicaffe.solver.scoring import passes
from minicaffe.solver.solver import Solver

logger = logging.getLogger(__name__)

READERS = 2  # The net starts with an ImageData layer for training and one for tests.


def on_features(plan: Plan, plain: Solver, frozen: int, progress: Progress) -> Solver | None:
    """A solver that gives `plain`'s weights the very updates that `plain` would, without running
    the first `frozen` layers after the readers. None if the features would not fit in memory."""
    readers, fixed = plan.net.layer[:READERS], plan.net.layer[READERS : READERS + frozen]
    rest = plan.net.layer[READERS + frozen :]
    made = dict.fromkeys(top for spec in (*readers, *fixed) for top in spec.top)
    names = [name for name in made if any(name in spec.bottom for spec in rest)]
    shapes = [plain.net.blobs[name].shape for name in names]
    source, tested = plain.net.layers[0], plain.test_nets[0].layers[0]
    assert isinstance(source, ImageData) and isinstance(tested, ImageData)
    count = (source.record_count or 0) + (tested.record_count or 0)
    size = 4 * count * sum(prod(shape[1:]) for shape in shapes)
    if size > memory_limit() // 4:
        logger.info("The frozen layers run at every step: their features need %d MB.", size >> 20)
        return None
    logger.info("Computing the features of the frozen layers once, for %d pictures.", count)
    train, test = (_features([reader, *fixed], names, plain.net, progress) for reader in readers)

    inputs = pb.LayerParameter(name=readers[0].name, type="Input", top=names)
    inputs.input_param.shape.extend(pb.BlobShape(dim=shape) for shape in shapes)
    upper = Plan(pb.NetParameter(name=plan.net.name, layer=[inputs, *rest]), plan.solver)
    feed_from(upper.net, test, TEST)
    solver = upper.built()
    solver.net.share_with(plain.net)
    solver.context.random.load_state(plain.context.random.state())  # for Dropout's masks
    order, batch = source.order(), source.batch_size

    def fill() -> None:
        rows = order.take(solver.iter * batch, batch)
        solver.net.set_inputs({name: values[rows] for name, values in train.items()})

    solver.add_callback(fill, lambda: None)
    return solver


def _features(
    specs: list[pb.LayerParameter], names: list[str], trained: Net, progress: Progress
) -> dict[str, np.ndarray]:
    """These blobs for each picture of the first layer's list, in the list's order."""
    definition = pb.NetParameter(layer=specs)
    definition.layer[0].ClearField("include")
    definition.layer[0].image_data_param.shuffle = False
    net = Net(definition, TEST, context=Context(stream=Random()))
    net.share_with(trained)
    epoch, done = Epoch(net), 0
    found = {n: np.empty((epoch.records, *net.blobs[n].shape[1:]), np.float32) for n in names}
    with closing(passes(net, epoch, None, progress)) as batches:
        for batch in batches:
            for name, values in found.items():
                values[done : done + batch.records] = batch.rows(net.blobs[name])
            done += batch.records
    return found
