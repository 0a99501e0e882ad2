"""`map` as one Triton kernel, written out from the traced formula.

The broadcast shape is seen as rows, along which some total changes, by columns, along which all
are reduced. A program instance takes a tile of that, and adds its totals atomically. Lengths and
strides are arguments, so new sizes seldom compile anything.
"""

import hashlib
import linecache
from collections.abc import Sequence
from functools import cache, lru_cache
from math import isfinite, prod

import triton
import triton.language as tl
from torch import Tensor

from minicaffe.ops.array import Variadic
from minicaffe.ops.broadcast import Layout, merged_axes
from minicaffe.ops.formula import Expression

_TILE = 1024
_INFIX = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|"}
_INFIX |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_CALLS = {
    "div": "tl.div_rn({0}, {1})",
    "neg": "-{0}",
    "not": "~{0}",
    "where": "tl.where({0}, {1}, {2})",
    "sqrt": "tl.sqrt_rn({0})",
    "tanh": "tl.where(tl.abs({0}) < 0.125, {0} - {0} * {0} * {0} * (1 / 3 - {0} * {0} * "
    "(2 / 15 - {0} * {0} * (17 / 315))), 1 - 2 / (tl.exp(2 * {0}) + 1))",
    **{name: f"tl.{name}({{0}})" for name in ("abs", "exp", "log", "floor")},
}


def _text(op: str, *operands: str | float) -> str:
    names = [_name(operand) for operand in operands]
    if op not in ("where", "and", "or", "not"):  # conditions count as 0 and 1
        names = [f"{name}.to(tl.float32)" for name in names]
    return f"{names[0]} {_INFIX[op]} {names[1]}" if op in _INFIX else _CALLS[op].format(*names)


def _name(operand: str | float) -> str:
    if isinstance(operand, str):
        return operand
    return f"(zero + {operand if isfinite(operand) else f'float({str(operand)!r})'})"


def source(
    expression: Expression, roles: tuple[str, ...], sides: str, moves: tuple[tuple[bool, ...], ...]
) -> str:
    """The kernel's text. `sides` has "r" or "c" for each axis, and `moves` says for each array
    whether its stride along each axis is other than 0."""
    arrays = [k for k, role in enumerate(roles) if role != "number"]
    strides = [f"s{k}_{a}" for k, own in zip(arrays, moves, strict=True) for a in _true(own)]
    names = [*(f"p{k}" for k in range(len(roles))), *(f"n{a}" for a in range(len(sides))), *strides]
    # The side with the innermost axis comes last, which is where Triton's threads are adjacent.
    across = int(sides.endswith("c"))
    spread = ("[None, :]", "[:, None]")
    lines = [
        f"r = tl.program_id(0) * ROWS + tl.arange(0, ROWS){spread[across]}",
        f"c = tl.program_id(1) * turns * COLUMNS + tl.arange(0, COLUMNS){spread[1 - across]}",
        "zero = (r * 0 + c * 0).to(tl.float32)",
    ]

    def split(side: str) -> list[str]:
        axes = [a for a in reversed(range(len(sides))) if sides[a] == side]
        steps = [f"rest_{side} = {side}"]
        for a in axes[:-1]:
            steps += [f"i{a} = rest_{side} % n{a}", f"rest_{side} = rest_{side} // n{a}"]
        return steps + [f"i{a} = rest_{side}" for a in axes[-1:]]

    def address(k: int, base: str = "r * 0 + c * 0") -> str:
        terms = [f"i{a} * s{k}_{a}" for a in _true(moves[arrays.index(k)])]
        return f"p{k} + ({' + '.join([base, *terms])})"

    totals = [k for k, role in enumerate(roles) if role in ("sum", "peak")]
    empty = {"sum": "0.0", "peak": "float('-inf')"}
    lines += [*split("r"), *(f"t{k} = zero + {empty[roles[k]]}" for k in totals)]
    body = [*split("c"), "live = (r < rows) & (c < columns)"]

    def assign(text: str) -> str:
        body.append(f"v{len(body)} = {text}")
        return f"v{len(body) - 1}"

    inputs = [
        assign(f"tl.load({address(k)}, live, 1.0)" if k in arrays else f"zero + p{k}")
        for k in range(expression.inputs)
    ]
    results = expression.evaluate(inputs, lambda *step: assign(_text(*step)))
    for k, result in enumerate(results, expression.inputs):
        value = f"{_name(result)}.to(tl.float32)"
        if roles[k] == "out":
            body.append(f"tl.store({address(k)}, {value}, live)")
        elif roles[k] == "sum":
            body.append(f"t{k} += tl.where(live, {value}, 0.0)")
        else:
            body.append(f"t{k} = tl.where(live & ({value} > t{k}), {value}, t{k})")
    lines += ["for _ in range(turns):", *(f"    {line}" for line in (*body, "c += COLUMNS"))]
    for k in totals:
        fold, atomic = ("sum", "add") if roles[k] == "sum" else ("max", "max")
        total = f"tl.{fold}(t{k}, {across}, keep_dims=True)"
        lines.append(f"tl.atomic_{atomic}({address(k, 'r * 0')}, {total}, r < rows, 'relaxed')")
    sizes = "rows, columns, turns, ROWS: tl.constexpr, COLUMNS: tl.constexpr"
    return "\n    ".join([f"def kernel({', '.join(names)}, {sizes}):", *lines]) + "\n"


