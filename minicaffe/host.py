"""Host kernels: scalar loops over NumPy arrays, compiled by Numba.

Everything private to Numba that minicaffe uses is in this file.
"""

import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

import llvmlite
import numpy as np

from minicaffe import kernel_cache
from minicaffe.errors import MinicaffeError
from minicaffe.interrupts import interrupts_held

with interrupts_held():
    import numba
    from numba.core.base import BaseContext
    from numba.core.caching import NullCache
    from numba.core.compiler import CompileResult

F = TypeVar("F", bound=Callable[..., object])


class _Cache(NullCache):
    """Keeps a function's code in `kernel_cache`.

    Numba's own cache loads damaged files, raises when it cannot write, and lets two kinds of
    processor race for one file name. Whatever goes wrong here only costs a compilation.
    """

    def __init__(self, function: Callable[..., object], context: BaseContext) -> None:
        self._function, self._context = function, context

    def _name(self, signature: object) -> str:
        """A kernel calls only those in its own file."""
        sources = Path(__file__).read_bytes(), Path(inspect.getfile(self._function)).read_bytes()
        versions = sys.version, np.__version__, numba.__version__, llvmlite.__version__
        key = sources, versions, self._context.codegen().magic_tuple(), signature
        return kernel_cache.name_for(self._function.__name__, key)

    def load_overload(self, signature: object, _: BaseContext) -> CompileResult | None:
        with suppress(Exception):
            if stored := kernel_cache.load(self._name(signature)):
                self._context.refresh()
                return CompileResult._rebuild(self._context, *pickle.loads(stored))
        kernel_cache.announce_compiling()
        return None

    def save_overload(self, signature: object, result: CompileResult) -> None:
        with suppress(Exception):
            if not result.library.has_dynamic_globals:  # addresses in this process
                stored = numba.core.serialize.dumps(result._reduce())
                kernel_cache.save(self._name(signature), stored)


def host_kernel(function: F, allocates: bool = True) -> F:
    """Compile a function on its first call. It runs without the GIL, and is cached on disk.

    One that never `allocates` is spared the counting of references to its arrays.
    """
    if numba.config.DISABLE_JIT:
        raise MinicaffeError("minicaffe needs Numba's compiler. Unset NUMBA_DISABLE_JIT.")
    with interrupts_held():
        dispatcher = numba.njit(nogil=True, error_model="numpy", _nrt=allocates)(function)
    dispatcher._cache = _Cache(function, dispatcher.targetctx)
    # An interrupt would end one of the generators that fill Numba's tables, and with it all
    # later compiling in the process.
    dispatcher.compile = interrupts_held()(dispatcher.compile)
    return cast(F, dispatcher)
