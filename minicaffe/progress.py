"""How a long job tells its caller how far it has got."""

from collections.abc import Callable

Progress = Callable[[int, int], object]
"""Called with the amount done and the total: first with nothing done, then after each piece."""


def unwatched(done: int, total: int) -> None:
    """The default, which shows nothing."""
