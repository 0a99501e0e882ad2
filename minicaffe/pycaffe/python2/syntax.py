"""Python 2's syntax as a Python 3 tree, with the lines of the original."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fissix.pytree import Leaf, Node
    from fissix.refactor import RefactoringTool

# Only those that mend syntax. The rest go by names, and would also change a user's own `keys`.
_FIXERS = "except exec metaclass ne numliterals paren raise repr tuple_params"
_NEW_KEYWORDS = ("async", "await")


@cache
def _tool() -> "RefactoringTool":
    from fissix.pgen2 import driver, pgen

    # fissix keeps its grammar in the home folder, and fails where that cannot be written.
    caching, driver.load_grammar = driver.load_grammar, pgen.generate_grammar
    try:
        from fissix.refactor import RefactoringTool

        return RefactoringTool([f"fissix.fixes.fix_{name}" for name in _FIXERS.split()])
    finally:
        driver.load_grammar = caching


def parse(source: str, filename: str) -> ast.Module:
    """Parse Python 2. A print statement becomes a call of `__print__`."""
    tree = _concrete_tree(source, filename)
    _tool().refactor_tree(tree, filename)
    _mend(tree)
    lines, origins = zip(*_lines(tree), strict=True)
    try:
        module = ast.parse("\n".join(lines), filename)
    except SyntaxError as error:
        line = origins[min(error.lineno or 1, len(origins)) - 1]
        raise _error(error.msg, source, filename, line) from None
    for node in ast.walk(module):
        if hasattr(node, "lineno"):
            line = origins[node.lineno - 1]
            # Columns have moved, and -1 keeps a traceback from marking any.
            vars(node).update(lineno=line, end_lineno=line, col_offset=-1, end_col_offset=-1)
    return module


def _concrete_tree(source: str, filename: str) -> "Node":
    tool = _tool()
    from fissix import pygram, pytree
    from fissix.pgen2 import driver, parse, tokenize
    from fissix.refactor import _detect_future_features

    source += "\n"
    has_function = "print_function" in _detect_future_features(source)
    grammar = pygram.python_grammar_no_print_statement if has_function else pygram.python_grammar
    try:
        return driver.Driver(grammar, pytree.convert, tool.logger).parse_string(source)
    except parse.ParseError as error:
        raise _error("invalid syntax", source, filename, error.context[1][0]) from None
    except IndentationError as error:
        raise _error(error.msg, source, filename, error.lineno or 1) from None
    except tokenize.TokenError as error:
        raise _error(error.args[0], source, filename, 1) from None


def _error(message: str, source: str, filename: str, line: int) -> SyntaxError:
    text = "".join(source.split("\n")[line - 1 : line])
    return SyntaxError(message, (filename, line, None, text))


def _mend(tree: "Node") -> None:
    from fissix.pgen2 import token
    from fissix.pygram import python_symbols as symbols

    for node in list(tree.pre_order()):
        if node.type == token.STRING:
            node.value = _literal(node.value)
        elif node.type == token.NAME and node.value in _NEW_KEYWORDS:
            node.value += "_"
        elif node.type == token.NAME and node.value == "print":
            is_bare = node.parent.type == symbols.simple_stmt
            node.value = "__print__(None, True)" if is_bare else node.value
        elif node.type == symbols.print_stmt:
            _call_print(*node.children)


def _call_print(keyword: "Leaf", *parts: "Leaf") -> None:
    """`print >>f, a, b,` becomes `__print__(f, False, a, b,)`. False says not to end the line."""
    from fissix.fixer_util import Comma, RParen

    ends_line = parts[-1] != Comma()
    if getattr(parts[0], "value", "") != ">>":
        keyword.value = f"__print__(None, {ends_line},"
    else:
        keyword.value, parts[0].value = "__print__(", ""
        if len(parts) > 2:
            parts[2].value = f", {ends_line},"
    keyword.parent.append_child(RParen())


def _literal(text: str) -> str:
    """Drop the u of ur"", and keep \\u, \\U and \\N from being escapes in a plain string."""
    if text[:2].lower() == "ur":
        return text[1:]
    if text[0] not in "'\"":
        return text
    return re.sub(r"\\(.)", lambda found: "\\" * (found[1] in "uUN") + found[0], text)


def _lines(tree: "Node") -> Iterator[tuple[str, int]]:
    """Each line, indented with spaces, and the number of the line that it came from."""
    from fissix.pgen2 import token

    origins: dict[int, int] = {}
    in_strings: set[int] = set()
    row = 0
    for leaf in tree.leaves():
        row += leaf.prefix.count("\n")
        if leaf.lineno and leaf.value.strip():  # A fixer's own leaves have no line.
            origins.setdefault(row, leaf.lineno)
        breaks = leaf.value.count("\n")
        if leaf.type == token.STRING:
            in_strings.update(range(row + 1, row + breaks + 1))
        row += breaks
    origin = 0
    for row, line in enumerate(str(tree).split("\n")):
        origin = origins.get(row, origin + 1)
        rest = line if row in in_strings else line.lstrip(" \t")
        yield line.removesuffix(rest).expandtabs(8) + rest, origin
