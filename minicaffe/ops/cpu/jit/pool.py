"""The one pool of threads, which takes a command's tasks in well under a microsecond.

The caller posts a command in shared words. Everyone, the caller included, claims its tasks until
none is left. Nobody waits for a thread that has claimed nothing, so sleeping or missing workers
cost only time. If the pool is in use, a second caller runs all its tasks itself.

Workers are Python threads that stay in machine code, and never take the GIL. They spin while
commands keep coming, and then sleep on a lock of CPython's, which the next caller releases.
"""

import atexit
import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache

from llvmlite import ir

from minicaffe.ops.cpu.jit.compiler import function_address, signature
from minicaffe.ops.cpu.jit.simd import (
    I32,
    I64,
    Pointer,
    Value,
    Variable,
    call,
    call_address,
    constant,
    either,
    loop,
    repeat_while,
    when,
)
from minicaffe.ops.cpu.jit.target import is_arm, is_x86
from minicaffe.system import address_of, aligned_zeros, get_num_threads

# A command's words. The kernel's arguments follow them.
KERNEL, TASKS, SCRATCH, SCRATCH_STEP, CONDITION, LENGTH, ARGUMENTS = range(7)

# The pool's words. Those that different threads write lie on different cache lines.
_SIZE, _ACQUIRE, _RELEASE, _YIELD, _STOP, _ANY_ASLEEP = range(6)
_BUSY, _LEFT, _COMMAND, _DONE = 16, 32, 33, 48
_WORKERS = 64  # then, for each worker, its lock and whether it waits for that

_PATIENCE = 30_000  # idle turns before a worker sleeps: about half a millisecond
_TURNS_A_YIELD = 128


def _run_task(command: Pointer, task: Value, worker: Value) -> None:
    scratch = command[SCRATCH] + worker * command[SCRATCH_STEP]
    call_address(command[KERNEL], signature(3), (command + ARGUMENTS).address(), task, scratch)


def _rest(pool: Pointer, idle: Value) -> None:
    """Wait a moment. Now and then offer the core to others, in case there are too few cores."""
    if is_x86():
        call("llvm.x86.sse2.pause", ir.VoidType())
    elif is_arm():  # Its own hint takes no time. This barrier takes about as long as a pause.
        call("llvm.aarch64.isb", ir.VoidType(), I32(15))
    with when(idle % _TURNS_A_YIELD == _TURNS_A_YIELD - 1):
        call_address(pool[_YIELD], ir.FunctionType(I32, []))


def _work_while(pool: Pointer, worker: Value, waiting: Callable[[Value], Value]) -> None:
    """Claim and run tasks for as long as `waiting(idle turns)` holds."""
    idle = Variable(constant(0))

    def turn() -> Value:
        left = pool.acquire(_LEFT)
        for found in either(left > 0):
            idle.set(constant(0) if found else idle.get() + 1)
            if not found:
                _rest(pool, idle.get())
                continue
            with when(pool.swap(_LEFT, left, left - 1)):
                command = Pointer.at(pool[_COMMAND], I64)
                _run_task(command, command[TASKS] - left, worker)
                pool.increment(_DONE)
        return waiting(idle.get())

    repeat_while(turn)


def _wake(pool: Pointer) -> None:
    with when(pool.acquire(_ANY_ASLEEP) != 0):
        pool.publish(_ANY_ASLEEP, 0)
        for worker in loop(1, pool[_SIZE]):
            own = pool + _WORKERS + 2 * worker
            with when(own.swap(1, 1, 0)):
                call_address(pool[_RELEASE], ir.FunctionType(ir.VoidType(), [I64]), own[0])


