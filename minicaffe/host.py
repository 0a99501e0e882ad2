"""Host kernels: scalar loops over NumPy arrays, compiled by Numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., object])


def host_kernel(function: F, allocates: bool = True) -> F:
    """Compile a function on its first call. It runs without the GIL, and is cached on disk.

    One that never `allocates` is spared the counting of references to its arrays.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy", _nrt=allocates)(function)
    with suppress(RuntimeError):  # no folder is writable
        dispatcher.enable_caching()
    return cast(F, dispatcher)
