"""Telling which Python a source is written in, and compiling it as Python 2."""

import ast
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path
from types import CodeType

from minicaffe.pycaffe.python2 import syntax
from minicaffe.pycaffe.python2.meaning import keep_meaning

_NEW_NODES = (
    *(ast.JoinedStr, ast.AnnAssign, ast.NamedExpr, ast.Nonlocal, ast.YieldFrom, ast.MatMult),
    *(ast.AsyncFunctionDef, ast.Match),
)
_NEW_FIELDS = ("annotation", "returns", "kwonlyargs", "posonlyargs", "cause", "type_params")
_ONLY_OLD = ("__builtin__", "ConfigParser", "cPickle", "cStringIO", "StringIO", "urllib2")


class Language(Enum):
    TWO = "valid only as Python 2"
    EITHER = "valid as both"
    THREE = "uses something that only Python 3 has, or is left for Python 3 to refuse"


def read_source(path: str | os.PathLike[str]) -> str:
    data = Path(path).read_bytes()
    try:
        return decode_source(data)
    except (SyntaxError, UnicodeDecodeError):
        return data.decode("latin-1").replace("\r\n", "\n")


@contextmanager
def _quietly() -> Iterator[None]:
    """Without warnings about such things as "\\d", which were good Python 2."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def python3_tree(source: str) -> ast.Module | None:
    """The tree of valid Python 3. Some errors are found only by compiling it."""
    try:
        with _quietly():
            tree = ast.parse(source)
            compile(tree, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return None
    return tree


@lru_cache(maxsize=256)
def language(source: str, filename: str) -> Language:
    """Source that neither Python takes raises the error of the one that read further."""
    if tree := python3_tree(source):
        if _has_new_syntax(tree):
            return Language.THREE
        return Language.TWO if _imports_old_library(tree) else Language.EITHER
    try:
        with _quietly():
            tree = syntax.parse(source, filename)
    except SyntaxError as error:
        if (error.lineno or 0) > _first_error(source):
            raise error.with_traceback(None) from None
        return Language.THREE
    return Language.THREE if _has_new_syntax(tree) else Language.TWO


def _first_error(source: str) -> float:
    """The line where Python 3 gives up, if Python 2 may have allowed it, and else infinity."""
    try:
        with _quietly():
            ast.parse(source)
    except SyntaxError as error:
        line = error.lineno or 0
        head = "\n".join(source.split("\n")[line - 1 : line]).strip()
        if isinstance(error, TabError) or head.startswith(("print", "except", "raise", "exec")):
            return line
    except ValueError:
        pass
    return float("inf")


def _imports_old_library(tree: ast.Module) -> bool:
    """Whether the top level always imports a module, such as cPickle, that Python 3 lacks."""
    names = []
    for node in tree.body:
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom(module=str(name), level=0):
                names.append(name)
    return any(name in _ONLY_OLD for name in names)


def _has_new_syntax(tree: ast.Module) -> bool:
    nodes = list(ast.walk(tree))
    imported = {node.name for node in nodes if isinstance(node, ast.alias)}
    for node in nodes:
        if isinstance(node, _NEW_NODES) or any(getattr(node, key, None) for key in _NEW_FIELDS):
            return True
        match node:
            case ast.Call(func=ast.Name(id="print")) if "print_function" not in imported:
                if node.keywords or any(isinstance(x, ast.Starred) for x in node.args):
                    return True
            case ast.Call(func=ast.Name(id="super"), args=[]):
                return True
            case ast.Tuple() | ast.List() if any(isinstance(x, ast.Starred) for x in node.elts):
                return True
            case ast.Dict() if None in node.keys:
                return True
    return False


def compile_python2(source: str, filename: str, mode: str = "exec") -> CodeType:
    """Code that needs the built-in names of `namespace`."""
    with _quietly():
        tree: ast.Module | ast.Expression = _parse(source, filename)
        if mode == "eval":
            match tree:
                case ast.Module(body=[ast.Expr(value=value)]):
                    tree = ast.Expression(value)
                case _:
                    raise SyntaxError("expected one expression", (filename, 1, 1, source))
        keep_meaning(tree)
        return compile(tree, filename, mode, dont_inherit=True)


def _parse(source: str, filename: str) -> ast.Module:
    """Python's own parser is far quicker, and serves where it would read the same."""
    tree = python3_tree(source)
    if tree and not any(word in source for word in ("print", "__metaclass__", "\\u", "\\U")):
        return tree
    try:
        return syntax.parse(source, filename)
    except SyntaxError:
        if tree is None:
            raise
    return tree
