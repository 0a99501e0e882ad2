"""Where a worker stands in its random stream and its data, as named arrays."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from minicaffe.errors import MinicaffeError, SolverError
from minicaffe.net import Net
from minicaffe.net.step import Step
from minicaffe.random import Random

Streams = dict[str, np.ndarray]


def _keyed_steps(nets: list[Net]) -> Iterator[tuple[str, Step]]:
    """Keys go by name, so that they outlast a layer being added to the net."""
    for number, net in enumerate(nets):
        seen: Counter[str] = Counter()
        for step in net.steps:
            seen[step.name] += 1
            yield f"{number}/{step.type}/{step.name!a}/{seen[step.name]}", step


def capture(random: Random, nets: list[Net]) -> Streams:
    streams = {"random": random.state()}
    for key, step in _keyed_steps(nets):
        for name, array in step.layer.saved_state().items():
            streams[f"{key}\n{name}"] = np.array(array)
    return streams


def restore(random: Random, nets: list[Net], streams: Streams) -> None:
    """A layer of which `streams` knows nothing stays where it is."""
    by_layer: dict[str, Streams] = {}
    for entry, array in streams.items():
        key, _, name = entry.partition("\n")
        by_layer.setdefault(key, {})[name] = array
    for key, step in _keyed_steps(nets):
        if key in by_layer:
            try:
                step.layer.restore_state(by_layer[key])
            except MinicaffeError as error:
                raise step.blamed(error) from error.__cause__
            except (LookupError, TypeError, ValueError) as error:
                raise step.blamed(
                    SolverError(f"its saved state does not fit it ({error!r})")
                ) from None
    random.load_state(streams.get("random", np.zeros(0)))
