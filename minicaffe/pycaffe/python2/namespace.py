"""The built-in names that translated code sees. A program's own names hide them, as usual."""

import builtins
import functools
import importlib
import itertools
import math
import sys
from decimal import ROUND_HALF_UP, Context, Decimal

from minicaffe.pycaffe.python2 import methods, operators, text
from minicaffe.pycaffe.python2.modules import old_import
from minicaffe.pycaffe.python2.operators import Function, Value
from minicaffe.pycaffe.python2.translation import compile_python2, read_source

Scope = dict[str, Value]

_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)


def _map(function: Function | None, *sequences: Value) -> list[Value]:
    if function is None:
        return list(sequences[0] if len(sequences) == 1 else itertools.zip_longest(*sequences))
    return list(itertools.starmap(function, itertools.zip_longest(*sequences)))


def _filter(function: Function | None, items: Value) -> Value:
    kept = filter(function, items)
    if isinstance(items, str):
        return "".join(kept)
    return tuple(kept) if isinstance(items, tuple) else list(kept)


def _xrange(*bounds: Value) -> range:
    return range(*operators.truncated(bounds))


def _round(number: Value, ndigits: int = 0) -> float:
    """A float, with halves rounded away from zero."""
    if not math.isfinite(number):
        return float(number)
    return float(Decimal(float(number)).quantize(Decimal(f"1e{-ndigits}"), context=_EXACT))


def _sorted(
    items: Value, cmp: Function | None = None, key: Function | None = None, reverse: bool = False
) -> list[Value]:
    return sorted(items, key=methods.sort_key(cmp, key), reverse=reverse)


def _reload(module: Value) -> Value:
    """`reload(sys)` only ever brought `setdefaultencoding` back."""
    return module if module.__name__ == "sys" else importlib.reload(sys.modules[module.__name__])


def _evaluate(
    source: Value, name: str, mode: str, scope: Scope | None = None, local: Value = None
) -> Value:
    """Run source or code, by default in the scope of whoever called this function's caller."""
    if scope is None:
        caller = sys._getframe(2)
        scope, local = caller.f_globals, caller.f_locals if local is None else local
    if isinstance(source, str | bytes):
        source = str(text.old_str(source))
        source = compile_python2(source.strip() if mode == "eval" else source, name, mode)
        scope["__builtins__"] = BUILTINS
    return eval(source, scope, local)


class _Builtins(dict[str, Value]):
    def __missing__(self, name: str) -> Value:
        return vars(builtins)[name]  # It was added after the copy was made.


BUILTINS = _Builtins(
    vars(builtins),
    __import__=old_import,
    # What the translation calls.
    __attribute__=methods.attribute,
    __converter__=text.converter,
    __divide__=operators.divide,
    __divide_in_place__=operators.divide_in_place,
    __dividing__=operators.dividing,
    __indexed__=operators.indexed,
    __old_class__=operators.old_class,
    __print__=text.print_statement,
    # Python 2's own.
    StandardError=Exception,
    apply=lambda function, arguments=(), options=(): function(*arguments, **dict(options)),
    basestring=str,
    buffer=memoryview,
    cmp=lambda a, b: int(a > b) - int(a < b),
    eval=lambda source, *scopes: _evaluate(source, "<string>", "eval", *scopes),
    exec=lambda source, *scopes: _evaluate(source, "<string>", "exec", *scopes),
    execfile=lambda path, *scopes: _evaluate(read_source(path), path, "exec", *scopes),
    file=text.old_open,
    filter=_filter,
    input=lambda prompt="": _evaluate(input(prompt), "<string>", "eval"),
    intern=sys.intern,
    long=int,
    map=_map,
    open=text.old_open,
    range=lambda *bounds: list(_xrange(*bounds)),
    raw_input=input,
    reduce=functools.reduce,
    reload=_reload,
    round=_round,
    sorted=_sorted,
    unichr=chr,
    unicode=str,
    xrange=_xrange,
    zip=lambda *sequences: list(zip(*sequences, strict=False)),
)


def execute(source: str, filename: str, scope: Scope) -> None:
    """Run Python 2 source with `scope` as its globals."""
    code = compile_python2(source, filename)
    scope["__builtins__"] = BUILTINS
    exec(code, scope)
