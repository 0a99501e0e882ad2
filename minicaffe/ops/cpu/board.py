"""The notice board through which a kernel's tasks reach other threads in well under 1 µs.

The caller posts a job and a count of tasks; everyone, the caller included, claims tasks until
none is left. Nobody waits for a thread that has claimed nothing, so sleeping or missing workers
cost only time. If the board is in use, a second caller runs all its tasks itself.
"""

import os
import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from minicaffe.ops.cpu.jit.simd import (
    I32,
    I64,
    Pointer,
    Value,
    Variable,
    call,
    either,
    loop,
    now,
    when,
)
from minicaffe.ops.cpu.team import BUSY, DONE, FRAME, JOB, LEFT, SIZE, TASKS

_JOB = ir.FunctionType(ir.VoidType(), [I64, I64, I64])  # frame, task, worker
_PATIENCE = 30_000  # idle turns before a worker sleeps: about half a millisecond


def _read(notices: Pointer, slot: int) -> Value:
    return Value(now.builder.load_atomic((notices + slot).raw, "acquire", 8))


def _write(notices: Pointer, slot: int, value: Any) -> None:
    now.builder.store_atomic(value, (notices + slot).raw, "release", 8)


def _swap(notices: Pointer, slot: int, old: Any, new: Any) -> Value:
    outcome = now.builder.cmpxchg((notices + slot).raw, old, new, "acq_rel", "acquire")
    return Value(now.builder.extract_value(outcome, 1))


def _spin(body: Callable[[], Value]) -> None:
    """Repeat `body` while it returns true."""
    builder = now.builder
    again, after = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(again)
    builder.position_at_end(again)
    builder.cbranch(body().raw, again, after)
    builder.position_at_end(after)


def _rest(idle: Value) -> None:
    """Wait a moment. Now and then offer the core to others, in case there are too few cores."""
    if platform.machine().lower() in ("x86_64", "amd64"):
        call("llvm.x86.sse2.pause", ir.VoidType())
    if hasattr(os, "sched_yield"):
        with when(idle % 128 == 127):
            call("sched_yield", I32)


def _work_while(notices: Pointer, worker: Any, waiting: Callable[[Value], Value]) -> None:
    """Claim and run tasks for as long as `waiting(idle turns)` holds."""
    builder, idle = now.builder, Variable(Value(I64(0)))

    def turn() -> Value:
        left = _read(notices, LEFT)
        for found in either(left > 0):
            idle.set(Value(I64(0)) if found else idle.get() + 1)
            if not found:
                _rest(idle.get())
                continue
            with when(_swap(notices, LEFT, left.raw, (left - 1).raw)):
                job = builder.inttoptr(notices[JOB].raw, _JOB.as_pointer())
                builder.call(job, [notices[FRAME].raw, (notices[TASKS] - left).raw, worker])
                builder.atomic_rmw("add", (notices + DONE).raw, I64(1), "release")
        return waiting(idle.get())

    _spin(turn)


def serve(address: Any, worker: Any) -> None:
    """A worker's loop. It returns when there has been nothing to do for a while."""
    _work_while(Pointer(address, I64), worker, lambda idle: idle < _PATIENCE)


def launch(
    run_task: Callable[..., None], address: Any, tasks: Any, scratch: Any, stride: Any, args: Any
) -> None:
    """Run `run_task(task, scratch, args)` for every task, and return when all are done."""
    builder = now.builder
    packed = cgutils.make_anonymous_struct(builder, [scratch, stride, args])
    slot = cgutils.alloca_once_value(builder, packed)
    frame = builder.ptrtoint(slot, I64)

    job = ir.Function(builder.module, _JOB, builder.module.get_unique_name("job"))
    job.linkage = "internal"
    job.attributes.add("noinline")
    now.builder = inner = ir.IRBuilder(job.append_basic_block())
    base, step, own = cgutils.unpack_tuple(
        inner, inner.load(inner.inttoptr(job.args[0], slot.type))
    )
    run_task(job.args[1], inner.gep(base, [inner.mul(step, job.args[2])]), own)
    inner.ret_void()
    now.builder = builder

    notices, shared = Pointer(address, I64), Variable(Value(I64(0)) > 0)
    with when((Value(tasks) > 1) & (notices[SIZE] > 1)):
        shared.set(_swap(notices, BUSY, I64(0), I64(1)))
    for posted in either(shared.get()):
        if not posted:
            for task in loop(Value(tasks)):
                builder.call(job, [frame, task.raw, I64(0)])
            continue
        notices[JOB], notices[FRAME] = Value(builder.ptrtoint(job, I64)), Value(frame)
        notices[TASKS], notices[DONE] = Value(tasks), 1
        _write(notices, LEFT, (Value(tasks) - 1).raw)
        builder.call(job, [frame, I64(0), I64(0)])
        _work_while(notices, I64(0), lambda idle: _read(notices, DONE) < Value(tasks))
        _write(notices, BUSY, I64(0))