def _true(flags: Sequence[bool]) -> list[int]:
    return [index for index, flag in enumerate(flags) if flag]


@cache
def kernel(text: str) -> triton.JITFunction:
    """Triton reads a function's source, so the text is registered as though it were a file."""
    name = f"<minicaffe kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    scope: dict[str, object] = {"tl": tl, "__name__": __name__}
    exec(compile(text, name, "exec"), scope)
    return triton.jit(scope["kernel"])


@lru_cache(maxsize=4096)
def _plan(
    expression: Expression, counts: tuple[int, ...], *layouts: Layout | None
) -> Variadic[None]:
    roles = tuple("in" if layout else "number" for layout in layouts[: expression.inputs])
    roles += ("out",) * counts[0] + ("sum",) * counts[1] + ("peak",) * counts[2]
    axes = merged_axes([layout for layout in layouts if layout])
    totals = counts[1] + counts[2]
    sides = "".join("c" if totals and not any(steps[-totals:]) else "r" for _, steps in axes)
    rows, columns = (
        prod(length for (length, _), own in zip(axes, sides, strict=True) if own == side)
        for side in "rc"
    )
    if not rows * columns:
        return lambda *operands: None
    strides = [[steps[k] for _, steps in axes] for k in range(len(roles) - roles.count("number"))]
    moves = tuple(tuple(map(bool, own)) for own in strides)
    compiled = kernel(source(expression, roles, sides, moves))
    wide = min(triton.next_power_of_2(columns), _TILE if sides.endswith("c") else 32)
    high = min(triton.next_power_of_2(rows), _TILE // wide)
    blocks, chunks = triton.cdiv(rows, high), triton.cdiv(columns, wide)
    turns = triton.cdiv(chunks, triton.cdiv(2048, blocks))  # enough instances to fill a GPU
    fixed = [length for length, _ in axes] + [step for own in strides for step in own if step]
    launch = compiled[blocks, triton.cdiv(chunks, turns)]
    return lambda *operands: launch(
        *operands, *fixed, rows, columns, turns, high, wide, enable_fp_fusion=False
    )


def run(
    expression: Expression, inputs: Sequence[Tensor | float], *outputs: Sequence[Tensor]
) -> None:
    operands = [x if isinstance(x, Tensor) else float(x) for x in inputs]
    operands += [array for group in outputs for array in group]
    layouts = [None if isinstance(x, float) else (x.shape, x.stride()) for x in operands]
    _plan(expression, tuple(map(len, outputs)), *layouts)(*operands)