def _serve(address: Value, worker: Value) -> None:
    """A worker's life. As worker 0, it only wakes the others."""
    pool = Pointer.at(address, I64)
    own = pool + _WORKERS + 2 * worker

    def shift() -> Value:
        _work_while(pool, worker, lambda idle: (idle < _PATIENCE) & (pool.acquire(_STOP) == 0))
        own.publish(1, 1)
        pool.publish(_ANY_ASLEEP, 1)
        with when((pool.acquire(_LEFT) > 0) | (pool.acquire(_STOP) != 0)):
            _wake(pool)  # That was posted before the caller could see this worker lie down.
        call_address(pool[_ACQUIRE], ir.FunctionType(I32, [I64, I32]), own[0], 1)
        return pool.acquire(_STOP) == 0

    for is_worker in either(worker > 0):
        repeat_while(shift) if is_worker else _wake(pool)


def run_command(pool: Pointer, command: Pointer) -> None:
    """Run all of a command's tasks, and return when they are done."""
    tasks, me = command[TASKS], constant(0)
    shared = Variable(me > 0)
    with when((tasks > 1) & (pool[_SIZE] > 1)):
        shared.set(pool.swap(_BUSY, 0, 1))
    for posted in either(shared.get()):
        if not posted:
            for task in loop(tasks):
                _run_task(command, task, me)
            continue
        pool[_COMMAND], pool[_DONE] = command.address(), 1
        pool.publish(_LEFT, tasks - 1)
        _wake(pool)
        _run_task(command, me, me)
        _work_while(pool, me, lambda idle: pool.acquire(_DONE) < tasks)
        pool.publish(_BUSY, 0)


@cache
def _serve_function() -> Callable[[int, int], object]:
    word = ctypes.c_int64
    return ctypes.CFUNCTYPE(word, word, word)(function_address("serve", (), 2, _serve))


def _function(name: str, library: ctypes.CDLL = ctypes.pythonapi) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def _yield_function() -> int:
    if sys.platform == "win32":
        return _function("SwitchToThread", ctypes.windll.kernel32)
    return _function("sched_yield", ctypes.CDLL(None))


class Pool:
    """`size` threads, counting the caller. The others start when there is first work for them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._words = aligned_zeros(_WORKERS + 2 * size, "int64")
        self.address = address_of(self._words)
        self.forget_workers()

    def forget_workers(self) -> None:
        self._words[:] = 0
        self._words[_SIZE] = self.size
        self._words[_ACQUIRE] = _function("PyThread_acquire_lock")
        self._words[_RELEASE] = _function("PyThread_release_lock")
        self._words[_YIELD] = _yield_function()
        self._unstarted = list(range(1, self.size))
        self._threads: list[threading.Thread] = []
        self.is_started = not self._unstarted

    def start(self) -> None:
        serve, word = _serve_function(), ctypes.c_int64
        allocate = ctypes.PYFUNCTYPE(word)(_function("PyThread_allocate_lock"))
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, word, ctypes.c_int)(int(self._words[_ACQUIRE]))
        self.is_started = True
        unstarted, self._unstarted = self._unstarted, []
        for worker in unstarted:
            self._words[_WORKERS + 2 * worker] = lock = allocate()
            acquire(lock, 0)
            thread = threading.Thread(None, self._work, "minicaffe", (serve, worker), daemon=True)
            thread.start()
            self._threads.append(thread)

    def _work(self, serve: Callable[[int, int], object], worker: int) -> None:
        """As a method, it keeps the pool's words alive for as long as the worker reads them."""
        serve(self.address, worker)

    def shutdown(self) -> None:
        """End the workers. Callers that still use the pool do all the work themselves."""
        self._words[_STOP], self.is_started = 1, True
        if self._threads:
            _serve_function()(self.address, 0)
        for thread in self._threads:
            thread.join(1)


_pool = Pool(1)


def current_pool() -> Pool:
    """The pool for the present thread count."""
    global _pool
    if _pool.size != get_num_threads():
        old, _pool = _pool, Pool(get_num_threads())
        old.shutdown()
    return _pool


atexit.register(lambda: _pool.shutdown())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool.forget_workers())
